"""Rendering of channels, outlines, probes, regions and classes as 8-bit RGB images."""

import math
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray
from PIL import Image

from gpu_seg.io.atomic import open_atomic
from gpu_seg.io.signatures import add_png_marker

type RgbImage = NDArray[np.uint8]
"""Shape (height, width, 3)."""
type Color = tuple[int, int, int]

WHITE, BLACK = (255, 255, 255), (0, 0, 0)
RED, GREEN, BLUE = (255, 40, 40), (40, 255, 40), (70, 95, 255)
CYAN, MAGENTA, YELLOW, ORANGE = (0, 230, 230), (255, 70, 255), (255, 235, 0), (255, 150, 0)
GRAY = (200, 200, 200)
FALLBACK_COLORS = (GREEN, RED, CYAN, MAGENTA, ORANGE, YELLOW, BLUE)
EMISSION_COLORS = (
    (r"(far|infra).?red|magenta|cy ?[57]|apc|draq|to-?pro|63[035]|64[07]|6[68]0|750", (MAGENTA,)),
    (r"(?<![a-z])red|(texas|spectrum|ds|tx)red|cherry|rfp|59[04]", (RED, MAGENTA)),
    (r"orange|cy ?3|tritc|rhod|tamra|tomato|54[36]|55[05]|56[158]", (RED, ORANGE)),
    (r"green|fitc|fluorescein|gfp|cy ?2|488", (GREEN,)),
    (r"aqua|cyan|deac|cfp", (CYAN,)),
    (r"yellow|gold|yfp", (YELLOW,)),
    (r"blue|dapi|hoechst|405", (BLUE,)),
)
"""Patterns of channel names, with their display colors in order of preference."""
OUTLINE_COLOR = (255, 225, 90)
UNUSABLE_COLOR = (150, 150, 150)
CELL_COLOR = (0, 170, 190)
EXCLUDED_COLOR = (255, 110, 170)
REGION_COLOR = (0, 140, 255)
REGION_OPACITY = 0.4
CLASS_COLORS = (
    *((51, 34, 136), (204, 102, 119), (68, 170, 153), (221, 204, 119), (136, 204, 238)),
    *((136, 34, 85), (17, 119, 51), (170, 68, 153), (153, 153, 51), (230, 120, 30)),
    *((90, 90, 90), (200, 200, 200)),
)
RING_RADIUS_PX = 5
LEGEND_HEIGHT_PX = 34
LEGEND_ENTRY_WIDTH_PX = 120
DISPLAY_QUANTILES = (0.02, 0.25, 0.9995)
DISPLAY_GAMMA = 0.8
DISPLAY_SAMPLE_SIDE_PX = 192
MAX_SCALE_BAR_FRACTION = 0.3  # of the image's width
JPEG_QUALITY = 80

_GAMMA_TABLE = np.rint(255 * np.linspace(0, 1, 256) ** DISPLAY_GAMMA).astype(np.uint8)


def get_channel_colors(channel_names: Sequence[str], nuclear_index: int | None = 0) -> list[Color]:
    """Return a display color for each channel: that of its dye, where its name identifies one.

    The channel at `nuclear_index` is blue unless its name says otherwise or another channel is
    blue. Colors are distinct for up to seven channels.
    """
    colors: dict[int, Color] = {}
    for pattern, candidates in EMISSION_COLORS:
        for index, name in enumerate(channel_names):
            unused = [color for color in candidates if color not in colors.values()]
            if index not in colors and unused and re.search(pattern, name, re.IGNORECASE):
                colors[index] = unused[0]
    if nuclear_index is not None and nuclear_index not in colors:
        colors[nuclear_index] = GRAY if BLUE in colors.values() else BLUE
    for index in range(len(channel_names)):
        unused = [color for color in FALLBACK_COLORS if color not in colors.values()]
        colors.setdefault(
            index, unused[0] if unused else FALLBACK_COLORS[index % len(FALLBACK_COLORS)]
        )
    return [colors[index] for index in range(len(channel_names))]


def compute_display_range(
    image: NDArray[Any], min_noise_widths: float = 0.0
) -> tuple[float, float]:
    """Return the intensities to display as black and as full color, from a strided sample.

    The range spans at least `min_noise_widths` times the distance from black to the first quartile.
    """
    stride = max(math.isqrt(image.size) // DISPLAY_SAMPLE_SIDE_PX, 1)
    values = np.sort(image[::stride, ::stride], axis=None)
    values = values[np.isfinite(values)]
    if not values.size:
        return 0.0, 1.0
    low, quartile, high = (float(values[round(q * (values.size - 1))]) for q in DISPLAY_QUANTILES)
    high = max(high, min(low + min_noise_widths * (quartile - low), 2 * float(values[-1]) - low))
    return low, high if high > low else low + 1


def scale_intensity(
    image: NDArray[Any], display_range: tuple[float, float] | None = None
) -> NDArray[np.uint8]:
    """Map a 2D `image` to uint8 over `display_range`, by default its own. NaN becomes 0."""
    low, high = display_range or compute_display_range(image)
    with np.errstate(over="ignore"):
        scaled = np.subtract(image, low, dtype=np.result_type(image, np.float32))
        scaled *= 255 / (high - low)
    linear = np.minimum(np.fmax(scaled, 0, out=scaled), 255, out=scaled).astype(np.uint8)
    return np.asarray(cv2.LUT(linear, _GAMMA_TABLE), np.uint8)


def blend_channels(
    channels: Sequence[NDArray[np.uint8]], colors: Sequence[Color] | None = None
) -> RgbImage:
    """Add 2D uint8 `channels` of one shape, each in its color, with saturation at 255.

    The default `colors` are those of unnamed channels, of which the first is nuclear.
    """
    colors = colors or get_channel_colors([""] * len(channels))
    planes: list[Any] = [np.zeros(channels[0].shape, np.uint8) for _ in range(3)]
    for channel, color in zip(channels, colors, strict=True):
        for plane, weight in zip(planes, color, strict=True):
            cv2.addWeighted(plane, 1.0, channel, weight / 255, 0.0, plane)
    return np.asarray(cv2.merge(planes), np.uint8)


def find_boundaries(labels: NDArray[Any]) -> NDArray[np.bool_]:
    """Return the mask of labelled pixels that have a 4-neighbor with another value."""
    boundaries = np.zeros(labels.shape, np.bool_)
    vertical, horizontal = labels[1:] != labels[:-1], labels[:, 1:] != labels[:, :-1]
    boundaries[1:] = vertical
    boundaries[:-1] |= vertical
    boundaries[:, 1:] |= horizontal
    boundaries[:, :-1] |= horizontal
    return np.asarray(boundaries & (labels != 0))


def draw_rings(image: RgbImage, positions: NDArray[Any], color: Color) -> None:
    """Draw a ring in a lighter `color` around each (y, x) row of `positions`, in place."""
    ring_color = [(2 * value + 255) // 3 for value in color]
    for y, x in np.rint(positions).astype(int).tolist():
        cv2.circle(image, (x, y), RING_RADIUS_PX, ring_color, 1, cv2.LINE_AA)


def draw_text(image: RgbImage, text: str, y: int, x: int, color: Color) -> None:
    """Draw `text` in place, with its baseline starting at (y, x)."""
    cv2.putText(image, text, (x, y), cv2.FONT_HERSHEY_SIMPLEX, 0.5, color, 1, cv2.LINE_AA)


def compute_scale_bar(width_px: int, pixel_width_um: float | None) -> tuple[float, str]:
    """Return the length of a scale bar as a fraction of `width_px`, and its label.

    The length is 1, 2 or 5 times a power of ten, in pixels if `pixel_width_um` is None.
    """
    width = width_px * (pixel_width_um or 1)
    max_length = MAX_SCALE_BAR_FRACTION * width
    power = 10.0 ** math.floor(math.log10(max_length))
    length = next((n * power for n in (5, 2) if n * power <= max_length), power)
    if not pixel_width_um:
        return length / width, f"{length:,.10g} px"
    return length / width, f"{length / 1000:g} mm" if length >= 1000 else f"{length:g} µm"


def draw_scale_bar(image: RgbImage, width_px: int, pixel_width_um: float | None) -> None:
    """Draw a scale bar in place, on an `image` that shows `width_px` pixels of a field."""
    fraction, label = compute_scale_bar(width_px, pixel_width_um)
    image[-8:-5, 5 : 5 + round(fraction * image.shape[1])] = WHITE
    draw_text(image, label, len(image) - 12, 5, WHITE)


def render_brightfield(channels: NDArray[Any]) -> RgbImage:
    """Convert (1 or 3, height, width) `channels` to RGB. uint8 values are not rescaled."""
    display_range = None if channels.dtype == np.uint8 else compute_display_range(channels[0])
    scaled = [scale_intensity(each, display_range) if display_range else each for each in channels]
    return np.stack(scaled * (3 // len(scaled)), axis=2)


def draw_regions(channels: NDArray[Any], regions: NDArray[Any]) -> RgbImage:
    """Render brightfield `channels` with the labels `regions` tinted and outlined."""
    image = render_brightfield(channels)
    tint = REGION_OPACITY * np.array(REGION_COLOR)
    tint_table = np.rint(np.arange(256)[:, None, None] * (1 - REGION_OPACITY) + tint)
    cv2.copyTo(cv2.LUT(image, tint_table.astype(np.uint8)), (regions > 0).view(np.uint8), image)
    image[find_boundaries(regions)] = REGION_COLOR
    return image


def draw_classes(class_labels: NDArray[np.uint8], class_count: int, object_class: int) -> RgbImage:
    """Render `class_labels`, numbered from 1, under a legend that marks `object_class`."""
    classes = np.array([WHITE, *CLASS_COLORS], np.uint8).take(class_labels, axis=0)
    right_padding = max(class_count * LEGEND_ENTRY_WIDTH_PX - class_labels.shape[1], 0)
    padding = (LEGEND_HEIGHT_PX, 0), (0, right_padding), (0, 0)
    image = np.pad(classes, padding, constant_values=255)
    for number in range(1, class_count + 1):
        left = (number - 1) * LEGEND_ENTRY_WIDTH_PX + 6
        image[6:28, left : left + 22] = CLASS_COLORS[number - 1]
        draw_text(image, f"{number}{' (object)' * (number == object_class)}", 22, left + 28, BLACK)
    return image


def encode_image(image: RgbImage, suffix: str) -> bytes:
    """Encode `image` in the format of `suffix`. JPEG keeps full chroma, for 1 px outlines."""
    jpeg_options = [
        *(cv2.IMWRITE_JPEG_QUALITY, JPEG_QUALITY),
        *(cv2.IMWRITE_JPEG_SAMPLING_FACTOR, cv2.IMWRITE_JPEG_SAMPLING_FACTOR_444),
    ]
    bgr = cv2.cvtColor(image, cv2.COLOR_RGB2BGR)
    return cv2.imencode(suffix, bgr, jpeg_options if suffix == ".jpg" else [])[1].tobytes()


def save_image(path: Path, image: RgbImage) -> None:
    with open_atomic(path) as file:
        encoded = encode_image(image, ".jpg" if path.suffix == ".jpg" else ".png")
        file.write(encoded if path.suffix == ".jpg" else add_png_marker(encoded))


def load_image(path: Path) -> RgbImage:
    with Image.open(path) as image:
        return np.asarray(image)
