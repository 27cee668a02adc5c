"""Readers for the configs and results in a sweep's run directories."""
