"""Produces a register of measured vessels from a drone flight. Does not import PyTorch."""
