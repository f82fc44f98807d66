"""The level of the logger `gpu_seg`, through which all messages for the user go."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager

LOGGER_NAME = "gpu_seg"


@contextmanager
def override_log_level(level: int | None) -> Iterator[None]:
    """Set the package's log `level` within this context. None changes nothing."""
    logger = logging.getLogger(LOGGER_NAME)
    previous_level = logger.level
    if level is not None:
        logger.setLevel(level)
    try:
        yield
    finally:
        if level is not None:
            logger.setLevel(previous_level)
