"""Stored results, read whole as DataFrames or streamed in batches of rows."""

import logging
import math
import os
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from pyarrow import compute, parquet

from gpu_seg.core.errors import InputError
from gpu_seg.io.channels import Channel, find_channel
from gpu_seg.io.exclusions import EXCLUSIONS_FILE, Exclusion, read_exclusions
from gpu_seg.io.fields import Field
from gpu_seg.io.label_images import LabelLevel, open_label_image
from gpu_seg.io.listing import has_result_layout
from gpu_seg.io.metadata import RunMetadata, check_method_versions, read_metadata
from gpu_seg.io.names import format_names
from gpu_seg.io.readers import is_zarr, wrap_read_errors
from gpu_seg.io.spreadsheets import normalize_text
from gpu_seg.io.staleness import describe_input_problems
from gpu_seg.io.store import find_damage
from gpu_seg.io.writers.summary import escape_surrogates

if TYPE_CHECKING:
    import dask.array
    from matplotlib.axes import Axes

type ResultsLocation = str | os.PathLike[str] | Result | Results
type ResultsLike = ResultsLocation | Sequence[ResultsLocation]
"""A result directory, an output directory, their parent, what `open_results` gave, or a list."""

logger = logging.getLogger(__name__)

BATCH_ROWS = 16384
MAX_SEARCH_DEPTH = 3  # directory levels between a parent and its output directories
CENTROID_TOLERANCE_PX = 1.0


@dataclass(frozen=True, repr=False, eq=False)
class Result:
    """One field's result.

    Attributes
    ----------
    folder
        The result directory.
    description
        Its `run.json`.
    excluded_ids
        The objects that `exclusions.csv` rejects. Every table and label image omits them, and
        their probes.
    name_prefix
        Makes `name` unique among the results of several output directories.
    """

    folder: Path
    description: dict[str, Any]
    excluded_ids: tuple[int, ...] = ()
    name_prefix: str = ""

    @cached_property
    def metadata(self) -> RunMetadata:
        """Typed access to `description`."""
        return RunMetadata.from_json(self.description)

    def __repr__(self) -> str:
        return f"<Result {self.name!r}: {self.description['counts']}>"

    def _repr_html_(self) -> str:
        from gpu_seg.io.notebook import format_summary

        return format_summary(self.name, [self])

    @property
    def name(self) -> str:
        return self.name_prefix + self.folder.name

    @property
    def input(self) -> str:
        return self.metadata.location

    @property
    def is_tissue(self) -> bool:
        return self.metadata.command == "tissue"

    @property
    def object_table(self) -> str:
        """The name of the table with a row for each label."""
        return "regions" if self.is_tissue else "nuclei"

    @property
    def has_objects(self) -> bool:
        """False for a result of probes alone."""
        return self.is_tissue or self.metadata.methods["nuclei"].name != "none"

    @property
    def labels_path(self) -> Path:
        return self.folder / f"{'tissue' if self.is_tissue else 'nuclei'}.ome.zarr"

    @property
    def probe_channels(self) -> list[str]:
        return self.metadata.probe_channels

    @cached_property
    def channel_colors(self) -> dict[str, tuple[int, int, int]]:
        """The display color of the nuclear channel, if any, and then of each probe channel."""
        from gpu_seg.io.rendering import get_channel_colors

        index = self.metadata.nuclear_channel
        nuclear = [self.field.channels[index]] if isinstance(index, int) else []
        names = list(dict.fromkeys([*nuclear, *self.probe_channels])) or [self.field.channels[0]]
        return dict(zip(names, get_channel_colors(names, 0 if nuclear else None), strict=True))

    @cached_property
    def field(self) -> Field:
        """The input as it was read. Its pixels are readable only if `check_input` passes."""
        return self.metadata.to_field()

    @cached_property
    def nuclei(self) -> pd.DataFrame:
        return self.table("nuclei")

    @cached_property
    def probes(self) -> pd.DataFrame:
        return self.table("probes")

    @cached_property
    def regions(self) -> pd.DataFrame:
        return self.table("regions")

    @property
    def labels(self) -> "dask.array.Array":
        """The full-resolution labels, as a lazy uint32 array."""
        return self.pyramid[0].to_dask()

    @cached_property
    def pyramid(self) -> list[LabelLevel]:
        """The levels of the nucleus or tissue labels."""
        return self.open_label_image(self.labels_path.name.partition(".")[0])

    @cached_property
    def excluded_objects(self) -> pd.DataFrame:
        """The stored rows of `excluded_ids`."""
        filters = [("id", "in", self.excluded_ids)]
        return replace(self, excluded_ids=()).table(self.object_table, filters=filters)

    def open_label_image(self, name: str) -> list[LabelLevel]:
        """Return the levels of `<name>.ome.zarr`: full resolution, then each half of the last."""
        if damage := find_damage(self.folder, self.metadata, f"{name}.ome.zarr"):
            raise InputError(
                f"{self.folder} is damaged, and its labels cannot be read: {damage}. "
                "Run its input again with --overwrite (overwrite=True)"
            )
        return open_label_image(self.folder / f"{name}.ome.zarr", self.excluded_ids)

    def plot(
        self,
        roi: Sequence[int] | None = None,
        *,
        id: int | None = None,
        channels: Sequence[Channel] | None = None,
        ax: "Axes | None" = None,
    ) -> "Axes":
        """Plot a part of the input with its outlines, probes, a scale bar and a legend.

        Parameters
        ----------
        roi
            y, x, height and width in pixels. By default, up to 1024 px around a typical object.
        id
            An object to center on, in place of `roi`.
        channels
            The channels to show. By default, those of the nuclei and the probes.
        ax
            The Matplotlib axes to draw on. By default, those of a new figure.
        """
        from gpu_seg.io.notebook import plot_result

        return plot_result(self, roi, id, channels, ax)

    def check_input(self) -> None:
        if self.field.source.has_changed():
            raise InputError(f"{self.input} has moved or changed since {self.folder} was made")

    def find_probe_channel(self, channel: Channel) -> str:
        """Return the name of `channel`, which must be one of `probe_channels`."""
        try:
            name = self.field.channels[find_channel(self.field, channel)]
        except InputError as error:
            raise InputError(f"{self.folder}: {error}") from None
        if name not in self.probe_channels:
            raise InputError(
                f"{self.folder} has no probes of channel {name}: run with --probes (probes=)"
            )
        return name

    def get_table_path(self, name: str) -> Path:
        if name not in self.metadata.tables:
            raise InputError(
                f"{self.folder} is from gpu-seg {self.metadata.command}, and has no {name}"
            )
        return self.folder / f"{name}.parquet"

    def get_column_names(self, name: str) -> list[str]:
        path = self.get_table_path(name)
        with wrap_read_errors(f"{path} cannot be read"):
            return parquet.read_schema(path).names

    def table(self, name: str, filters: Any = None, **options: Any) -> pd.DataFrame:
        """Read a table. `filters` and `options`, such as `columns`, go to `pandas.read_parquet`."""
        path = self.get_table_path(name)
        if id_column := self._get_exclusion_column(name):
            retained = ~compute.field(id_column).isin(self.excluded_ids)
            is_unfiltered = filters is None
            filters = (
                retained if is_unfiltered else retained & parquet.filters_to_expression(filters)
            )
        with wrap_read_errors(f"{path} cannot be read"):
            return pd.read_parquet(path, filters=filters, **options)

    def iter_batches(
        self, name: str, columns: Sequence[str] | None = None
    ) -> Iterator[pd.DataFrame]:
        """Yield the rows of a table in order. A table without rows yields one empty batch."""
        path, id_column = self.get_table_path(name), self._get_exclusion_column(name)
        stored_columns = columns and list(dict.fromkeys([*columns, *filter(None, [id_column])]))
        excluded_ids = np.array(self.excluded_ids, np.int64)
        with (
            wrap_read_errors(f"{path} cannot be read"),
            parquet.ParquetFile(path, pre_buffer=False) as file,
        ):
            if not file.metadata.num_rows:
                yield file.read(columns).to_pandas()
            for group in range(file.num_row_groups):
                for batch in file.iter_batches(BATCH_ROWS, [group], stored_columns):
                    if id_column:
                        batch = batch.filter(~np.isin(batch[id_column], excluded_ids))
                        batch = batch.select(list(dict.fromkeys(columns or batch.column_names)))
                    yield batch.to_pandas()

    def iter_nuclei_with_probes(
        self, columns: Sequence[str] | None = None, probe_columns: Sequence[str] | None = None
    ) -> Iterator[tuple[pd.DataFrame, pd.DataFrame]]:
        """Yield batches of nuclei, each with all of its probes, sorted by nucleus.

        Both tables are in tile order, so the probes of at most one row of tiles are buffered.
        """
        count_columns = [f"probes_{name}" for name in self.probe_channels]
        probes = self.iter_batches("probes", probe_columns and ["nucleus", *probe_columns])
        owned_probes = (batch[batch["nucleus"] > 0] for batch in probes)
        pending = [next(owned_probes)]
        for nuclei in self.iter_batches("nuclei", columns and ["id", *count_columns, *columns]):
            last_id = nuclei["id"].to_numpy().max(initial=0)
            missing_count = nuclei[count_columns].to_numpy().sum()
            missing_count -= (pending[0]["nucleus"] <= last_id).sum()
            while missing_count > 0:
                pending.append(next(owned_probes))
                missing_count -= (pending[-1]["nucleus"] <= last_id).sum()
            buffered = pd.concat(pending, ignore_index=True)
            in_batch = buffered["nucleus"] <= last_id
            yield nuclei, buffered[in_batch].sort_values("nucleus", kind="stable")
            pending = [buffered[~in_batch]]

    def _get_exclusion_column(self, table_name: str) -> str | None:
        """Return the column of a table that holds object ids, if any object is excluded."""
        columns = {self.object_table: "id", "probes": "nucleus"}
        return columns.get(table_name) if self.excluded_ids else None


@dataclass(frozen=True, repr=False, eq=False)
class Results:
    """Results by index or by name. Its tables are theirs, concatenated."""

    folder: Path
    """The directory that was opened, or the common parent of several."""
    members: tuple[Result, ...]

    def __repr__(self) -> str:
        return f"<Results of {len(self)} fields in {self.folder}>"

    def _repr_html_(self) -> str:
        from gpu_seg.io.notebook import format_summary

        return format_summary(str(self.folder), self.members)

    def __len__(self) -> int:
        return len(self.members)

    def __iter__(self) -> Iterator[Result]:
        return iter(self.members)

    def __getitem__(self, key: int | str) -> Result:
        if isinstance(key, int | np.integer):
            return self.members[key]
        return self._members_by_name[key]

    @cached_property
    def _members_by_name(self) -> dict[str, Result]:
        return {result.name: result for result in self}

    @property
    def nuclei(self) -> pd.DataFrame:
        return self._concatenate_tables("nuclei")

    @property
    def probes(self) -> pd.DataFrame:
        return self._concatenate_tables("probes")

    @property
    def regions(self) -> pd.DataFrame:
        return self._concatenate_tables("regions")

    @property
    def labels(self) -> "dask.array.Array":
        """The labels of the only result."""
        return self._get_only_result("labels").labels

    def plot(self, roi: Sequence[int] | None = None, **options: Any) -> "Axes":
        """Plot the only result, as `Result.plot` does."""
        return self._get_only_result("plot()").plot(roi, **options)

    def select_with_table(self, name: str) -> list[Result]:
        """Return the results that have the table `name`. There must be at least one."""
        selected = [result for result in self if name in result.metadata.tables]
        if not selected:
            command = "tissue" if name == "regions" else "run"
            raise InputError(f"{self.folder} has no {name}: they come from gpu-seg {command}")
        return selected

    def _get_only_result(self, attribute: str) -> Result:
        if len(self) > 1:
            raise InputError(
                f"{self.folder} has {len(self)} results: select one, as in results[0].{attribute}"
            )
        return self[0]

    def _concatenate_tables(self, name: str) -> pd.DataFrame:
        results = self.select_with_table(name)
        keys = [key for key in ("well", "site") if any(getattr(r.field, key) for r in results)]
        tables = [
            each.table(name).assign(
                result=each.name,
                input=escape_surrogates(each.input),
                **{key: getattr(each.field, key) for key in keys},
            )
            for each in results
        ]
        return pd.concat(tables, ignore_index=True)


def check_poolable(results: Iterable[Result], allow_duplicates: bool = False) -> None:
    """Raise `InputError` if `results` mix versions of a method, or hold one field twice."""
    results = list(results)
    check_method_versions((str(result.folder), result.metadata) for result in results)
    first_results: dict[Any, Result] = {}
    for result in () if allow_duplicates else results:
        key = result.metadata.command, result.input, result.field.name, result.field.box
        first = first_results.setdefault(key, result)
        if first.folder.parent != result.folder.parent:
            raise InputError(
                f"{first.folder} and {result.folder} are results of the same field of "
                f"{result.input}, which would count twice: give only one of their directories"
            )


def open_results(folder: ResultsLike, *, exclusions: bool = True) -> Results:
    """Open the results of `run` or `tissue`.

    Each result has the DataFrames `nuclei` and `probes`, or `regions`, and lazy `labels`.

    Parameters
    ----------
    folder
        An output directory, a result directory in it, a parent of output directories, or a list
        of these. Results that share a name get their output directory's as a prefix.
    exclusions
        Whether to omit the objects that `exclusions.csv` lists.
    """
    if isinstance(folder, Results):
        return folder
    if isinstance(folder, Result):
        return Results(folder.folder, (folder,))
    if isinstance(folder, str | os.PathLike):
        return _open_directory(Path(folder).expanduser(), exclusions)
    opened = [open_results(each, exclusions=exclusions) for each in folder]
    if not opened:
        raise InputError("the list of result directories is empty")
    if len(opened) == 1:
        return opened[0]
    unique = {result.folder.resolve(): result for results in opened for result in results}
    parent = Path(os.path.commonpath([results.folder.resolve() for results in opened]))
    return Results(parent, _assign_unique_names(list(unique.values())))


def apply_exclusions(
    results: Sequence[Result], directory: Path, exclusions: Iterable[Exclusion] | None = None
) -> list[Result]:
    """Return `results` with the ids that `directory/exclusions.csv` lists for them excluded.

    Raises
    ------
    InputError
        If a row names a result or an id that does not exist, or the id is at another position.
    """
    rows = read_exclusions(directory) if exclusions is None else list(exclusions)
    if not rows:
        return list(results)
    by_name: dict[str, Result] = {}
    for result in results:
        short_name = result.folder.name if result.folder.parent == directory else result.name
        for name in short_name, os.path.relpath(result.folder, directory):
            by_name[normalize_text(name).casefold()] = result
    path, rows_by_result = directory / EXCLUSIONS_FILE, defaultdict(list)
    for row in rows:
        if listed := by_name.get(row.result.casefold()):
            rows_by_result[listed].append(row)
        elif not (row.result and read_metadata(directory / row.result)):
            raise InputError(
                f"{path}, line {row.line}: {directory} has no result {row.result!r}; "
                f"a result is named as its directory is, such as {results[0].folder.name!r}"
            )
    return [_exclude_rows(result, rows_by_result[result], path) for result in results]


def _exclude_rows(result: Result, rows: list[Exclusion], path: Path) -> Result:
    if not rows:
        return result
    ids = {*result.excluded_ids, *(row.id for row in rows)}
    result = replace(result, excluded_ids=tuple(sorted(ids)))
    stored = result.excluded_objects
    centroids = dict(zip(stored["id"].tolist(), stored[["y", "x"]].to_numpy(), strict=True))
    for row in rows:
        if row.id not in centroids:
            raise InputError(f"{path}, line {row.line}: {result.name} has no id {row.id}")
        if row.centroid and math.dist(row.centroid, centroids[row.id]) > CENTROID_TOLERANCE_PX:
            raise InputError(
                f"{path}, line {row.line}: id {row.id} of {result.name} is not at "
                f"y={row.centroid[0]:g}, x={row.centroid[1]:g}, so the result has changed since "
                "its review. Correct the id, or delete the row"
            )
    return result


def _open_directory(path: Path, use_exclusions: bool) -> Results:
    if not path.is_dir():
        raise InputError(
            f"{path} is not a directory" if path.exists() else f"{path} does not exist"
        )
    if metadata := read_metadata(path):
        results = [Result(path.resolve(), dict(metadata.document))]
    else:
        results = list(_assign_unique_names(list(_find_results(path, MAX_SEARCH_DEPTH))))
    for sentence in describe_input_problems((result.name, result.metadata) for result in results):
        logger.warning("%s", sentence)
    if not results:
        raise InputError(f"{path} holds no result of gpu-seg run or gpu-seg tissue")
    if use_exclusions:
        by_directory = defaultdict(list)
        for result in results:
            by_directory[result.folder.parent].append(result)
        results = [r for key, own in by_directory.items() for r in apply_exclusions(own, key)]
        if path not in by_directory:
            results = apply_exclusions(results, path)
    return Results(path, tuple(results))


def _find_results(directory: Path, depth: int) -> Iterator[Result]:
    """Yield the results in `directory`, or if it has none, those up to `depth` levels below."""
    entries = sorted(e for e in directory.iterdir() if not e.name.startswith(".") and e.is_dir())
    results = [
        Result(e, dict(metadata.document)) for e in entries if (metadata := read_metadata(e))
    ]
    stale = [result for result in results if result.metadata.stale_reason]
    opened = {result.folder for result in results}
    damaged = [entry for entry in entries if entry not in opened and has_result_layout(entry)]
    for state, paths in ("stale", [result.folder for result in stale]), ("damaged", damaged):
        if paths:
            names = format_names(map(str, paths))
            logger.warning("These results are %s, and do not count: %s.", state, names)
    yield from (result for result in results if not result.metadata.stale_reason)
    if depth and not results:
        for entry in entries:
            if not is_zarr(entry):
                yield from _find_results(entry, depth - 1)


def _assign_unique_names(results: list[Result]) -> tuple[Result, ...]:
    """Prefix names that are shared with as many of their parent directories as it takes."""
    for depth in range(1, max((len(r.folder.absolute().parts) for r in results), default=0)):
        counts = Counter(result.name.casefold() for result in results)
        if len(counts) == len(results):
            break
        results = [
            replace(r, name_prefix="_".join(r.folder.absolute().parent.parts[1:][-depth:]) + "_")
            if counts[r.name.casefold()] > 1
            else r
            for r in results
        ]
    return tuple(results)
