"""Detection matching, precision-recall curves and average precision in NumPy."""
