"""Dose response: from the doses as typed to Hill curves, and how the single cells respond."""
