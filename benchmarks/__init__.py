"""The benchmark harness and the CPU reference."""
