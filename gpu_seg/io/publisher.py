"""Publication of staged results, in batches on a background thread."""

import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import PurePosixPath

from gpu_seg import __version__
from gpu_seg.io.atomic import sync_file_system, sync_path
from gpu_seg.io.fields import Field
from gpu_seg.io.metadata import (
    METADATA_FILE,
    ResultSpec,
    ResultStatistics,
    RunMetadata,
    create_metadata,
    serialize_field,
)
from gpu_seg.io.store import ResultPaths, encode_metadata

BATCH_DELAY_SECONDS = 0.25
MAX_CHECK_TIME_FRACTION = 0.05  # a store with many files is fingerprinted less often
MIN_RESULTS_FOR_FILE_SYSTEM_SYNC = 4
INPUT_CHANGED = "the input was moved or changed during the run: run it again"


@dataclass(frozen=True)
class PendingResult:
    """A result that is still to be computed. It can be pickled, and so sent to a worker."""

    field: Field
    spec: ResultSpec
    paths: ResultPaths

    def prepare(self, *dependencies: object) -> None:
        """Create an empty staging directory, and delete checkpoints that cannot be reused.

        Checkpoints are kept if the input, the options, the methods, the release and the `repr`
        of `dependencies` (such as the estimated parameters and the back end) are unchanged.
        """
        identity = serialize_field(self.field), self.spec.options, self.spec.methods
        self.paths.prepare(repr((identity, dependencies, __version__)))


type PublicationCallback = Callable[[PendingResult, RunMetadata | Exception | str], None]


class Publisher:
    """Checks each result's input again, syncs its files, and gives it its final name.

    `on_published` is called on the background thread, with the metadata or with the error.
    """

    def __init__(self, on_published: PublicationCallback) -> None:
        self._on_published = on_published
        self._executor = ThreadPoolExecutor(1, "gpu-seg-publisher")
        self._lock = threading.Lock()
        self._queue: list[tuple[PendingResult, ResultStatistics | Exception | str]] = []
        self._delay = BATCH_DELAY_SECONDS
        self._batches: list[Future[None]] = []
        self._closing = threading.Event()

    def submit(self, pending: PendingResult, result: ResultStatistics | Exception | str) -> None:
        """Queue a result whose files are all staged, or the cause of a failure."""
        with self._lock:
            self._queue.append((pending, result))
            if len(self._queue) == 1:
                self._batches.append(self._executor.submit(self._publish_queue))

    def close(self) -> None:
        """Wait until every queued result has been published or has failed."""
        self._closing.set()
        self._executor.shutdown()
        while self._batches:
            self._batches.pop().result()

    def _publish_queue(self) -> None:
        self._closing.wait(self._delay)
        with self._lock:
            batch, self._queue = self._queue, []
        started = time.thread_time()
        sources = {pending.field.source for pending, _ in batch}
        changed = {source for source in sources if source.has_changed()}
        seconds_per_source = (time.thread_time() - started) / len(sources)
        self._delay = max(seconds_per_source / MAX_CHECK_TIME_FRACTION, BATCH_DELAY_SECONDS)
        staged = []
        for pending, result in batch:
            source, is_failure = pending.field.source, not isinstance(result, ResultStatistics)
            try:
                # A server that is unreachable has another fingerprint too, and its own error.
                if source in changed and (source.paths or not is_failure):
                    pending.paths.discard_work()
                    result = INPUT_CHANGED
                if isinstance(result, ResultStatistics):
                    staged.append((pending, _write_metadata(pending, result)))
                    continue
            except OSError as error:
                result = error
            self._on_published(pending, result)
        self._commit(staged)

    def _commit(self, staged: Sequence[tuple[PendingResult, RunMetadata]]) -> None:
        if not staged:
            return
        output_directory = staged[0][0].paths.result_directory.parent
        is_synced = len(staged) >= MIN_RESULTS_FOR_FILE_SYSTEM_SYNC and sync_file_system(
            output_directory
        )
        for pending, metadata in staged:
            try:
                if not is_synced:
                    _sync_staging_directory(pending.paths, metadata)
                pending.paths.commit()
            except OSError as error:
                self._on_published(pending, error)
            else:
                self._on_published(pending, metadata)
        sync_path(output_directory)


def _write_metadata(pending: PendingResult, statistics: ResultStatistics) -> RunMetadata:
    file_sizes = pending.paths.scan_staging_directory()
    metadata = create_metadata(pending.field, pending.spec, statistics, file_sizes)
    (pending.paths.staging_directory / METADATA_FILE).write_bytes(encode_metadata(metadata))
    return metadata


def _sync_staging_directory(paths: ResultPaths, metadata: RunMetadata) -> None:
    files = [PurePosixPath(name) for name in (*metadata.document["file_sizes"], METADATA_FILE)]
    directories = {parent for file in files for parent in file.parents}
    for relative_path in (*files, *directories):
        sync_path(paths.staging_directory / relative_path)
