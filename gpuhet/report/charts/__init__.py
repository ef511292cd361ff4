"""The charts of each analysis."""
