"""Kernels that measure cells."""
