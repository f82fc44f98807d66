"""For each field of the inputs: is its result finished, stale, or still to be computed?"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Protocol

from gpu_seg.core.errors import GpuSegError, InputError
from gpu_seg.io.catalog import Catalog
from gpu_seg.io.fields import Field
from gpu_seg.io.metadata import ResultSpec, RunMetadata
from gpu_seg.io.missing_chunks import check_stored_chunks
from gpu_seg.io.names import format_names
from gpu_seg.io.publisher import PendingResult
from gpu_seg.io.read_options import ReadOptions
from gpu_seg.io.sources import Source
from gpu_seg.io.staleness import find_stale_reason
from gpu_seg.io.store import ResultPaths

_REMEDY = "use --overwrite (overwrite=True), or another output directory"


class HasResultSpec(Protocol):
    def get_result_spec(self) -> ResultSpec: ...


@dataclass(frozen=True)
class Finished:
    """A field whose result, in the directory `name`, is up to date."""

    field: Field
    name: str


@dataclass(frozen=True)
class Failed:
    """A field that is not computed, or with an empty `field_name`, possibly a whole source.

    `stored_names` are its earlier results. `is_refused` says that only `overwrite` is lacking.
    """

    source: Source
    field_name: str
    error: GpuSegError
    stored_names: Sequence[str] = ()
    is_refused: bool = False


@dataclass(frozen=True)
class Job[Workflow]:
    workflow: Workflow
    pending: PendingResult


@dataclass(frozen=True)
class Superseded:
    """Results of a source that was read in another way: with another `z`, or file by file."""

    source: Source
    names: Sequence[str]


class _OverwriteRequiredError(InputError):
    pass


@dataclass(frozen=True)
class Planner[Workflow: HasResultSpec]:
    """Decides what to do with each field. It writes nothing."""

    catalog: Catalog
    read_options: ReadOptions
    create_workflow: Callable[[Field], Workflow]
    overwrite: bool

    def plan(
        self, sources: Sequence[Source]
    ) -> Iterator[Finished | Failed | Job[Workflow] | Superseded]:
        for source, stored_names in self.catalog.match_sources(sources).items():
            try:
                fields = self.read_options.list_fields(source)
            except GpuSegError as error:
                yield Failed(source, "", error, stored_names)
                continue
            names, superseded = self._match_fields(fields, stored_names)
            for field, name in zip(fields, names, strict=True):
                try:
                    yield self._plan_field(field, name, superseded)
                except GpuSegError as error:
                    is_refused = isinstance(error, _OverwriteRequiredError)
                    yield Failed(
                        source, field.name, error, [name] if name else superseded, is_refused
                    )
            if superseded:
                yield Superseded(source, superseded)

    def _match_fields(
        self, fields: list[Field], stored_names: list[str]
    ) -> tuple[list[str | None], list[str]]:
        """Return each field's stored result or None, and the results that belong to no field."""
        remaining = {name: self.catalog.results[name] for name in stored_names}
        by_name, by_index = {}, {}
        for name, metadata in reversed(remaining.items()):
            stored = metadata.document["input"]
            by_name[stored["field"]] = name
            by_index[stored["stamp"], stored["series"], tuple(stored["index"])] = name
        names = [by_name.pop(field.name, None) for field in fields]
        for name in filter(None, names):
            del remaining[name]
        for position, field in enumerate(fields):
            # An earlier release may have had another name for the same image of the same file.
            renamed = by_index.get((field.source.fingerprint, field.series, field.index), "")
            if names[position] is None and renamed in remaining:
                names[position] = renamed
                del remaining[renamed]
        if any(field.error for field in fields):  # it may stand for several stored fields
            prefixes = tuple(f"{field.name}_" for field in fields if field.error)
            remaining = {
                n: m for n, m in remaining.items() if not m.field_name.startswith(prefixes)
            }
        return names, list(remaining)

    def _plan_field(
        self, field: Field, name: str | None, superseded: list[str]
    ) -> Finished | Job[Workflow]:
        field = self.read_options.prepare_field(field)
        workflow = self.create_workflow(field)
        spec = workflow.get_result_spec()
        stored = self.catalog.results[name] if name else None
        # The chunks of a URL can appear without a change in its fingerprint.
        is_checked = stored is None or stored.document["input"]["missing_chunks"] > 0
        field = check_stored_chunks(field, spec.channels) if is_checked else field
        if name and stored:
            if self._is_finished(name, stored, field, spec):
                return Finished(field, name)
        elif superseded:
            self._require_overwrite(
                f"{self.catalog.directory} holds results of this input that were read with other "
                f"options ({format_names(superseded)})"
            )
        field = field if is_checked else check_stored_chunks(field, spec.channels)
        directory = self.catalog.directory / (name or self.catalog.create_name(field))
        if directory.name in self.catalog.unreadable:
            self._require_overwrite(f"{directory} holds a damaged result (run.json is unreadable)")
        return Job(workflow, PendingResult(field, spec, ResultPaths(directory)))

    def _is_finished(self, name: str, stored: RunMetadata, field: Field, spec: ResultSpec) -> bool:
        directory, source = self.catalog.directory / name, field.source
        if reason := find_stale_reason(directory, stored, field, spec):
            self._require_overwrite(f"{directory} holds a {reason}")
            return False
        # Only samples of a copy were compared, so it is computed again, into the same result.
        return stored.document["input"]["stamp"] == source.fingerprint

    def _require_overwrite(self, finding: str) -> None:
        if not self.overwrite:
            raise _OverwriteRequiredError(f"{finding}: {_REMEDY}")
