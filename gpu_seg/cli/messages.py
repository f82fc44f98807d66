"""Display of the library's log messages by the command line."""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from gpu_seg.core.logs import LOGGER_NAME, override_log_level


class _CallbackHandler(logging.Handler):
    def __init__(self, write: Callable[[str], None]) -> None:
        super().__init__()
        self._write = write

    def emit(self, record: logging.LogRecord) -> None:
        prefix = f"{record.levelname.capitalize()}: " * (record.levelno >= logging.WARNING)
        self._write(prefix + record.getMessage())


@contextmanager
def show_messages(write: Callable[[str], None] = print, quiet: bool = False) -> Iterator[None]:
    """Pass the messages of the logger `gpu_seg` to `write`. With `quiet`, pass only errors."""
    logger, handler = logging.getLogger(LOGGER_NAME), _CallbackHandler(write)
    logger.addHandler(handler)
    try:
        with override_log_level(logging.ERROR if quiet else logging.INFO):
            yield
    finally:
        logger.removeHandler(handler)
