"""A batch's progress on standard error: bars on a terminal, and plain lines in a log."""

import logging
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta
from pathlib import Path

from rich import progress as bars
from rich.console import Console
from typer import Exit

from gpu_seg.cli.messages import show_messages
from gpu_seg.core.errors import BatchError
from gpu_seg.io.writers.summary import Outcome
from gpu_seg.kernels.intrinsics import watch_compilation
from gpu_seg.pipeline.progress import Progress

LOG_INTERVAL_SECONDS = 10.0
COMPILATION_NOTICE = "Compiling kernels. This takes about half a minute, and only the first time."

logger = logging.getLogger(__name__)


@contextmanager
def show_progress(output: Path, quiet: bool = False, report: bool = True) -> Iterator[Progress]:
    """Show a batch's messages and progress, then its totals. Exit with 1 if an input failed."""
    display = _ProgressDisplay(quiet)
    try:
        with (
            show_messages(display.console.print, quiet),
            watch_compilation(lambda: logger.info(COMPILATION_NOTICE)),
        ):
            yield display
    except BatchError:
        pass  # each failure has been logged
    finally:
        display.bars.stop()
    counts = ", ".join(f"{n} {status}" for status, n in sorted(display.status_counts.items()))
    files = (
        f"{output / 'report.html'} and summary.csv beside it" if report else output / "summary.csv"
    )
    if not quiet:
        print(f"Fields: {counts}. See {files}.")
    if display.status_counts["failed"]:
        raise Exit(1)


class _ProgressDisplay(Progress):
    def __init__(self, quiet: bool) -> None:
        self.console = Console(
            stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True
        )
        self.bars = bars.Progress(
            bars.TextColumn("{task.description}", markup=False),
            bars.BarColumn(),
            bars.TaskProgressColumn(),
            bars.TextColumn("{task.fields[detail]}", markup=False),
            bars.TimeRemainingColumn(),
            console=self.console,
            transient=True,
            disable=quiet or not self.console.is_terminal,
        )
        self.status_counts: Counter[str] = Counter()
        self._batch_bar = self.bars.add_task("batch", visible=False, detail="")
        self._slide_bar = self.bars.add_task("", visible=False, detail="")
        self._field_count = self._finished_fields = 0
        self._step_count = self._finished_steps = self._pixel_count = 0
        self._finished_pixels, self._stage = 0.0, ""
        self._start_time = self._last_log_time = time.monotonic()

    def start_batch(self, fields: int, pixels: int) -> None:
        self._field_count, self._pixel_count, self._finished_fields = fields, pixels, 0
        self._start_time = time.monotonic()
        self.bars.reset(self._batch_bar, total=pixels, visible=True, detail=f"0/{fields} fields")
        self.bars.start()

    def start_stage(self, title: str, stage: str, steps: int) -> None:
        self._stage, self._step_count, self._finished_steps = f"{title}: {stage}", steps, 0
        self.bars.reset(self._slide_bar, description=title, total=steps, visible=True, detail=stage)
        if stage == "blocks":
            self._log_stage()

    def advance(self, steps: int, pixels: float) -> None:
        self._finished_steps += steps
        self._finished_pixels += pixels
        self.bars.advance(self._slide_bar, steps)
        self.bars.update(self._batch_bar, advance=pixels, detail=self._format_throughput())
        if time.monotonic() - self._last_log_time > LOG_INTERVAL_SECONDS:
            self._log_stage()

    def finish(self, outcome: Outcome) -> None:
        self.status_counts[outcome.status] += 1
        self._finished_fields += 1
        self._stage = ""
        self.bars.update(self._slide_bar, visible=False)
        super().finish(outcome)

    def format_status(self, outcome: Outcome) -> str:
        if outcome.status == "skipped":
            return "skipped, finished before"
        return self._format_throughput() + self._format_remaining_time()

    def _compute_pixel_rate(self) -> float:
        return self._finished_pixels / max(time.monotonic() - self._start_time, 1e-3)

    def _format_throughput(self) -> str:
        rate = self._compute_pixel_rate() / 1e6
        return f"{self._finished_fields}/{self._field_count} fields, {rate:.1f} Mpx/s"

    def _format_remaining_time(self) -> str:
        if not self._finished_pixels or self._finished_fields == self._field_count:
            return ""
        seconds = (self._pixel_count - self._finished_pixels) / self._compute_pixel_rate()
        return f", {timedelta(seconds=round(seconds))} left"

    def _log_stage(self) -> None:
        self._last_log_time = time.monotonic()
        if self._stage and not self.console.is_terminal:
            timing = self._format_throughput() + self._format_remaining_time()
            logger.info(
                "%s %d/%d (%s)", self._stage, self._finished_steps, self._step_count, timing
            )
