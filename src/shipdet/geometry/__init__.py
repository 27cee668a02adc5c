"""Box geometry, IoU and non-maximum suppression in NumPy."""
