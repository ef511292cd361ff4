"""Kernels that find nuclei."""
