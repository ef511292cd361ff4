"""The verdicts of the analyses, in plain sentences."""
