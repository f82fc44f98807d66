"""Selection of channels by index, name or colour."""

import re
from collections.abc import Mapping, Sequence

import numpy as np

from gpu_seg.core.errors import InputError
from gpu_seg.core.geometry import spread_windows
from gpu_seg.core.images import read_window
from gpu_seg.io.fields import COLOR_NAMES, Field

type Channel = int | str
"""An index from 0, a name from the file, or a colour for RGB."""

NUCLEAR_NAME = re.compile(
    r"dapi|hoechst|h33342|h33258|draq[ -]?[57]|to-?pro|sytox|nucblue|nuclei|nucleus|\bnuclear$"
    r"|^(sir[ -]?)?dna[ _-]?\d*$",
    re.IGNORECASE,
)
NO_CHANNEL = "none"
SAMPLED_WINDOWS = 8
BLEED_FRACTION = 0.3  # a colour that varies less than this fraction of the strongest shows nothing


def find_channel(field: Field, channel: Channel) -> int:
    """Return the index of `channel`. A number is a name only if it is too large for an index."""
    text, names = str(channel).strip().casefold(), [name.casefold() for name in field.channels]
    if text.isdecimal() and int(text) < len(names):
        return int(text)
    if text in names:
        return names.index(text)
    for index, color in enumerate(COLOR_NAMES[:3] if field.is_rgb else ()):
        if text in (color, color[0]):
            return index
    raise InputError(f"the image has no channel {str(channel)!r}: {_format_channels(field)}")


def find_probe_thresholds(
    field: Field, probe_channels: Sequence[int], thresholds: Mapping[Channel | None, float]
) -> tuple[tuple[int, float], ...]:
    """Pair each of `probe_channels` with its entry in `thresholds`, or with that under None."""
    resolved = dict.fromkeys(probe_channels, thresholds[None]) if None in thresholds else {}
    if thresholds and not probe_channels:
        raise InputError("a probe threshold needs a probe channel: give --probes, or probes=")
    for name, value in thresholds.items():
        if name is not None:
            if (channel := find_channel(field, name)) not in probe_channels:
                names = ", ".join(field.channels[each] for each in probe_channels)
                raise InputError(f"probe threshold is for {name!r}, but the probes are in {names}")
            resolved[channel] = value
    return tuple(sorted(resolved.items()))


def find_channels(field: Field, channels: Channel | Sequence[Channel] | None) -> tuple[int, ...]:
    """Return distinct indices. A string that is no channel's name is split at commas."""
    if isinstance(channels, str) and channels not in field.channels:
        channels = [part for part in channels.split(",") if part.strip()]
    requested = [channels] if isinstance(channels, int | np.integer | str) else channels or ()
    return tuple(dict.fromkeys(find_channel(field, channel) for channel in requested))


def find_nuclear_channel(field: Field) -> int:
    """Return the only channel, the one named for a nuclear stain, or the only colour in use."""
    if len(field.channels) == 1:
        return 0
    named = [n for n, name in enumerate(field.channels) if NUCLEAR_NAME.search(name)]
    if len(named) == 1:
        return named[0]
    if field.is_rgb and not named and (only := _find_only_color(field)) is not None:
        return only
    raise InputError(
        f"the nuclear channel is ambiguous: {_format_channels(field)}. "
        "Choose one with --nuclei (nuclei=)"
    )


def find_optional_channel(field: Field, channel: Channel) -> int | None:
    """Like `find_channel`, but return None for "none", unless a channel has that name."""
    names = [name.casefold() for name in field.channels]
    if str(channel).strip().casefold() == NO_CHANNEL and NO_CHANNEL not in names:
        return None
    return find_channel(field, channel)


def find_stain_channels(field: Field, channel: Channel | None) -> tuple[int, ...]:
    """Return the channels for tissue: `channel`, the only one, or red, green and blue."""
    if channel is not None:
        return (find_channel(field, channel),)
    if len(field.channels) == 1 or (field.is_rgb and len(field.channels) in (3, 4)):
        return tuple(range(len(field.channels)))
    raise InputError(
        f"the tissue channel is ambiguous: {_format_channels(field)}. "
        "Choose one with --channel (channel=)"
    )


def _find_only_color(field: Field) -> int | None:
    boxes = spread_windows(*field.box.shape, SAMPLED_WINDOWS)
    red, green, blue = colors = [
        np.concatenate(
            [read_window(field.get_channel(color), box)[::2, ::2].ravel() for box in boxes]
        )
        for color in range(3)
    ]
    if np.array_equal(red, green) and np.array_equal(red, blue):
        return 0
    deviations = np.std(colors, axis=1)
    return (
        int(deviations.argmax())
        if np.sort(deviations)[1] < BLEED_FRACTION * deviations.max()
        else None
    )


def _format_channels(field: Field) -> str:
    names = (name if name == str(n) else f"{n} {name!r}" for n, name in enumerate(field.channels))
    return f"its channels are {', '.join(names)}"
