"""Tables of cells: one module for each file format, and what they share."""
