"""Scoring of label images, masks and spot tables against ground truth."""

import os
from dataclasses import asdict, dataclass, field
from functools import reduce
from operator import add
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from gpu_seg.core.errors import InputError
from gpu_seg.core.images import to_host
from gpu_seg.io.metadata import read_metadata
from gpu_seg.io.results import Result, Results, open_results
from gpu_seg.validation.metrics import (
    CORRECT_IOU,
    MaskScore,
    NucleusScore,
    SpotScore,
    score_masks,
    score_nuclei,
    score_spots,
)
from gpu_seg.validation.pairing import list_items, pair_paths, read_labels
from gpu_seg.validation.spot_tables import DecimalMark, is_table, read_spots, select_spots

type Score = NucleusScore | SpotScore | MaskScore
type Scorable = str | os.PathLike[str] | Result | Results | pd.DataFrame | NDArray[Any]
type _Item = Path | Result | pd.DataFrame | NDArray[Any]
"""The labels or spots of one image."""
type _SpotsByChannel = dict[str, NDArray[np.float64]]
"""(n, 2) positions by channel name, which is empty for a table with no such column."""

MIN_IOU, MAX_IOU = 0.5, 0.99


@dataclass(frozen=True)
class Evaluation:
    """The scores that `evaluate` returns.

    Attributes
    ----------
    pooled
        The score over all images: a `NucleusScore`, `SpotScore` or `MaskScore`.
    images
        The score of each image, by name.
    paths, results
        The files and the stored results that were read.
    """

    pooled: Score
    images: dict[str, Score]
    paths: list[Path] = field(repr=False)
    results: list[Result] = field(repr=False)

    def to_dict(self) -> dict[str, Any]:
        """Return what `gpu-seg evaluate --json` writes: the pooled scores, and `images`."""
        images = {name: _serialize_score(score) for name, score in self.images.items()}
        return _serialize_score(self.pooled) | {"images": images}

    def to_frame(self) -> pd.DataFrame:
        """Return a row of scores for each image."""
        return pd.DataFrame.from_dict(self.to_dict()["images"], orient="index")


def evaluate(
    predicted: Scorable,
    ground_truth: Scorable,
    *,
    iou: float = CORRECT_IOU,
    radius: float = 3.0,
    masks: bool | None = None,
    probes: str | int | None = None,
    decimal: DecimalMark | None = None,
) -> Evaluation:
    """Score labels, masks or spots against ground truth, as `gpu-seg evaluate` does.

    Parameters
    ----------
    predicted, ground_truth
        A 2D label image or a table with the columns `y` and `x` in px, in memory or as a file; a
        result of `run` or `tissue`; or a directory of those, paired by name. A result stands for
        its labels, or for its probes if the other side is a table or `probes` is given.
    iou
        A nucleus is correct if a predicted object matches it above this IoU, from 0.5 to 0.99.
    radius
        A spot is correct within this distance, in px.
    masks
        Whether to score the nonzero pixels, and not each label. By default this is true for a
        result of `tissue`, and if every ground truth has only one nonzero value.
    probes
        The probe channel to score. By default, each channel in the column `channel` of the ground
        truth. Spots of different channels never match.
    decimal
        The decimal mark of text tables, "." or ",". Needed only if a value such as 1,234 is
        ambiguous.

    Examples
    --------
    >>> labels = np.array([[1, 1, 0, 2, 2]])
    >>> evaluate(labels, labels).pooled.correct
    2
    """
    if not MIN_IOU <= iou <= MAX_IOU:
        raise InputError(f"iou must be from {MIN_IOU} to {MAX_IOU}, not {iou!r}")
    if not 0 <= radius < np.inf:
        raise InputError(f"radius must be a distance in px from 0, not {radius!r}")
    if decimal not in (None, ".", ","):
        raise InputError(f'decimal must be "." or ",", not {decimal!r}')
    pairs = _pair_items(_resolve(predicted, "predicted"), _resolve(ground_truth, "ground_truth"))
    table_count = sum(any(map(_is_spot_table, pair)) for pair in pairs.values())
    if 0 < table_count < len(pairs):
        raise InputError(f"{ground_truth} or {predicted} mixes label images and tables")
    score_as_spots = table_count > 0 or probes is not None
    if masks is None and not score_as_spots:
        masks = _are_masks(list(pairs.values()))

    scores: dict[str, Any] = {}
    for name, (first, second) in pairs.items():
        if score_as_spots:
            scores[name] = _score_spot_pair(first, second, radius, probes, decimal)
            continue
        labels = _load_labels(first), _load_labels(second)
        try:
            scores[name] = score_masks(*labels) if masks else score_nuclei(*labels, iou)
        except InputError as error:
            raise InputError(f"{name}: {error}") from None
    items = [item for pair in pairs.values() for item in pair]
    return Evaluation(
        pooled=reduce(add, scores.values()),
        images=scores,
        paths=[item for item in items if isinstance(item, Path)],
        results=[item for item in items if isinstance(item, Result)],
    )


def _resolve(value: Scorable, argument: str) -> Path | pd.DataFrame | NDArray[Any]:
    """Return the path of anything on disk, and validate anything in memory."""
    if isinstance(value, Result | Results):
        return value.folder
    if isinstance(value, str | os.PathLike):
        return Path(value).expanduser()
    if isinstance(value, pd.DataFrame):
        return select_spots(value, argument)
    labels = np.asarray(to_host(value))
    if labels.ndim != 2 or not labels.size or labels.dtype.kind not in "biu":
        raise InputError(
            f"{argument} must be a 2D image of integer labels, a DataFrame or a path, "
            f"but has shape {labels.shape} and dtype {labels.dtype}"
        )
    return labels


def _pair_items(predicted: _Item, ground_truth: _Item) -> dict[str, tuple[_Item, _Item]]:
    if isinstance(predicted, Path) and isinstance(ground_truth, Path):
        return {
            pair.name: (_open_item(pair.predicted), _open_item(pair.ground_truth))
            for pair in pair_paths(predicted, ground_truth)
        }
    return {"image": (_open_only_item(predicted), _open_only_item(ground_truth))}


def _open_item(path: Path) -> Path | Result:
    return path if read_metadata(path) is None else open_results(path)[0]


def _open_only_item(item: _Item) -> _Item:
    if not isinstance(item, Path):
        return item
    paths = list(list_items(item).values())
    if len(paths) > 1:
        raise InputError(f"{item} describes {len(paths)} images, but the other side only one")
    return _open_item(paths[0])


def _format_item(item: _Item) -> str:
    if isinstance(item, Path | Result):
        return str(item if isinstance(item, Path) else item.folder)
    return "the DataFrame" if isinstance(item, pd.DataFrame) else "the array"


def _is_spot_table(item: _Item) -> bool:
    return isinstance(item, pd.DataFrame) or (isinstance(item, Path) and is_table(item))


def _load_labels(item: _Item) -> NDArray[Any]:
    if isinstance(item, Path | Result):
        return read_labels(item if isinstance(item, Path) else item.labels_path)
    return np.asarray(item)


def _are_masks(pairs: list[tuple[_Item, _Item]]) -> bool:
    """Return whether a prediction is of tissue, or no ground truth has two nonzero values."""
    paths = (item.labels_path if isinstance(item, Result) else item for item, _ in pairs)
    if any(isinstance(path, Path) and path.name == "tissue.ome.zarr" for path in paths):
        return True
    truths = (_load_labels(truth) for _, truth in pairs)
    return all(((truth == 0) | (truth == truth.max())).all() for truth in truths)


def _load_spots(item: _Item, decimal: DecimalMark | None) -> _SpotsByChannel:
    channels: list[str] = []
    if isinstance(item, Result):
        if not (channels := item.probe_channels):
            raise InputError(f"{item.folder} has no probes: run it with --probes (probes=)")
        table = read_spots(item.folder / "probes.parquet")
    elif isinstance(item, pd.DataFrame):
        table = item
    elif isinstance(item, Path) and is_table(item):
        table = read_spots(item, decimal)
    else:
        raise InputError(f"{_format_item(item)} is an image, but spots are scored from tables")
    positions = table[["y", "x"]].to_numpy()
    if "channel" not in table or not (channels := channels or table["channel"].unique().tolist()):
        return {"": positions}
    return {name: positions[table["channel"] == name] for name in channels}


def _select_channel(item: _Item, spots: _SpotsByChannel, channel: str) -> NDArray[np.float64]:
    for name, positions in spots.items():
        if not name or name.casefold() == channel.casefold():
            return positions
    raise InputError(f"{_format_item(item)} has no channel {channel!r}, only {', '.join(spots)}")


def _score_spot_pair(
    predicted: _Item,
    ground_truth: _Item,
    radius: float,
    probes: str | int | None,
    decimal: DecimalMark | None,
) -> SpotScore:
    """Score each selected channel by itself, and pool the counts."""
    sides = [(item, _load_spots(item, decimal)) for item in (predicted, ground_truth)]
    (_, predicted_spots), (_, true_spots) = sides
    if probes is not None:
        channels = [
            predicted.find_probe_channel(probes) if isinstance(predicted, Result) else str(probes)
        ]
    elif len(predicted_spots) == len(true_spots) == 1:
        (predicted_positions,), (true_positions,) = predicted_spots.values(), true_spots.values()
        return score_spots(predicted_positions, true_positions, radius)
    elif "" in predicted_spots or "" in true_spots:
        item, spots = max(sides, key=lambda side: len(side[1]))
        raise InputError(
            f"{_format_item(item)} has the probe channels {', '.join(spots)}, and the other side "
            "names none: choose one with --probes (probes=)"
        )
    else:
        channels = list(true_spots)
    scores = (
        score_spots(
            _select_channel(predicted, predicted_spots, channel),
            _select_channel(ground_truth, true_spots, channel),
            radius,
        )
        for channel in channels
    )
    return sum(scores, SpotScore())


def _serialize_score(score: Score) -> dict[str, Any]:
    if isinstance(score, MaskScore):
        return score.compute_means()
    values = asdict(score) | {"f1": score.f1, "accuracy": score.accuracy}
    return {name: np.asarray(value).tolist() for name, value in values.items()}
