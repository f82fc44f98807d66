"""Nuclei in dense tissue, under shifts, and in a slide against the same fields alone."""

import cv2
import numpy as np
from scipy import ndimage

from benchmarks import data
from benchmarks.tables import print_table
from gpu_seg import segment_nuclei
from gpu_seg.validation.evaluate import read_labels
from gpu_seg.validation.metrics import NucleusScore, score_nuclei

MAX_SHIFT_PX = 24
INNER_MARGIN_PX = 8
REDUCTION_CHANGE_RADIUS_PX = 17.4
SIDE_FIELDS = 4


def run(root, directory):
    if root:
        _print_dense_tissue(root)
        _print_stability(root)
        _print_uniformity(root)


def _print_dense_tissue(root):
    """A cell is found when it holds the centroid of an object."""
    (path,) = (root / "multiplex/codex/images").iterdir()
    labels = segment_nuclei(data.read_channels(path)[0])
    cells = read_labels(root / "multiplex/codex/labels" / path.name)
    centroids = ndimage.center_of_mass(labels > 0, labels, np.arange(1, labels.max() + 1))
    y, x = np.rint(centroids).astype(int).T
    middle, row = len(cells) // 2, {}
    for name, top in ("whole image", 0), ("held-out lower half", middle):
        hits = np.count_nonzero(np.unique(cells[y, x][y >= top]))
        row[name] = (
            f"{2 * hits / ((y >= top).sum() + np.count_nonzero(np.unique(cells[top:]))):.3f}"
        )
    print_table("Dense tissue: detection F1", [row])


def count_stable_nuclei(image, top, left):
    """Return how many inner nuclei keep an IoU of 0.9 when the crop starts at (top, left)."""
    whole = segment_nuclei(image)
    cropped = np.pad(segment_nuclei(image[top:, left:]), ((top, 0), (left, 0)))
    is_outer = np.ones(whole.shape, bool)
    is_outer[top + INNER_MARGIN_PX : -1, left + INNER_MARGIN_PX : -1] = False
    score = score_nuclei(cropped, whole * ~np.isin(whole, whole[is_outer]), 0.9)
    return np.array([score.correct, score.true])


def _print_stability(root):
    rng, rows = np.random.default_rng(0), []
    sets = {
        name: [each.image for each in data.load_nuclei(root, name) if each.held_out]
        for name in data.NUCLEUS_SETS
    }
    factor = REDUCTION_CHANGE_RADIUS_PX / 14
    sets["bbbc039, enlarged to where the reduction changes"] = [
        cv2.resize(image, None, fx=factor, fy=factor) for image in sets["bbbc039"]
    ]
    for name, images in sets.items():
        counts = (count_stable_nuclei(i, *rng.integers(1, MAX_SHIFT_PX, 2)) for i in images)
        kept, total = sum(counts)
        rows.append({"images": name, "inner nuclei": total, "kept": f"{kept / total:.1%}"})
    print_table("Stability under a crop", rows)


def _dim(ratio, image, truth):
    noise = np.random.default_rng(0).normal(140, 3, image.shape)
    return np.rint((image - 140.0) / ratio + noise).astype(image.dtype), truth


def _rescale(factor, image, truth):
    """Return the field at `factor` times its size, mirrored or cut back to its shape."""
    height, width = image.shape
    interpolation = cv2.INTER_AREA if factor < 1 else cv2.INTER_CUBIC
    image = cv2.resize(image, None, fx=factor, fy=factor, interpolation=interpolation)
    truth = cv2.resize(np.float32(truth), image.shape[::-1], interpolation=cv2.INTER_NEAREST_EXACT)
    copies = np.arange(9).reshape(3, 3) * (truth.max() + 1)
    truth = np.block([[(truth + offset) * (truth > 0) for offset in row] for row in copies])
    return np.tile(image, (3, 3))[:height, :width], truth[:height, :width].astype(np.uint32)


def _score_inner(labels, truth):
    """Leave out the objects at the field's border, where the slide has another field's."""
    is_outer = np.ones(truth.shape, bool)
    is_outer[3:-3, 3:-3] = False
    return score_nuclei(*(each * ~np.isin(each, each[is_outer]) for each in (labels, truth)))


def _print_uniformity(root):
    """The last column of fields of a mosaic is changed, and scored in it and alone."""
    fields = [(e.image, e.truth) for e in data.load_nuclei(root, "bbbc039") if e.truth.max() > 30]
    changes = {f"{ratio} times dimmer": (_dim, ratio) for ratio in (5, 20)}
    changes |= {f"{factor} times the size": (_rescale, factor) for factor in (0.4, 0.5, 2, 3)}
    rows = []
    for name, (change, amount) in changes.items():
        column = [change(amount, *field) for field in fields[-SIDE_FIELDS:]]
        others = np.reshape([image for image, _ in fields[:12]], (SIDE_FIELDS, 3, 520, 696))
        slide = np.block([[*row, image] for row, (image, _) in zip(others, column, strict=True)])
        parts = np.split(segment_nuclei(slide)[:, -696:], SIDE_FIELDS)
        results = {"in the slide": parts, "alone": [segment_nuclei(image) for image, _ in column]}
        row = {"region": name}
        for key, labels in results.items():
            scores = map(_score_inner, labels, [truth for _, truth in column])
            row[key] = f"{sum(scores, NucleusScore()).f1[0]:.3f}"
        rows.append(row)
    print_table("Uniformity: F1 at IoU 0.5", rows)
