"""Kernels over whole images: background, labels, cell bodies and quality."""
