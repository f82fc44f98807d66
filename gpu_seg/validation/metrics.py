"""Scores of predicted label images, masks and spots against ground truth."""

from dataclasses import astuple, dataclass
from typing import Any, Self

import cv2
import numpy as np
from numpy.typing import NDArray
from scipy.sparse import coo_array
from scipy.sparse.csgraph import maximum_bipartite_matching
from scipy.spatial import KDTree

from gpu_seg.core.errors import InputError

IOU_LEVELS = np.arange(50, 91, 5) / 100
CORRECT_IOU = 0.7
COVERED_FRACTION = 0.5


@dataclass(frozen=True)
class _Counts:
    def __add__(self, other: Self) -> Self:
        """Pool the counts of two images."""
        return type(self)(*(a + b for a, b in zip(astuple(self), astuple(other), strict=True)))


@dataclass(frozen=True)
class NucleusScore(_Counts):
    """Counts for object F1, and for the categories of the paper's Table 2.

    A true nucleus is `correct` when an object matches it above the chosen IoU. If not, it is
    `under` when the object that covers most of it also covers most of another, `over` when two
    or more objects lie mostly in it, `missed` when less than half of it is covered, and
    otherwise `misshapen`. An object is `non_existing` when it lies mostly on background and
    covers most of no nucleus.
    """

    true: int = 0
    found: int = 0
    matches: Any = 0
    """The match count at each of `IOU_LEVELS`."""
    correct: int = 0
    over: int = 0
    under: int = 0
    missed: int = 0
    misshapen: int = 0
    non_existing: int = 0

    @property
    def f1(self) -> NDArray[np.float64]:
        """F1 at each of `IOU_LEVELS`. It is 1 if both images are empty."""
        object_count = self.true + self.found
        return np.ones(len(IOU_LEVELS)) * (2 * self.matches / object_count if object_count else 1)

    @property
    def accuracy(self) -> float:
        """The fraction of true nuclei that are correct, with false positives counted as errors."""
        case_count = self.true + self.non_existing
        return self.correct / case_count if case_count else 1.0


@dataclass(frozen=True)
class SpotScore(_Counts):
    """Counts of true spots, predicted spots and one-to-one matches between them."""

    true: int = 0
    found: int = 0
    matches: int = 0

    @property
    def f1(self) -> float:
        return 2 * self.matches / (self.true + self.found) if self.true + self.found else 1.0

    @property
    def accuracy(self) -> float:
        """The fraction of true spots that are matched, with false positives counted as errors."""
        case_count = self.true + self.found - self.matches
        return self.matches / case_count if case_count else 1.0


@dataclass(frozen=True)
class MaskScore(_Counts):
    """The image count, and the sums over those images of IoU and Hausdorff distance in px."""

    images: int = 0
    iou: float = 0.0
    hausdorff: float = 0.0

    def compute_means(self) -> dict[str, float]:
        """Return mean IoU, symmetric difference over the union, and Hausdorff distance in px."""
        iou = self.iou / self.images
        return {
            "iou": iou,
            "symmetric_difference": 1 - iou,
            "hausdorff": self.hausdorff / self.images,
        }


def score_masks(predicted: NDArray[Any], ground_truth: NDArray[Any]) -> MaskScore:
    """Compare the nonzero pixels of two 2D arrays of one shape.

    If exactly one is empty, the Hausdorff distance is the image's diagonal.
    """
    _check_shapes(predicted, ground_truth)
    predicted, ground_truth = predicted != 0, ground_truth != 0
    if not (predicted.any() and ground_truth.any()):
        both_empty = predicted.any() == ground_truth.any()
        return MaskScore(
            1, float(both_empty), 0.0 if both_empty else float(np.hypot(*ground_truth.shape))
        )
    hausdorff = max(
        cv2.distanceTransform((~a).astype(np.uint8), cv2.DIST_L2, cv2.DIST_MASK_PRECISE)[b].max()
        for a, b in ((predicted, ground_truth), (ground_truth, predicted))
    )
    return MaskScore(
        1,
        float(np.sum(predicted & ground_truth) / np.sum(predicted | ground_truth)),
        float(hausdorff),
    )


def _check_shapes(predicted: NDArray[Any], ground_truth: NDArray[Any]) -> None:
    if predicted.shape != ground_truth.shape:
        raise InputError(
            f"labels have shape {predicted.shape}, but ground truth has {ground_truth.shape}"
        )


def score_nuclei(
    predicted: NDArray[Any], ground_truth: NDArray[Any], correct_iou: float = CORRECT_IOU
) -> NucleusScore:
    """Compare two label images of one shape. Labels may be any integers, with 0 for background.

    A true nucleus is correct if a predicted object matches it above `correct_iou`.
    """
    _check_shapes(predicted, ground_truth)
    # Labels rarely change along a row, so the table is built from runs of equal pairs.
    predicted, ground_truth = predicted.ravel(), ground_truth.ravel()
    starts = np.flatnonzero(
        np.append(True, (predicted[1:] != predicted[:-1]) | (ground_truth[1:] != ground_truth[:-1]))
    )
    lengths = np.diff(starts, append=predicted.size)
    contingency = coo_array(
        (
            lengths,
            (_relabel_sequential(predicted[starts]), _relabel_sequential(ground_truth[starts])),
        )
    )
    contingency.sum_duplicates()
    predicted_area, true_area = contingency.sum(axis=1), contingency.sum(axis=0)
    is_foreground = (contingency.row > 0) & (contingency.col > 0)
    pair_predicted, pair_true, intersection = (
        contingency.row[is_foreground],
        contingency.col[is_foreground],
        contingency.data[is_foreground],
    )
    iou = intersection / (predicted_area[pair_predicted] + true_area[pair_true] - intersection)
    covers_true, inside_true = (
        intersection > COVERED_FRACTION * true_area[pair_true],
        intersection > COVERED_FRACTION * predicted_area[pair_predicted],
    )

    def sum_by_true(weights: NDArray[Any]) -> NDArray[Any]:
        return np.bincount(pair_true, weights, len(true_area))

    def sum_by_predicted(weights: NDArray[Any]) -> NDArray[Any]:
        return np.bincount(pair_predicted, weights, len(predicted_area))

    categories = np.select(
        [
            sum_by_true(iou > correct_iou) > 0,
            sum_by_true(covers_true & (sum_by_predicted(covers_true)[pair_predicted] > 1)) > 0,
            sum_by_true(inside_true) > 1,
            sum_by_true(intersection) < COVERED_FRACTION * true_area,
        ],
        [0, 2, 1, 3],
        default=4,
    )
    false_positives = (sum_by_predicted(intersection) < COVERED_FRACTION * predicted_area) & (
        sum_by_predicted(covers_true) == 0
    )
    # At an IoU of exactly 0.5, an object can match two others.
    matches = [
        min(len(set(pair_predicted[iou >= level])), len(set(pair_true[iou >= level])))
        for level in IOU_LEVELS
    ]
    return NucleusScore(
        len(true_area) - 1,
        len(predicted_area) - 1,
        np.array(matches),
        *np.append(np.bincount(categories[1:], minlength=5), false_positives[1:].sum()).tolist(),
    )


def _relabel_sequential(labels: NDArray[Any]) -> NDArray[np.int64]:
    return np.where(labels == 0, 0, np.searchsorted(np.unique(labels[labels != 0]), labels) + 1)


def match_spots(
    predicted: NDArray[Any], ground_truth: NDArray[Any], radius: float
) -> NDArray[np.int32]:
    """Return, for each predicted spot, the row of its ground-truth partner or -1.

    Both arrays are (n, 2) positions. The matching is one-to-one within `radius` px, and maximal.
    """
    if not len(predicted) or not len(ground_truth):
        return np.full(len(predicted), -1, np.int32)
    neighbors = KDTree(predicted).sparse_distance_matrix(
        KDTree(ground_truth), radius, output_type="ndarray"
    )
    graph = coo_array(
        (np.ones(len(neighbors)), (neighbors["i"], neighbors["j"])),
        (len(predicted), len(ground_truth)),
    )
    return np.asarray(maximum_bipartite_matching(graph.tocsr(), perm_type="column"), np.int32)


def score_spots(predicted: NDArray[Any], ground_truth: NDArray[Any], radius: float) -> SpotScore:
    """Compare two (n, 2) arrays of (y, x), matched one-to-one within `radius` px."""
    return SpotScore(
        len(ground_truth),
        len(predicted),
        int(np.count_nonzero(match_spots(predicted, ground_truth, radius) >= 0)),
    )
