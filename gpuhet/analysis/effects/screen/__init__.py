"""Screens: the bulk of each plate, signatures, hits and their phenotypes."""
