"""The results folder, and the format of what it keeps."""
