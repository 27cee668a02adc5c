"""Annotated datasets: sample types, format detection and image matching."""
