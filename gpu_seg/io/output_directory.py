"""An output directory during a run: what is left to compute, and what became of each field.

The batch runner computes. Everything else about a batch is behind this interface::

    listing = read_options.find_sources(inputs, path)
    with OutputDirectory.open(path, overwrite=overwrite, on_outcome=show) as output:
        for workflow, pending in output.plan(listing, read_options, create_workflow):
            pending.prepare(parameters, backend)
            ...  # write to pending.paths.work_directory and .staging_directory
            output.publish(pending, statistics)  # or output.record_failure(pending, error)
        write_report(output.path, output.finish())
    return output.get_outcomes()
"""

import logging
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from pathlib import Path
from typing import Self

from gpu_seg.core.errors import BatchError, GpuSegError
from gpu_seg.io.catalog import IGNORED_FILE, REPORT_FILE, SUMMARY_FILE, Catalog
from gpu_seg.io.field_reader import close_all
from gpu_seg.io.fields import Field
from gpu_seg.io.lock import lock_directory
from gpu_seg.io.metadata import ResultStatistics, RunMetadata, serialize_field
from gpu_seg.io.names import format_names
from gpu_seg.io.output_guard import OutputGuard
from gpu_seg.io.planner import Failed, Finished, HasResultSpec, Job, Planner, Superseded
from gpu_seg.io.publisher import PendingResult, Publisher
from gpu_seg.io.read_options import ReadOptions
from gpu_seg.io.sources import InputListing, Source
from gpu_seg.io.staleness import describe_input_problems, has_input_changed
from gpu_seg.io.store import STATE_DIRECTORY, ResultPaths, find_damage, rewrite_metadata
from gpu_seg.io.urls import is_url, redact_text
from gpu_seg.io.writers.summary import Outcome, write_ignored_files, write_summary

__all__ = ["OutputDirectory", "PendingResult", "format_error"]

logger = logging.getLogger(__name__)

MAX_FAILURES_IN_ERROR = 10
_INTERRUPTED = "the run stopped first: run the same command again to resume"


class OutputDirectory:
    """The output directory of one run. Create it with `open`.

    `publish` and `record_failure` may be called from any thread.
    """

    def __init__(
        self,
        path: Path,
        *,
        command: str,
        overwrite: bool,
        dry_run: bool,
        on_outcome: Callable[[Outcome], None],
        on_message: Callable[[str], None],
    ) -> None:
        self.path = path
        self._overwrite, self._dry_run = overwrite, dry_run
        self._on_outcome, self._on_message = on_outcome, on_message
        self._guard = OutputGuard(overwrite=overwrite)
        self._catalog = Catalog(path, command)
        self._publisher = Publisher(self._record_publication)
        self._lock = threading.RLock()
        self._outcomes: dict[tuple[str, str], Outcome] = {}
        # Failures that leave an earlier result valid, which then keeps its row in the summary.
        self._harmless_failures: set[tuple[str, str]] = set()
        self._superseded: dict[Source, Sequence[str]] = {}
        self._summary: list[Outcome] | None = None

    @classmethod
    @contextmanager
    def open(
        cls,
        path: Path,
        *,
        command: str = "run",
        overwrite: bool = False,
        dry_run: bool = False,
        has_report: bool = True,
        on_outcome: Callable[[Outcome], None] = lambda outcome: None,
        on_message: Callable[[str], None] = lambda message: None,
    ) -> Iterator[Self]:
        """Create and lock the directory at the absolute `path`. On any exit, call `finish`.

        Parameters
        ----------
        command
            "run" or "tissue". A field may have a result of each.
        dry_run
            Write nothing. `plan` gives every field an outcome, and returns no work.
        has_report
            Whether the run will write `report.html`.
        on_outcome
            Receives each field's outcome, possibly on a background thread, but never concurrently.
        on_message
            Receives notes for the user. Warnings go to the logger.
        """
        names = (SUMMARY_FILE, REPORT_FILE) if has_report else (SUMMARY_FILE,)
        OutputGuard(overwrite=overwrite).check(*(path / name for name in names))
        with nullcontext() if dry_run else lock_directory(path):
            for backup in () if dry_run else (path / STATE_DIRECTORY).glob("replaced/*"):
                ResultPaths(path / backup.name).recover()
            output = cls(
                path,
                command=command,
                overwrite=overwrite,
                dry_run=dry_run,
                on_outcome=on_outcome,
                on_message=on_message,
            )
            try:
                yield output
            finally:
                output.finish()
                close_all()  # so that the caller may move or rewrite the inputs

    def plan[Workflow: HasResultSpec](
        self,
        listing: InputListing,
        read_options: ReadOptions,
        create_workflow: Callable[[Field], Workflow],
    ) -> list[tuple[Workflow, PendingResult]]:
        """Return the fields that are left to compute, each with its workflow.

        Any other field gets its outcome now: it is finished, stale, or cannot be read. A
        `GpuSegError` from `create_workflow` fails that field alone.
        """
        self._record_ignored_files(listing)
        jobs, finished_sources = [], set()
        planner = Planner(self._catalog, read_options, create_workflow, self._overwrite)
        for decision in planner.plan(listing.sources):
            match decision:
                case Job(workflow, pending):
                    self._record_pending(pending)
                    jobs.append((workflow, pending))
                case Finished(field, name):
                    self._record_finished(field, name)
                    finished_sources.add(field.source)
                case Failed(source, field_name, error, stored_names, is_refused):
                    self._record_error(source, field_name, error, stored_names, is_refused)
                case Superseded(source, names) if self._overwrite:
                    self._superseded[source] = names
                case Superseded(source, names) if source in finished_sources:
                    logger.warning(
                        f"{source.redacted_location} counts again in the stale results "
                        f"{format_names(names)}: --overwrite (overwrite=True) removes them."
                    )
        for source in finished_sources:
            self._remove_superseded(source)
        if unsized_count := sum(not pending.field.pixel_size for _, pending in jobs):
            self._on_message(
                f"No pixel size in {unsized_count} of {len(jobs)} fields: "
                "their results are in pixels."
            )
        return [] if self._dry_run else jobs

    def publish(self, pending: PendingResult, statistics: ResultStatistics) -> None:
        """Publish a result whose files are all in its staging directory. Returns at once."""
        self._publisher.submit(pending, statistics)

    def record_failure(self, pending: PendingResult, error: Exception | str) -> None:
        """Record that a field failed. `error` may be the text from `format_error`."""
        self._publisher.submit(pending, error)

    def finish(self) -> list[Outcome]:
        """Wait for all publications, write `summary.csv`, and return its rows.

        The rows are the results of earlier runs, followed by the outcomes of this run.
        """
        if self._summary is None:
            self._publisher.close()
            self._summary = self._list_summary_rows()
            path = self.path / SUMMARY_FILE
            is_unchanged = self._outcomes.keys() <= self._harmless_failures and path.exists()
            if not (self._dry_run or is_unchanged):
                with self._guard.stage(path) as temporary:
                    write_summary(temporary, self._summary)
        return self._summary

    def get_outcomes(self) -> list[Outcome]:
        """Return this run's outcomes in input order. Raise `BatchError` if any is a failure."""
        outcomes = list(self._outcomes.values())
        if failures := [outcome for outcome in outcomes if outcome.status == "failed"]:
            causes = "".join(
                f"\n{failure.title}: {failure.error}"
                for failure in failures[:MAX_FAILURES_IN_ERROR]
            )
            raise BatchError(f"{len(failures)} of {len(outcomes)} failed.{causes}", outcomes)
        return outcomes

    def _list_summary_rows(self) -> list[Outcome]:
        rows = [row for key, row in self._outcomes.items() if key not in self._harmless_failures]
        listed = {row.folder.name for row in rows if row.folder}
        failed = {(row.input, row.field_name) for row in rows if not row.folder}
        earlier = {
            name: metadata
            for name, metadata in self._catalog.results.items()
            if name not in listed
            and not metadata.stale_reason
            and (
                metadata.command != self._catalog.command
                or (metadata.location, metadata.field_name) not in failed
            )
        }
        for sentence in describe_input_problems(earlier.items()):
            logger.warning("%s", sentence)
        if unreadable := sorted(self._catalog.unreadable - listed):
            logger.warning(
                f"These results are damaged, and do not count: {format_names(unreadable)}."
            )
        return [*(self._create_earlier_row(*item) for item in earlier.items()), *rows]

    def _create_earlier_row(self, name: str, metadata: RunMetadata) -> Outcome:
        row = Outcome.from_metadata("done", self.path / name, metadata)
        if is_url(row.input) or Path(row.input).exists():
            return row
        warnings = [*row.warnings, "The input is gone."]
        return replace(row, description=row.description | {"warnings": warnings})

    def _record_ignored_files(self, listing: InputListing) -> None:
        for sentence in listing.describe_ignored():
            logger.warning("%s", sentence)
        if self._dry_run:
            return
        if listing.ignored:
            with self._guard.stage(self.path / IGNORED_FILE) as temporary:
                write_ignored_files(temporary, listing.ignored)
        else:
            self._guard.remove_obsolete(self.path / IGNORED_FILE)

    def _record_pending(self, pending: PendingResult) -> None:
        key, directory = (
            (pending.field.source.redacted_location, pending.field.name),
            pending.paths.result_directory,
        )
        if self._dry_run:
            description = {
                "input": serialize_field(pending.field),
                "options": dict(pending.spec.options),
                "warnings": list(pending.field.warnings),
            }
            self._record(Outcome(*key, "pending", directory, description=description))
        else:
            self._outcomes[key] = Outcome(*key, "failed", error=_INTERRUPTED)

    def _record_finished(self, field: Field, name: str) -> None:
        metadata = self._catalog.results[name]
        if (metadata.location, metadata.document["input"]["series"]) != (
            field.source.redacted_location,
            field.series,
        ) or metadata.stale_reason:
            metadata = self._update_metadata(name, metadata.relocate(field))
        outcome = Outcome.from_metadata("skipped", self.path / name, metadata)
        self._record(replace(outcome, field_name=field.name))

    def _record_publication(
        self, pending: PendingResult, result: RunMetadata | Exception | str
    ) -> None:
        source, directory = pending.field.source, pending.paths.result_directory
        if isinstance(result, RunMetadata):
            self._remove_superseded(source)
            self._record(Outcome.from_metadata("done", directory, result))
            return
        is_stored = directory.name in self._catalog.results
        stored_names = [directory.name] if is_stored else self._superseded.get(source, ())
        self._record_error(source, pending.field.name, result, stored_names)

    def _record_error(
        self,
        source: Source,
        field_name: str,
        error: Exception | str,
        stored_names: Sequence[str],
        is_refused: bool = False,
    ) -> None:
        """Earlier results stop counting if their input has changed and could not be run again."""
        cause = redact_text(
            error if isinstance(error, str) else format_error(error), source.location
        )
        with self._lock:
            stored = {
                n: self._catalog.results[n] for n in stored_names if n in self._catalog.results
            }
            is_present = bool(source.paths) and source.path.exists()
            stale = [n for n, m in stored.items() if is_present and has_input_changed(m, source)]
            if stale and not is_refused:
                for name in stale:
                    reason = "the input changed, and running it again failed"
                    self._update_metadata(name, stored[name].mark_stale(reason))
                cause += f". Its stale results no longer count: {format_names(stale)}"
            elif (
                stored
                and not stale
                and not any(
                    find_damage(self.path / name, metadata) for name, metadata in stored.items()
                )
            ):
                self._harmless_failures.add((source.redacted_location, field_name))
            self._record(Outcome(source.redacted_location, field_name, "failed", error=cause))

    def _update_metadata(self, name: str, metadata: RunMetadata) -> RunMetadata:
        if not self._dry_run:
            rewrite_metadata(self.path / name, metadata)
        self._catalog.results[name] = metadata
        return metadata

    def _remove_superseded(self, source: Source) -> None:
        """Call it once `source` has a current result, so that no specimen is lost to a failure."""
        with self._lock:
            if self._dry_run or not (names := self._superseded.pop(source, None)):
                return
            for name in names:
                ResultPaths(self.path / name).delete_result(self._catalog.results.pop(name))
            logger.warning(
                f"Removed the stale results of {source.redacted_location}: {format_names(names)}."
            )

    def _record(self, outcome: Outcome) -> None:
        with self._lock:
            self._outcomes[outcome.input, outcome.field_name] = outcome
            self._on_outcome(outcome)


def format_error(error: Exception) -> str:
    """Return the text with which `error` fails a field, without the credentials of any URL."""
    if isinstance(error, GpuSegError):
        return redact_text(str(error))
    prefix = "the result cannot be written" if isinstance(error, OSError) else type(error).__name__
    return redact_text(f"{prefix}: {error}")
