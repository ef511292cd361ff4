"""The primitives that stages are written against, once for the CPU and once for CUDA."""
