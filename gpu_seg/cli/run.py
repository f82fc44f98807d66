"""`run` and `tissue`."""

from typing import Annotated, Literal

from typer import Option

from gpu_seg.cli import options
from gpu_seg.cli.info import report_plan


def run(
    inputs: options.Inputs,
    output: options.Output,
    nuclei: options.Nuclei = None,
    probes: options.Probes = None,
    labels: options.Labels = None,
    regions: options.Regions = None,
    cell_expansion: options.CellExpansion = None,
    method: options.Method = "adaptive",
    backend: options.Backend = "auto",
    workers: options.Workers = None,
    processes: options.Processes = None,
    scheduler: options.Scheduler = None,
    pattern: options.Pattern = None,
    channel_names: options.ChannelNames = None,
    axes: options.Axes = None,
    z: options.Z = "max",
    roi: options.Roi = None,
    pixel_size: options.PixelSize = None,
    diameter: Annotated[
        str | None,
        Option(
            metavar="LENGTH",
            help="Of a typical nucleus, such as 24 or 8um. By default it is measured.",
        ),
    ] = None,
    probe_width: Annotated[
        str | None,
        Option(
            metavar="LENGTH",
            help="A probe's full width at half maximum. By default it is measured.",
        ),
    ] = None,
    probe_threshold: Annotated[
        list[str] | None,
        Option(
            metavar="[CHANNEL=]VALUE",
            help="The least amplitude of a probe, in the file's units. Repeat it for each channel. "
            "By default it follows the clutter in each nucleus.",
        ),
    ] = None,
    dark_nuclei: Annotated[
        bool, Option("--dark-nuclei", help="Nuclei are dark on a bright field.")
    ] = False,
    parameters: Annotated[
        str | None,
        Option(
            metavar="RESULT",
            help="Reuse the parameters that were estimated for this earlier result, so that all "
            "fields are treated alike.",
        ),
    ] = None,
    overwrite: options.Overwrite = False,
    quiet: options.Quiet = False,
    report: options.Report = True,
    config: options.Config = None,
    dry_run: options.DryRun = False,
) -> None:
    """Find the nuclei of each image, and the probes in them.

    Run the same command again to resume after an interruption: finished work is kept.

    Example: gpu-seg run slides/ -o out --nuclei DAPI --probes FITC,Cy5
    """
    from gpu_seg.api import files
    from gpu_seg.cli.progress import show_progress

    with report_plan() if dry_run else show_progress(output, quiet, report) as progress:
        files.run(
            inputs,
            output,
            nuclei=nuclei,
            probes=probes,
            labels=labels,
            regions=regions,
            cell_expansion=cell_expansion,
            method=method,
            backend=backend,
            workers=workers,
            processes=processes,
            scheduler=scheduler,
            pattern=pattern,
            channel_names=channel_names,
            axes=axes,
            z=z,
            roi=options.parse_integers("--roi", roi, 4),
            pixel_size=pixel_size,
            diameter=diameter,
            probe_width=probe_width,
            probe_threshold=probe_threshold,
            dark_nuclei=dark_nuclei,
            parameters=parameters,
            overwrite=overwrite,
            report=report,
            dry_run=dry_run,
            progress=progress,
        )


def tissue(
    inputs: options.Inputs,
    output: options.Output,
    markers: Annotated[
        Literal["clustering", "fuzzy"], Option(help="fuzzy needs --object and --background.")
    ] = "clustering",
    object_point: Annotated[
        str | None,
        Option("--object", metavar="Y,X", help="A point in the object. It picks the class."),
    ] = None,
    background_point: Annotated[
        str | None, Option("--background", metavar="Y,X", help="A point outside the object.")
    ] = None,
    classes: Annotated[int, Option(help="How many classes to cluster the regions into.")] = 4,
    object_class: Annotated[
        int | None, Option(metavar="N", help="The object's class, as classes.png numbers them.")
    ] = None,
    fuzzy_kmeans: Annotated[
        bool, Option("--fuzzy-kmeans", help="Cluster by fuzzy k-means.")
    ] = False,
    published: Annotated[bool, Option("--published", help="Keep to the paper's steps.")] = False,
    channel: Annotated[
        str | None,
        Option(metavar="CH", help="The one channel to use. By default, the grey of RGB."),
    ] = None,
    backend: options.Backend = "auto",
    workers: options.Workers = None,
    processes: options.Processes = None,
    scheduler: options.Scheduler = None,
    pattern: options.Pattern = None,
    channel_names: options.ChannelNames = None,
    axes: options.Axes = None,
    z: options.Z = "max",
    roi: options.Roi = None,
    pixel_size: options.PixelSize = None,
    overwrite: options.Overwrite = False,
    quiet: options.Quiet = False,
    report: options.Report = True,
    config: options.Config = None,
    dry_run: options.DryRun = False,
) -> None:
    """Find the regions of one kind of tissue, such as bone, in bright-field images.

    Look at overlay.png. If the wrong tissue was picked, choose its class from classes.png.

    Example: gpu-seg tissue biopsy.svs -o out
    """
    from gpu_seg.api import files
    from gpu_seg.cli.progress import show_progress

    with report_plan() if dry_run else show_progress(output, quiet, report) as progress:
        files.run_tissue(
            inputs,
            output,
            markers=markers,
            object_point=options.parse_integers("--object", object_point, 2),
            background_point=options.parse_integers("--background", background_point, 2),
            classes=classes,
            object_class=object_class,
            fuzzy_kmeans=fuzzy_kmeans,
            published=published,
            channel=channel,
            backend=backend,
            workers=workers,
            processes=processes,
            scheduler=scheduler,
            pattern=pattern,
            channel_names=channel_names,
            axes=axes,
            z=z,
            roi=options.parse_integers("--roi", roi, 4),
            pixel_size=pixel_size,
            overwrite=overwrite,
            report=report,
            dry_run=dry_run,
            progress=progress,
        )
