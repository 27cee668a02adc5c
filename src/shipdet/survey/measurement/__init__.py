"""Camera pose estimation, georeferencing, and conversion of tracks to measured vessels."""
