"""Survey output files and the live preview."""
