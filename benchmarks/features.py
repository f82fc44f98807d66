"""Every feature on many kinds of input, as a function and as a command."""

from functools import partial

import numpy as np
import tifffile
import zarr
from PIL import Image

import gpu_seg
from benchmarks import data
from benchmarks.tables import print_table
from benchmarks.timing import GPU_SEG, remove_directory, time_command, time_in_turns
from gpu_seg.core.errors import InputError
from gpu_seg.io.field_reader import close_all
from gpu_seg.io.fields import list_fields
from gpu_seg.io.sources import find_sources
from gpu_seg.io.writers.summary import Outcome
from gpu_seg.report.batch import write_report
from gpu_seg.simulate import simulate_tissue
from gpu_seg.validation.metrics import score_nuclei
from gpu_seg.validation.workloads import find_innermost_point


def run(root, directory):
    mosaic = data.make_mosaic(data.load_fields(root), 8, 6)
    print_table(
        "Nuclei and probes",
        [row for item in _inputs(root, mosaic).items() for row in _methods(*item, directory)],
    )
    print_table("Tissue, 9 Mpx", list(_tissue(directory)))
    image = data.add_probe_channel(mosaic)
    print_table("Readers", list(_readers(root, image[0], directory)))
    slide = data.write_slide(directory / "slide.ome.tif", image, 10_000, 10_000)
    (outcome,) = gpu_seg.run(slide, directory / "result", probes="0,1")
    print_table(
        "Answers, from {nuclei:,} nuclei and {probes:,} probes".format(**outcome.counts),
        list(_time_analyses(outcome, directory)),
    )


def _time(job):
    return time_in_turns(job, rounds=1)[0]


def _command(*arguments):
    return f"{time_command(*GPU_SEG, *arguments)[0]:.1f}"


def _inputs(root, mosaic):
    """No constant and no code was tuned on the last three."""
    sparse = data.mirror(data.load_fields(None)[0].image[:16, :16], 4096)
    truth = np.zeros(sparse.shape, np.uint32)
    sparse[2000:2520, 900:1596], truth[2000:2520, 900:1596] = (
        data.load_fields(None)[1].image,
        data.load_fields(None)[1].truth,
    )
    halved = [
        data.Example("", e.image[::2, ::2], e.truth[::2, ::2]) for e in data.load_fields(root)
    ]
    doubled = (
        np.kron(each[:2048, :2048], np.ones((2, 2), each.dtype))
        for each in (mosaic.image, mosaic.truth)
    )
    return {
        "one field, 16 bits": data.load_fields(root)[0],
        "mosaic, 16 bits": mosaic,
        "large nuclei, 8 bits": data.make_mosaic(data.load_fields(None), 8, 6),
        "sparse, 8 bits": data.Example("", sparse, truth),
        "small and dense": data.make_mosaic(halved, 16, 12),
        "mosaic at twice the size": data.Example("", *doubled),
    }


def _methods(name, example, directory):
    image, path = data.add_probe_channel(example), directory / "image.tif"
    tifffile.imwrite(path, image, metadata={"axes": "CYX"})
    rate = example.image.size / 1e6
    for method in "adaptive", "restif":
        segment = partial(gpu_seg.segment_nuclei, example.image, method=method)
        labels = segment()
        options = ["--nuclei=0", "--probes=1", "--method", method]
        functions = {
            "nuclei": segment,
            "probes": partial(gpu_seg.find_probes, image[1], labels, method=method),
            "measures": partial(gpu_seg.measure_nuclei, example.image, labels),
        }
        yield {
            "input": f"{name}, {rate:.2g} Mpx",
            "method": method,
            "mean F1": f"{score_nuclei(labels, example.truth).f1.mean():.3f}",
            **{f"{work} (Mpx/s)": f"{rate / _time(job):.1f}" for work, job in functions.items()},
            "command (s)": _command(
                "run", path, "-o", remove_directory(directory / "out"), *options
            ),
        }


def _tissue(directory):
    image, bone = simulate_tissue(0)
    image, path = data.mirror(image, 3000), directory / "tissue.tif"
    tifffile.imwrite(path, image)
    inside, outside = find_innermost_point(bone), find_innermost_point(~bone)
    for markers in "clustering", "fuzzy":
        function = partial(
            gpu_seg.segment_tissue,
            image,
            markers=markers,
            object_point=inside,
            background_point=outside,
        )
        options = ["--markers", markers, f"--object={inside}", f"--background={outside}"]
        yield {
            "markers": markers,
            "function (s)": f"{_time(function):.2f}",
            "command (s)": _command(
                "tissue", path, "-o", remove_directory(directory / "out"), *options
            ),
        }


def _readers(root, plane, directory):
    (directory := directory / "formats").mkdir()
    tifffile.imwrite(directory / "plain.tif", plane)
    tifffile.imwrite(directory / "tiled_lzw.tif", plane, tile=(512, 512), compression="lzw")
    tifffile.imwrite(directory / "tiled_zstd.tif", plane, tile=(512, 512), compression="zstd")
    zarr.create_array(directory / "chunked.zarr", data=plane, chunks=(512, 512))
    Image.fromarray(plane).save(directory / "picture.png", compress_level=1)

    def decode(source):
        close_all()
        field = list_fields(source, has_channels=True)[0]
        return field.get_channel(0)[field.box.slices].size

    for source in find_sources([directory, *([root / "formats"] if root else [])]):
        try:
            pixels = decode(source)
        except InputError as error:
            yield {"file": source.path.name, "Mpx": error}
            continue
        yield {
            "file": source.path.name,
            "Mpx": f"{pixels / 1e6:.2g}",
            "one channel (ms)": f"{1000 * _time(partial(decode, source)):.0f}",
            "info (s)": _command("info", source.location),
        }


def _time_analyses(outcome: Outcome, directory):
    result, out = outcome.folder, directory / "analyses"
    jobs = {
        f"export {name}": (
            partial(gpu_seg.export, result, out, format=name),
            ["export", result, "--format", name, "-o", out],
        )
        for name in ("csv", "xml", "geojson", "tiff", "h5ad")
    } | {
        "export one csv": (
            partial(gpu_seg.export, result, out / "cells.csv"),
            ["export", result, "-o", out / "cells.csv"],
        ),
        "summarize": (partial(gpu_seg.summarize, result), ["summarize", result]),
        "compare": (
            partial(gpu_seg.compare, result, result, out),
            ["compare", result, result, "-o", out],
        ),
        "rank": (
            partial(gpu_seg.rank, result, 20, out / "a.csv", probes=1),
            ["rank", result, "--probes=1", "-o", out / "a.csv"],
        ),
        "patterns": (
            partial(gpu_seg.signal_patterns, result, out),
            ["patterns", result, "-o", out],
        ),
        "report": (
            partial(write_report, out, [outcome]),
            ["run", outcome.input, "--probes=0,1", "-o", result.parent],
        ),
    }
    for name, (function, arguments) in jobs.items():
        yield {
            "work": name,
            "function (s)": f"{_time(function):.2f}",
            "command (s)": _command(*arguments),
        }
