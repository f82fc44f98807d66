"""Figure 3 of Restif (2006): a histogram, the fitted model's terms, and its thresholds."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from cpu_reference.em import evaluate_components
from gpu_seg.backends import get_backend
from gpu_seg.io.metadata import RunMetadata
from gpu_seg.kernels import em
from gpu_seg.methods.normalization import Normalization
from gpu_seg.methods.nuclei import restif
from gpu_seg.methods.sampling import Sample
from gpu_seg.report.charts import HEIGHT, WIDTH, Axis, Chart

MIN_PIXEL_COUNT = 0.5  # the lower end of the logarithmic axis


def create_model_chart(windows: list[NDArray[Any]], metadata: RunMetadata) -> Chart | None:
    """Fit the model to `windows` of a `restif` result's nuclear channel. None if they are blank."""
    # The back end of the run already has the EM kernels compiled.
    backend = get_backend("auto" if metadata.document["backend"] == "cuda" else "cpu")
    parameters, sample = metadata.nucleus_parameters, Sample.from_windows(backend, windows)
    if parameters is None or not len(sample.values):
        return None
    binning = Normalization.from_json(parameters["levels"])
    model = restif.fit_field(backend, sample.windows, binning)
    if not model.histogram[:-1].any():
        return None
    bins = np.arange(restif.BINS, dtype=np.float64)
    components = model.parameters[model.parameters[:, em.SIGMA] > 0]
    background, *terms = evaluate_components(bins, components)
    nuclei, glows = np.reshape(terms, (2, -1, restif.BINS))

    def to_intensity(bin_index: Any) -> Any:
        return bin_index / binning.gain + binning.offset

    occupied = np.flatnonzero(model.histogram)
    low, high = sorted(to_intensity(np.array([occupied[0] - 2, occupied[-1] + 2])))
    y = Axis(MIN_PIXEL_COUNT, 2.0 * model.histogram.max(), HEIGHT, logarithmic=True)
    chart = Chart("intensity", "pixels", Axis(low, high, WIDTH), y)
    chart.add_bars("counts", "pixels", to_intensity(np.append(bins, restif.BINS)), model.histogram)
    for name, curve in (
        ("background", background),
        ("glow", glows.sum(axis=0)),
        *(("nuclei", curve) for curve in nuclei),
        ("model", background + glows.sum(axis=0) + nuclei.sum(axis=0)),
    ):
        chart.add_line(name, name, to_intensity(bins + 0.5), curve)
    for name, threshold in ("global", parameters["threshold"]), ("inner", model.inner):
        if threshold >= 0:
            chart.marks.append((chart.x.to_position(to_intensity(threshold + 1)), name))
    return chart
