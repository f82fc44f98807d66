"""`run --parameters`: the estimate of one stored result, applied to other fields."""

import hashlib
import json
import logging
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from gpu_seg.core.errors import InputError
from gpu_seg.core.options import NucleiOptions
from gpu_seg.io.fields import Field
from gpu_seg.io.metadata import RunMetadata
from gpu_seg.io.results import ResultsLike, open_results
from gpu_seg.methods.nuclei import NUCLEUS_DETECTORS
from gpu_seg.methods.probes import PROBE_DETECTORS
from gpu_seg.methods.protocols import Estimate

logger = logging.getLogger(__name__)

PIXEL_SIZE_RTOL = 0.02
_OPTION = "--parameters (parameters=)"


@dataclass(frozen=True)
class FixedEstimates:
    """The estimates that a field takes in place of its own. An absent one is estimated as usual."""

    nuclei: Estimate[Any] | None = None
    probes: Mapping[int, Estimate[Any]] = field(default_factory=dict)
    """By channel index."""


@dataclass(frozen=True)
class ParameterSource:
    """A result of `run`, whose parameters are reused with `method`."""

    directory: Path
    metadata: RunMetadata
    method: str

    @classmethod
    def open(cls, result: ResultsLike, method: str, *, has_sizes: bool) -> "ParameterSource":
        """Open the one result at `result`. `has_sizes` says that the user also gave a size."""
        if has_sizes:
            raise InputError(f"{_OPTION} sets the diameter and the probe width: give neither")
        first, *others = open_results(result)
        if others:
            raise InputError(
                f"{_OPTION} takes one result, but {len(others) + 1} were given: "
                f"choose one, such as {first.folder}"
            )
        if first.metadata.command != "run":
            raise InputError(f"{_OPTION} takes a result of run, but {first.folder} is of tissue")
        source = cls(first.folder, first.metadata, method)
        for role, stored in first.metadata.methods.items():
            if not source._has_current_method(role):
                logger.warning(
                    "%s: its %s are from %s, so only their size is reused.",
                    first.folder,
                    role,
                    stored,
                )
        return source

    def apply(
        self,
        field: Field,
        options: NucleiOptions,
        nuclear_channel: int | None,
        probe_channels: Sequence[int],
    ) -> tuple[NucleiOptions, FixedEstimates]:
        """Return the options and the estimates for `field`, or raise `InputError` if it differs.

        `nuclear_channel` is None if no nuclei are to be detected.
        """
        self._check_compatibility(field, options, nuclear_channel)
        nuclei = None if nuclear_channel is None else self._get_nucleus_fit()
        probes = {channel: self._get_probe_fit(field, channel) for channel in probe_channels}
        encoded = json.dumps([nuclei, probes], sort_keys=True).encode()
        options = replace(options, parameters_digest=hashlib.sha256(encoded).hexdigest()[:16])

        fixed = FixedEstimates()
        if nuclei and self._has_current_method("nuclei"):
            parse = NUCLEUS_DETECTORS[self.method].parameters_type.from_json
            fixed = replace(fixed, nuclei=Estimate(parse(nuclei), True))
        elif nuclei:
            options = replace(options, nucleus_radius=nuclei["radius"])
        if self._has_current_method("probes"):
            parse_probes = PROBE_DETECTORS[self.method].parameters_type.from_json
            estimates = {
                channel: Estimate(parse_probes(fit), True) for channel, fit in probes.items()
            }
            fixed = replace(fixed, probes=estimates)
        elif sigmas := [fit["width"] for fit in probes.values() if "width" in fit]:
            options = replace(options, probe_sigma=math.fsum(sigmas) / len(sigmas))
        return options, fixed

    def _has_current_method(self, role: str) -> bool:
        detectors = NUCLEUS_DETECTORS if role == "nuclei" else PROBE_DETECTORS
        return self.metadata.methods.get(role) == (self.method, detectors[self.method].version)

    def _check_compatibility(
        self, field: Field, options: NucleiOptions, nuclear_channel: int | None
    ) -> None:
        stored = self.metadata.to_field()
        pairs: dict[str, tuple[Any, Any]] = {
            "channels": (stored.channels, field.channels),
            "pixel type": (np.dtype(stored.dtype).name, np.dtype(field.dtype).name),
        }
        if nuclear_channel is not None:
            pairs["nuclear channel"] = self.metadata.nuclear_channel, nuclear_channel
            pairs["dark_nuclei"] = self.metadata.options["dark_nuclei"], options.dark_nuclei
        sizes = stored.pixel_side, field.pixel_side
        if sizes[0] and sizes[1] and not math.isclose(sizes[0], sizes[1], rel_tol=PIXEL_SIZE_RTOL):
            pairs["pixel size in um"] = sizes
        for name, (expected, actual) in pairs.items():
            if expected != actual:
                raise InputError(
                    f"{_OPTION} {self.directory} has {name} {expected}, but this field has {actual}"
                )

    def _get_nucleus_fit(self) -> dict[str, Any]:
        if not (fit := self.metadata.nucleus_parameters) or not fit.get("radius"):
            raise InputError(
                f"{_OPTION} {self.directory} has no estimate for nuclei: choose a field with many"
            )
        return fit

    def _get_probe_fit(self, field: Field, channel: int) -> dict[str, Any]:
        estimates = self.metadata.document["fitted"].get("probes", ())
        fits = dict(zip(self.metadata.options["probes"], estimates, strict=True))
        if channel not in fits or not fits[channel]["fit"]:
            raise InputError(
                f"{_OPTION} {self.directory} has no estimate for probes in channel "
                f"{field.channels[channel]}: run it with that channel in --probes (probes=)"
            )
        return fits[channel]["fit"]
