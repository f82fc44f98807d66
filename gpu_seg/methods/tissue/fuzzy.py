"""The six fuzzy rules, with memberships from the windows at two points."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpu_seg.backends import Backend
from gpu_seg.core.errors import InputError
from gpu_seg.kernels.intrinsics import Array

GREY_LEVEL_COUNT = 16
WINDOW_PX = 9
THRESHOLD = 128
MIN_SIGMAS = (0.5, 0.2, 1.0)  # of the memberships of contrast, energy and mean
MIN_SEPARATION = 1.0  # of the two points in at least one feature, in their RMS sigma
MAX_OBJECT_SIGMAS = 3.0  # by default, features farther than this from the object are background


@dataclass(frozen=True)
class FuzzyRules:
    published: bool
    sets: tuple[tuple[tuple[float, ...], ...], ...]
    """The centre and sigma of each membership, as `apply_fuzzy_rules` takes them."""

    class_count = 2

    @classmethod
    def fit(cls, windows: list[NDArray[np.float32]], published: bool) -> "FuzzyRules":
        """Fit to the (3, y, x) features of the object's window, and then the background's."""
        centres = np.array([window.mean(axis=(1, 2), dtype=np.float64) for window in windows])
        sigmas = np.maximum([window.std(axis=(1, 2)) for window in windows], MIN_SIGMAS)
        if (np.ptp(centres, axis=0) < MIN_SEPARATION * np.sqrt((sigmas**2).mean(axis=0))).all():
            raise InputError(
                "the object point and the background point are alike in brightness and texture: "
                "put one well inside the object, and one well outside it"
            )
        sets = np.stack([centres, sigmas], axis=2).tolist()
        return cls(published, tuple(tuple(map(tuple, output)) for output in sets))

    def to_json(self) -> dict[str, Any]:
        return {"published": self.published, "sets": self.sets}

    def find_object(self, backend: Backend, darkness: Array) -> Array:
        """Return the bool mask of the pixels of the batch `darkness` that the rules call object."""
        max_squared_distance = math.inf if self.published else MAX_OBJECT_SIGMAS**2
        sets = backend.upload(np.array(self.sets))
        return (
            backend.apply_fuzzy_rules(
                compute_features(backend, darkness), sets, not self.published, max_squared_distance
            )
            >= THRESHOLD
        )


def compute_features(backend: Backend, darkness: Array) -> Array:
    """Return the co-occurrence features of the batch `darkness`, after quantization."""
    levels = backend.xp.minimum(
        backend.xp.maximum(darkness * GREY_LEVEL_COUNT, 0), GREY_LEVEL_COUNT - 1
    )
    return backend.compute_cooccurrence(levels.astype(np.uint8))
