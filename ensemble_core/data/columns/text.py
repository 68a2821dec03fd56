"""Cells of text: which of them mean that a value is missing, and quick tests on Arrow arrays."""

from functools import cache
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ensemble_core.runtime.arrays import Array

NO_WORD = frozenset({"", "?", "NA", "N/A", "n/a", "NaN", "nan", "NULL", "null", "<NA>", "#N/A"})
# These could be categories, so they are missing only among numbers and dates.
MISSING = NO_WORD | {
    *("#DIV/0!", "#VALUE!", "#REF!", "#NAME?", "#NUM!", "#NULL!", "-", "--", ".", "\\N"),
    *("na", "n.a.", "NAN", "NaT", "None", "none", "missing", "Missing", "unknown", "Unknown"),
}


def as_text(value: object) -> str:
    """Return a category or a column's name as text."""
    # 3 and 3.0 are the same: a single missing value turns an integer column into floats.
    return str(int(value) if isinstance(value, float) and value.is_integer() else value)


def matches(text: Any, pattern: str) -> Array:
    """Return the mask of the cells in which a regular expression is found."""
    return np.asarray(pc.match_substring_regex(text, pattern).fill_null(False))


def without(text: Any, markers: frozenset[str]) -> Any:
    """Return Arrow text with these spellings made null."""
    if not markers or not (is_marker := pc.is_in(text, _as_arrow(markers))).true_count:
        return text
    # Not if_else, which garbles a slice of text in some releases of Arrow.
    return text.take(pa.array(np.arange(len(text)), mask=np.asarray(is_marker)))


@cache
def _as_arrow(words: frozenset[str]) -> Any:
    return pa.array(list(words), pa.large_string())
