"""Time and peak memory of commands, as slides, batches and tables grow."""

import pandas as pd

from benchmarks import data
from benchmarks.tables import print_table
from benchmarks.timing import GPU_SEG, remove_directory, time_command

SIDES_PX = (10_362, 32_768)  # 107 and 1,074 Mpx
FIELD_COUNTS = (200, 2_000)
SLIDE_COUNTS = (2, 20)
ANALYSIS_COMMANDS = {
    "compare": ["{0}"],
    "rank": ["--top=100"],
    **{f"export --format={name}": ["-o", "{1}"] for name in ("csv", "xml", "geojson", "tiff")},
}


def run(root, directory):
    image = data.add_probe_channel(data.make_mosaic(data.load_fields(root), 8, 6))
    batches, analyses = [], {name: {"command": name} for name in ANALYSIS_COMMANDS}
    for side in SIDES_PX:
        slide = data.write_slide(directory / "slide.ome.tif", image, side, side)
        batches.append(_time_batch(f"OME-TIFF of {side:,} x {side:,}", slide, side**2, directory))
        for name, options in ANALYSIS_COMMANDS.items():
            arguments = [
                each.format(directory / "out", remove_directory(directory / "export"))
                for each in options
            ]
            time, memory = time_command(*GPU_SEG, *name.split(), directory / "out", *arguments)
            analyses[name][f"{batches[-1]['nuclei']} nuclei"] = f"{time:.1f} s, {memory:.0f} MiB"
    store = data.write_zarr_slide(directory / "slide.zarr", image, side, side)
    batches.append(_time_batch(f"zarr of {side:,} x {side:,}", store, side**2, directory))
    data.write_slide(slide, image, 5120, 5120)
    for count in SLIDE_COUNTS:
        (links := directory / f"{count} slides").mkdir()
        for number in range(count):
            (links / f"{number}.ome.tif").symlink_to(slide)
        batches.append(
            _time_batch(f"{count} slides of 5,120 x 5,120", links, count * 5120**2, directory)
        )
    for count in FIELD_COUNTS:
        fields = data.write_fields(remove_directory(directory / "fields"), image, count)
        batches.append(
            _time_batch(f"{count:,} fields of 520 x 696", fields, count * 520 * 696, directory)
        )
    print_table("gpu-seg run, with probes", batches)
    print_table("Commands on stored results", list(analyses.values()))


def _time_batch(name, path, pixels, directory):
    output = remove_directory(directory / "out")
    time, memory = time_command(*GPU_SEG, "run", path, "-o", output, "--nuclei=0", "--probes=1")
    return {
        "input": name,
        "nuclei": f"{pd.read_csv(output / 'summary.csv')['nuclei'].sum():,}",
        "seconds": f"{time:.1f}",
        "Mpx/s": f"{pixels / time / 1e6:.0f}",
        "peak (MiB)": f"{memory:.0f}",
        "report (MB)": f"{(output / 'report.html').stat().st_size / 1e6:.1f}",
    }
