"""The callbacks through which a batch reports its progress."""

import logging

from gpu_seg.io.writers.summary import Outcome

logger = logging.getLogger(__name__)


class Progress:
    """A listener that logs messages and outcomes. Its methods may be called from any thread."""

    def tell(self, note: str) -> None:
        """Receive a message for the user."""
        logger.info(note)

    def start_batch(self, fields: int, pixels: int) -> None:
        """Receive the number of fields that are left to compute, and their pixel count."""

    def start_stage(self, title: str, stage: str, steps: int) -> None:
        """Learn that the slide `title` has started a `stage` of that many `steps`."""

    def advance(self, steps: int, pixels: float) -> None:
        """Receive the steps and the pixels that have been finished since the last call."""

    def finish(self, outcome: Outcome) -> None:
        """Receive a field's outcome."""
        if outcome.folder is None:
            logger.error("%s: %s", outcome.title, outcome.error)
            return
        counts = ", ".join(
            f"{count:{'.1%' if isinstance(count, float) else ','}} {name.replace('_', ' ')}"
            for name, count in outcome.counts.items()
        )
        logger.info("%s: %s (%s)", outcome.folder.name, counts, self.format_status(outcome))
        for warning in outcome.description.get("warnings", ()):
            logger.warning("%s: %s", outcome.folder.name, warning)

    def format_status(self, outcome: Outcome) -> str:
        """Return the text in parentheses after a finished field's counts."""
        return outcome.status
