"""The kernels that grow whole cells from their nuclei."""
