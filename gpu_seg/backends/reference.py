"""Every stage from `cpu_reference`, behind the same interface."""

import cpu_reference
from gpu_seg.backends.base import STAGES
from gpu_seg.backends.cpu.backend import CpuBackend


class ReferenceBackend(CpuBackend):
    name = "reference"

    def __init__(self) -> None:
        for stage in STAGES:
            setattr(self, stage, getattr(cpu_reference, stage))
