"""Every stage of gpu-seg in plain NumPy and SciPy, written for clarity and not for speed.

Each function has the name, arguments and results of the stage in `gpu_seg.backends.base`, and is in
the module of the same name as in `gpu_seg.kernels`. Images come in batches of shape (n_images,
height, width), and a flat index is an index into the flattened batch. Sums and fits are float64.
Arithmetic that decides a label is float32, as the stages define it. An argument `spans` only tells
a kernel which pixels it can skip, so it is unused here.
"""

from cpu_reference.basin_statistics import measure_basins
from cpu_reference.basins import label_basins
from cpu_reference.clutter import compute_probe_thresholds, sum_contrast
from cpu_reference.contours import measure_perimeters, trace_outlines
from cpu_reference.distance import compute_distance_transform
from cpu_reference.dome import find_domes
from cpu_reference.em import compute_model_thresholds, fit_models
from cpu_reference.expansion import expand_labels
from cpu_reference.filters import band_pass, blur, dilate, erode, label_components
from cpu_reference.flood import flood
from cpu_reference.foreground import classify_pixels, compute_elevation, fill_holes
from cpu_reference.fragments import assign_probes, extract_fragments, group_runs
from cpu_reference.grow import grow_seeds, threshold_regions
from cpu_reference.histogram import compute_image_histograms, compute_region_histograms
from cpu_reference.intensities import list_pixels, measure_intensities, measure_pixels
from cpu_reference.masking import add_scaled, apply_mask, subtract_normalized_blurs
from cpu_reference.measurement import (
    measure_geometry,
    measure_quality,
    sum_segments,
)
from cpu_reference.merge import merge_basins
from cpu_reference.nodata import normalize_and_repair
from cpu_reference.noise import measure_noise
from cpu_reference.outline import threshold_nuclei, upsample_labels
from cpu_reference.outline_thresholds import compute_outline_thresholds, list_nuclei
from cpu_reference.overlay import overlay_labels
from cpu_reference.peaks import describe_peaks, find_peaks
from cpu_reference.photometry import measure_probes
from cpu_reference.pixels import despeckle, normalize_intensity
from cpu_reference.probe_clusters import measure_clusters
from cpu_reference.probe_selection import center_peaks, select_probes
from cpu_reference.regions import assign_clusters, describe_regions
from cpu_reference.resize import downsample, upsample
from cpu_reference.runs import encode_runs, rasterize_runs, sum_runs
from cpu_reference.selection import score_regions
from cpu_reference.shapes import measure_shapes
from cpu_reference.texture import apply_fuzzy_rules, compute_cooccurrence

__all__ = [
    "add_scaled",
    "apply_fuzzy_rules",
    "apply_mask",
    "assign_clusters",
    "assign_probes",
    "band_pass",
    "blur",
    "center_peaks",
    "classify_pixels",
    "compute_cooccurrence",
    "compute_distance_transform",
    "compute_elevation",
    "compute_image_histograms",
    "compute_model_thresholds",
    "compute_outline_thresholds",
    "compute_probe_thresholds",
    "compute_region_histograms",
    "describe_peaks",
    "describe_regions",
    "despeckle",
    "dilate",
    "downsample",
    "encode_runs",
    "erode",
    "expand_labels",
    "extract_fragments",
    "fill_holes",
    "find_domes",
    "find_peaks",
    "fit_models",
    "flood",
    "group_runs",
    "grow_seeds",
    "label_basins",
    "label_components",
    "list_nuclei",
    "list_pixels",
    "measure_basins",
    "measure_clusters",
    "measure_geometry",
    "measure_intensities",
    "measure_noise",
    "measure_perimeters",
    "measure_pixels",
    "measure_probes",
    "measure_quality",
    "measure_shapes",
    "merge_basins",
    "normalize_and_repair",
    "normalize_intensity",
    "overlay_labels",
    "rasterize_runs",
    "score_regions",
    "select_probes",
    "subtract_normalized_blurs",
    "sum_contrast",
    "sum_runs",
    "sum_segments",
    "threshold_nuclei",
    "threshold_regions",
    "trace_outlines",
    "upsample",
    "upsample_labels",
]
