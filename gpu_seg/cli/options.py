"""Options that several commands share."""

from pathlib import Path
from typing import Annotated, Any, Literal

from typer import Argument, Context, Option

from gpu_seg.core.errors import InputError

Inputs = Annotated[
    list[str],
    Argument(metavar="INPUT...", help="Files, directories, globs, or URLs of zarr stores."),
]
Output = Annotated[Path, Option("--output", "-o", metavar="DIR", help="The output directory.")]
Results = Annotated[
    list[Path],
    Argument(metavar="DIR...", help="Output directories of run, their parent, or results in them."),
]
Samples = Annotated[
    Path | None,
    Option(metavar="SHEET", help="A CSV or XLSX file with the columns input, sample and group."),
]
Quiet = Annotated[bool, Option("--quiet", "-q", help="Print only errors.")]
AllNuclei = Annotated[bool, Option("--all", help="Count the nuclei that are not usable too.")]
Backend = Annotated[
    Literal["auto", "cuda", "cpu", "reference"],
    Option(help="auto is CUDA where it works, else the CPU. cuda never falls back."),
]
Method = Annotated[Literal["adaptive", "restif"], Option(help="restif is the method as published.")]
Nuclei = Annotated[
    str | None,
    Option(
        metavar="CH",
        help="The nuclear channel: an index from 0, a name or a colour. "
        "By default it is found by name. With none, only probes are found.",
    ),
]
Probes = Annotated[str | None, Option(metavar="CH,CH", help="The channels to find probes in.")]
Pattern = Annotated[
    str | None,
    Option(
        help='File names, such as "{well}_s{site}_w{channel}.tif". '
        "Files that differ only in channel or z are one field."
    ),
]
ChannelNames = Annotated[
    str | None, Option(metavar="A,B,C", help="The channels' names, in place of the file's own.")
]
DryRun = Annotated[
    bool, Option("--dry-run", help="Show the fields and what would be done, and write nothing.")
]
Labels = Annotated[
    Path | None,
    Option(
        metavar="PATH",
        help="Take the nuclei from this label image, or from a directory of them paired by name.",
    ),
]
Regions = Annotated[
    Path | None,
    Option(
        metavar="PATH",
        help="Keep only what lies in these regions: GeoJSON, a mask, a result of tissue, or a "
        "directory of them.",
    ),
]
CellExpansion = Annotated[
    str | None,
    Option(
        metavar="LENGTH",
        help="Grow nuclei by this, such as 10 or 5um, and measure cells and cytoplasm too.",
    ),
]
Axes = Annotated[
    str | None, Option(help="The axes in order, such as CYX, where the file does not say.")
]
Z = Annotated[
    Literal["max", "each"],
    Option("--z", help="Project a z-stack by its maximum, or take each plane."),
]
Roi = Annotated[
    str | None, Option(metavar="Y,X,HEIGHT,WIDTH", help="Process only this part, in pixels.")
]
PixelSize = Annotated[
    float | None, Option(metavar="UM", help="Micrometres, in place of the file's own.")
]
Workers = Annotated[int | None, Option(min=1, help="Threads on this machine, or for each GPU.")]
Processes = Annotated[
    int | None,
    Option(min=1, help="Worker processes for each GPU, or on the CPU. By default, as many as pay."),
]
Scheduler = Annotated[str | None, Option(metavar="ADDRESS", help="Join this Dask cluster.")]
Overwrite = Annotated[
    bool, Option("--overwrite", help="Replace results that are stale, damaged or of other options.")
]
OverwriteFiles = Annotated[
    bool, Option("--overwrite", help="Replace files that gpu-seg did not write, except inputs.")
]
Report = Annotated[bool, Option("--report/--no-report", help="Whether to write report.html.")]


def _load_config(context: Context, path: Path | None) -> Path | None:
    """Make the values in the file at `path` the defaults of the command's other parameters."""
    if path is None:
        return None
    from gpu_seg.io.config import read_config

    parameters = {str(each.name): each for each in context.command.params}
    defaults = {name: parameter.default for name, parameter in parameters.items()}
    context.default_map = {}
    for name, value in read_config(path, str(context.info_name), defaults).items():
        if isinstance(value, dict):
            value = [f"{key}={item}" for key, item in value.items()]
        texts = list(map(str, value if isinstance(value, list | tuple) else [value]))
        takes_list = parameters[name].multiple or parameters[name].nargs == -1
        context.default_map[name] = texts if takes_list else ",".join(texts)
    return path


Config = Annotated[
    Path | None,
    Option(
        metavar="FILE.toml",
        is_eager=True,
        callback=_load_config,
        help="Take options from this file. Those on the command line have precedence.",
    ),
]


def parse_integers(option_name: str, text: str | None, count: int) -> Any:
    """Return the tuple of `count` non-negative integers in `text`, or None if `text` is None."""
    if text is None:
        return None
    parts = text.strip("()[] ").split(",")
    if len(parts) != count or not all(part.strip().isdecimal() for part in parts):
        raise InputError(f"{option_name} takes {count} comma-separated integers, not {text!r}")
    return tuple(map(int, parts))
