"""The functions that find and measure nuclei and probes in one array."""

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from gpu_seg.api.checks import validate_image, validate_labels, validate_shapes
from gpu_seg.backends import Backend, get_backend
from gpu_seg.core.geometry import Box
from gpu_seg.core.options import Length, NucleiOptions, check_pixel_size, parse_probe_thresholds
from gpu_seg.core.sources import LABEL_CHANNEL
from gpu_seg.methods.nuclei import NUCLEUS_DETECTORS
from gpu_seg.methods.nuclei.imported import ImportedLabels
from gpu_seg.methods.probes import PROBE_DETECTORS
from gpu_seg.pipeline.arrays import compute_labels, compute_table
from gpu_seg.pipeline.workflows.base import Frame
from gpu_seg.pipeline.workflows.probes import ProbeWorkflow

if TYPE_CHECKING:
    import pandas as pd


def segment_nuclei(
    image: Any,
    *,
    method: str = "adaptive",
    backend: str | Backend = "auto",
    diameter: Length | None = None,
    dark_nuclei: bool = False,
    pixel_size: float | None = None,
) -> Any:
    """Label the nuclei of one channel.

    Parameters
    ----------
    image
        A y by x NumPy, CuPy, Dask or zarr array, of any integer or float type.
    method
        "adaptive", or "restif" for the method as published.
    backend
        "auto", "cuda", "cpu" or "reference".
    diameter
        Of a typical nucleus, in pixels or as "8um". By default it is measured.
    dark_nuclei
        Whether the nuclei are darker than their background.
    pixel_size
        In micrometres, for a `diameter` that is given in them.

    Returns
    -------
    labels
        uint32, with 0 for background and ids 1 to N. A CuPy array for a CuPy `image`, a lazy
        Dask array with the same chunks for a Dask `image`, and a NumPy array otherwise.

    Examples
    --------
    >>> from gpu_seg.simulate import simulate_field
    >>> int(segment_nuclei(simulate_field(1, nuclei=5).image[0]).max())
    5
    """
    options = NucleiOptions.from_keywords(
        method, diameter=diameter, dark_nuclei=dark_nuclei, pixel_size=pixel_size
    )
    detector = NUCLEUS_DETECTORS[method](0, options)
    return compute_labels(validate_image("image", image), detector, get_backend(backend))


def find_probes(
    image: Any,
    nuclei: Any = None,
    *,
    method: str = "adaptive",
    backend: str | Backend = "auto",
    probe_width: Length | None = None,
    probe_threshold: float | None = None,
    nuclear_image: Any = None,
    other_images: Sequence[Any] = (),
    pixel_size: float | None = None,
) -> "pd.DataFrame":
    """Find the probes of one channel.

    Parameters
    ----------
    image
        A y by x NumPy, CuPy, Dask or zarr array, of any integer or float type.
    nuclei
        Labels of the same shape. With them, only probes inside a nucleus are returned, and each
        is judged against the clutter of its own nucleus.
    method, backend, pixel_size
        As for `segment_nuclei`.
    probe_width
        A probe's full width at half maximum, in pixels or as "0.3um". By default it is measured.
    probe_threshold
        The least amplitude of a probe, in the units of `image`. By default it follows the clutter.
    nuclear_image, other_images
        The nuclear channel, and other probe channels. What they leak into `image` is removed.

    Returns
    -------
    probes
        A row for each probe: `nucleus` (0 without `nuclei`), `y`, `x`, `area`, `intensity`,
        `amplitude`, `saturated`, `significance`, `sigma`, `cluster` and `copies`.
        `docs/results.md` defines them.

    Examples
    --------
    >>> from gpu_seg.simulate import simulate_field
    >>> scene = simulate_field(1, nuclei=5)
    >>> len(find_probes(scene.image[1], scene.labels)) == len(scene.probes)
    True
    """
    options = NucleiOptions.from_keywords(method, probe_width=probe_width, pixel_size=pixel_size)
    thresholds = tuple((0, value) for value in parse_probe_thresholds(probe_threshold).values())
    named = {"image": image, "nuclear_image": nuclear_image}
    named |= {f"other_images[{index}]": other for index, other in enumerate(other_images)}
    named = {
        name: validate_image(name, each)
        for name, each in named.items()
        if each is not None or name != "nuclear_image"
    }
    images = dict(enumerate(named.values()))
    detector = PROBE_DETECTORS[method](
        0,
        replace(options, probe_thresholds=thresholds),
        None if nuclear_image is None else 1,
        tuple(images),
    )
    if nuclei is not None:
        images[LABEL_CHANNEL] = validate_labels("nuclei", nuclei)
    validate_shapes(**named, nuclei=images.get(LABEL_CHANNEL))
    workflow = ProbeWorkflow(detector, has_labels=nuclei is not None)
    return compute_table(images, workflow, get_backend(backend))


def measure_nuclei(
    image: Any, nuclei: Any, *, backend: str | Backend = "auto", pixel_size: float | None = None
) -> "pd.DataFrame":
    """Measure labelled nuclei, as `run` does for its table.

    Parameters
    ----------
    image
        The nuclear channel.
    nuclei
        Labels of the same shape, from any source, with ids up to 2**31 - 1.
    backend
        As for `segment_nuclei`.
    pixel_size
        In micrometres. With it, lengths and areas get a twin in that unit.

    Returns
    -------
    nuclei
        A row for each id, with the image's `mean`, `total`, `std` and `max`. `docs/results.md`
        defines the columns.

    Examples
    --------
    >>> from gpu_seg.simulate import simulate_field
    >>> scene = simulate_field(1, nuclei=5)
    >>> bool(measure_nuclei(scene.image[0], scene.labels)["area"].sum() == (scene.labels > 0).sum())
    True
    """
    from gpu_seg.pipeline.workflows.nuclei import NucleiWorkflow

    check_pixel_size(pixel_size)
    image, nuclei = validate_image("image", image), validate_labels("nuclei", nuclei)
    validate_shapes(image=image, nuclei=nuclei)
    frame = Frame(Box(0, 0, *image.shape), (pixel_size, pixel_size) if pixel_size else None, ("",))
    workflow = NucleiWorkflow(frame, NucleiOptions(), 0, ImportedLabels())
    table = compute_table({0: image, LABEL_CHANNEL: nuclei}, workflow, get_backend(backend))
    table["id"] = table.pop("source_id")
    names = {f"{statistic}_": statistic for statistic in ("mean", "total", "std", "max")}
    return table.rename(columns=names).sort_values("id", ignore_index=True)
