"""One result on disk: its paths, its integrity, and its atomic replacement.

`docs/results.md` specifies what is stored.
"""

import hashlib
import json
import os
import shutil
from dataclasses import dataclass
from pathlib import Path

from gpu_seg.io.atomic import PARTIAL_SUFFIX, open_atomic, sync_path
from gpu_seg.io.metadata import METADATA_FILE, RunMetadata, read_metadata

STATE_DIRECTORY = ".gpu-seg"


@dataclass(frozen=True)
class ResultPaths:
    """Where one field's result is published, and where its unfinished work is kept."""

    result_directory: Path

    @property
    def work_directory(self) -> Path:
        """For checkpoints. It survives an interrupted run, and is deleted at publication."""
        return self._get_state_path("work")

    @property
    def staging_directory(self) -> Path:
        """For the result's files. Publication renames it to `result_directory`."""
        return self.work_directory / "staging"

    @property
    def backup_directory(self) -> Path:
        """Holds the previous result while it is being replaced."""
        return self._get_state_path("replaced")

    def _get_state_path(self, kind: str) -> Path:
        return self.result_directory.parent / STATE_DIRECTORY / kind / self.result_directory.name

    def prepare(self, cache_key: str) -> None:
        """Create an empty staging directory. Keep checkpoints only if `cache_key` is theirs."""
        key_path = self.work_directory / "cache_key"
        digest = hashlib.sha256(cache_key.encode(errors="surrogateescape")).digest()
        if not (key_path.exists() and key_path.read_bytes() == digest):
            self.discard_work()
        if self.staging_directory.exists():
            shutil.rmtree(self.staging_directory)
        self.staging_directory.mkdir(parents=True)
        with open_atomic(key_path) as file:
            file.write(digest)

    def discard_work(self) -> None:
        """Delete the checkpoints and the staging directory."""
        if self.work_directory.exists():
            # The key goes first, so that an interrupted deletion leaves nothing to reuse.
            (self.work_directory / "cache_key").unlink(missing_ok=True)
            shutil.rmtree(self.work_directory)

    def scan_staging_directory(self) -> dict[str, int]:
        """Delete partial files, and return the size of every other by its relative POSIX path."""
        sizes = {}
        pending = [("", os.fspath(self.staging_directory))]
        while pending:
            prefix, directory = pending.pop()
            for entry in list(os.scandir(directory)):
                if entry.is_dir():
                    pending.append((f"{prefix}{entry.name}/", entry.path))
                elif entry.name.endswith(PARTIAL_SUFFIX):
                    Path(entry.path).unlink()
                else:
                    sizes[prefix + entry.name] = entry.stat().st_size
        return dict(sorted(sizes.items()))

    def commit(self) -> None:
        """Rename the staging directory to the result directory, replacing any earlier result."""
        if self.result_directory.exists():
            self.backup_directory.parent.mkdir(exist_ok=True)
            self.result_directory.rename(self.backup_directory)
        try:
            self.staging_directory.rename(self.result_directory)
        finally:
            self.recover()
        self.discard_work()

    def delete_result(self, metadata: RunMetadata) -> None:
        """Delete the result's own files, and its directory unless the user added others."""
        for name in sorted(metadata.document["files"], key=lambda name: name != METADATA_FILE):
            path = self.result_directory / Path(name).name
            if name.endswith(".zarr") and path.is_dir():
                shutil.rmtree(path)
            elif path.is_file():
                path.unlink()
        if not any(self.result_directory.iterdir()):
            self.result_directory.rmdir()

    def recover(self) -> None:
        """Complete or undo an interrupted replacement. Files that the user added are kept."""
        if not self.backup_directory.exists():
            return
        if not self.result_directory.exists():
            self.backup_directory.rename(self.result_directory)
            return
        previous = read_metadata(self.backup_directory)
        owned = previous.document["files"] if previous else []
        for entry in self.backup_directory.iterdir():
            if entry.name not in owned and not (self.result_directory / entry.name).exists():
                entry.rename(self.result_directory / entry.name)
        shutil.rmtree(self.backup_directory)


def encode_metadata(metadata: RunMetadata) -> bytes:
    return json.dumps(metadata.document, indent=1).encode()


def rewrite_metadata(result_directory: Path, metadata: RunMetadata) -> None:
    """Replace the `run.json` of a published result."""
    with open_atomic(result_directory / METADATA_FILE) as file:
        file.write(encode_metadata(metadata))
        file.flush()
        sync_path(file.name)


def find_damage(result_directory: Path, metadata: RunMetadata, prefix: str = "") -> str | None:
    """Describe the first file of a result that is missing or has a wrong size, if there is one.

    Only paths that start with `prefix` are checked.
    Format 1 recorded no sizes, so there only missing and empty files are found.
    """
    expected_sizes: dict[str, int | None] = dict(metadata.document["file_sizes"])
    if not expected_sizes:
        for name in metadata.document["files"]:
            members = [path for path in (result_directory / name).rglob("*") if path.is_file()]
            names = [path.relative_to(result_directory).as_posix() for path in members]
            expected_sizes |= dict.fromkeys(names or [name])
    expected_sizes.pop(METADATA_FILE, None)
    for name, expected in expected_sizes.items():
        if not name.startswith(prefix):
            continue
        try:
            size = (result_directory / name).stat().st_size
        except OSError:
            return f"{name} is missing"
        if size == 0 and expected != 0:
            return f"{name} is empty"
        if expected not in (None, size):
            return f"{name} has {size:,} bytes in place of {expected:,}"
    return None
