"""Batches of files: from inputs to an output directory, on threads, GPUs or a cluster."""

import logging
import os
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from gpu_seg.analysis.input_checks import InputCheck
from gpu_seg.analysis.quality import QualityCheck
from gpu_seg.backends import Backend
from gpu_seg.core.errors import InputError
from gpu_seg.core.logs import override_log_level
from gpu_seg.core.options import (
    CELL_EXPANSIONS_PX,
    Length,
    NucleiOptions,
    ProbeThresholds,
    TissueOptions,
    check_length,
    parse_length,
    parse_probe_thresholds,
)
from gpu_seg.core.threads import get_shared_pool
from gpu_seg.io.catalog import REPORT_FILE
from gpu_seg.io.channels import (
    NO_CHANNEL,
    Channel,
    find_channels,
    find_nuclear_channel,
    find_optional_channel,
    find_probe_thresholds,
    find_stain_channels,
)
from gpu_seg.io.config import accept_config
from gpu_seg.io.field_reader import MIN_CACHE_BYTES, FieldReader
from gpu_seg.io.fields import Field
from gpu_seg.io.output_directory import OutputDirectory
from gpu_seg.io.output_guard import OutputGuard
from gpu_seg.io.partners import pair_inputs
from gpu_seg.io.read_options import ReadOptions
from gpu_seg.io.region_maps import open_region_map
from gpu_seg.io.results import ResultsLike
from gpu_seg.io.sources import InputListing, Inputs
from gpu_seg.io.supplied_labels import open_supplied_labels
from gpu_seg.io.writers.summary import Outcome
from gpu_seg.methods.nuclei import NUCLEUS_DETECTORS
from gpu_seg.methods.nuclei.absent import NoNuclei
from gpu_seg.methods.nuclei.imported import ImportedLabels
from gpu_seg.methods.probes import create_probe_detectors
from gpu_seg.methods.protocols import Detector
from gpu_seg.methods.tissue.detector import TissueDetector
from gpu_seg.pipeline.batch import FieldTask, process_fields
from gpu_seg.pipeline.progress import Progress
from gpu_seg.pipeline.reuse import FixedEstimates, ParameterSource
from gpu_seg.pipeline.workers import WorkerOptions
from gpu_seg.pipeline.workflows.base import Frame, StoredWorkflow
from gpu_seg.pipeline.workflows.nuclei import NucleiWorkflow
from gpu_seg.pipeline.workflows.tissue import TissueWorkflow
from gpu_seg.report.batch import load_templates, write_report
from gpu_seg.report.review import track_exclusions

if TYPE_CHECKING:
    from distributed import Client


@accept_config("run")
def run(
    inputs: Inputs,
    output: str | os.PathLike[str],
    *,
    nuclei: Channel | None = None,
    probes: Channel | Sequence[Channel] | None = None,
    labels: str | os.PathLike[str] | None = None,
    regions: str | os.PathLike[str] | None = None,
    cell_expansion: Length | None = None,
    method: str = "adaptive",
    backend: str | Backend = "auto",
    workers: int | None = None,
    processes: int | None = None,
    scheduler: "str | Client | None" = None,
    client: "Client | None" = None,
    pattern: str | None = None,
    channel_names: str | Sequence[str] | None = None,
    axes: str | None = None,
    z: str = "max",
    roi: Sequence[int] | None = None,
    pixel_size: float | None = None,
    diameter: Length | None = None,
    probe_width: Length | None = None,
    probe_threshold: ProbeThresholds | None = None,
    dark_nuclei: bool = False,
    parameters: ResultsLike | None = None,
    overwrite: bool = False,
    quiet: bool = False,
    report: bool = True,
    config: str | os.PathLike[str] | None = None,
    dry_run: bool = False,
    progress: Progress | None = None,
) -> list[Outcome]:
    """Find the nuclei and probes of files, directories, globs or zarr URLs, as `gpu-seg run` does.

    The keywords are that command's options; `docs/use.md` describes them. `roi` is y, x, height
    and width. A Dask cluster is given by its `scheduler` address, or as a `client`. Messages go
    to the logger `gpu_seg`, only errors if `quiet`. `config` is a TOML file of further keywords.

    Returns
    -------
    outcomes
        For each field, its status, its result `folder` and its `counts`. With `dry_run`, nothing is
        written, and a field that would be computed has the status "pending".

    Raises
    ------
    BatchError
        If any input failed. The others are finished first, and the error has all `outcomes`.
    """

    def create_workflow(field: Field) -> NucleiWorkflow:
        channel = _find_nuclear_channel(field, nuclei, labels is not None, dark_nuclei)
        options = NucleiOptions.from_keywords(
            method,
            diameter=diameter,
            probe_width=probe_width,
            dark_nuclei=dark_nuclei,
            pixel_size=field.pixel_side,
        )
        probe_channels = find_channels(field, probes)
        options = replace(
            options, probe_thresholds=find_probe_thresholds(field, probe_channels, thresholds)
        )
        fixed = FixedEstimates()
        if reused:
            options, fixed = reused.apply(
                field, options, None if label_files else channel, probe_channels
            )
        detector: Detector[Any] = NoNuclei()
        if label_files:
            detector = ImportedLabels(may_renumber=True)
        elif channel is not None:
            detector = NUCLEUS_DETECTORS[method](channel, options)
        elif not probe_channels or cell_expansion is not None:
            raise InputError(
                "--nuclei none (nuclei='none') needs --probes (probes=), and cannot have "
                "--cell-expansion (cell_expansion=)"
            )
        expansion = parse_length(
            "cell expansion", cell_expansion, field.pixel_side, CELL_EXPANSIONS_PX
        )
        return NucleiWorkflow(
            _get_frame(field),
            options,
            channel,
            detector,
            create_probe_detectors(options, probe_channels, channel, len(field.channels)),
            None if channel is None else QualityCheck(dark_nuclei, covers_field),
            fixed=fixed,
            labels=open_supplied_labels(label_files.find(field), field) if label_files else None,
            regions=open_region_map(region_files.find(field), field) if region_files else None,
            cell_expansion=expansion,
        )

    def create_input_check(workflow: NucleiWorkflow, field: Field) -> InputCheck | None:
        if workflow.labels or workflow.nuclear_channel is None:
            return None
        return InputCheck.for_nuclei(
            workflow.nuclear_channel,
            is_explicit=nuclei is not None,
            dark_nuclei=dark_nuclei,
            is_color=field.is_rgb,
        )

    NucleiOptions.check(method, diameter, probe_width, pixel_size)
    check_length("cell expansion", cell_expansion)
    has_sizes = diameter is not None or probe_width is not None
    reused = (
        None
        if parameters is None
        else ParameterSource.open(parameters, method, has_sizes=has_sizes)
    )
    covers_field = labels is None and regions is None
    thresholds = parse_probe_thresholds(probe_threshold)
    named = [nuclei, *([probes] if isinstance(probes, int | str) else probes or ())]
    has_channels = any(str(each).lower() not in ("0", NO_CHANNEL) for each in named)
    read_options = ReadOptions(axes, z, roi, pixel_size, has_channels, pattern, channel_names)
    path = Path(output).expanduser().resolve()
    label_files, listing = pair_inputs("labels", labels, read_options.find_sources(inputs, path))
    region_files, listing = pair_inputs("regions", regions, listing)
    return _run_batch(
        "run",
        listing,
        path,
        read_options,
        create_workflow,
        create_input_check,
        WorkerOptions(backend, workers, processes, client or scheduler),
        overwrite=overwrite,
        quiet=quiet,
        report=report,
        dry_run=dry_run,
        progress=progress,
    )


@accept_config("tissue")
def run_tissue(
    inputs: Inputs,
    output: str | os.PathLike[str],
    *,
    markers: str = "clustering",
    object_point: tuple[int, int] | None = None,
    background_point: tuple[int, int] | None = None,
    classes: int = 4,
    object_class: int | None = None,
    fuzzy_kmeans: bool = False,
    published: bool = False,
    channel: Channel | None = None,
    backend: str | Backend = "auto",
    workers: int | None = None,
    processes: int | None = None,
    scheduler: "str | Client | None" = None,
    client: "Client | None" = None,
    pattern: str | None = None,
    channel_names: str | Sequence[str] | None = None,
    axes: str | None = None,
    z: str = "max",
    roi: Sequence[int] | None = None,
    pixel_size: float | None = None,
    overwrite: bool = False,
    quiet: bool = False,
    report: bool = True,
    config: str | os.PathLike[str] | None = None,
    dry_run: bool = False,
    progress: Progress | None = None,
) -> list[Outcome]:
    """Find the tissue regions of files, as `gpu-seg tissue` does.

    The keywords are those of `segment_tissue` and of `run`, and it returns and raises as `run`.
    """
    options = TissueOptions(
        markers, object_point, background_point, classes, object_class, fuzzy_kmeans, published
    )

    def create_workflow(field: Field) -> TissueWorkflow:
        detector = TissueDetector(find_stain_channels(field, channel), options, field.box[:2])
        return TissueWorkflow(_get_frame(field), detector)

    def create_input_check(workflow: TissueWorkflow, field: Field) -> InputCheck:
        is_explicit = any(each is not None for each in (channel, object_class, object_point))
        return InputCheck.for_tissue(workflow.channels, is_explicit=is_explicit)

    read_options = ReadOptions(
        axes, z, roi, pixel_size, channel not in (None, 0, "0"), pattern, channel_names
    )
    path = Path(output).expanduser().resolve()
    return _run_batch(
        "tissue",
        read_options.find_sources(inputs, path),
        path,
        read_options,
        create_workflow,
        create_input_check,
        WorkerOptions(backend, workers, processes, client or scheduler),
        overwrite=overwrite,
        quiet=quiet,
        report=report,
        dry_run=dry_run,
        progress=progress,
    )


def _find_nuclear_channel(
    field: Field, nuclei: Channel | None, has_labels: bool, dark_nuclei: bool
) -> int | None:
    """Return the channel for the keyword `nuclei`, or None for "none" or if labels leave it open.

    A colour image with no nuclear channel is named as brightfield.
    """
    if nuclei is not None:
        return find_optional_channel(field, nuclei)
    try:
        return find_nuclear_channel(field)
    except InputError:
        if has_labels:
            return None
        if field.is_rgb and not dark_nuclei:
            InputCheck.for_ambiguous_colors()(FieldReader(field, False, MIN_CACHE_BYTES))
        raise


def _get_frame(field: Field) -> Frame:
    return Frame(field.box, field.pixel_size, field.channels)


def _run_batch[W: StoredWorkflow[Any]](
    command: str,
    sources: InputListing,
    path: Path,
    read_options: ReadOptions,
    create_workflow: Callable[[Field], W],
    create_input_check: Callable[[W, Field], InputCheck | None],
    worker_options: WorkerOptions,
    *,
    overwrite: bool,
    quiet: bool,
    report: bool,
    dry_run: bool,
    progress: Progress | None,
) -> list[Outcome]:
    progress = progress or Progress()
    if report:
        get_shared_pool().submit(load_templates)
    output_directory = OutputDirectory.open(
        path,
        command=command,
        overwrite=overwrite,
        dry_run=dry_run,
        has_report=report,
        on_outcome=progress.finish,
        on_message=progress.tell,
    )
    log_level = override_log_level(logging.ERROR if quiet else None)
    if dry_run:
        with log_level, output_directory as directory:
            directory.plan(sources, read_options, create_workflow)
        return directory.get_outcomes()
    with (
        log_level,
        worker_options.connect(progress.tell) as start_executor,
        output_directory as directory,
    ):
        tasks = [
            FieldTask(workflow, pending, create_input_check(workflow, pending.field))
            for workflow, pending in directory.plan(sources, read_options, create_workflow)
        ]
        with track_exclusions(path, (task.pending.paths.result_directory for task in tasks)):
            with start_executor([task.pixel_count for task in tasks]) as executor:
                process_fields(tasks, executor, directory, progress)
            outcomes = directory.finish()
        if report:
            write_report(path, outcomes, overwrite)
        elif tasks:
            OutputGuard().remove_obsolete(path / REPORT_FILE)  # it describes earlier results
    return directory.get_outcomes()
