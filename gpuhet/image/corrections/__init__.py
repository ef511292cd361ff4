"""Correct raw fields for uneven light and for their background."""
