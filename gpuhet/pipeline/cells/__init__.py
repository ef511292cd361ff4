"""The stored cells, through one interface whether they came from images or from a table."""
