"""Readers and writers for images, videos, telemetry and tables."""
