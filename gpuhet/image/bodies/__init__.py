"""Grow whole cells from their nuclei."""
