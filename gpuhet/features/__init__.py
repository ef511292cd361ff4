"""Measurements of labelled cells."""
