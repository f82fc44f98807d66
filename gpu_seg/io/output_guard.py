"""The one rule by which every command writes a file that the user names or will see."""

import os
import shutil
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import IO, TYPE_CHECKING

from gpu_seg.core.errors import InputError
from gpu_seg.io.atomic import PARTIAL_SUFFIX, sync_path
from gpu_seg.io.catalog import BATCH_FILES
from gpu_seg.io.filesets.containers import find_container
from gpu_seg.io.listing import is_zarr
from gpu_seg.io.signatures import is_written_by_gpu_seg

if TYPE_CHECKING:
    from gpu_seg.io.results import Result


class OutputGuard:
    """Writes outputs atomically, and never over an input or, unasked, over a user's file.

    Parameters
    ----------
    overwrite
        Whether a file that gpu-seg did not write may be replaced.
    inputs
        Files and zarr directories that the command reads. They are never replaced, and nothing
        is written inside such a directory.
    results
        Stored results that the command reads. Their files and their images count as inputs.
    """

    def __init__(
        self,
        *,
        overwrite: bool = False,
        inputs: Iterable[str | os.PathLike[str]] = (),
        results: "Iterable[Result]" = (),
    ) -> None:
        self._overwrite, self._inputs, self._results = overwrite, list(inputs), list(results)

    def check(self, *paths: Path) -> None:
        """Raise `InputError` if any of `paths` may not be written. Call it before long work."""
        for path in paths:
            if self._is_input(path):
                raise InputError(f"{path} is an input, which is never replaced: choose another")
            if not path.exists() or (path.is_file() and path.stat().st_size == 0):
                continue
            if is_written_by_gpu_seg(path):
                continue
            if not path.is_file():
                raise InputError(f"{path} exists and is not a regular file: choose another output")
            if not self._overwrite:
                raise InputError(
                    f"{path} exists, and gpu-seg did not write it: choose another output, "
                    "or replace it with --overwrite (overwrite=True)"
                )

    @contextmanager
    def stage(self, path: Path) -> Iterator[Path]:
        """Yield a temporary path with the same suffix, then sync it and rename it to `path`.

        The caller creates a file or a directory there. After an error, `path` is unchanged.
        """
        self.check(path)
        path.parent.mkdir(parents=True, exist_ok=True)
        temporary = path.with_name(f".{uuid.uuid4().hex}{PARTIAL_SUFFIX}{path.suffix}")
        backup = temporary.with_name(f"{temporary.name}.old")
        try:
            yield temporary
            for member in (*temporary.rglob("*"), temporary):
                sync_path(member)
            self.check(path)
            if path.exists() and (path.is_dir() or temporary.is_dir()):
                path.rename(backup)
            temporary.replace(path)
            sync_path(path.parent)
        finally:
            if backup.exists() and not path.exists():
                backup.rename(path)
            _delete(temporary)
            _delete(backup)

    @contextmanager
    def open(self, path: Path) -> Iterator[IO[bytes]]:
        """As `stage`, but yield the temporary file, open for binary writing."""
        with self.stage(path) as temporary, temporary.open("wb") as file:
            yield file

    def remove_obsolete(self, path: Path) -> None:
        """Delete `path` if gpu-seg wrote it and it is not an input."""
        if is_written_by_gpu_seg(path) and not self._is_input(path):
            _delete(path)

    def _is_input(self, path: Path) -> bool:
        """Links, and other spellings on a file system that ignores case, count too."""
        if self._is_listed(path):
            return True
        return any(map(self._is_listed, filter(is_zarr, path.resolve().parents)))

    def _is_listed(self, path: Path) -> bool:
        return (identity := _get_identity(path)) is not None and identity in self._input_identities

    @cached_property
    def _input_identities(self) -> set[tuple[int, int] | None]:
        paths = set(self._inputs)
        containers = set()
        for result in self._results:
            source = result.field.source
            paths.update(source.paths)
            if result.description["input"].get("file_count", 1) > 1 and not source.members:
                containers.add(source.path)
            paths.update(result.folder / name for name in result.description["files"])
            paths.update(result.folder.parent / name for name in BATCH_FILES)
        paths.update(member for path in containers for member in find_container(path)[1])
        return set(map(_get_identity, paths))


def _get_identity(path: str | os.PathLike[str]) -> tuple[int, int] | None:
    try:
        status = Path(path).stat()
    except OSError:
        return None
    return status.st_dev, status.st_ino


def _delete(path: Path) -> None:
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)
