"""The `gpu-seg` command: arguments in, text out. Each command imports what it needs itself."""

import logging
import os
import sys

import typer

from gpu_seg import __version__
from gpu_seg.cli import analyze, checks, info, patterns, run, scoring
from gpu_seg.core.errors import GpuSegError

INTERRUPTED_EXIT_CODE = 130

app = typer.Typer(
    help="Nuclei and FISH probes from whole-slide microscopy, with no training and no tuning.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)
for command in (
    run.run,
    run.tissue,
    info.info,
    analyze.compare,
    analyze.rank,
    patterns.patterns,
    analyze.summarize,
    analyze.export,
    analyze.report,
    analyze.view,
    scoring.demo,
    scoring.evaluate,
    checks.verify,
    checks.bench,
):
    app.command()(command)


def _show_version(requested: bool) -> None:
    if requested:
        print(f"gpu-seg {__version__}")
        raise typer.Exit


@app.callback()
def _parse_global_options(
    version: bool = typer.Option(
        False, "--version", callback=_show_version, help="Show the version."
    ),
) -> None:
    pass


def main() -> None:
    # tifffile's log messages about a damaged file only repeat the InputError that names it.
    logging.getLogger("tifffile").addHandler(logging.NullHandler())
    try:
        app(prog_name="gpu-seg")
    except (GpuSegError, OSError) as error:
        sys.exit(f"Error: {error}")
    except SystemExit as system_exit:
        if system_exit.code == INTERRUPTED_EXIT_CODE:
            print("Stopped. Run the same command to resume.", file=sys.stderr, flush=True)
            os._exit(INTERRUPTED_EXIT_CODE)  # writes are atomic, so threads need no join
        raise
