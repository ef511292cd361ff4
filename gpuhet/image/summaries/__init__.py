"""What a run keeps about the pixels of each field: figures of quality, and histograms."""
