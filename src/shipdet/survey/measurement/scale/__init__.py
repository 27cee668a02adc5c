"""The scale from the flight itself: the parallax of moored hulls against the GPS baseline."""
