"""The CUDA back end without a GPU: its generated C++ on the host, and a fake of CuPy.

It tests correctness and counts operations. It does not measure speed.
"""

from gpu_seg.backends.cuda.backend import CudaBackend
from tests.emulator import fake_cupy as fake_cupy
from tests.emulator import host_kernels


def emulated_backend():
    return CudaBackend(fake_cupy.cupy, fake_cupy.ndimage, host_kernels.launch)
