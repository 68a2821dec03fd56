"""Results go to standard output, and everything else to standard error."""

import sys
from typing import Any


def say(message: str) -> None:
    """Tell the user something that is no result."""
    print(message, file=sys.stderr)


def print_table(title: str, frame: Any, *, is_result: bool = True) -> None:
    """Print a DataFrame as plain aligned text, whatever the width of the terminal."""
    text = frame.to_string(float_format=_number, na_rep="-")
    print(title, text, "", sep="\n", file=sys.stdout if is_result else sys.stderr)


def _number(value: float) -> str:
    return f"{value:.4f}" if 1e-3 <= abs(value) < 1e3 or value == 0 else f"{value:.6g}"
