"""Nuclei and FISH probes from whole-slide microscopy, with no training and no tuning."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from gpu_seg.core.errors import BackendError, BatchError, GpuSegError, InputError

if TYPE_CHECKING:
    from gpu_seg.api.arrays import find_probes, measure_nuclei, segment_nuclei
    from gpu_seg.api.files import run, run_tissue
    from gpu_seg.api.patterns import signal_patterns
    from gpu_seg.api.results import compare, rank, summarize, write_report
    from gpu_seg.api.tissue import segment_tissue, watershed
    from gpu_seg.io.exporters import export
    from gpu_seg.io.results import open_results
    from gpu_seg.validation.evaluate import evaluate

__version__ = "0.3.0"
__all__ = [
    "BackendError",
    "BatchError",
    "GpuSegError",
    "InputError",
    "compare",
    "evaluate",
    "export",
    "find_probes",
    "measure_nuclei",
    "open_results",
    "rank",
    "run",
    "run_tissue",
    "segment_nuclei",
    "segment_tissue",
    "signal_patterns",
    "summarize",
    "watershed",
    "write_report",
]

# Imported on first use, so that `gpu-seg --help` does not wait for Numba.
_HOMES = {
    **dict.fromkeys(("find_probes", "measure_nuclei", "segment_nuclei"), "api.arrays"),
    **dict.fromkeys(("segment_tissue", "watershed"), "api.tissue"),
    **dict.fromkeys(("run", "run_tissue"), "api.files"),
    **dict.fromkeys(("compare", "rank", "summarize", "write_report"), "api.results"),
    "signal_patterns": "api.patterns",
    "evaluate": "validation.evaluate",
    "export": "io.exporters",
    "open_results": "io.results",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
