"""The CUDA back end, on CuPy."""
