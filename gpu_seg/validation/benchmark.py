"""Throughput of each stage and of each method, for a back end and for the reference."""

import time
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpu_seg.backends import STAGES, Backend, get_backend
from gpu_seg.backends.instrumented import instrument_backend
from gpu_seg.methods.nuclei import restif
from gpu_seg.simulate import FIELD_SHAPE, simulate_slide
from gpu_seg.validation.workloads import create_workloads

REPEAT_COUNT = 3
RESTIF_SIDE_PX = 2048  # `restif` spends its time on histograms, so it gets a smaller image
HISTOGRAM_COUNTS = {"cuda": 4096, "cpu": 128, "reference": 2}

type Rates = dict[tuple[str, str], float]
"""Throughput by (name, unit)."""


@dataclass(frozen=True)
class Timing:
    """The throughput of a stage or method, on a back end (`rate`) and on the reference."""

    name: str
    unit: str
    rate: float
    reference: float


def run_benchmark(backend: Backend, side_px: int) -> list[Timing]:
    """Time `backend` on a square image in its own memory, and the reference on a single field.

    A stage's rate is the image's pixel count over that stage's time in one method, on one thread.
    """
    slide = simulate_slide(0, 2, 2).image
    padded = np.pad(slide, ((0, 0), (0, side_px), (0, side_px)), mode="symmetric")
    rates = _measure_rates(backend, padded[:, :side_px, :side_px], REPEAT_COUNT)
    single_field = slide[:, : FIELD_SHAPE[0], : FIELD_SHAPE[1]]
    reference_rates = _measure_rates(get_backend("reference"), single_field, repeat_count=0)
    return [
        Timing(*key, rate, reference_rates[key])
        for key, rate in rates.items()
        if key in reference_rates
    ]


def time_stages(backend: Backend, function: Callable[[Backend], Any]) -> dict[str, float]:
    """Return the seconds that `function(backend)` spends in each stage, on one thread."""
    seconds: dict[str, float] = defaultdict(float)

    def time_stage(stage: str, *arguments: Any) -> Any:
        result, elapsed = _time_call(backend, partial(getattr(backend, stage), *arguments))
        seconds[stage] += elapsed
        return result

    function(instrument_backend(backend, time_stage))
    return seconds


def _measure_rates(backend: Backend, image: NDArray[np.uint8], repeat_count: int) -> Rates:
    """Time the stages, EM and the methods on `image`, of shape (2, height, width)."""
    stage_rates: dict[str, float] = {}
    method_rates: Rates = {}
    for template in create_workloads(*image):
        side_px = RESTIF_SIDE_PX if "restif" in template.name else None
        workload = replace(template, image=backend.upload(template.image[:side_px, :side_px]))
        megapixels = workload.image.size / 1e6
        seconds = _time_fastest_call(backend, partial(workload.run, backend), repeat_count)
        method_rates[workload.name, "Mpx/s"] = megapixels / seconds
        for stage, seconds in time_stages(backend, workload.run).items():
            stage_rates.setdefault(stage, megapixels / seconds)
    return {
        **{(stage, "Mpx/s"): stage_rates[stage] for stage in STAGES if stage in stage_rates},
        ("EM, six orders", "histograms/s"): _measure_em_rate(backend, image[0], repeat_count),
        **method_rates,
    }


def _measure_em_rate(backend: Backend, nuclei: NDArray[np.uint8], repeat_count: int) -> float:
    """Return histograms per second, on copies of the histograms of the two halves of `nuclei`."""
    count = HISTOGRAM_COUNTS[backend.name]
    halves = [np.bincount(h.ravel(), minlength=restif.BINS) for h in np.array_split(nuclei, 2)]
    histograms = backend.upload(np.resize(np.array(halves, np.int32), (count, restif.BINS)))
    backgrounds = backend.upload(np.zeros(count))
    fit_models = partial(
        backend.fit_models, histograms, backgrounds, True, restif.ORDERS, restif.ITERATIONS
    )
    return count / _time_fastest_call(backend, fit_models, min(repeat_count, 1))


def _time_fastest_call(backend: Backend, function: Callable[[], Any], repeat_count: int) -> float:
    """Return the least seconds of a first call, which compiles, and `repeat_count` more."""
    return min(_time_call(backend, function)[1] for _ in range(1 + repeat_count))


def _time_call(backend: Backend, function: Callable[[], Any]) -> tuple[Any, float]:
    """Return the result of `function` and its seconds, including its work on the device."""
    backend.synchronize()
    start_time = time.perf_counter()
    result = function()
    backend.synchronize()
    return result, time.perf_counter() - start_time
