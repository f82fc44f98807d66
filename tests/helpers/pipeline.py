"""Small tiles and blocks, so that a test can cross many seams on a small image."""

import copy
import errno
import itertools
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from gpu_seg.backends.base import BlockLimits
from gpu_seg.methods.protocols import Estimate, Labels
from gpu_seg.tiling.grid import Tiling


def limit_blocks(backend, pixels, max_bytes=2**26):
    """Return a copy of `backend` whose blocks have up to `pixels`."""
    limited = copy.copy(backend)
    limited.block_limits = BlockLimits(pixels, pixels, max_bytes, max_pending=3)
    return limited


def fail_renames_after(monkeypatch, count):
    """Fail every rename after the first `count`, as a full disk fails every atomic write."""
    calls = itertools.count()
    for name in "replace", "rename":

        def rename(path, target, original=getattr(Path, name)):  # noqa: B008
            if next(calls) >= count:
                raise OSError(errno.ENOSPC, "No space left on device")
            return original(path, target)

        monkeypatch.setattr(Path, name, rename)


@dataclass(frozen=True)
class ComponentDetector:
    """Labels the 4-connected components of the nonzero pixels. It is its own parameters."""

    name, version, channels, crops_unscanned = "components", 1, (0,), False

    def estimate_parameters(self, backend, source):
        return Estimate(self, is_complete=True)

    def get_tiling(self, parameters):
        return Tiling(halo=2)

    def segment(self, batch, parameters):
        return Labels(*batch.backend.label_components(batch.load(0) > np.uint8(0)))
