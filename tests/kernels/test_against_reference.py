"""Every stage equals its twin in `cpu_reference`, in whole methods and on small random arrays."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import cpu_reference
from gpu_seg import find_probes, segment_nuclei
from gpu_seg.core import rle
from gpu_seg.core.geometry import Box
from gpu_seg.methods.filter_kernels import disc, gaussian, square
from gpu_seg.methods.nuclei.candidates import MERGE_WEIGHTS, SELECTION_WEIGHTS
from gpu_seg.simulate import simulate_field
from gpu_seg.simulate_fish import simulate_dna_fish
from gpu_seg.validation.verify import verify_backend
from tests.helpers.scenes import make_nuclei_scene, render_spots
from tests.helpers.stages import assert_matches_reference, assert_stage_matches, encode_spans

shapes = st.tuples(st.integers(1, 3), st.integers(1, 40), st.integers(1, 70))
generators = st.integers(0, 2**32).map(np.random.default_rng)


def test_verify_covers_every_stage_and_passes(compiled):
    verification = verify_backend(compiled, [simulate_field(3, nuclei=3, shape=(250, 330)).image])
    assert verification.failures == []
    assert verification.unchecked_stages == []
    assert verification.empty_workloads == []


@pytest.mark.parametrize("dtype", [np.uint16, np.float32, np.float64])
def test_small_touching_nuclei_match_in_each_dtype(compiled, dtype):
    image, expected = make_nuclei_scene((90, 130), step=19, radius=8)
    labels = assert_matches_reference(
        compiled, lambda backend: segment_nuclei(image.astype(dtype), backend=backend)
    )
    assert labels.max() == expected.max()


def test_saturated_probes_match(compiled):
    image = np.minimum(simulate_field(5, nuclei=2, shape=(200, 260)).image[1], 90)
    probes = assert_matches_reference(compiled, lambda backend: find_probes(image, backend=backend))
    assert probes["saturated"].any()


@given(shapes, generators, st.integers(2, 50))
def test_basin_stages_match_with_many_ties(compiled, shape, rng, level_count):
    elevation = rng.integers(0, level_count, shape, np.int32)
    values = rng.random(shape, np.float32)
    spans = encode_spans(elevation)
    labels, count, _ = assert_stage_matches(compiled, "label_basins", elevation, spans, 1)
    inputs = spans, elevation, values, rng.random(shape, np.float32), 1
    table = assert_stage_matches(compiled, "measure_basins", labels, count, *inputs)
    weights = np.array(MERGE_WEIGHTS) + rng.normal(0, 1, len(MERGE_WEIGHTS))
    _, table, ellipses = assert_stage_matches(
        compiled, "merge_basins", labels, *inputs, table, 30.0, weights, 4
    )
    noise, haze = rng.uniform(0.001, 0.2, (2, *shape)).astype(np.float32)
    maps, weights = (noise, haze, 2), np.array(SELECTION_WEIGHTS)
    assert_stage_matches(compiled, "score_regions", table, ellipses, *maps, shape, 30.0, 4, weights)


@given(shapes, generators, st.sampled_from([np.uint8, np.uint16, np.float32]))
def test_repair_matches_on_gaps_and_fills(compiled, shape, rng, dtype):
    raw = rng.integers(0, 6, (shape[0], shape[1] + 16, shape[2] + 30)).astype(dtype)
    raw[:, 9:11] = np.nan if dtype == np.float32 else 0
    raw[:, rng.integers(20) :, rng.integers(40) :] = 255 if dtype == np.uint8 else 4095
    conversions = np.array([[2, 0.5, rng.choice([0, np.nan])]] * shape[0])
    assert_stage_matches(compiled, "normalize_and_repair", raw, conversions, 6)


@given(shapes, generators)
def test_noise_and_overlay_match(compiled, shape, rng):
    assert_stage_matches(compiled, "measure_noise", rng.random(shape, np.float32), 10)
    lower, upper = rng.integers(0, 9, (2, *shape), np.int32)
    is_selected = np.append(False, rng.random(8) < 0.4)
    assert_stage_matches(compiled, "overlay_labels", lower, 8, upper, is_selected, 0.3)


@given(shapes, generators, st.floats(0.3, 1))
def test_mask_stages_match(compiled, shape, rng, fill_fraction):
    mask = rng.random(shape) < fill_fraction
    assert_stage_matches(compiled, "compute_distance_transform", mask.astype(np.int8), 6)
    labels, _ = assert_stage_matches(compiled, "label_components", mask)
    assert_stage_matches(compiled, "encode_runs", labels)
    seeds = rng.integers(1, 9, shape, np.int32) * (mask & (rng.random(shape) < 0.02))
    assert_stage_matches(compiled, "grow_seeds", seeds, mask)
    classes = rng.choice([0, -9, 7], shape, p=[0.05, 0.5, 0.45]).astype(np.int8)
    assert_stage_matches(compiled, "fill_holes", classes, encode_spans(classes), 3)


@given(shapes, generators, st.integers(1, 60), st.sampled_from([np.uint16, np.float32]))
def test_flood_matches_with_many_ties(compiled, shape, rng, level_count, dtype):
    markers = rng.choice([-1, 0, 1, 2, 3], shape, p=[0.08, 0.89, 0.01, 0.01, 0.01])
    elevation = rng.integers(0, level_count, shape).astype(dtype)
    assert_stage_matches(compiled, "flood", elevation, markers.astype(np.int32))


@given(shapes, generators, st.floats(0.3, 1))
def test_contour_and_shape_stages_match(compiled, shape, rng, fill):
    labels = rng.choice(3, shape[1:], p=[1 - fill, 0.9 * fill, 0.1 * fill])
    runs = cpu_reference.encode_runs(labels[None])
    runs = rle.sort_by_label(rle.from_spans(runs, Box(0, 0, *labels.shape)))
    offsets = rle.get_label_offsets(runs)
    assert_stage_matches(compiled, "measure_perimeters", runs, 3, 60)
    outlines = assert_stage_matches(compiled, "trace_outlines", runs, offsets)
    assert_stage_matches(compiled, "measure_shapes", runs, offsets, outlines)


@given(shapes, generators, st.integers(1, 5))
def test_neighborhood_stages_match_at_image_borders(compiled, shape, rng, factor):
    values = rng.integers(0, 9, shape).astype(np.float32)
    assert_stage_matches(compiled, "despeckle", values)
    assert_stage_matches(compiled, "find_domes", values)
    downsampled = assert_stage_matches(compiled, "downsample", values, factor)
    assert_stage_matches(compiled, "upsample", downsampled, factor, shape)


@given(shapes, generators)
def test_probe_stages_match_at_image_borders(compiled, shape, rng):
    values = rng.integers(0, 9, shape).astype(np.float32)
    labels = (rng.random(shape) < 0.9) * (1 + np.arange(shape[0], dtype=np.int32))[:, None, None]
    masked, _ = assert_stage_matches(compiled, "apply_mask", values, labels)
    band = assert_stage_matches(compiled, "add_scaled", values, values, -0.5) * (labels > 0)
    thresholds = np.full(15 * shape[0], 3.5, np.float32)
    for block_px in 16, 0:
        assert_stage_matches(compiled, "sum_contrast", band, labels, block_px, 45, 2, 1)
        peaks = assert_stage_matches(compiled, "find_peaks", band, labels, block_px, thresholds)
    for image in values, masked:
        assert_stage_matches(compiled, "describe_peaks", image, image, band, peaks[:20], 2, 1, 4)
        assert_stage_matches(compiled, "measure_probes", image, peaks[:20], 3.5)


def test_probe_stages_match_on_clusters_plateaus_and_leaks(compiled):
    scene = simulate_dna_fish(0, grid=(2, 2), texture=3, bleed_through=0.3)
    cluster = np.random.default_rng(0).normal(34, 3.5, (20, 2))
    signal = render_spots(scene.labels.shape, [*cluster, *[(102, 102)] * 30], 90, 1.5)
    image = np.minimum(scene.image[0] + signal, 255).astype(np.uint8)
    table = assert_matches_reference(
        compiled,
        lambda each: find_probes(image, scene.labels, nuclear_image=scene.image[2], backend=each),
    )
    assert table["cluster"].any()
    assert table["saturated"].any()


@pytest.mark.parametrize("shape", [(1, 1, 1), (2, 3, 130), (1, 75, 2), (2, 101, 257)])
@pytest.mark.parametrize("sigma", [0.7, 4.5])
def test_short_and_long_filters_match_at_any_image_size(compiled, shape, sigma):
    values = np.random.default_rng(0).standard_normal(shape, np.float32) + np.float32(3)

    def apply_filters(backend):
        batch = backend.upload(values)
        backend.blur(batch, gaussian(sigma))
        if values.size > 1:  # the band of a single pixel is only rounding error
            backend.band_pass(batch, gaussian(sigma / 2), gaussian(sigma))
        for footprint in disc(3 * sigma), square(sigma), square(3 * sigma):
            backend.dilate(backend.erode(batch, footprint), footprint)

    assert_matches_reference(compiled, apply_filters)


@given(shapes, generators)
def test_classify_pixels_matches_at_odd_and_even_sizes(compiled, shape, rng):
    downsampled = 0.01 + rng.random((4, shape[0], -(-shape[1] // 2), -(-shape[2] // 2)), np.float32)
    rules = np.array([0.2, 0.7, 0.6, 1.1, 94, 100, 0.5], np.float32)
    values = 2 * rng.random(shape, np.float32)
    assert_stage_matches(compiled, "classify_pixels", values, *downsampled, rules)
