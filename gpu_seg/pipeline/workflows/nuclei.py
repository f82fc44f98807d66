"""Nuclei with their measures and their probes, for `run` and `measure_nuclei`."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from gpu_seg.backends import Backend
from gpu_seg.core import rle
from gpu_seg.core.columns import Categorical, Columns
from gpu_seg.core.options import NucleiOptions
from gpu_seg.core.sources import LABEL_CHANNEL, ImageSource
from gpu_seg.io.metadata import MethodVersion, ResultSpec
from gpu_seg.io.region_maps import RegionMap
from gpu_seg.io.supplied_labels import LabeledSource, SuppliedLabels
from gpu_seg.io.writers.overview import get_overview_stride, write_overview
from gpu_seg.kernels.probe_selection import COPIES, INTENSITY
from gpu_seg.measure import intensity, morphology, quality
from gpu_seg.measure.spatial import FieldSummary, sum_by_cell
from gpu_seg.measure.units import convert_to_micrometres
from gpu_seg.measure.usability import classify_usability
from gpu_seg.methods.nuclei.absent import NoNuclei
from gpu_seg.methods.nuclei.imported import ImportedParameters
from gpu_seg.methods.nuclei.tiling import get_nucleus_tiling
from gpu_seg.methods.protocols import Detector, Estimate, Method, ProbeDetector
from gpu_seg.pipeline.channel_columns import get_channel_columns
from gpu_seg.pipeline.detection import (
    Fragments,
    download_nested,
    extract_fragments,
    segment_tiles,
)
from gpu_seg.pipeline.probe_detection import (
    ProbePlan,
    collect_probes,
    create_nucleus_finder,
    estimate_probes,
    get_fragment_thresholds,
    get_probe_columns,
    get_probe_halo,
    locate_probes,
    number_nuclei,
)
from gpu_seg.pipeline.regions import (
    MARGIN_HALOS,
    RegionSelection,
    add_region_columns,
    count_by_region,
    restrict_sample,
    summarize_regions,
)
from gpu_seg.pipeline.reuse import FixedEstimates
from gpu_seg.pipeline.tile_results import TileResults
from gpu_seg.pipeline.workflows.base import (
    Frame,
    Objects,
    SecondPass,
    StoredWorkflow,
    Summary,
    Totals,
    get_thumbnail,
)
from gpu_seg.tiling.grid import Grid, Tiling
from gpu_seg.tiling.tile_batch import Region, TileBatch

if TYPE_CHECKING:
    from gpu_seg.pipeline.compartments import CompartmentPass

MAX_FIRST_PASS_EXTRA_CHANNELS = 6  # more are measured faster by the second pass
OVERVIEW_PX = 1024
MIN_OVERVIEW_STRIDE = 4  # keeps the overview of a small field small beside its labels


@dataclass(frozen=True)
class NucleiPlan:
    nuclei: Estimate[Any]
    probes: tuple[ProbePlan, ...]
    region_map: RegionMap | None = field(default=None, repr=False)
    """The workflow's `regions`, scanned."""
    compartments: "CompartmentPass | None" = None

    @property
    def radius(self) -> float | None:
        """Of a typical nucleus, in pixels."""
        return self.nuclei.parameters and self.nuclei.parameters.radius


@dataclass(frozen=True)
class NucleiWorkflow(StoredWorkflow[NucleiPlan]):
    """Segments nuclei, assigns probes to them, and measures every channel of `frame`."""

    frame: Frame
    options: NucleiOptions
    nuclear_channel: int | None
    """The channel in which focus and saturation are measured."""
    detector: Detector[Any]
    probe_detectors: tuple[ProbeDetector[Any], ...] = ()
    check_quality: Callable[[FieldSummary], list[str]] | None = None
    """Returns the warnings about a finished field."""
    fixed: FixedEstimates = field(default_factory=FixedEstimates)
    labels: SuppliedLabels | None = None
    """The file that gives the source its `LABEL_CHANNEL`."""
    regions: RegionMap | None = None
    cell_expansion: float | None = None
    """In pixels."""

    labels_name = "nuclei"
    table_names = ("nuclei", "probes")
    accumulators: ClassVar = (
        morphology.ACCUMULATORS
        | intensity.ACCUMULATORS
        | dict.fromkeys(("quality_sums", "probe_sums"), np.add)
        | dict.fromkeys(("probe_thresholds", "typical_radius"), np.fmax)
    )

    @property
    def probe_channels(self) -> tuple[int, ...]:
        return tuple(detector.channels[0] for detector in self.probe_detectors)

    @property
    def channels(self) -> tuple[int, ...]:
        methods: tuple[Method[Any], ...] = self.detector, *self.probe_detectors
        needed = (channel for method in methods for channel in method.channels)
        return tuple(dict.fromkeys((*self._overview_channels, *needed)))

    @property
    def extra_channels(self) -> tuple[int, ...]:
        return () if self.second_pass else self._unused_channels

    @property
    def second_pass(self) -> SecondPass | None:
        if self.cell_expansion is not None:
            return SecondPass(tuple(range(len(self.frame.channel_names))), self.cell_expansion)
        has_many = len(self._unused_channels) > MAX_FIRST_PASS_EXTRA_CHANNELS
        return SecondPass(self._unused_channels, None) if has_many else None

    @property
    def has_imported_labels(self) -> bool:
        return LABEL_CHANNEL in self.detector.channels

    def is_joined_by_label(self, plan: NucleiPlan) -> bool:
        parameters = plan.nuclei.parameters
        return self.has_imported_labels and not (parameters and parameters.is_binary)

    def extend_source(self, source: ImageSource) -> ImageSource:
        return LabeledSource(source, self.labels) if self.labels else source

    def restrict_source(self, source: ImageSource) -> ImageSource:
        if not self.regions:
            return source
        channels = self.channels + self._unused_channels
        return restrict_sample(source, channels, self.regions.scan(), self.frame.box)

    def get_result_spec(self) -> ResultSpec:
        roles = zip(("nuclei", "probes"), (self.detector, *self.probe_detectors), strict=False)
        channels = {"command": "run", "nuclei": self.nuclear_channel, "probes": self.probe_channels}
        inputs: dict[str, Any] = {"cell_expansion": self.cell_expansion}
        for role, item in ("labels", self.labels), ("regions", self.regions):
            if item:
                inputs |= {role: item.source.path.name, f"{role}_stamp": item.source.fingerprint}
        return ResultSpec(
            channels | self.options.to_json() | inputs,
            {role: MethodVersion(method.name, method.version) for role, method in roles},
            NucleiOptions().to_json(),
        )

    def estimate(self, backend: Backend, source: ImageSource) -> NucleiPlan:
        sample = self.restrict_source(source)
        nuclei = self.fixed.nuclei or self.detector.estimate_parameters(
            backend, source if self.labels else sample
        )
        has_nuclei = not isinstance(self.detector, NoNuclei)
        finder = create_nucleus_finder(self.detector, nuclei) if has_nuclei else None

        def estimate(detector: ProbeDetector[Any]) -> ProbePlan:
            if fixed := self.fixed.probes.get(detector.channels[0]):
                return ProbePlan(fixed if finder and detector.uses_nuclei else None, fixed)
            return estimate_probes(backend, sample, detector, finder, searches_outside=True)

        region_map = self.regions.scan() if self.regions else None
        return NucleiPlan(nuclei, tuple(backend.map(estimate, self.probe_detectors)), region_map)

    def get_selection(self, plan: NucleiPlan) -> RegionSelection | None:
        if not plan.region_map:
            return None
        margin = MARGIN_HALOS * self.get_tiling(plan).halo
        if self.has_imported_labels and plan.nuclei.parameters:
            margin = plan.nuclei.parameters.max_extent
        thumbnail = len(self._overview_channels), self._overview_stride
        return RegionSelection(plan.region_map, self.frame.box, margin, *thumbnail)

    def get_tiling(self, plan: NucleiPlan) -> Tiling:
        if self.has_imported_labels and self.probe_detectors and plan.radius:
            return get_nucleus_tiling(plan.radius, alignment=1)  # probes need whole nuclei
        return self.detector.get_tiling(plan.nuclei.parameters)

    def get_max_halo(self, plan: NucleiPlan) -> int:
        halos = map(get_probe_halo, self.probe_detectors, plan.probes)
        return max([self.get_tiling(plan).halo, *halos])

    def process_batch(self, plan: NucleiPlan, grid: Grid, batch: TileBatch) -> TileResults:
        backend = batch.backend
        found = segment_tiles(self.detector, plan.nuclei, batch)
        fragments = extract_fragments(batch, found)
        runs, offsets = backend.group_runs(fragments.runs, fragments.size)
        region = batch.region.make_contiguous(backend)
        tiles = fragments.get_tiles()
        measures = (
            backend.measure_geometry(runs, offsets),
            morphology.measure_shapes(backend, runs, offsets),
            intensity.measure_intensities(backend, region, runs, offsets),
            quality.measure_quality(
                *(backend, region, self._overview_channels[0], runs, offsets),
                interiors=batch.interiors[tiles],
                radius=plan.radius,
            ),
        )
        nuclei = number_nuclei(backend, found) if self.probe_detectors else None
        located = {
            detector.channels[0]: locate_probes(detector, probe_plan, grid, batch, nuclei)
            for detector, probe_plan in zip(self.probe_detectors, plan.probes, strict=True)
        }

        fragments, (geometry, shapes, sums, raw_quality), located, keys = download_nested(
            backend,
            (fragments._replace(runs=runs), measures, located, nuclei.keys if nuclei else None),
        )
        thresholds = np.empty((fragments.size, len(located)))
        for index, parts in enumerate(located.values()):
            thresholds[:, index] = get_fragment_thresholds(fragments, keys, parts)
        probes = collect_probes(located)
        probes["fragment"] = fragments.find(probes["tile"], probes.pop("owner"))
        dtype = region.get_channel(self._overview_channels[0]).dtype
        columns = morphology.split_geometry(geometry) | shapes | intensity.split_intensities(sums)
        columns |= {
            "source_label": fragments.source_labels,
            "typical_radius": found.get_typical_radii(fragments.source_labels, plan.radius),
            "quality_sums": quality.reduce_quality(raw_quality, tiles, dtype, plan.radius),
            "probe_sums": self._sum_probes(fragments, probes),
            "probe_thresholds": thresholds,
        }
        return fragments.to_results(
            probes.pop("tile"),
            fragments=columns,
            points=probes,
            thumbnail=get_thumbnail(batch, self._overview_channels, self._overview_stride),
        )

    def _sum_probes(self, fragments: Fragments, probes: Columns) -> NDArray[np.float64]:
        """Return the (fragment, probe channel, 3) count, total intensity and copy number."""
        sums = np.empty((fragments.size, len(self.probe_detectors), 3))
        for index, channel in enumerate(self.probe_channels):
            labels = probes["fragment"] * (probes["channel"] == channel)
            sum_by_fragment = partial(np.bincount, labels, minlength=fragments.size + 1)
            sums[:, index, 0] = sum_by_fragment()[1:]
            sums[:, index, 1] = sum_by_fragment(probes["table"][:, INTENSITY])[1:]
            sums[:, index, 2] = sum_by_fragment(probes["table"][:, COPIES])[1:]
        return sums

    def measure_extra_channels(
        self, backend: Backend, region: Region, results: TileResults
    ) -> TileResults:
        runs, offsets = map(backend.upload, (results.runs, rle.get_label_offsets(results.runs)))
        tables = intensity.measure_intensities(
            backend, region.make_contiguous(backend), runs, offsets
        )
        added = intensity.split_intensities(backend.download_all(*tables))
        columns = {name: np.hstack([results.fragments[name], added[name]]) for name in added}
        return replace(results, fragments=results.fragments | columns)

    def build_tables(
        self, backend: Backend, plan: NucleiPlan, objects: Objects
    ) -> tuple[dict[str, Columns], Totals]:
        nuclei, probes = self._build_nuclei(backend, plan, objects), self._build_probes(objects)
        if plan.region_map:
            nuclei, probes = add_region_columns(plan.region_map, objects, nuclei, probes)
        usable, (reasons, reason_names) = nuclei["usable"], nuclei["reason"]
        totals: Totals = {
            "nuclei": len(usable),
            "probes": len(probes["y"]),
            "usable": int(usable.sum()),
        }
        reason_counts = zip(reason_names, np.bincount(reasons).tolist(), strict=False)
        totals |= {reason: count for reason, count in reason_counts if reason and count}
        totals |= {key: float(np.nansum(nuclei[name][usable])) for key, name in self._means.items()}
        if self.check_quality:
            column = f"total_{self.frame.channel_names[self._overview_channels[0]]}"
            totals["cell_sums"] = sum_by_cell(nuclei, column, self.frame.box)
        totals |= count_by_region(nuclei, probes) if plan.region_map else {}
        return {"nuclei": nuclei, "probes": probes}, totals

    def _build_nuclei(self, backend: Backend, plan: NucleiPlan, objects: Objects) -> Columns:
        (box, pixel_size, names), merged = self.frame, objects.columns
        if len(objects.joined_rows):
            runs = rle.sort_by_label(objects.load_joined_runs())
            shapes = morphology.measure_shapes(
                backend, *map(backend.upload, (runs, rle.get_label_offsets(runs)))
            )
            for name, column in download_nested(backend, shapes).items():
                merged[name][objects.joined_rows] = column
        nuclei = morphology.get_position_columns(merged, box) | morphology.get_shape_columns(merged)
        if self.nuclear_channel is None:
            merged["quality_sums"][:] = np.nan
        nuclei |= quality.get_quality_columns(merged["quality_sums"], nuclei["area"])
        nuclei |= classify_usability(nuclei, merged["typical_radius"])
        nuclei |= convert_to_micrometres(nuclei, pixel_size)
        measured = [c for c in self.channels + self.extra_channels if c != LABEL_CHANNEL]
        nuclei |= get_channel_columns(self.frame, objects, measured, plan.compartments)
        for index, channel in enumerate(self.probe_channels):
            count, total, copies = merged["probe_sums"][:, index].T
            nuclei[f"probes_{names[channel]}"] = count.astype(np.int64)
            nuclei[f"probe_intensity_{names[channel]}"] = total
            nuclei[f"probe_copies_{names[channel]}"] = copies
            nuclei[f"probe_threshold_{names[channel]}"] = merged["probe_thresholds"][:, index]
        imported: Columns = {}
        if self.has_imported_labels:
            parameters = plan.nuclei.parameters or ImportedParameters()
            imported["source_id"] = parameters.get_source_ids(merged["source_label"])
        return {"id": objects.ids, **imported, **nuclei}

    def _build_probes(self, objects: Objects) -> Columns:
        points, (box, pixel_size, names) = objects.points, self.frame
        probes = {
            "channel": Categorical(points["channel"], names),
            "nucleus": points["id"],
            **get_probe_columns(points["table"]),
        }
        probes["y"] += box.top
        probes["x"] += box.left
        return probes | convert_to_micrometres(probes, pixel_size)

    def finalize(
        self, plan: NucleiPlan, totals: Totals, thumbnail: NDArray[Any], directory: Path
    ) -> Summary:
        write_overview(directory, thumbnail, self._overview_stride, self._overview_channels)
        counts = {name: totals.pop(name) for name in ("nuclei", "probes", "usable")}
        sums = {name: totals.pop(name) for name in self._means}
        means = {name: total / counts["usable"] for name, total in sums.items() if counts["usable"]}
        fitted = {"nuclei": plan.nuclei.to_json(), "probes": [e.to_json() for e in plan.probes]}
        by_region = summarize_regions(plan.region_map, totals, self.frame.pixel_size)
        cell_sums, warnings = totals.pop("cell_sums", None), []
        if self.check_quality:
            warnings = self.check_quality(
                FieldSummary(self.frame.box, thumbnail[0], cell_sums, totals, plan.radius)
            )
        for channel, probe_plan in zip(self.probe_channels, plan.probes, strict=True):
            warnings += probe_plan.check_separation(self.frame.channel_names[channel])
        return Summary(fitted, counts, means, dict(sorted(totals.items())), warnings, by_region)

    @property
    def _unused_channels(self) -> tuple[int, ...]:
        needed = set(self.channels)
        return tuple(c for c in range(len(self.frame.channel_names)) if c not in needed)

    @property
    def _overview_channels(self) -> tuple[int, ...]:
        nuclear = () if self.nuclear_channel is None else (self.nuclear_channel,)
        return tuple(dict.fromkeys((*nuclear, *self.probe_channels))) or (0,)

    @property
    def _overview_stride(self) -> int:
        return max(get_overview_stride(self.frame.box.shape, OVERVIEW_PX), MIN_OVERVIEW_STRIDE)

    @property
    def _means(self) -> dict[str, str]:
        """The column behind each of the field's means."""
        names = self.frame.channel_names
        signals = [
            f"{prefix}_{names[channel]}"
            for channel in self.probe_channels
            for prefix in ("probes", "probe_intensity")
        ]
        means = {"area": "area"}
        if self.nuclear_channel is not None:
            means |= {"focus": "focus", "brightness": f"mean_{names[self.nuclear_channel]}"}
        if self.cell_expansion is not None:
            means["cell_area"] = "cell_area"
        return means | {name: name for name in signals}
