"""Multi-object tracking on a plane or in image coordinates, and camera motion estimation."""
