"""Fit the constants of segmentation: `python -m tools.fit --help`."""
