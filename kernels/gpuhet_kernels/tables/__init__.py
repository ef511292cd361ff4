"""Loops over the cells of a table."""
