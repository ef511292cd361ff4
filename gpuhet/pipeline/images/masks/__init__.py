"""Masks in and out: the user's own segmenter, and the label images that a run saves."""
