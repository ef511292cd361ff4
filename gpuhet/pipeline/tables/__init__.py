"""From a cell table to the copy of it that the store keeps."""
