"""The stages that every back end provides."""

from abc import abstractmethod
from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike, NDArray

from gpu_seg.core.threads import parallel_map
from gpu_seg.kernels import basin_statistics as measure
from gpu_seg.kernels import (
    basins,
    clutter,
    contours,
    distance,
    dome,
    em,
    expansion,
    flood,
    foreground,
    fragments,
    grow,
    histogram,
    intensities,
    masking,
    measurement,
    merge,
    nodata,
    noise,
    outline,
    outline_thresholds,
    overlay,
    peaks,
    photometry,
    pixels,
    probe_clusters,
    probe_selection,
    regions,
    runs,
    selection,
    shapes,
    texture,
)
from gpu_seg.kernels.device import Device
from gpu_seg.kernels.intrinsics import Array


class Stages(Device):
    """Pure functions of batches. Kernels supply most, and each back end's libraries the rest."""

    normalize_intensity = pixels.normalize_intensity
    normalize_and_repair = nodata.normalize_and_repair
    measure_noise = noise.measure_noise
    despeckle = pixels.despeckle
    compute_image_histograms = histogram.compute_image_histograms
    compute_region_histograms = histogram.compute_region_histograms
    fit_models = em.fit_models
    compute_model_thresholds = em.compute_model_thresholds
    threshold_regions = grow.threshold_regions
    grow_seeds = grow.grow_seeds
    classify_pixels = foreground.classify_pixels
    fill_holes = foreground.fill_holes
    compute_distance_transform = distance.compute_distance_transform
    compute_elevation = foreground.compute_elevation
    label_basins = basins.label_basins
    measure_basins = measure.measure_basins
    merge_basins = merge.merge_basins
    score_regions = selection.score_regions
    list_nuclei = outline_thresholds.list_nuclei
    compute_outline_thresholds = outline_thresholds.compute_outline_thresholds
    overlay_labels = overlay.overlay_labels
    upsample_labels = outline.upsample_labels
    threshold_nuclei = outline.threshold_nuclei
    find_domes = dome.find_domes
    add_scaled = masking.add_scaled
    apply_mask = masking.apply_mask
    subtract_normalized_blurs = masking.subtract_normalized_blurs
    sum_contrast = clutter.sum_contrast
    compute_probe_thresholds = clutter.compute_probe_thresholds
    find_peaks = peaks.find_peaks
    describe_peaks = peaks.describe_peaks
    center_peaks = probe_selection.center_peaks
    measure_probes = photometry.measure_probes
    select_probes = probe_selection.select_probes
    measure_clusters = probe_clusters.measure_clusters
    describe_regions = regions.describe_regions
    assign_clusters = regions.assign_clusters
    compute_cooccurrence = texture.compute_cooccurrence
    apply_fuzzy_rules = texture.apply_fuzzy_rules
    flood = flood.flood
    encode_runs = runs.encode_runs
    extract_fragments = fragments.extract_fragments
    group_runs = fragments.group_runs
    assign_probes = fragments.assign_probes
    sum_runs = runs.sum_runs
    rasterize_runs = runs.rasterize_runs
    measure_geometry = measurement.measure_geometry
    expand_labels = expansion.expand_labels
    measure_intensities = intensities.measure_intensities
    list_pixels = intensities.list_pixels
    measure_pixels = intensities.measure_pixels
    measure_quality = measurement.measure_quality
    sum_segments = measurement.sum_segments
    trace_outlines = contours.trace_outlines
    measure_perimeters = contours.measure_perimeters
    measure_shapes = shapes.measure_shapes

    @abstractmethod
    def blur(self, batch: Array, taps: NDArray[np.float32]) -> Array:
        """Filter along y and x, with the image mirrored at its edges."""

    @abstractmethod
    def band_pass(
        self, batch: Array, fine: NDArray[np.float32], broad: NDArray[np.float32]
    ) -> Array:
        """One blur less a broader one."""

    @abstractmethod
    def erode(self, batch: Array, footprint: NDArray[np.uint8]) -> Array:
        """The minimum under a disc or a square."""

    @abstractmethod
    def dilate(self, batch: Array, footprint: NDArray[np.uint8]) -> Array:
        """The maximum under a disc or a square."""

    @abstractmethod
    def downsample(self, batch: Array, factor: int) -> Array:
        """Means of square blocks. The last row and column repeat to fill theirs."""

    @abstractmethod
    def upsample(self, batch: Array, factor: int, shape: tuple[int, ...]) -> Array:
        """Bilinear interpolation, back to the `shape` that was downsampled by `factor`."""

    @abstractmethod
    def label_components(self, mask: Array) -> tuple[Array, int]:
        """Number the 4-connected parts of all images in raster order, and count them."""


STAGES = tuple(name for name in vars(Stages) if not name.startswith("_"))


class BlockLimits(NamedTuple):
    """The size of a block, which is the unit of reading and checkpointing."""

    min_pixels: int
    """A field up to this size is one block."""
    max_pixels: int
    max_bytes: int
    """Of the channels of one block that are in memory at once."""
    max_pending: int
    """The blocks that one process holds at once."""


class Backend(Stages):
    """The stages, and how much work to give them at once."""

    name: str
    is_threaded: bool
    """Whether one call may spread its batches over threads."""
    block_limits: BlockLimits

    @abstractmethod
    def describe(self) -> str:
        """Return the name of the hardware."""

    @abstractmethod
    def get_max_batch_pixels(self) -> int:
        """Return how many pixels may share a launch."""

    def get_device_count(self) -> int:
        """Return how many GPUs this machine offers the back end."""
        return 0

    def synchronize(self) -> None:
        """Return when all earlier work of this thread is done."""

    @abstractmethod
    def thread_context(self) -> AbstractContextManager[Any]:
        """Return the context in which a thread works while other threads use the back end too.

        No array in the back end's memory may outlive it.
        """

    def map[A, B](self, function: Callable[[A], B], items: Iterable[A]) -> list[B]:
        """Apply `function`, which calls stages, to `items`: on several threads if `is_threaded`."""
        items = list(items)
        if not self.is_threaded or len(items) < 2:
            return list(map(function, items))
        with self.thread_context():
            return parallel_map(function, items)

    def empty_host(self, shape: tuple[int, ...], dtype: DTypeLike) -> NDArray[Any]:
        """Return an uninitialised host array from which `upload` is fastest."""
        return np.asarray(self.empty(shape, dtype))

    def download_all(self, *arrays: Array) -> list[NDArray[Any]]:
        """Return `arrays` on the host, with one synchronisation."""
        return list(map(self.download, arrays))

    def stack(self, images: Sequence[Any]) -> Array:
        """Return (y, x) arrays of one shape and dtype as a batch in this back end's memory."""
        return self.upload(
            images[0][None] if len(images) == 1 else np.stack(list(map(self.download, images)))
        )

    def extract_windows(
        self, image: Array, corners: NDArray[np.int64], shape: tuple[int, int, int]
    ) -> Array:
        """Return the batch of `shape` whose windows start at the (n, 2) `corners` of `image`."""
        _, height, width = shape
        return self.stack([image[y : y + height, x : x + width] for y, x in corners.tolist()])

    def is_resident(self, array: Any) -> bool:
        """Return whether `array` is in this back end's memory."""
        return isinstance(array, self.xp.ndarray)
