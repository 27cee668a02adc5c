"""Geometric and photometric augmentation of annotated images."""
