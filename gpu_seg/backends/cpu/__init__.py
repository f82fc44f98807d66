"""The CPU back end, on Numba and OpenCV."""
