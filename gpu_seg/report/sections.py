"""The part of the report that shows one field. Its cost does not grow with the field."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import cv2
import numpy as np
import pandas as pd
from numpy.typing import NDArray

from gpu_seg.analysis import patterns
from gpu_seg.analysis.counts import describe_counts
from gpu_seg.analysis.regions import Region, list_regions
from gpu_seg.core.errors import InputError
from gpu_seg.core.geometry import Box
from gpu_seg.core.threads import parallel_map
from gpu_seg.io import rendering
from gpu_seg.io.crops import Crop, CropReader, get_box_around
from gpu_seg.io.rendering import Color, RgbImage
from gpu_seg.io.results import Result
from gpu_seg.io.row_groups import select_rows
from gpu_seg.io.writers.ome_zarr import CHUNK_PX
from gpu_seg.io.writers.overview import get_overview_stride, read_overview
from gpu_seg.report.charts import Chart, create_amplitude_chart, create_pixel_chart
from gpu_seg.report.gallery import (
    THUMBNAIL_SIDE_PX,
    Example,
    get_crop_side,
    get_typical_radius,
    render_examples,
)
from gpu_seg.report.pages import encode_jpeg
from gpu_seg.report.table_sample import TableSample

OVERVIEW_SIDE_PX = 620
MIN_OUTLINED_RADIUS_PX = 2.0  # on the overview; smaller nuclei are tinted instead
COVERAGE_GRID_RANGE = (8, 24)  # cells along the longer side
COVERAGE_CELL_RADII = 8.0
CROP_POSITIONS = (9 / 16, 3 / 16, 13 / 16)  # in the table sample; each is a range's center
CROP_RADII = 10.0
CROP_RANGE_PX = (320, 512)
MAX_PATTERNS = 6
PIXEL_CHART_STRIDE = 4


@dataclass(frozen=True)
class Panel:
    """An image with its caption, and a scale bar as a fraction of its width and a label."""

    jpeg: str
    caption: str
    aspect_ratio: float
    scale_bar: tuple[float, str] | None


@dataclass
class PatternRow:
    name: str
    count: int
    fraction: float
    examples: list[Example] = field(default_factory=list)


@dataclass
class Section:
    result: Result
    flags: list[str]
    legend: list[tuple[str, Color]]
    overviews: list[Panel] = field(default_factory=list)
    crops: list[Panel] = field(default_factory=list)
    chart: Chart | None = None
    chart_caption: str = ""
    probe_charts: list[tuple[Chart, str]] = field(default_factory=list)
    """Each with its caption."""
    patterns: list[PatternRow] = field(default_factory=list)
    pattern_caption: str = ""
    example_scale_bar: tuple[float, str] | None = None
    regions: list[Region] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


def create_section(
    reader: CropReader, sample: TableSample | None, flags: list[str], is_input_checked: bool
) -> Section:
    """Build the section of `reader.result`. A part that cannot be read becomes a note."""
    result = reader.result
    section = Section(result, flags, reader.get_legend(), regions=list_regions(result))
    if result.has_objects and not result.is_tissue:
        section.notes.append(f"{describe_counts([result])}.")
    _add_probe_charts(section)
    boxes = _choose_crop_boxes(result, sample)
    crops: list[Crop] = []
    rows_by_pattern: list[NDArray[np.intp]] = []

    def add_overviews() -> None:
        section.overviews = _create_overviews(reader, boxes)

    def read_crops() -> None:
        if not is_input_checked:
            result.check_input()
        crops.extend(parallel_map(reader.read_crop, boxes))

    def add_patterns() -> None:
        if sample and result.has_objects and not result.is_tissue:
            rows_by_pattern.extend(_add_patterns(section, sample))

    _run_parts(section, [read_crops, add_overviews, add_patterns])
    if not crops:
        return section
    display_ranges = reader.compute_display_ranges(crops)

    def create_crop_panel(index: int) -> Panel:
        image, box = reader.render_overlay(crops[index], display_ranges), boxes[index]
        caption = f"Crop {index + 1}, from y={box.top}, x={box.left}"
        return _create_panel(result, image, caption, box.shape[1])

    def add_crops() -> None:
        section.crops = parallel_map(create_crop_panel, range(len(crops)))

    def add_examples() -> None:
        if sample and rows_by_pattern:
            examples = render_examples(
                reader, sample.objects, rows_by_pattern, crops, display_ranges
            )
            for row, own in zip(section.patterns, examples, strict=True):
                row.examples = own
            width_px = min(get_crop_side(result), result.field.box.shape[1])
            fraction, label = _compute_scale_bar(result, width_px)
            section.example_scale_bar = fraction * THUMBNAIL_SIDE_PX, label

    _run_parts(section, [add_examples, add_crops, lambda: _add_chart(section, reader, crops)])
    return section


def _run_parts(section: Section, parts: Sequence[Callable[[], None]]) -> None:
    def run_part(part: Callable[[], None]) -> str:
        try:
            part()
        except (InputError, OSError) as error:
            return f"Some images are missing: {error}"
        return ""

    section.notes += filter(None, dict.fromkeys(parallel_map(run_part, parts)))


def _choose_crop_boxes(result: Result, sample: TableSample | None) -> list[Box]:
    """Return boxes of one shape around sampled objects, without those that mostly overlap."""
    radius = 0 if result.is_tissue else get_typical_radius(result)
    side = int(np.clip(2 * CROP_RADII * radius, *CROP_RANGE_PX)) if radius else CROP_RANGE_PX[1]
    centers = [result.field.box.middle]
    rows = sample and (sample.objects if result.has_objects else sample.probes)
    if rows and (count := len(rows["y"])):
        indices = [int(position * count) for position in CROP_POSITIONS]
        centers = [(rows["y"][index], rows["x"][index]) for index in indices]
    boxes: list[Box] = []
    for y, x in centers:
        box = get_box_around(result, y, x, side)
        if all(np.prod(box.intersect(other).shape) < np.prod(box.shape) / 2 for other in boxes):
            boxes.append(box)
    return boxes


def _compute_scale_bar(result: Result, width_px: int) -> tuple[float, str]:
    pixel_size = result.field.pixel_size
    return rendering.compute_scale_bar(width_px, pixel_size[1] if pixel_size else None)


def _create_panel(result: Result, image: RgbImage, caption: str, width_px: int | None) -> Panel:
    """`width_px` is the width that `image` shows at full resolution, or None for no scale bar."""
    scale_bar = _compute_scale_bar(result, width_px) if width_px else None
    return Panel(encode_jpeg(image), caption, image.shape[1] / image.shape[0], scale_bar)


def _resize_to_overview(image: NDArray[Any]) -> NDArray[Any]:
    height, width = image.shape[:2]
    size = [max(side * OVERVIEW_SIDE_PX // max(height, width), 1) for side in (width, height)]
    return cv2.resize(image, size, None, 0, 0, cv2.INTER_LINEAR)


def _create_overviews(reader: CropReader, crop_boxes: Sequence[Box]) -> list[Panel]:
    result, box = reader.result, reader.result.field.box
    if result.is_tissue:
        overlay, classes = (
            _resize_to_overview(rendering.load_image(result.folder / f"{name}.png"))
            for name in ("overlay", "classes")
        )
        caption = "Classes. To choose another, use --object-class or --object"
        return [
            _create_panel(result, overlay, "Overview, with the regions in blue", box.shape[1]),
            _create_panel(result, classes, caption, None),
        ]
    channels, labels = _read_overview_layers(reader)
    colors = {index: color for index, color in reader.colors.items() if index in channels}
    if reader.is_brightfield or not colors:
        planes = list(channels.values())
        image = rendering.render_brightfield(np.stack(planes[: 3 if len(planes) > 2 else 1]))
        image = _resize_to_overview(image)
    else:
        scaled = [
            rendering.scale_intensity(channels[i], reader.compute_display_range(i, channels[i]))
            for i in colors
        ]
        image = rendering.blend_channels(list(map(_resize_to_overview, scaled)), [*colors.values()])
    scale = max(image.shape) / max(box.shape)
    caption = "Overview"
    if result.has_objects and labels.size:
        caption += _draw_overview_labels(reader, image, labels, scale)
    for number, crop_box in enumerate(crop_boxes if crop_boxes != [box] else (), 1):
        corners = np.subtract(crop_box, box[:2] * 2) * scale
        top, left, bottom, right = np.rint(corners).astype(int).tolist()
        cv2.rectangle(image, (left - 1, top - 1), (right, bottom), rendering.WHITE)
        rendering.draw_text(
            image,
            str(number),
            top + 14,
            left + 3 if right - left > 40 else right + 3,
            rendering.WHITE,
        )
    panels = [_create_panel(result, image, caption, box.shape[1])]
    return [*panels, _create_coverage_panel(result, labels)] if labels.any() else panels


def _read_overview_layers(reader: CropReader) -> tuple[dict[int, NDArray[Any]], NDArray[np.uint32]]:
    """Return channels by index and labels, each at about the overview's resolution or above."""
    result, box = reader.result, reader.result.field.box
    if max(box.shape) <= 2 * OVERVIEW_SIDE_PX:  # the stored overview would look blurred
        with suppress(InputError):
            result.check_input()
            crop = reader.read_crop(box)
            return dict(zip(reader.colors, crop.channels, strict=True)), crop.labels
    label_stride = get_overview_stride(box.shape, CHUNK_PX)
    return read_overview(result.folder)[0], reader.read_labels(box, label_stride)


def _draw_overview_labels(
    reader: CropReader, image: RgbImage, labels: NDArray[np.uint32], scale: float
) -> str:
    """Draw `labels` on `image`, which has `scale` pixels for each stored one. Return a caption."""
    result = reader.result
    resized = cv2.resize(labels.view(np.int32), image.shape[1::-1], None, 0, 0, cv2.INTER_NEAREST)
    boundaries = rendering.find_boundaries(resized)
    if get_typical_radius(result) * scale >= MIN_OUTLINED_RADIUS_PX:
        if boundaries.any():
            image[boundaries] = reader.get_outline_colors(resized[boundaries], result.field.box)
        return ", with the outlines of the nuclei"
    tinted = cv2.add(
        cv2.multiply(image, (0.6,) * 3), tuple(0.4 * v for v in rendering.OUTLINE_COLOR)
    )
    cv2.copyTo(tinted, boundaries.view(np.uint8), image)
    return ". At this scale, the outlines of the nuclei appear as a yellow tint"


def _create_coverage_panel(result: Result, labels: NDArray[np.uint32]) -> Panel:
    """Map the fraction of each grid cell that nuclei cover, from the overview's `labels`."""
    shape, cell_px = (
        result.field.box.shape,
        COVERAGE_CELL_RADII * max(get_typical_radius(result), 1),
    )
    cell_px = max(shape) / np.clip(max(shape) / cell_px, *COVERAGE_GRID_RANGE)
    grid_size = [max(round(length / cell_px), 1) for length in shape[::-1]]
    coverage = cv2.resize((labels > 0).astype(np.float32), grid_size, None, 0, 0, cv2.INTER_AREA)
    max_coverage = max(float(coverage.max()), 1e-6)
    levels = np.rint(255 / max_coverage * coverage).astype(np.uint8)
    heat_map = cv2.applyColorMap(levels, cv2.COLORMAP_VIRIDIS)[..., ::-1]
    size = [max(side * OVERVIEW_SIDE_PX // max(shape), 1) for side in shape[::-1]]
    image = np.asarray(cv2.resize(heat_map, size, None, 0, 0, cv2.INTER_NEAREST), np.uint8)
    caption = f"Density: the area that nuclei cover, from 0 (purple) to {max_coverage:.0%} (yellow)"
    return _create_panel(result, image, caption, shape[1])


def _add_patterns(section: Section, sample: TableSample) -> list[NDArray[np.intp]]:
    """Add the most frequent patterns to `section`, and return each one's rows of `sample`."""
    result, nuclei = section.result, sample.objects
    rows = np.flatnonzero(nuclei["usable"] | (not result.probe_channels))
    if not len(rows):
        return []
    noun = "usable nuclei" if result.probe_channels else "nuclei"
    caption = f"Of {'the' if sample.is_complete else 'a sample of'} {len(rows):,} {noun}."
    if sample.probes is None:
        codes, reasons = pd.factorize(nuclei["reason"])
        names = [reason or "usable" for reason in reasons]
    elif len(result.probe_channels) == 1:
        codes, counts = pd.factorize(nuclei[f"probes_{result.probe_channels[0]}"][rows])
        names = [f"{count} signal{'s' * (count != 1)}" for count in counts.tolist()]
    else:
        letters = patterns.assign_letters(result, None)
        distance = patterns.get_fusion_distance(result, letters, None)
        channels = pd.Categorical.from_codes(
            sample.probes["channel"], pd.Index(result.probe_channels)
        )
        probes = pd.DataFrame(sample.probes | {"channel": channels})
        table = patterns.classify_nuclei(
            pd.DataFrame(select_rows(nuclei, rows)), probes, letters, distance
        )
        codes, unique_patterns = pd.factorize(table["pattern"])
        names = list(unique_patterns)
        key = ", ".join(f"{letter} is {name}" for letter, name in letters.items())
        caption += f" {key}, and F is a pair of the first two within {distance:.1f} px."
    frequencies = np.bincount(codes)
    shown = np.argsort(-frequencies, kind="stable")[:MAX_PATTERNS]
    section.pattern_caption = caption
    section.patterns = [
        PatternRow(names[code], int(frequencies[code]), frequencies[code] / len(rows))
        for code in shown
    ]
    return [rows[codes == code] for code in shown]


def _add_probe_charts(section: Section) -> None:
    """Add the amplitudes of each probe channel's candidates, where its estimate stored them."""
    for name, parameters in section.result.metadata.probe_parameters.items():
        candidates = parameters.get("candidates")
        if chart := candidates and create_amplitude_chart(f"amplitude, channel {name}", candidates):
            caption = (
                f"The cut is at an amplitude of {candidates['threshold']:.4g} in a typical nucleus."
            )
            section.probe_charts.append((chart, caption))


def _add_chart(section: Section, reader: CropReader, crops: Sequence[Crop]) -> None:
    """Add the histogram of the nuclear channel in `crops`."""
    result, metadata = section.result, section.result.metadata
    if reader.is_brightfield or not result.has_objects or metadata.nuclear_channel is None:
        return
    method = metadata.methods.get("nuclei")
    if method and method.name == "restif":
        from gpu_seg.report.model_chart import create_model_chart

        section.chart = create_model_chart([crop.channels[0] for crop in crops], metadata)
        section.chart_caption = (
            "The histogram model, fitted to the crops, and the global threshold."
        )
        return
    strided = np.s_[::PIXEL_CHART_STRIDE, ::PIXEL_CHART_STRIDE]
    pixels = np.concatenate([crop.channels[0][strided] for crop in crops])
    is_inside = np.concatenate([crop.labels[strided] for crop in crops]) > 0
    title = f"intensity, channel {result.field.channels[metadata.nuclear_channel]}"
    section.chart = create_pixel_chart(title, pixels, is_inside)
    section.chart_caption = "The histogram of the crops."
