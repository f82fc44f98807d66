"""How often `rank` finds one nucleus in 10,000, by how much brighter its probes are."""

import numpy as np
import zarr

import gpu_seg
from benchmarks.tables import print_table
from benchmarks.timing import remove_directory
from gpu_seg.simulate import FIELD_SHAPE, simulate_field

RATIOS = (1.25, 1.5, 2.0, 2.5)
RARE_CELLS = 20  # of each ratio
ROWS, COLUMNS = 41, 42  # fields, which hold about 10,000 nuclei
TOPS = (1, 10, 100)


def run(root, directory):
    """All rare cells share one slide. Each is placed among the common nuclei alone."""
    height, width = FIELD_SHAPE
    shape = (2, ROWS * height, COLUMNS * width)
    slide = zarr.create_array(
        directory / "slide.zarr",
        shape=shape,
        chunks=(2, height, width),
        dtype="u1",
        dimension_names="cyx",
    )
    rng = np.random.default_rng(0)
    ratios = dict(
        zip(rng.permutation(ROWS * COLUMNS).tolist(), np.repeat(RATIOS, RARE_CELLS), strict=False)
    )
    points = {}
    for number, (row, column) in enumerate(np.ndindex(ROWS, COLUMNS)):
        scene = simulate_field(20_000 + number, rare_gain=ratios.get(number, 1.0))
        top, left = row * height, column * width
        slide[:, top : top + height, left : left + width] = scene.image
        if number in ratios:
            y, x = scene.probes.loc[0, ["y", "x"]].round().astype(int)
            points[top + y, left + x] = ratios[number]

    (outcome,) = gpu_seg.run(
        directory / "slide.zarr", remove_directory(directory / "out"), nuclei=0, probes=1
    )
    labels = gpu_seg.open_results(outcome.folder)[0].pyramid[0]
    rare = {int(labels[point]): ratio for point, ratio in points.items()}
    ranked = gpu_seg.rank(outcome.folder, outcome.counts["nuclei"]).set_index("id")
    indices = (~ranked.index.isin(list(rare))).cumsum() + 1
    place = dict(zip(ranked.index, indices, strict=True))
    rows = []
    for ratio in RATIOS:
        found = np.array([place.get(label, np.inf) for label in rare if rare[label] == ratio])
        recalls = {f"in the top {top}": f"{np.mean(found <= top):.0%}" for top in TOPS}
        rows.append(
            {"brightness": f"{ratio:g}x", **recalls, "left out as unusable": np.isinf(found).sum()}
        )
    print_table(
        f"Rare cells: {RARE_CELLS} of each ratio, each among {indices[-1] - 1:,} others",
        rows,
    )
