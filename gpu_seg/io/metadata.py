"""The schema of `run.json`, its migration from older formats, and typed access to it.

The keys of the `TypedDict`s below are the stored keys. `docs/results.md` documents them.
"""

import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from platform import python_version
from typing import Any, NamedTuple, NotRequired, TypedDict, cast

from gpu_seg import __version__
from gpu_seg.core.errors import InputError
from gpu_seg.core.geometry import Box
from gpu_seg.io.fields import Field
from gpu_seg.io.filesets import ChannelFiles, FileSet
from gpu_seg.io.sources import Source
from gpu_seg.io.urls import redact_text

FORMAT_VERSION = 2
METADATA_FILE = "run.json"
RECORDED_LIBRARIES = ("numpy", "numba", "dask", "zarr", "tifffile")


class ChannelFilesJson(TypedDict):
    name: str
    default_name: str
    z: list[int]
    files: list[str]


class FileSetJson(TypedDict):
    """The files of a field that was grouped by file names."""

    name: str
    specimen: str
    channels: list[ChannelFilesJson]
    metadata_files: list[str]


class InputJson(TypedDict):
    """The input of a result, as it was read."""

    location: str
    field: str
    stamp: str
    series: int
    axes: str
    shape: list[int]
    dtype: str
    index: list[int | None]
    channels: list[str]
    colour: bool
    pixel_size: list[float] | None
    origin: list[float]
    box: list[int]
    z_spacing: float | None
    well: str
    site: str
    file_set: FileSetJson | None
    file_count: int
    content_digest: str
    missing_chunks: int


class MethodJson(TypedDict):
    name: str
    version: int


class RunJson(TypedDict):
    """A `run.json` of the current format."""

    format_version: int
    input: InputJson
    options: dict[str, Any]
    methods: dict[str, MethodJson]
    backend: str
    fitted: dict[str, Any]
    counts: dict[str, Any]
    means: dict[str, float]
    left_out: dict[str, int]
    warnings: list[str]
    tiles: int
    tiles_reused: int
    times: dict[str, float]
    versions: dict[str, str]
    label_images: list[str]
    tables: list[str]
    files: list[str]
    file_sizes: dict[str, int]
    regions: NotRequired[list[dict[str, Any]]]
    stale: NotRequired[str]


class MethodVersion(NamedTuple):
    """A method's name, and a version that rises whenever its results change."""

    name: str
    version: int

    def __str__(self) -> str:
        return f"{self.name} version {self.version}"


@dataclass(frozen=True)
class ResultSpec:
    """Everything but the input that determines a result. It is known before any computation.

    Attributes
    ----------
    options
        JSON values under explicit keys. `command` is "run" or "tissue".
    methods
        The method of each role that is in use: "nuclei", "probes" or "tissue".
    default_options
        Each option's default. A stored result that predates an option counts as having its
        default, or None if it is not listed here.
    """

    options: Mapping[str, Any]
    methods: Mapping[str, MethodVersion]
    default_options: Mapping[str, Any] = field(default_factory=dict)

    @property
    def channels(self) -> list[int]:
        """The indices of the channels in which objects are detected."""
        options = self.options
        requested = options.get("nuclei"), *options.get("probes", ()), *options.get("channels", ())
        return [index for index in requested if isinstance(index, int)]


@dataclass(frozen=True, kw_only=True)
class ResultStatistics:
    """What the computation of one field reports for its `run.json`.

    Attributes
    ----------
    fitted
        The estimated parameters, as JSON values under explicit keys.
    counts, means, left_out
        Object counts, means over the usable objects, and the count of each exclusion reason.
    times
        Seconds for each phase.
    warnings
        One sentence for each finding of the quality checks.
    regions
        The name, area and counts of each region, if the run was limited to some.
    """

    backend: str
    fitted: Mapping[str, Any]
    counts: Mapping[str, Any]
    means: Mapping[str, float]
    left_out: Mapping[str, int]
    tiles: int
    tiles_reused: int
    times: Mapping[str, float]
    warnings: Iterable[str] = ()
    regions: Sequence[dict[str, Any]] = ()


@dataclass(frozen=True, eq=False)
class RunMetadata:
    """Typed access to a `run.json`. `document` is the JSON object in the current format."""

    document: RunJson

    @classmethod
    def from_json(cls, document: Mapping[str, Any]) -> "RunMetadata":
        """Wrap a `run.json` of any format up to `FORMAT_VERSION`."""
        if document["format_version"] == 1:
            document = _migrate_format_1(document)
        return cls(cast(RunJson, document))

    @property
    def command(self) -> str:
        return self.document["options"]["command"]

    @property
    def location(self) -> str:
        return self.document["input"]["location"]

    @property
    def field_name(self) -> str:
        return self.document["input"]["field"]

    @property
    def image_locations(self) -> list[str]:
        """The input's location, or those of all images of a set that was grouped by name."""
        if file_set := self.document["input"]["file_set"]:
            return [path for channel in file_set["channels"] for path in channel["files"]]
        return [self.location]

    @property
    def specimen(self) -> str:
        """The same for fields that are not independent: those of one file, or of one well."""
        file_set = self.document["input"]["file_set"]
        return file_set["specimen"] if file_set and len(self.image_locations) > 1 else self.location

    @property
    def options(self) -> dict[str, Any]:
        return self.document["options"]

    @property
    def methods(self) -> dict[str, MethodVersion]:
        """The method of each role: "nuclei", "probes" or "tissue"."""
        return {
            role: MethodVersion(method["name"], method["version"])
            for role, method in self.document["methods"].items()
        }

    @property
    def counts(self) -> dict[str, Any]:
        return self.document["counts"]

    @property
    def means(self) -> dict[str, float]:
        return self.document["means"]

    @property
    def exclusion_counts(self) -> dict[str, int]:
        """The number of unusable nuclei for each reason."""
        return self.document["left_out"]

    @property
    def warnings(self) -> list[str]:
        return self.document["warnings"]

    @property
    def stale_reason(self) -> str | None:
        """Why the result no longer counts among those of its output directory, if it does not."""
        return self.document.get("stale")

    @property
    def label_images(self) -> list[str]:
        """Each is stored as `<name>.ome.zarr`."""
        return self.document["label_images"]

    @property
    def tables(self) -> list[str]:
        """Each is stored as `<name>.parquet`."""
        return self.document["tables"]

    @property
    def nuclear_channel(self) -> int | None:
        """The index of the nuclear channel, or None if the result has none."""
        return self.options.get("nuclei")

    @property
    def probe_channels(self) -> list[str]:
        """The names of the channels in which probes were detected."""
        names = self.document["input"]["channels"]
        return [names[index] for index in self.options.get("probes", ())]

    @property
    def nucleus_parameters(self) -> dict[str, Any] | None:
        """The nucleus detector's stored parameters, or None if it found nothing to fit."""
        return (self.document["fitted"].get("nuclei") or {}).get("fit")

    @property
    def nucleus_radius(self) -> float | None:
        """The typical nucleus radius in pixels, or None if none was estimated."""
        return (self.nucleus_parameters or {}).get("radius")

    @property
    def probe_parameters(self) -> dict[str, dict[str, Any]]:
        """What was estimated for each probe channel, which may be nothing."""
        estimates = self.document["fitted"].get("probes", ())
        return {
            name: estimate["fit"] or {}
            for name, estimate in zip(self.probe_channels, estimates, strict=True)
        }

    @property
    def probe_sigmas(self) -> dict[str, float | None]:
        """Each probe channel's Gaussian sigma in pixels, or None where none was estimated."""
        return {name: each.get("width") for name, each in self.probe_parameters.items()}

    def to_field(self) -> Field:
        """Return the field from which the result was computed."""
        stored = self.document["input"]
        size, (origin_y, origin_x) = stored["pixel_size"], stored["origin"]
        return Field(
            source=_deserialize_source(stored),
            name=stored["field"],
            series=stored["series"],
            axes=stored["axes"],
            shape=tuple(stored["shape"]),
            dtype=stored["dtype"],
            index=tuple(stored["index"]),
            channels=tuple(stored["channels"]),
            is_rgb=stored["colour"],
            pixel_size=(size[0], size[1]) if size else None,
            origin=(origin_y, origin_x),
            box=Box(*stored["box"]),
            z_spacing=stored["z_spacing"],
            well=stored["well"],
            site=stored["site"],
            missing_chunks=stored["missing_chunks"],
        )

    def relocate(self, field: Field) -> "RunMetadata":
        """Return a copy for the same, unchanged input at the location of `field`."""
        document = self.document.copy()
        document["input"] = serialize_field(field)
        document["input"]["field"] = self.field_name  # the tables hold this name
        document["input"]["content_digest"] = field.source.content_digest
        document.pop("stale", None)
        return RunMetadata(document)

    def mark_stale(self, reason: str) -> "RunMetadata":
        """Return a copy that `open_results` leaves out of its output directory."""
        document = self.document.copy()
        document["stale"] = reason
        return RunMetadata(document)

    def find_changed_options(self, spec: ResultSpec) -> list[str]:
        """Return the names of the options in which `spec` differs from this result."""
        defaults, requested = _to_json(spec.default_options), _to_json(spec.options)
        stored, requested = defaults | self.options, defaults | requested
        return [name for name in requested | stored if stored.get(name) != requested.get(name)]


def serialize_field(field: Field) -> InputJson:
    """Return the `input` object of `run.json`, without credentials and without reading a file."""
    return InputJson(
        location=field.source.redacted_location,
        field=field.name,
        stamp=field.source.fingerprint,
        series=field.series,
        axes=field.axes,
        shape=list(field.shape),
        dtype=field.dtype,
        index=list(field.index),
        channels=list(field.channels),
        colour=field.is_rgb,
        pixel_size=list(field.pixel_size) if field.pixel_size else None,
        origin=list(field.origin),
        box=list(field.box),
        z_spacing=field.z_spacing,
        well=field.well,
        site=field.site,
        file_set=_serialize_file_set(field.source.file_set) if field.source.file_set else None,
        file_count=max(len(field.source.members), 1),
        content_digest="",
        missing_chunks=field.missing_chunks,
    )


def _serialize_file_set(file_set: FileSet) -> FileSetJson:
    channels = [
        ChannelFilesJson(
            name=channel.name,
            default_name=channel.default_name,
            z=list(channel.z_indices),
            files=list(channel.paths),
        )
        for channel in file_set.channels
    ]
    return FileSetJson(
        name=file_set.name,
        specimen=file_set.specimen,
        channels=channels,
        metadata_files=list(file_set.metadata_files),
    )


def _deserialize_source(stored: InputJson) -> Source:
    if not (files := stored["file_set"]):
        return Source(stored["location"], stored["stamp"])
    channels = tuple(
        ChannelFiles(each["name"], each["default_name"], tuple(each["z"]), tuple(each["files"]))
        for each in files["channels"]
    )
    file_set = FileSet(
        files["name"], channels, tuple(files["metadata_files"]), specimen=files["specimen"]
    )
    return Source(stored["location"], stored["stamp"], file_set.members, file_set)


def create_metadata(
    field: Field, spec: ResultSpec, statistics: ResultStatistics, file_sizes: Mapping[str, int]
) -> RunMetadata:
    """Return the metadata of a new result.

    `file_sizes` has the size in bytes of each of its files, by relative POSIX path.
    """
    files = sorted({METADATA_FILE, *(path.partition("/")[0] for path in file_sizes)})
    document = RunJson(
        format_version=FORMAT_VERSION,
        input=serialize_field(field),
        options=dict(spec.options),
        methods={
            role: MethodJson(name=method.name, version=method.version)
            for role, method in spec.methods.items()
        },
        backend=statistics.backend,
        fitted=dict(statistics.fitted),
        counts=dict(statistics.counts),
        means=dict(statistics.means),
        left_out=dict(statistics.left_out),
        warnings=[*field.warnings, *statistics.warnings],
        tiles=statistics.tiles,
        tiles_reused=statistics.tiles_reused,
        times={phase: round(seconds, 4) for phase, seconds in statistics.times.items()},
        versions=_get_library_versions(),
        label_images=_select_stems(files, ".ome.zarr"),
        tables=_select_stems(files, ".parquet"),
        files=files,
        file_sizes=dict(file_sizes),
    )
    document["input"]["content_digest"] = field.source.content_digest
    if statistics.regions:
        document["regions"] = list(statistics.regions)
    return RunMetadata(cast(RunJson, _to_json(document)))


def read_metadata(result_directory: Path) -> RunMetadata | None:
    """Return a result's metadata, or None if the directory has no `run.json` of gpu-seg.

    Raises
    ------
    InputError
        If the format is newer than `FORMAT_VERSION`.
    """
    try:
        document = json.loads((result_directory / METADATA_FILE).read_bytes())
        version = document["format_version"]
        if "gpu-seg" not in document["versions"]:
            return None
        if version <= FORMAT_VERSION:
            metadata = RunMetadata.from_json(document)
            is_complete = RunJson.__required_keys__ <= metadata.document.keys() and (
                InputJson.__required_keys__ <= metadata.document["input"].keys()
            )
            return metadata if is_complete else None
    except (OSError, ValueError, KeyError, TypeError, AttributeError):
        return None
    raise InputError(
        f"{result_directory} has format version {version}, but this gpu-seg reads up to "
        f"{FORMAT_VERSION}: upgrade it"
    )


def check_method_versions(results: Iterable[tuple[str, RunMetadata]]) -> None:
    """Refuse to pool results that different versions of one method made.

    `results` are pairs of a name for the error message and the result's metadata.
    """
    first_seen: dict[tuple[str, str], tuple[str, MethodVersion]] = {}
    for name, metadata in results:
        for role, method in metadata.methods.items():
            first_name, first = first_seen.setdefault((role, method.name), (name, method))
            if first != method:
                older = name if method.version < first.version else first_name
                raise InputError(
                    f"results of different method versions cannot be pooled: the {role} of "
                    f"{first_name} are from {first}, and those of {name} from {method}. "
                    f"Run the input of {older} again with --overwrite (overwrite=True)"
                )


def _migrate_format_1(document: Mapping[str, Any]) -> dict[str, Any]:
    """Add the keys of format 2. Every method of format 1 is at version 1."""
    options = document["options"]
    if options["command"] == "tissue":
        names = {"tissue": options["markers"]}
    else:
        roles = ("nuclei", "probes") if options["probes"] else ("nuclei",)
        names = dict.fromkeys(roles, options["method"])
    return {
        **document,
        "format_version": FORMAT_VERSION,
        "input": {
            **document["input"],
            "location": redact_text(document["input"]["location"]),
            "z_spacing": None,
            "well": "",
            "site": "",
            "file_set": None,
            "file_count": 1,
            "content_digest": "",
            "missing_chunks": 0,
        },
        "methods": {role: MethodJson(name=name, version=1) for role, name in names.items()},
        "warnings": [],
        "label_images": _select_stems(document["files"], ".ome.zarr"),
        "tables": _select_stems(document["files"], ".parquet"),
        "file_sizes": {},
    }


def _select_stems(names: Iterable[str], suffix: str) -> list[str]:
    return [name.removesuffix(suffix) for name in names if name.endswith(suffix)]


def _to_json(values: Mapping[str, Any]) -> dict[str, Any]:
    """Return `values` as a JSON parser would, with lists for tuples."""
    return json.loads(json.dumps(dict(values)))


@cache
def _get_library_versions() -> dict[str, str]:
    from importlib.metadata import version

    libraries = {name: version(name) for name in RECORDED_LIBRARIES}
    return {"gpu-seg": __version__, "python": python_version(), **libraries}
