"""The tables, charts and image grids of a report."""
