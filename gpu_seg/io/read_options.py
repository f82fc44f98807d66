"""The options that turn input files into fields."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from gpu_seg.core.errors import InputError
from gpu_seg.core.geometry import Box
from gpu_seg.core.options import check_pixel_size
from gpu_seg.io.fields import Field, list_fields
from gpu_seg.io.filesets.pattern import compile_pattern
from gpu_seg.io.sources import InputListing, Inputs, Source, list_inputs


@dataclass(frozen=True)
class ReadOptions:
    """How files are read into fields.

    Attributes
    ----------
    axes, z, roi, pixel_size, pattern, channel_names
        The keywords of `gpu_seg.run`.
    has_channels
        Whether a channel beyond the first was requested. A single unnamed axis is then C.
    """

    axes: str | None = None
    z: str = "max"
    roi: Sequence[int] | None = None
    pixel_size: float | None = None
    has_channels: bool = False
    pattern: str | None = None
    channel_names: str | Sequence[str] | None = None

    def __post_init__(self) -> None:
        check_pixel_size(self.pixel_size)
        if self.z not in ("max", "each"):
            raise InputError(f"z must be max or each, not {self.z!r}")
        if self.roi is not None and (
            len(self.roi) != 4 or min(self.roi[:2]) < 0 or min(self.roi[2:]) < 1
        ):
            raise InputError(f"roi must be y, x, height and width in pixels, not {self.roi}")
        if self.pattern is not None:
            compile_pattern(self.pattern)
        names = self._get_channel_names()
        if not all(names) or len({name.casefold() for name in names}) < len(names):
            raise InputError(
                f"--channel-names (channel_names=) must be distinct and not empty, not {names}"
            )

    def find_sources(self, inputs: Inputs, output_directory: Path | None = None) -> InputListing:
        """Return the data sets among `inputs`, without descending into `output_directory`."""
        return list_inputs(inputs, output_directory, self.pattern)

    def list_fields(self, source: Source) -> list[Field]:
        """Return the fields of `source`. Pass each through `prepare_field`."""
        has_channels = self.has_channels or len(self._get_channel_names()) > 1
        return list_fields(source, axes=self.axes, z=self.z, has_channels=has_channels)

    def prepare_field(self, field: Field) -> Field:
        """Apply `pixel_size`, `channel_names` and `roi`, or raise the field's own error."""
        if field.error:
            raise InputError(field.error)
        if self.pixel_size:
            field = replace(field, pixel_size=(self.pixel_size, self.pixel_size))
        if names := self._get_channel_names():
            if len(names) != len(field.channels):
                raise InputError(
                    f"--channel-names (channel_names=) has {len(names)} names, but the image has "
                    f"{len(field.channels)} channels: {', '.join(field.channels)}"
                )
            field = replace(field, channels=names)
        if self.roi is None:
            return field
        y, x, height, width = map(int, self.roi)
        return field.crop(Box(y, x, y + height, x + width))

    def _get_channel_names(self) -> tuple[str, ...]:
        names = self.channel_names
        return tuple(
            str(n).strip() for n in (names.split(",") if isinstance(names, str) else names or ())
        )
