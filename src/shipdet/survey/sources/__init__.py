"""Sources of frames and detections."""
