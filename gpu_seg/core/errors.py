"""The errors that a user can fix. The command prints them without a traceback."""

from collections.abc import Sequence
from typing import Any


class GpuSegError(Exception):
    """Something that the user can put right, with a message that says how."""


class InputError(GpuSegError, ValueError):
    """An image, file or option that cannot be used as it is."""


class BackendError(GpuSegError, RuntimeError):
    """A back end that cannot run on this machine."""


class BatchError(GpuSegError):
    """Some inputs of a batch failed. The others are finished; `outcomes` tells of them all."""

    def __init__(self, message: str, outcomes: Sequence[Any] = ()) -> None:
        super().__init__(message)
        self.outcomes = outcomes
