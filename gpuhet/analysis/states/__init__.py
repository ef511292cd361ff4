"""States: kinds of cell over many markers at once."""
