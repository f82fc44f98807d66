"""Pairing of predictions with ground truth by file name, and reading of label images."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from numpy.typing import NDArray

from gpu_seg.core.errors import InputError
from gpu_seg.io.catalog import BATCH_FILES
from gpu_seg.io.fields import list_fields
from gpu_seg.io.metadata import read_metadata
from gpu_seg.io.readers import SUFFIXES, is_zarr
from gpu_seg.io.sources import Source
from gpu_seg.io.supplied_labels import SuppliedLabels
from gpu_seg.validation.spot_tables import TABLE_SUFFIXES, is_table

MAX_PIXELS = 500_000_000  # both label images are held in memory
_ROLE_SUFFIX = re.compile(r"[_ .-](labels?|masks?|truth|gt|seg|nuclei|spots|probes)$", re.I)


@dataclass(frozen=True)
class PathPair:
    """Two files, zarr directories or result directories that describe the image `name`."""

    name: str
    predicted: Path
    ground_truth: Path


def pair_paths(predicted: Path, ground_truth: Path) -> list[PathPair]:
    """Pair two single items, or the members of directories by name.

    Raises `InputError` if an item of `ground_truth` has no partner.
    """
    for path in predicted, ground_truth:
        if not path.exists():
            raise InputError(f"{path} does not exist")
    truths, predictions = list_items(ground_truth), list_items(predicted)
    if _is_single_item(predicted) and _is_single_item(ground_truth):
        predictions = dict.fromkeys(truths, predicted)
    if missing := sorted(truths.keys() - predictions.keys()):
        raise InputError(
            f"{predicted} has no match for {len(missing)} of the {len(truths)} items in "
            f"{ground_truth}, such as {truths[missing[0]].name}"
        )
    return [PathPair(name, predictions[name], path) for name, path in truths.items()]


def read_labels(path: Path) -> NDArray[Any]:
    """Return the 2D label image at `path`. In an RGB image, each colour is one label."""
    try:
        field, *others = list_fields(Source.from_location(path), z="each", as_labels=True)
        if others or (len(field.channels) > 1 and not field.is_rgb):
            raise InputError(f"labels must be 2D, but have axes {field.axes}, shape {field.shape}")
        if field.pixel_count > MAX_PIXELS:
            raise InputError(
                f"pixel count {field.pixel_count:,} exceeds the maximum of {MAX_PIXELS:,}"
            )
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    return SuppliedLabels(field)[field.box.slices]


def _is_single_item(path: Path) -> bool:
    return path.is_file() or is_zarr(path) or read_metadata(path) is not None


def _is_scorable(entry: Path) -> bool:
    if entry.name.startswith((".", "~$")) or entry.name in BATCH_FILES:
        return False
    if entry.is_file():
        return entry.suffix.lower() in SUFFIXES | TABLE_SUFFIXES - {".txt"}
    return _is_single_item(entry)


def list_items(path: Path) -> dict[str, Path]:
    """Return the items at `path` by image name, which omits a suffix such as `_mask`."""
    entries = [path] if _is_single_item(path) else filter(_is_scorable, sorted(path.iterdir()))
    items: dict[str, Path] = {}
    for entry in entries:
        name = _ROLE_SUFFIX.sub("", entry.stem if is_table(entry) else Source(str(entry), "").stem)
        if items.setdefault(name, entry) != entry:
            raise InputError(f"{items[name]} and {entry} both describe the image {name}")
    if not items:
        raise InputError(f"{path} contains no label image, table or result")
    return items
