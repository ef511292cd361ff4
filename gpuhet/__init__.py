"""GPU-accelerated analysis of single-cell heterogeneity."""
