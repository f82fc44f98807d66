"""The detector of a run that looks for probes alone."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from gpu_seg.backends import Backend
from gpu_seg.core.sources import ImageSource
from gpu_seg.methods.protocols import Estimate, Labels
from gpu_seg.tiling.grid import Tiling
from gpu_seg.tiling.tile_batch import TileBatch


@dataclass(frozen=True)
class NoNuclei:
    """Reads no channel, and finds no object."""

    name = "none"
    version = 1
    channels = ()

    def estimate_parameters(self, backend: Backend, source: ImageSource) -> Estimate[Any]:
        return Estimate(None, is_complete=True)

    def get_tiling(self, parameters: None) -> Tiling:
        return Tiling()

    def segment(self, batch: TileBatch, parameters: None) -> Labels:
        return Labels(batch.backend.zeros(batch.shape, np.int32), max_label=0)
