"""Nuclei and probes against ground truth, beside the peers."""

from functools import partial

import numpy as np
import pandas as pd

from benchmarks import data, peers
from benchmarks.tables import print_table
from gpu_seg import find_probes, segment_nuclei
from gpu_seg.simulate import simulate_field
from gpu_seg.validation.metrics import (
    NucleusScore,
    SpotScore,
    match_spots,
    score_nuclei,
    score_spots,
)

FIRST_SEED = 10_000  # lower seeds were used to choose constants
SIMULATED_FIELDS = 200
EMPTY_EVERY = 10

SEGMENTERS = {
    "paper's baseline": peers.segment_with_paper_baseline,
    "OpenCV": peers.segment_with_opencv,
    "scikit-image": peers.segment_with_skimage,
    "restif": lambda image, _: segment_nuclei(image, method="restif"),
    "adaptive": lambda image, _: segment_nuclei(image),
}


def _positions(image, **options):
    return find_probes(image, **options)[["y", "x"]].to_numpy()


DETECTORS = {
    "Big-FISH": peers.detect_with_bigfish,
    "restif": partial(_positions, method="restif"),
    "adaptive": _positions,
}
MASKED_DETECTORS = {
    "restif": lambda image: _positions(image, nuclei=np.int32(image > 0), method="restif"),
    "adaptive, without labels": _positions,
    "adaptive": lambda image: _positions(image, nuclei=np.int32(image > 0)),
}


def simulated_fields(deep_contacts=False):
    return [
        simulate_field(
            FIRST_SEED + n, nuclei=0 if n % EMPTY_EVERY == 0 else None, deep_contacts=deep_contacts
        )
        for n in range(SIMULATED_FIELDS)
    ]


def run(root, directory):
    scenes = simulated_fields()
    _nuclei("simulated", [data.Example("", s.image[0], s.labels) for s in scenes])
    for name in data.NUCLEUS_SETS if root else ():
        _nuclei(name, data.load_nuclei(root, name))
    _probes("simulated", [data.Example("", s.image[1], s.probes[["y", "x"]]) for s in scenes], 2)
    _photometry("simulated", scenes)
    deep = simulated_fields(deep_contacts=True)
    _nuclei("deep contacts", [data.Example("", s.image[0], s.labels) for s in deep])
    _photometry("deep contacts", deep)
    if root:
        _probes("piscis", data.load_probes(root), 3)
        if crops := data.load_masked_probes(root):
            _probes("spotlearn", crops, 3, MASKED_DETECTORS)


def _f1(scores):
    f1 = sum(scores, NucleusScore()).f1
    return f"{f1[0]:.3f} / {f1.mean():.3f}"


def _nuclei(title, examples):
    """As in the paper, the rows of other methods leave out fields without nuclei."""
    rows = []
    for name, segment in SEGMENTERS.items():
        fields = [each for each in examples if name == "adaptive" or each.truth.any()]
        scores = [
            score_nuclei(segment(each.image, peers.get_true_radius(each.truth)), each.truth)
            for each in fields
        ]
        pooled = sum(scores, NucleusScore())
        row = {"method": name, "F1 at 0.5 / mean": _f1(scores)}
        if held := [score for score, each in zip(scores, fields, strict=True) if each.held_out]:
            row["held-out third"] = _f1(held)
        kinds = ("correct", "over", "under", "missed", "misshapen", "non_existing")
        row |= {
            kind.replace("_", "-"): f"{getattr(pooled, kind) / pooled.true:.1%}" for kind in kinds
        }
        rows.append(row | {"right": f"{pooled.accuracy:.1%}"})
    print_table(f"Nuclei: {title}, {len(examples)} fields, {pooled.true:,} nuclei", rows)


def _probes(title, examples, radius, detectors=DETECTORS):
    rows = []
    for name, detect in detectors.items():
        scores = [score_spots(detect(e.image), np.asarray(e.truth), radius) for e in examples]
        pooled = sum(scores, SpotScore())
        rows.append(
            {
                "method": name,
                "F1": f"{pooled.f1:.3f}",
                "missed": pooled.true - pooled.matches,
                "invented": pooled.found - pooled.matches,
                "right": f"{pooled.accuracy:.1%}",
            }
        )
    print_table(f"Probes: {title}, {pooled.true:,} probes, within {radius} px", rows)


def _photometry(title, scenes):
    """Counts go by the nuclei that were found, so an error in either stage counts."""
    misses, pairs = [], []
    for scene in scenes:
        labels = segment_nuclei(scene.image[0])
        found, truth = find_probes(scene.image[1], labels), scene.probes
        counts = np.bincount(found["nucleus"], minlength=labels.max() + 1)
        for nucleus, count in truth["nucleus"].value_counts().items():
            misses.append(
                abs(counts[np.bincount(labels[scene.labels == nucleus]).argmax()] - count)
            )
        partner = match_spots(found[["y", "x"]].to_numpy(), truth[["y", "x"]].to_numpy(), 2)
        matched = truth.iloc[partner[partner >= 0]].reset_index(drop=True)
        pairs.append(found[partner >= 0].reset_index(drop=True).join(matched, rsuffix="_true"))
    both = pd.concat(pairs)
    offsets = np.hypot(both["y"] - both["y_true"], both["x"] - both["x_true"])
    row = {
        "counts within one": f"{np.mean(np.array(misses) <= 1):.1%}",
        "median intensity / truth": f"{(both['intensity'] / both['intensity_true']).median():.3f}",
        "median position error": f"{offsets.median():.2f} px",
    }
    print_table(f"Photometry: {title}, adaptive", [row])
