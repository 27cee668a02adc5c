"""Losses, and the assigners that match predictions to ground-truth boxes."""
