"""One module for each command, which is a Python function too."""
