"""Consensus subtypes: which populations belong together."""
