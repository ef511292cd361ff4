"""One module for each format of cell table."""
