"""One set of stages, from three providers: the CPU, CUDA and the NumPy reference."""

from functools import cache

from gpu_seg.backends.base import STAGES, Backend
from gpu_seg.core.errors import BackendError, InputError
from gpu_seg.core.images import is_device_array

__all__ = ["STAGES", "Backend", "get_array_backend", "get_backend"]


def get_backend(name: str | Backend = "auto") -> Backend:
    """The back end of that name. `auto` is CUDA where it works; `cuda` never falls back."""
    return name if isinstance(name, Backend) else _start(name)


def get_array_backend(array: object, preferred: Backend | None = None) -> Backend:
    """Return a back end whose memory holds `array`: `preferred`, if that one does."""
    if preferred is not None and preferred.is_resident(array):
        return preferred
    return _start("cuda" if is_device_array(array) else "cpu")


@cache
def _start(name: str) -> Backend:
    match name:
        case "auto":
            try:
                return _start("cuda")
            except BackendError:
                return _start("cpu")
        case "cuda":
            from gpu_seg.backends.cuda.backend import start_cuda

            return start_cuda()
        case "cpu":
            from gpu_seg.backends.cpu.backend import CpuBackend

            return CpuBackend()
        case "reference":
            from gpu_seg.backends.reference import ReferenceBackend

            return ReferenceBackend()
    raise InputError(f"backend must be auto, cuda, cpu or reference, not {name!r}")
