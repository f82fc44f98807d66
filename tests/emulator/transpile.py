"""The back end's C++ for a kernel. CuPy's transpiler would ask a driver about warps."""

from functools import cache
from unittest import mock

import cupy

from gpu_seg.backends.cuda.compiler import generate_source
from gpu_seg.backends.cuda.intrinsics import WARP_LANES


@cache
def transpile(kernel, unstrided_axes, signature):
    with mock.patch.multiple(
        cupy._core, _full_mask=lambda: 0xFFFFFFFF, _get_warpsize=lambda: WARP_LANES, create=True
    ):
        return generate_source(kernel, unstrided_axes, signature)
