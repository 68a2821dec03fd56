"""A time limit for a fit, which iterative learners can check between their steps."""

import math
import time
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_end: ContextVar[float] = ContextVar("deadline", default=math.inf)


def seconds_left() -> float:
    """Return the time until the running fit should end; infinite if there is no limit."""
    return _end.get() - time.monotonic()


@contextmanager
def time_limit(seconds: float | None) -> Iterator[None]:
    """Limit the time of the block. It can shorten an enclosing limit, but never extend it."""
    token = _end.set(_end.get() if seconds is None else min(_end.get(), time.monotonic() + seconds))
    try:
        yield
    finally:
        _end.reset(token)
