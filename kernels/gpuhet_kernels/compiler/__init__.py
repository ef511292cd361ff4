"""The dialect that kernels are written in, and its compilers for the CPU and CUDA."""
