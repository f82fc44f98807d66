"""The default detector: peaks of a band-pass that stand out from their own nucleus's clutter."""

from dataclasses import dataclass
from itertools import pairwise
from typing import ClassVar

import numpy as np

from gpu_seg.backends import Backend
from gpu_seg.core.geometry import Box, spread_windows
from gpu_seg.core.options import NucleiOptions
from gpu_seg.core.sources import ImageSource
from gpu_seg.kernels.clutter import THRESHOLD
from gpu_seg.kernels.intrinsics import Array
from gpu_seg.methods.probes.detection import Candidates, detect_at_scales
from gpu_seg.methods.probes.filters import get_probe_filter
from gpu_seg.methods.probes.parameters import AdaptiveProbeParameters
from gpu_seg.methods.probes.sample import ProbeSample
from gpu_seg.methods.protocols import UNESTIMATED_HALO_PX, Estimate, Labels, NucleusFinder, Probes
from gpu_seg.methods.sampling import MAX_COMPLETE_PIXELS
from gpu_seg.tiling.grid import Tiling
from gpu_seg.tiling.tile_batch import Region, TileBatch

ROUND_STOPS = (3, 8, 32, 128)  # how many windows have been tried after each round
MAX_SAMPLE_WINDOWS = 8
LARGE_FIELD_PIXELS = 2**26  # a larger field starts with the second round
ENOUGH_SIGNALS = 150
ENOUGH_CLEAR_SIGNALS = 50
MAX_CLEAR_REJECTIONS = 0.05  # for each signal
CROP_PX = 320  # the side of the first round's windows, where it has crops
MIN_CROPPED_PIXELS = 3 * CROP_PX**2
MIN_SIGNALS = 20


@dataclass(frozen=True)
class AdaptiveProbeDetector:
    """Finds the probes of `channel`, less what leaks into it from the other channels given."""

    channel: int
    options: NucleiOptions
    nuclear_channel: int | None = None
    other_channels: tuple[int, ...] = ()

    name: ClassVar[str] = "adaptive"
    version: ClassVar[int] = 2
    uses_nuclei: ClassVar[bool] = True
    parameters_type: ClassVar = AdaptiveProbeParameters

    @property
    def channels(self) -> tuple[int, ...]:
        nuclear = () if self.nuclear_channel is None else (self.nuclear_channel,)
        return tuple(dict.fromkeys((self.channel, *nuclear, *self.other_channels)))

    def estimate_parameters(
        self, backend: Backend, source: ImageSource, nuclei: NucleusFinder | None = None
    ) -> Estimate[AdaptiveProbeParameters]:
        """Estimate from evenly spread windows, and with `nuclei` only from what lies in those.

        Windows are added in rounds, until they hold enough signals.
        """
        rounds, is_complete = _plan_rounds(source.shape, has_nuclei=nuclei is not None)
        windows: list[tuple[TileBatch, Labels | None]] = []
        parameters = None
        for boxes, is_cropped in rounds:
            earlier_count = len(windows)
            for box in boxes:
                if nuclei and len(windows) == MAX_SAMPLE_WINDOWS:
                    break
                batch = self._read_window(backend, source, box, nuclei)
                labels = nuclei and nuclei.segment(batch)
                if labels is None or labels.max_label:
                    windows.append((batch, labels))
            if len(windows) == earlier_count:
                continue
            found = self._create_sample(windows).estimate_parameters(
                self.options.probe_sigma, self.options.get_probe_threshold(self.channel)
            )
            parameters, signal_count = found or parameters, found.signal_count if found else 0
            is_full = len(windows) >= MAX_SAMPLE_WINDOWS
            if found and (_is_sufficient(found) or (is_full and signal_count >= MIN_SIGNALS)):
                break
            if is_cropped or not (signal_count or nuclei):
                windows.clear()
        return Estimate(parameters, is_complete)

    def _read_window(
        self, backend: Backend, source: ImageSource, box: Box, nuclei: NucleusFinder | None
    ) -> TileBatch:
        channels = tuple(dict.fromkeys(self.channels + (nuclei.channels if nuclei else ())))
        region = Region(box, source.read_channels(channels, box, np.empty, 0))
        boxes = np.array([box], np.int64)
        return TileBatch(backend, region.upload(backend), region, boxes, boxes)

    def _create_sample(self, windows: list[tuple[TileBatch, Labels | None]]) -> ProbeSample:
        backend = windows[0][0].backend
        pixels = {
            channel: backend.stack([batch.region.get_channel(channel) for batch, _ in windows])
            for channel in self.channels
        }
        images, max_label = [], 0
        for _, found in windows:
            if found is not None:
                images.append(found.labels[0] + (found.labels[0] > 0) * np.int32(max_label))
                max_label += found.max_label or 0
        nuclei = Labels(backend.stack(images), max_label) if images else None
        return ProbeSample(backend, pixels, self.channel, self.nuclear_channel, nuclei)

    def get_tiling(self, parameters: AdaptiveProbeParameters | None) -> Tiling:
        if parameters is None:
            return Tiling(UNESTIMATED_HALO_PX)
        return Tiling(get_probe_filter(parameters.scales[-1].sigma).halo)

    def detect(
        self,
        batch: TileBatch,
        parameters: AdaptiveProbeParameters,
        nuclei: Labels | None = None,
        *,
        excluded: Array | None = None,
    ) -> Probes:
        backend, scales = batch.backend, parameters.scales
        images = parameters.prepare_images(backend, batch.load, self.channel, nuclei)
        threshold = self.options.get_probe_threshold(self.channel)
        found = detect_at_scales(
            backend, images, scales, threshold and threshold * images.gain, excluded
        )
        tiles, table, is_kept, peaks = _merge_scales(backend, found)
        if nuclei is None:
            return Probes(tiles, table, is_kept)
        if parameters.unit_amplitude:
            single_copy = scales[0].sigma, parameters.unit_amplitude, parameters.unit_intensity
            masked = images.values, images.labels, images.label_count
            table = backend.measure_clusters(
                *masked, peaks, table, is_kept, *single_copy, images.gain
            )
        response_gain = get_probe_filter(scales[0].sigma).response_per_amplitude * images.gain
        thresholds = found[0].regions[THRESHOLD].astype(np.float64) / response_gain
        if threshold:
            thresholds[:] = threshold
        return Probes(tiles, table, is_kept, thresholds)


def _is_sufficient(parameters: AdaptiveProbeParameters) -> bool:
    """Return whether the sample had enough signals: fewer if almost none were rejected."""
    count = parameters.signal_count
    is_clear = sum(parameters.histogram.rejected) <= MAX_CLEAR_REJECTIONS * count
    return count >= (ENOUGH_CLEAR_SIGNALS if is_clear else ENOUGH_SIGNALS)


def _plan_rounds(
    shape: tuple[int, int], has_nuclei: bool
) -> tuple[list[tuple[list[Box], bool]], bool]:
    """Return the rounds of sampling, and whether they cover a field of `shape`.

    A round is its windows, and whether they are crops, which later rounds read again in full.
    """
    height, width = shape
    if height * width <= MAX_COMPLETE_PIXELS:
        boxes = [Box(0, 0, height, width)]
        rounds = [(boxes, False)]
        starts_with_crops = height * width >= MIN_CROPPED_PIXELS
    else:
        boxes = spread_windows(height, width, ROUND_STOPS[-1] + 1)
        is_large = height * width > LARGE_FIELD_PIXELS
        starts_with_crops = not (has_nuclei or is_large)
        stops = ROUND_STOPS[is_large or starts_with_crops :]
        rounds = [(boxes[start:stop], False) for start, stop in pairwise((0, *stops))]
    if starts_with_crops:
        rounds.insert(0, (list(map(_crop_center, boxes[: ROUND_STOPS[0]])), True))
    return rounds, len(boxes) <= ROUND_STOPS[-1]


def _crop_center(box: Box) -> Box:
    y, x = map(int, box.middle)
    return Box(y, x, y, x).expand(CROP_PX // 2).intersect(box)


def _merge_scales(backend: Backend, found: list[Candidates]) -> tuple[Array, Array, Array, Array]:
    """Return the tiles, table, mask and peaks of all scales, in raster order."""
    if len(found) == 1:
        return found[0].tiles, found[0].table, found[0].is_kept, found[0].peaks
    xp, (fine, wide) = backend.xp, found
    peaks = xp.concatenate([fine.peaks, wide.peaks])
    order = xp.argsort(peaks[:, 0], kind="stable")
    tiles, table, is_kept = (
        xp.concatenate(pair, axis=-1).take(order, axis=-1)
        for pair in zip(fine[:3], wide[:3], strict=True)
    )
    return tiles, table, is_kept, peaks[order]
