"""One module per annotation format. docs/labels.md lists the formats."""
