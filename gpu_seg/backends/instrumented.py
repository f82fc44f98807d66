"""A proxy of a back end that passes every stage call through a function."""

import copy
from collections.abc import Callable
from functools import partial
from typing import Any

from gpu_seg.backends.base import STAGES, Backend

type Interceptor = Callable[..., Any]
"""Takes a stage's name and its arguments, and must return the stage's result."""


def instrument_backend(backend: Backend, interceptor: Interceptor) -> Backend:
    """Return a copy of `backend` whose stages all call `interceptor`, on one thread."""
    proxy = copy.copy(backend)
    proxy.is_threaded = False
    for stage in STAGES:
        setattr(proxy, stage, partial(interceptor, stage))
    return proxy
