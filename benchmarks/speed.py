"""The CPU beside its peers, in turns within one run."""

import sys
from functools import partial

import numpy as np
import tifffile
from scipy import ndimage
from skimage import segmentation

import gpu_seg
from benchmarks import data, peers
from benchmarks.tables import print_table
from benchmarks.timing import GPU_SEG, remove_directory, time_command, time_in_turns
from gpu_seg.simulate import simulate_tissue
from gpu_seg.validation.metrics import score_masks, score_nuclei

IMPORTS = "import numba, zarr, dask.array, pandas, tifffile"
SLIDE_PX = 10_000


def run(root, directory):
    mosaic = data.make_mosaic(data.load_fields(root), 8, 6)
    rows = [*_time_nuclei(root, mosaic), *_time_probes(root), *_time_tissue(root)]
    print_table("Functions", rows)
    print_table("Batches and commands", _time_batches(data.add_probe_channel(mosaic), directory))


def _time_pair(work, peer, pixels, ours, theirs, rounds, score=None):
    our_seconds, other = time_in_turns(ours, theirs, rounds=rounds)
    row = {
        "work": f"{work}, {pixels / 1e6:.2g} Mpx",
        "peer": peer,
        "ours (Mpx/s)": f"{pixels / our_seconds / 1e6:.1f}",
        "peer (Mpx/s)": f"{pixels / other / 1e6:.1f}",
        "ratio": f"{other / our_seconds:.1f}x",
    }
    return row | (
        {"accuracy, ours / peer": f"{score(ours()):.3f} / {score(theirs()):.3f}"} if score else {}
    )


def _time_nuclei(root, mosaic):
    def time_recipe(name, example, peer, recipe, rounds):
        ours = partial(gpu_seg.segment_nuclei, example.image, backend="cpu")
        theirs = partial(recipe, example.image, peers.get_true_radius(example.truth))
        return _time_pair(
            *(f"segment_nuclei, {name}", peer, example.image.size, ours, theirs, rounds),
            lambda labels: score_nuclei(labels, example.truth).f1.mean(),
        )

    yield time_recipe("mosaic", mosaic, "OpenCV", peers.segment_with_opencv, 15)
    yield time_recipe("mosaic", mosaic, "scikit-image", peers.segment_with_skimage, 1)
    yield time_recipe(
        "one field", data.load_fields(root)[0], "OpenCV", peers.segment_with_opencv, 31
    )
    yield time_recipe(
        "large 8-bit nuclei",
        data.make_mosaic(data.load_fields(None), 8, 6),
        "OpenCV",
        peers.segment_with_opencv,
        7,
    )
    part = mosaic.image[:2048, :2048]
    labels = gpu_seg.segment_nuclei(part)
    ours = partial(gpu_seg.measure_nuclei, part, labels, backend="cpu")
    theirs = partial(peers.measure_with_skimage, part, labels)
    yield _time_pair("measure_nuclei", "regionprops", part.size, ours, theirs, 3)


def _time_probes(root):
    for name, source in {"simulated": None, **({"dense smFISH": root} if root else {})}.items():
        image = data.make_probe_image(source, 3000)
        ours = partial(gpu_seg.find_probes, image, backend="cpu")
        theirs = partial(peers.detect_with_bigfish, image)
        yield _time_pair(f"find_probes, {name}", "Big-FISH", image.size, ours, theirs, 7)


def _time_tissue(root):
    field = data.load_bone(root)[4] if root else data.Example("", *simulate_tissue(0, (768, 1024)))
    large = data.Example("", *(data.mirror(each, 2048) for each in (field.image, field.truth)))
    for each, rounds in (field, 7), (large, 3):
        ours = partial(gpu_seg.segment_tissue, each.image, backend="cpu")
        yield _time_pair(
            *("segment_tissue", "scikit-image, scikit-learn", each.image.size),
            *(ours, partial(peers.segment_tissue_with_skimage, each.image), rounds),
            lambda labels, truth=each.truth: score_masks(labels, truth).iou,
        )
    rng = np.random.default_rng(0)
    markers = rng.integers(1, 1000, large.image.shape) * (rng.random(large.image.shape) < 5e-4)
    for name, relief in {
        "tissue gradient": ndimage.morphological_gradient(large.image, 3),
        "smooth floats": ndimage.gaussian_filter(rng.random(markers.shape, np.float32), 3),
    }.items():
        ours = partial(gpu_seg.watershed, relief, markers, backend="cpu")
        theirs = partial(segmentation.watershed, relief, markers)
        yield _time_pair(f"watershed, {name}", "scikit-image", relief.size, ours, theirs, 3)


def _time_batches(image, directory):
    slide = data.write_slide(directory / "slide.ome.tif", image, SLIDE_PX, SLIDE_PX)
    field = data.write_fields(directory / "one", image, 1)

    def run_slide(workers=None):
        gpu_seg.run(
            slide, remove_directory(directory / "out"), probes=1, backend="cpu", workers=workers
        )

    def call_functions():
        nuclei, probes = tifffile.imread(slide)
        gpu_seg.find_probes(probes, gpu_seg.segment_nuclei(nuclei, backend="cpu"), backend="cpu")

    def run_one_field():
        time_command(
            *GPU_SEG, "run", field, "-o", remove_directory(directory / "out"), "--probes=1"
        )

    whole, parts = time_in_turns(run_slide, call_functions, rounds=3)
    single, double = time_in_turns(partial(run_slide, 1), partial(run_slide, 2), rounds=3)
    imports, help_seconds, field_seconds = time_in_turns(
        partial(time_command, sys.executable, "-c", IMPORTS),
        partial(time_command, *GPU_SEG, "--help"),
        run_one_field,
    )
    return [
        {
            "work": work,
            "seconds": f"{ours:.2f}",
            "beside": peer,
            "its seconds": f"{theirs:.2f}",
            "ratio": f"{ours / theirs:.2f}",
        }
        for work, ours, peer, theirs in (
            ("run, a 100 Mpx slide with probes", whole, "decoding and both functions", parts),
            ("one worker", single, "two workers", double),
            ("gpu-seg --help", help_seconds, "importing the libraries", imports),
            ("gpu-seg run, one field", field_seconds, "importing the libraries", imports),
        )
    ]
