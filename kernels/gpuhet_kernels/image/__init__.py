"""Kernels over whole images: background, illumination, labels and quality."""
