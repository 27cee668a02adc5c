"""File, logging, process and serialization utilities."""
