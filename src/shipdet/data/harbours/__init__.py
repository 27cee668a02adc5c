"""Synthetic harbor scenes with exact labels."""
