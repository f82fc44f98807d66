"""The choices that change a result."""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from gpu_seg.core.errors import InputError

type Length = float | str
"""Pixels as a number, or text with a unit, such as "24px" or "8um"."""
type ProbeThresholds = float | str | Sequence[float | str] | Mapping[Any, float]
"""An amplitude for every probe channel, texts such as "FITC=80", or amplitudes by channel."""

METHODS = ("adaptive", "restif")
MARKERS = ("clustering", "fuzzy")
MAX_CLASSES = 12
NUCLEUS_DIAMETERS_PX = (4.0, 400.0)
PROBE_WIDTHS_PX = (1.6, 24.0)
CELL_EXPANSIONS_PX = (0.0, 126.0)
FWHM_SIGMAS = 2 * math.sqrt(2 * math.log(2))

_LENGTH = re.compile(r"\s*(?P<number>\d+\.?\d*|\.\d+)\s*(?P<unit>px|[uµμ]m|)\s*", re.IGNORECASE)


@dataclass(frozen=True)
class NucleiOptions:
    """The method, and overrides for what it would find by itself, in pixels."""

    method: str = "adaptive"
    nucleus_radius: float | None = None
    probe_sigma: float | None = None
    dark_nuclei: bool = False
    probe_thresholds: tuple[tuple[int, float], ...] = ()
    """Probe channels, each with its least amplitude in the file's units."""
    parameters_digest: str | None = None
    """Identifies the estimate of another result that is reused, if there is one."""

    def get_probe_threshold(self, channel: int) -> float | None:
        return dict(self.probe_thresholds).get(channel)

    def to_json(self) -> dict[str, Any]:
        """Return the options for `run.json`, under keys that do not change."""
        return {
            "method": self.method,
            "nucleus_radius": self.nucleus_radius,
            "probe_sigma": self.probe_sigma,
            "dark_nuclei": self.dark_nuclei,
            "probe_thresholds": self.probe_thresholds or None,
            "parameters": self.parameters_digest,
        }

    @classmethod
    def from_keywords(
        cls,
        method: str,
        *,
        diameter: Length | None = None,
        probe_width: Length | None = None,
        dark_nuclei: bool = False,
        pixel_size: float | None = None,
    ) -> "NucleiOptions":
        """From a user's terms: a probe's width is its full width at half maximum."""
        cls.check(method, diameter, probe_width, pixel_size)
        diameter_px = parse_length("diameter", diameter, pixel_size, NUCLEUS_DIAMETERS_PX)
        width = parse_length("probe width", probe_width, pixel_size, PROBE_WIDTHS_PX)
        return cls(
            method, diameter_px and diameter_px / 2, width and width / FWHM_SIGMAS, dark_nuclei
        )

    @staticmethod
    def check(
        method: str, diameter: Length | None, probe_width: Length | None, pixel_size: float | None
    ) -> None:
        """Refuse what would be wrong for any image."""
        if method not in METHODS:
            raise InputError(f"method must be {' or '.join(METHODS)}, not {method!r}")
        check_pixel_size(pixel_size)
        check_length("diameter", diameter)
        check_length("probe width", probe_width)


@dataclass(frozen=True)
class TissueOptions:
    """The options of `segment_tissue`."""

    markers: str = "clustering"
    object_point: tuple[int, int] | None = None
    background_point: tuple[int, int] | None = None
    classes: int = 4
    object_class: int | None = None
    fuzzy_kmeans: bool = False
    published: bool = False

    def to_json(self) -> dict[str, Any]:
        """Return the options for `run.json`, under keys that do not change."""
        return {
            "markers": self.markers,
            "object_point": self.object_point,
            "background_point": self.background_point,
            "classes": self.classes,
            "object_class": self.object_class,
            "fuzzy_kmeans": self.fuzzy_kmeans,
            "published": self.published,
        }

    def __post_init__(self) -> None:
        for name in "object_point", "background_point":
            object.__setattr__(
                self, name, _parse_point(name.replace("_", " "), getattr(self, name))
            )
        if self.markers not in MARKERS:
            raise InputError(f"markers must be {' or '.join(MARKERS)}, not {self.markers!r}")
        if self.markers == "fuzzy" and None in (self.object_point, self.background_point):
            raise InputError(
                "fuzzy markers need an object point and a background point, each as y, x"
            )
        if self.classes not in range(2, MAX_CLASSES + 1):
            raise InputError(f"classes must be 2 to {MAX_CLASSES}, not {self.classes}")
        if self.object_class not in (None, *range(1, self.classes + 1)):
            raise InputError(f"object class must be 1 to {self.classes}, not {self.object_class}")
        if self.object_class and self.object_point:
            raise InputError("give an object class or an object point, not both")


def _parse_point(name: str, point: Any) -> tuple[int, int] | None:
    if point is None:
        return None
    try:
        y, x = (round(float(each + 0)) for each in point)
    except (TypeError, ValueError, OverflowError):
        raise InputError(f"the {name} must be two numbers, y and x, not {point!r}") from None
    return y, x


def parse_probe_thresholds(given: ProbeThresholds | None) -> dict[int | str | None, float]:
    """Return the amplitudes by channel. One under the key None is for all other probe channels."""
    if isinstance(given, Mapping):
        items: list[tuple[Any, Any]] = list(given.items())
    else:
        entries = given if isinstance(given, list | tuple) else [] if given is None else [given]
        # A comma separates entries only before a CHANNEL=, so that 1,500 and 0,5 are refused.
        texts = [part for each in entries for part in re.split(r",(?=[^,]*=)", str(each))]
        items = [
            (text.rpartition("=")[0].strip() or None, text.rpartition("=")[2]) for text in texts
        ]
    thresholds: dict[int | str | None, float] = {}
    for channel, text in items:
        try:
            value = float(text)
        except (TypeError, ValueError):
            value = math.nan
        if not 0 < value < math.inf:
            raise InputError(
                f"probe threshold must be a positive amplitude, such as 80 or FITC=80, not {text!r}"
            )
        if thresholds.setdefault(channel, value) != value:
            raise InputError(
                f"probe threshold has two values, {thresholds[channel]:g} and {value:g}, "
                f"for {channel or 'all channels'}"
            )
    return thresholds


def check_pixel_size(size: float | None) -> None:
    if size is not None and not 0 < size < math.inf:
        raise InputError(f"pixel size must be a positive number of micrometres, not {size}")


def check_length(name: str, length: Length | None) -> None:
    if length is not None and not _LENGTH.fullmatch(str(length)):
        raise InputError(f"{name} must be a length such as 24, 24px or 7.5um, not {length!r}")


def parse_length(
    name: str, length: Length | None, pixel_size: float | None, limits: tuple[float, float]
) -> float | None:
    check_length(name, length)
    if not (parts := _LENGTH.fullmatch(str(length))):
        return None
    pixels = float(parts["number"])
    if parts["unit"].lower().endswith("m"):
        if pixel_size is None:
            raise InputError(
                f"{name} {length} is in micrometres, but the image has no pixel size: "
                "give one, or give the length in pixels"
            )
        pixels /= pixel_size
    if not limits[0] <= pixels <= limits[1]:
        raise InputError(f"{name} must be {limits[0]:g} to {limits[1]:g} px, not {pixels:.3g} px")
    return pixels
