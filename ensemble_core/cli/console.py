"""Results go to standard output, and everything else to standard error."""

import logging
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from ensemble_core.runtime.errors import table_logger


def say(message: str) -> None:
    """Tell the user something that is no result."""
    print(message, file=sys.stderr)


class _SayOnce(logging.Handler):
    """Prints each message once, though every block of a file may give rise to it."""

    def __init__(self) -> None:
        super().__init__()
        self._said: set[str] = set()

    def emit(self, record: logging.LogRecord) -> None:
        if (message := record.getMessage()) not in self._said:
            self._said.add(message)
            say(message)


@contextmanager
def saying_notes() -> Iterator[None]:
    """Print the notes and warnings of the block."""
    level, handler = table_logger.level, _SayOnce()
    table_logger.setLevel(logging.INFO)
    table_logger.addHandler(handler)
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_: table_logger.warning(f"Warning: {message}")
            yield
    finally:
        table_logger.removeHandler(handler)
        table_logger.setLevel(level)


def print_table(title: str, frame: Any, *, is_result: bool = True) -> None:
    """Print a DataFrame as plain aligned text, whatever the width of the terminal."""
    text = frame.to_string(float_format=_number, na_rep="-")
    print(title, text, "", sep="\n", file=sys.stdout if is_result else sys.stderr)


def _number(value: float) -> str:
    return f"{value:.4f}" if 1e-3 <= abs(value) < 1e3 or value == 0 else f"{value:.6g}"
