"""One module for each file format, each on that format's own library."""
