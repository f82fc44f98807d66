"""File names that a user describes, such as `{well}_s{site}_w{channel}.tif`."""

import re
from collections.abc import Sequence
from pathlib import Path
from string import Formatter

from gpu_seg.core.errors import InputError
from gpu_seg.io.filesets.grouping import Acquisition, FieldKey, Plane


def compile_pattern(pattern: str) -> re.Pattern[str]:
    """Return a regular expression for the end of a POSIX path.

    `*` matches text that means nothing. `{z}`, and a placeholder such as `{site:d}`, match digits.
    """
    try:
        tokens = list(Formatter().parse(pattern))
    except ValueError as error:
        raise InputError(f"pattern {pattern!r} is malformed: {error}") from None
    expression, names = "(?:^|/)", []
    for literal, placeholder, format_spec, _ in tokens:
        expression += "[^/]*".join(map(re.escape, re.split(r"\*+", literal)))
        if placeholder is None:
            continue
        name = placeholder.lower()
        if not name.isidentifier():
            raise InputError(f"pattern {pattern!r}: a placeholder needs a name, such as {{well}}")
        # Where a separator occurs twice, the field's name is likelier to hold it than the channel.
        body = "[^/]+?" if name == "channel" else "[^/]+"
        body = r"\d+" if name == "z" or (format_spec or "").endswith("d") else body
        expression += f"(?P={name})" if name in names else f"(?P<{name}>{body})"
        names.append(name)
    if not names:
        raise InputError(f"pattern {pattern!r} has no placeholder, such as {{channel}} or {{z}}")
    return re.compile(f"{expression}$", re.IGNORECASE)


def match_pattern(paths: Sequence[Path], pattern: str) -> list[Acquisition]:
    """Files that differ only in `channel` or `z` are one field."""
    expression = compile_pattern(pattern)
    prefix = re.search(r"([a-z]+)\{channel", pattern, re.IGNORECASE)
    depth = pattern.count("/")
    acquisitions: dict[Path, Acquisition] = {}
    for path in paths:
        if not (match := expression.search("/".join(path.parts[-depth - 1 :]))):
            continue
        directory, values = path.parents[depth], match.groupdict()
        channel, z = values.pop("channel", ""), int(values.pop("z", 0))
        name = "_".join(
            f"s{value}" if key == "site" and value.isdecimal() else value
            for key, value in values.items()
        )
        site, well = values.pop("site", ""), values.get("well", "")
        key = FieldKey(name or directory.name, well, site, specimen="_".join(values.values()))
        if directory not in acquisitions:
            acquisitions[directory] = Acquisition(
                directory, channel_prefix=prefix[1] if prefix else "ch", has_regular_stacks=False
            )
        acquisitions[directory].planes.append(Plane(str(path), key, channel, z))
    return list(acquisitions.values())
