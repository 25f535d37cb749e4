"""Numba CUDA kernel factories. They know nothing of config, stages or I/O."""
