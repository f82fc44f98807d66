"""A reader for each family of formats. Each has `open_series(location)`."""

import logging
import re
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from importlib import import_module
from pathlib import Path

from gpu_seg.core.errors import GpuSegError, InputError
from gpu_seg.io.listing import is_zarr
from gpu_seg.io.readers.photometric import apply_display_mapping
from gpu_seg.io.series import Series
from gpu_seg.io.urls import is_url, redact_text

__all__ = ["SUFFIXES", "is_url", "is_zarr", "open_series", "wrap_read_errors"]

SUFFIXES = {
    *(".tif", ".tiff", ".btf", ".tf2", ".tf8", ".svs", ".ndpi", ".qptiff", ".scn", ".bif"),
    *(".lsm", ".stk", ".png", ".jpg", ".jpeg", ".bmp", ".nd2", ".czi", ".lif", ".dv", ".ims"),
}
"""What counts as an image in a directory. A file's first bytes say which reader opens it."""

UNSUPPORTED_SUFFIXES = {
    *(".vsi", ".ets", ".oib", ".oif", ".oir", ".mrxs", ".vms", ".vmu", ".isyntax", ".zvi", ".lof"),
    *(".xlef", ".lei", ".dcm", ".mrc", ".r3d", ".ics", ".ids", ".flex", ".c01", ".sld", ".im3"),
    *(".mcd", ".jp2", ".gif", ".webp", ".h5", ".hdf5", ".nii", ".nrrd", ".npy", ".ome"),
}
"""Image formats that have no reader, and that a user would expect to be processed."""

MAX_WARNINGS = 5

_SIGNATURES = {
    "tiff": (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+"),
    "pictures": (b"\x89PNG", b"\xff\xd8\xff", b"BM"),
    "nikon": (b"\xda\xce\xbe\x0a",),
    "zeiss": (b"ZISRAW",),
    "imaris": (b"\x89HDF",),
    "leica": (b"\x70\0\0\0",),
}
_DELTAVISION_ID = slice(96, 98), (b"\xa0\xc0", b"\xc0\xa0")
_ROUTINE_MESSAGES = {"correcting LSM bitspersample tag"}  # for every LSM with two channels
_OPTIONAL_MODULES = {"nd2", "czifile", "liffile", "mrc", "h5py", "hdf5plugin"}


class _WarningCollector(logging.Handler):
    """Collects what the format libraries log while the current thread opens a file."""

    def __init__(self) -> None:
        super().__init__(logging.WARNING)
        self._local = threading.local()

    def emit(self, record: logging.LogRecord) -> None:
        message = re.sub(r"^(<[^>]*> )+", "", record.getMessage())
        if message not in _ROUTINE_MESSAGES:
            getattr(self._local, "messages", []).append(f"{record.name} reports: {message}.")

    @contextmanager
    def collect(self) -> Iterator[list[str]]:
        self._local.messages = []
        try:
            yield self._local.messages
        finally:
            del self._local.messages


_collector = _WarningCollector()
for _library in "tifffile", "czifile", "liffile":
    logging.getLogger(_library).addHandler(_collector)


def open_series(location: str, *, use_cucim: bool = False, as_labels: bool = False) -> list[Series]:
    """Read a file's header, and return its images.

    Parameters
    ----------
    use_cucim
        Whether cuCIM decodes the slides that it can.
    as_labels
        Whether to return stored values in place of those of a palette or an inverted scale.
    """
    with wrap_read_errors("the input cannot be read", location), _collector.collect() as logged:
        family = _detect_family(location)
        try:
            reader = import_module(f"{__name__}.{family}")
        except ModuleNotFoundError as error:
            if error.name not in _OPTIONAL_MODULES:
                raise
            raise InputError(
                f"this format needs the package {error.name}: install it, or the formats extra "
                'with pip install ".[formats]" in the gpu-seg directory'
            ) from None
        found: list[Series] = reader.open_series(location)
        if use_cucim and family == "tiff":
            found = reader.through_cucim(location, found)
    if not found:
        raise InputError("the input holds no image")
    if logged:
        warnings = tuple(dict.fromkeys(logged))[:MAX_WARNINGS]
        found = [replace(series, warnings=series.warnings + warnings) for series in found]
    return found if as_labels else list(map(apply_display_mapping, found))


@contextmanager
def wrap_read_errors(prefix: str, location: str = "") -> Iterator[None]:
    """Raise any error of a decoder as an `InputError`, without the credentials of `location`."""
    try:
        yield
    except (GpuSegError, MemoryError):
        raise
    except Exception as error:
        reason = getattr(error, "strerror", None) or str(error) or type(error).__name__
        cause = None if is_url(location) else error
        raise InputError(f"{prefix}: {redact_text(reason, location)}") from cause


def _detect_family(location: str) -> str:
    path = Path(location)
    if is_url(location):
        return "ome_zarr"
    if path.is_dir():
        if is_zarr(path):
            return "ome_zarr"
        raise InputError("the directory holds no image, and there is no zarr array or group there")
    with path.open("rb") as file:
        start = file.read(128)
    if not start:
        raise InputError("the file is empty")
    if path.suffix.lower() == ".ome":
        return "tiff"
    matches = [family for family, prefixes in _SIGNATURES.items() if start.startswith(prefixes)]
    # A DeltaVision file starts with its width, which can equal another format's signature.
    if start[_DELTAVISION_ID[0]] in _DELTAVISION_ID[1] and (
        not matches or path.suffix.lower() == ".dv"
    ):
        return "deltavision"
    if not matches:
        raise InputError(
            "unsupported format: not a TIFF, PNG, JPEG, BMP, ND2, CZI, LIF, DeltaVision or "
            "Imaris image"
        )
    return matches[0]
