"""A file's fields: the y by x images, with channels, that are each processed by themselves."""

import math
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import product

from gpu_seg.core.errors import InputError
from gpu_seg.core.geometry import Box
from gpu_seg.io.field_reader import ChannelImage, FieldReader, get_series
from gpu_seg.io.series import Series
from gpu_seg.io.sources import Source

MAX_SIDE_PX = 1_000_000
MAX_PIXELS = 250_000_000_000
MAX_CHANNELS = 512
MAX_Z_PLANES = 20_000
MAX_FIELDS = 200_000
MAX_CHUNK_BYTES = 2**30
COLOR_NAMES = ("red", "green", "blue", "alpha")


@dataclass(frozen=True)
class Field:
    """Where a field is in its file. It holds no handle, so it can be sent to any worker."""

    source: Source
    name: str
    """Empty for a file's only field."""
    series: int
    axes: str
    shape: tuple[int, ...]
    dtype: str
    index: tuple[int | None, ...]
    """The field's index along each axis, or None for y, x, channels and a projected z."""
    channels: tuple[str, ...]
    """A channel without a name of its own is named by its index."""
    is_rgb: bool
    pixel_size: tuple[float, float] | None
    origin: tuple[float, float]
    box: Box
    """The part to process."""
    is_striped: bool = False
    """Whether the file is best read in whole rows."""
    z_spacing: float | None = None
    well: str = ""
    site: str = ""
    warnings: tuple[str, ...] = ()
    """What reading the input found, for the result's `warnings`."""
    missing_chunks: int = 0
    """How many of its chunks are not stored, once `check_stored_chunks` has counted."""
    error: str = ""
    """Why this field cannot be read, in a file whose other fields can."""

    @property
    def image_shape(self) -> tuple[int, int]:
        return self.shape[self.axes.index("Y")], self.shape[self.axes.index("X")]

    @property
    def pixel_count(self) -> int:
        """Within `box`."""
        return math.prod(self.box.shape)

    @property
    def pixel_side(self) -> float | None:
        """Of the square with a pixel's area, in micrometres."""
        return math.sqrt(math.prod(self.pixel_size)) if self.pixel_size else None

    def get_channel(self, channel: int) -> ChannelImage:
        return FieldReader(self).get_channel(channel)

    def crop(self, box: Box) -> "Field":
        inside = box.intersect(self.box)
        if 0 in inside.shape:
            raise InputError(
                f"--roi (roi=) at y={box.top}, x={box.left} lies outside the image, "
                f"which is {self.image_shape[0]} x {self.image_shape[1]}"
            )
        return replace(self, box=inside)


def list_fields(
    source: Source,
    *,
    axes: str | None = None,
    z: str = "max",
    has_channels: bool = False,
    as_labels: bool = False,
) -> list[Field]:
    """Return a field for each series, well, position and time point of `source`.

    Parameters
    ----------
    z
        "each" makes a field of each z plane too.
    has_channels
        Whether a channel beyond the first was requested. A single unnamed axis is then C.
    as_labels
        Whether pixels are labels, so that the indices of a palette image are read.

    Raises
    ------
    InputError
        If no image can be read. If only some cannot, their fields have an `error`.
    """
    source = replace(source, as_labels=True) if as_labels else source
    images = get_series(source)
    name_counts = Counter(series.name for series in images)
    fields: list[Field] = []
    for number, series in enumerate(images):
        try:
            letters = _resolve_axes(series, axes, has_channels)
            _check_limits(series, letters)
        except InputError as error:
            series, letters = Series.from_error(series.name, str(error)), "YX"
        name = series.name if name_counts[series.name] == 1 else f"{series.name}_{number}"
        whole_axes = "YXCS" if z == "each" else "YXCSZ"
        indices = [
            (None,) if letter in whole_axes else range(size)
            for letter, size in zip(letters, series.shape, strict=True)
        ]
        if (field_count := len(fields) + math.prod(map(len, indices))) > MAX_FIELDS:
            raise InputError(
                f"the input has {field_count:,} fields, above the limit of {MAX_FIELDS:,}"
            )
        template = _create_field(source, series, number, letters, name if len(images) > 1 else "")
        fields += _index_fields(template, product(*indices))
    if all(field.error for field in fields):
        raise InputError(fields[0].error)
    return fields


def _create_field(source: Source, series: Series, number: int, letters: str, name: str) -> Field:
    sizes = dict(zip(letters, series.shape, strict=True))
    return Field(
        source=source,
        name=name,
        series=number,
        axes=letters,
        shape=series.shape,
        dtype=series.dtype.str,
        index=(),
        channels=_get_channel_names(series, sizes.get("C", 1) * sizes.get("S", 1)),
        is_rgb=series.is_rgb,
        pixel_size=series.pixel_size,
        origin=series.origin,
        box=Box(0, 0, sizes["Y"], sizes["X"]),
        is_striped=series.is_striped,
        z_spacing=series.z_spacing if sizes.get("Z", 1) > 1 else None,
        well=series.well,
        site=series.site,
        warnings=series.warnings,
        error=series.error,
    )


def _index_fields(template: Field, indices: Iterator[tuple[int | None, ...]]) -> Iterator[Field]:
    for index in indices:
        parts = [
            f"{letter.lower()}{position}"
            for letter, position, size in zip(template.axes, index, template.shape, strict=True)
            if position is not None and size > 1
        ]
        yield replace(template, index=index, name="_".join(filter(None, (template.name, *parts))))


def _resolve_axes(series: Series, given: str | None, has_channels: bool) -> str:
    """Return a letter for each axis, with "-" for an unnamed one of length 1."""
    shape = series.shape
    if series.error or len(shape) < 2:
        raise InputError(series.error or f"the input is not an image: its shape is {shape}")
    if given is not None:
        return _parse_axes(given, shape)
    letters = "".join(
        "-" if letter == "?" and size == 1 else letter
        for letter, size in zip(series.axes, shape, strict=True)
    )
    if "?" not in letters:
        return letters
    guess = "YXC" if len(shape) == 3 and shape[2] < min(shape[:2]) else letters.replace("?", "C")
    if has_channels and letters.count("?") == 1 and not {"C", "S"} & set(letters):
        return guess
    if guess.count("C") > 1:
        guess = letters.replace("?", "Z") if letters.count("?") == 1 else "TZCYX"[-len(shape) :]
    raise InputError(
        f"the file does not say what the axes of its shape {shape} are: "
        f"give --axes (axes=), such as --axes {guess.replace('-', '')} "
        "(C channels, Z planes, T time points)"
    )


def _parse_axes(given: str, shape: tuple[int, ...]) -> str:
    letters = given.upper()
    # Axes of length one may be omitted.
    if len(letters) != len(shape) and len(letters) == sum(size > 1 for size in shape):
        remaining = iter(letters)
        letters = "".join(next(remaining) if size > 1 else "-" for size in shape)
    if len(letters) != len(shape):
        raise InputError(
            f"--axes (axes=) {given} names {len(given)} axes, but the shape is {shape}"
        )
    if (
        not re.fullmatch("[TPCSZYX-]+", letters)
        or len(set(given.upper())) < len(given)
        or not {"Y", "X"} <= set(letters)
    ):
        raise InputError(
            f"--axes (axes=) needs Y and X, and may add T, P, C and Z once each, not {given!r}"
        )
    return letters


def _check_limits(series: Series, letters: str) -> None:
    sizes = dict(zip(letters, series.shape, strict=True))
    if series.dtype.kind not in "biuf":
        raise InputError(f"the pixels are {series.dtype}, not integers or floats")
    if 0 in series.shape or "Y" not in sizes or "X" not in sizes:
        raise InputError(
            f"the input is not an image: its axes are {letters} and its shape is {series.shape}"
        )
    for quantity, size, limit in (
        ("pixels on a side", max(sizes["Y"], sizes["X"]), MAX_SIDE_PX),
        ("pixels in a plane", sizes["Y"] * sizes["X"], MAX_PIXELS),
        ("channels", sizes.get("C", 1) * sizes.get("S", 1), MAX_CHANNELS),
        ("z planes", sizes.get("Z", 1), MAX_Z_PLANES),
        ("bytes in one chunk", series.chunk_bytes, MAX_CHUNK_BYTES),
    ):
        if size > limit:
            raise InputError(f"the image has {size:,} {quantity}, above the limit of {limit:,}")


def _get_channel_names(series: Series, count: int) -> tuple[str, ...]:
    names = [name.strip() for name in series.channels]
    if len(names) != count:
        names = [""] * count
    if series.is_rgb and count in (3, 4) and not all(names):
        return COLOR_NAMES[:count]
    names = [name or str(index) for index, name in enumerate(names)]
    return tuple(
        f"{name} ({index})" if names.count(name) > 1 else name for index, name in enumerate(names)
    )
