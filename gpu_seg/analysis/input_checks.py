"""Refuse an input of the wrong kind before it is processed."""

from dataclasses import dataclass

from gpu_seg.core.errors import InputError
from gpu_seg.core.geometry import spread_windows
from gpu_seg.core.images import LumaImage, read_window, to_host
from gpu_seg.core.sources import ImageSource
from gpu_seg.methods.image_kind import ImageKind, classify_windows, is_white_light

WINDOW_COUNT = 8

_DESCRIPTIONS = {
    ImageKind.FLUORESCENCE: "fluorescence (bright objects on a dark background)",
    ImageKind.BRIGHTFIELD: "brightfield (dark objects on a bright background)",
    ImageKind.LABELS: "a label image (one integer for each object)",
}
_NUCLEI_HINT = "name its channel with --nuclei (nuclei=)"
_STAINED_SECTION = (
    "The input looks like a stained section in brightfield. The method is made for fluorescence, "
    "and is much less accurate on one inverted colour."
)
_ADVICE = {
    ImageKind.FLUORESCENCE: "For nuclei, use gpu-seg run (gpu_seg.run) without --dark-nuclei",
    ImageKind.BRIGHTFIELD: "For dark nuclei, add --dark-nuclei (dark_nuclei=True), and for "
    "regions of tissue, use gpu-seg tissue (gpu_seg.run_tissue)",
    ImageKind.LABELS: "To measure its objects, pass it with --labels (labels=) beside the image",
}


@dataclass(frozen=True)
class InputCheck:
    """Compares the kind of a field with the kind that a method needs.

    Parameters
    ----------
    channels
        The channel that the method reads, or the colours whose luma it reads.
    expected
        The kind that the method needs.
    override_hint
        How to force the method, for the error. None if the user has already chosen explicitly,
        which turns the error into a warning.
    caveat
        A warning to give even if the kind is as expected.
    uses_colors
        Whether channels 0 to 2 are red, green and blue, and decide where `channels` cannot.
    """

    channels: tuple[int, ...]
    expected: ImageKind
    override_hint: str | None
    caveat: str | None = None
    uses_colors: bool = False

    @classmethod
    def for_nuclei(
        cls, channel: int, *, is_explicit: bool, dark_nuclei: bool, is_color: bool
    ) -> "InputCheck":
        """Return the check of `run`. `is_explicit` says that the user named `channel`."""
        if dark_nuclei:
            caveat = _STAINED_SECTION if is_color else None
            return cls((channel,), ImageKind.BRIGHTFIELD, None, caveat, uses_colors=is_color)
        hint = None if is_explicit else _NUCLEI_HINT
        return cls((channel,), ImageKind.FLUORESCENCE, hint, uses_colors=is_color and is_explicit)

    @classmethod
    def for_ambiguous_colors(cls) -> "InputCheck":
        """Return the check of an RGB image in which no colour is clearly the nuclear one."""
        return cls((0, 1, 2), ImageKind.FLUORESCENCE, _NUCLEI_HINT, uses_colors=True)

    @classmethod
    def for_tissue(cls, channels: tuple[int, ...], *, is_explicit: bool) -> "InputCheck":
        """Return the check of `tissue`. `is_explicit` says that the user chose what to label."""
        hint = None if is_explicit else "name its channel with --channel (channel=)"
        return cls(channels, ImageKind.BRIGHTFIELD, hint)

    def __call__(self, source: ImageSource) -> list[str]:
        """Return the warnings about `source`, or raise `InputError`."""
        colors = tuple(map(source.get_channel, self.channels))
        image = colors[0] if len(colors) == 1 else LumaImage(colors)
        boxes = spread_windows(*source.shape, WINDOW_COUNT)
        kind = classify_windows(to_host(read_window(image, box)) for box in boxes)
        if kind is None and self.uses_colors:
            rgb = [to_host(read_window(source.get_channel(c), boxes[0])) for c in range(3)]
            kind = ImageKind.BRIGHTFIELD if is_white_light(rgb) else None
        if kind is None or kind == self.expected:
            return [self.caveat] if kind and self.caveat else []
        problem = f"looks like {_DESCRIPTIONS[kind]}, not {self.expected}. {_ADVICE[kind]}"
        if self.override_hint is None:
            return [f"The input {problem}."]
        raise InputError(f"the input {problem}. To process it as it is, {self.override_hint}")
