"""The files that paths, directories and globs stand for."""

import glob
import os
from collections.abc import Iterator
from pathlib import Path

RESULT_TABLES = ("nuclei.parquet", "probes.parquet", "regions.parquet")
ZARR_METADATA_FILES = ("zarr.json", ".zarray", ".zgroup")


def is_zarr(directory: Path) -> bool:
    return any((directory / name).is_file() for name in ZARR_METADATA_FILES)


def has_result_layout(directory: Path) -> bool:
    """Return whether `directory` has the files of a result, whatever their contents."""
    return (directory / "run.json").exists() and any(
        (directory / name).exists() for name in RESULT_TABLES
    )


def normalize_path(path: str | os.PathLike[str]) -> Path:
    """Return an absolute path. A link keeps its own name, which is the one the user knows."""
    absolute = Path(path).expanduser().absolute()
    if absolute.name in ("", ".."):
        return absolute.resolve()
    return absolute.parent.resolve() / absolute.name


def expand_glob(text: str) -> list[Path]:
    """Return the path itself if it exists, and else its matches as a glob."""
    path = Path(text).expanduser()
    matches = [path] if path.exists() else sorted(glob.glob(str(path), recursive=True))  # noqa: PTH207
    return list(map(normalize_path, matches))


def walk_directory(root: Path, output_directory: Path | None) -> Iterator[Path]:
    """Yield the files and zarr stores in and below `root`, apart from hidden ones and results."""
    for directory, subdirectories, files in root.walk(follow_symlinks=True):
        resolved = directory.resolve()
        names = sorted(name for name in subdirectories if not name.startswith("."))
        stores = [name for name in names if is_zarr(directory / name)]
        # A link back up would never end.
        excluded = {output_directory, resolved, *resolved.parents}
        subdirectories[:] = [
            name
            for name in names
            if name not in stores
            and (directory / name).resolve() not in excluded
            and not has_result_layout(directory / name)
        ]
        visible = (name for name in files if not name.startswith("."))
        yield from (resolved / name for name in sorted([*stores, *visible]))
