"""Pixel and object loops, each compiled for the CPU and for CUDA from one Python body."""
