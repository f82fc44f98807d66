"""Gonzalez's comparison: each marker method before and after the final watershed, beside Otsu."""

import time
from collections import defaultdict

import numpy as np
from skimage.filters import threshold_otsu

from benchmarks import data
from benchmarks.tables import print_table
from gpu_seg import segment_tissue
from gpu_seg.backends import get_backend
from gpu_seg.core.options import TissueOptions
from gpu_seg.core.sources import ArraySource
from gpu_seg.methods.tissue.detector import TissueDetector
from gpu_seg.simulate import simulate_tissue
from gpu_seg.validation.metrics import MaskScore, score_masks
from gpu_seg.validation.workloads import find_innermost_point

GLASS_LEVEL = 241
PALE_STRENGTH = 0.6  # of the optical density
METHODS = {
    "k-means": {},
    "fuzzy k-means": {"fuzzy_kmeans": True},
    "fuzzy rules": {"markers": "fuzzy"},
}


def run(root, directory):
    simulated = [data.Example("", *simulate_tissue(seed)) for seed in range(10)]
    examples = data.load_bone(root) if root else simulated
    rows = [_row("Otsu", lambda image: image < threshold_otsu(image), examples, {})]
    for published in False, True:
        for name, options in METHODS.items():
            title = name + ", as published" * published
            for step, function in ("before", _before_flood), ("after", segment_tissue):
                row = _row(title, function, examples, options | {"published": published})
                rows.append({"method": title, "watershed": step} | row)
    print_table(
        f"Tissue: {'bone, in grey' if root else 'simulated'}, {len(examples)} fields",
        rows[1:] + rows[:1],
    )
    print_table(
        "Tissue: a field's IoU on a slide, less its IoU alone", _compare_with_alone(examples)
    )


def _compare_with_alone(examples):
    """Return the mean and the worst change in IoU, for each way to put a field on a slide."""
    rng = np.random.default_rng(0)
    glass = np.tile(rng.normal(GLASS_LEVEL, 1, (512, 512)).astype(np.uint8), (8, 8))
    changes = defaultdict(list)
    for index, example in enumerate(examples):
        image, (height, width) = example.image, example.image.shape
        other = examples[(index + 3) % len(examples)].image
        pale = (GLASS_LEVEL * (image / GLASS_LEVEL) ** PALE_STRENGTH).round().astype(np.uint8)
        y, x = rng.integers(0, 3000, 2)
        fragment = glass.copy()
        fragment[y : y + height, x : x + width] = image
        marked, top = fragment.copy(), (y + 2000) % 3800
        marked[top : top + 150, 500:2500] //= 6
        on_glass, last = np.s_[y : y + height, x : x + width], np.s_[:, -width:]
        slides = {
            "anywhere on glass": (fragment, on_glass),
            "with a pen mark": (marked, on_glass),
            "paler, beside another section": (np.hstack([other, glass[:height, :200], pale]), last),
            "paler, joined to another section": (np.hstack([other, pale]), last),
        }
        alone = score_masks(segment_tissue(image), example.truth).iou
        for name, (slide, region) in slides.items():
            changes[name].append(
                score_masks(segment_tissue(slide)[region], example.truth).iou - alone
            )
    return [
        {"the field is": name, "mean": f"{np.mean(values):+.3f}", "worst": f"{min(values):+.3f}"}
        for name, values in changes.items()
    ]


def _before_flood(image, **options):
    backend = get_backend()
    detector = TissueDetector((0,), TissueOptions(**options))
    parameters = detector.estimate_parameters(backend, ArraySource({0: image})).parameters
    windows = np.array([[0, 0, *image.shape]])
    features = parameters.compute_features(backend, backend.stack([image]), windows)
    return backend.download(parameters.find_initial_mask(features))[0]


def _row(name, function, examples, options):
    score, seconds = MaskScore(), 0.0
    for number, each in enumerate([examples[0], *examples]):  # the first warms up
        if options.get("markers") == "fuzzy":
            options["object_point"] = find_innermost_point(each.truth)
            options["background_point"] = find_innermost_point(~each.truth)
        started = time.perf_counter()
        found = function(each.image, **options)
        if number:
            seconds += time.perf_counter() - started
            score += score_masks(found, each.truth)
    means = score.compute_means()
    return {
        "method": name,
        "IoU": f"{means['iou']:.3f}",
        "symmetric difference": f"{means['symmetric_difference']:.3f}",
        "Hausdorff (px)": f"{means['hausdorff']:.0f}",
        "ms a field": f"{1000 * seconds / len(examples):.0f}",
    }
