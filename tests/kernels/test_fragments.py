"""The stages that cut and measure fragments equal their twins on small random labels."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

import cpu_reference
from tests.helpers.stages import assert_stage_matches

shapes = st.tuples(st.integers(1, 3), st.integers(1, 20), st.integers(1, 50))
generators = st.integers(0, 2**32).map(np.random.default_rng)


def make_boxes(rng, shape):
    """Return a random interior for each window, and the windows side by side in the field."""
    count, *size = shape
    corners = np.stack([np.full(count, 5), 3 + size[1] * np.arange(count)], axis=1)
    starts = rng.integers(0, size, (count, 2))
    stops = rng.integers(starts + 1, np.add(size, 1))
    return np.hstack([corners + starts, corners + stops, corners, corners + size])


@given(shapes, generators, st.floats(0, 1))
def test_fragment_and_measurement_stages_match(compiled, shape, rng, fill):
    labels = rng.choice(4, shape, p=[1 - fill, 0.9 * fill, 0.09 * fill, 0.01 * fill]).astype("i4")
    spans, boxes = cpu_reference.encode_runs(labels), make_boxes(rng, shape)
    keys = spans[:, 2] + 4 * (spans[:, 0] // labels[0].size)
    runs, _, source_labels, _ = assert_stage_matches(
        compiled, "extract_fragments", labels, spans, keys, 4 * shape[0], boxes, max(shape[1:]) + 1
    )
    count = len(source_labels)
    runs, offsets = assert_stage_matches(compiled, "group_runs", runs, count)
    images = rng.integers(0, 9, (2, shape[1], shape[0] * shape[2]), np.uint8)
    limits = np.tile([4, images.shape[2]], (count, 1))
    assert_stage_matches(compiled, "measure_geometry", runs, offsets)
    assert_stage_matches(compiled, "measure_intensities", images, 5, 3, runs, offsets)
    assert_stage_matches(compiled, "measure_quality", images[0], 5, 3, runs, offsets, limits, 1, 2)
    assert_stage_matches(compiled, "sum_segments", rng.random(len(runs)), offsets)
    ids, out = rng.integers(1, 99, count, np.int32), np.zeros((4, 11), np.uint32)
    assert_stage_matches(compiled, "rasterize_runs", runs, ids, 1, 6, 7, int(rng.integers(3)), out)


@given(shapes, generators)
def test_probes_on_half_pixels_and_outside_their_window_match(compiled, shape, rng):
    boxes, labels = make_boxes(rng, shape), rng.integers(-1, 9, shape, np.int32)
    positions = rng.integers(-2, 2 * np.array(shape[1:])[:, None] + 2, (2, 60)) / 2
    tiles, is_kept = np.sort(rng.integers(0, shape[0], 60, np.int32)), rng.random(60) < 0.9
    corners = boxes[:, 4:6].copy()
    assert_stage_matches(
        compiled, "assign_probes", positions, tiles, is_kept, boxes, labels, corners
    )
