"""A column of a file as Arrow text, and the spellings that mean that a value is missing."""

from dataclasses import dataclass, replace
from functools import cache, cached_property
from typing import Any, Self

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from ensemble_core.runtime.arrays import Array
from ensemble_core.runtime.errors import InputError

NO_WORD = frozenset({"", "?", "NA", "N/A", "n/a", "NaN", "nan", "NULL", "null", "<NA>", "#N/A"})
# These could be categories, so they are missing only among numbers and dates.
MISSING = NO_WORD | {
    *("#DIV/0!", "#VALUE!", "#REF!", "#NAME?", "#NUM!", "#NULL!", "-", "--", ".", "\\N"),
    *("na", "n.a.", "NAN", "NaT", "None", "none", "missing", "Missing", "unknown", "Unknown"),
}


@dataclass(frozen=True)
class Cells:
    """One column, with the line of the file on which each cell stands."""

    name: str
    text: Any
    lines: Array
    line_word: str = "line"

    @property
    def is_filled(self) -> Array:
        return np.asarray(self.text.is_valid())

    def without(self, markers: frozenset[str]) -> Self:
        """Return the column with these spellings made null."""
        if not markers or not (is_marker := pc.is_in(self.text, _as_arrow(markers))).true_count:
            return self
        # Not if_else, which garbles a slice of text in some releases of Arrow.
        places = pa.array(np.arange(len(self.text)), mask=np.asarray(is_marker))
        return replace(self, text=self.text.take(places))

    @cached_property
    def distinct(self) -> tuple[Array, Any]:
        """Each cell's position among the distinct ones (-1 for null), and those."""
        encoded = self.text.dictionary_encode()
        return np.asarray(encoded.indices.fill_null(-1)), encoded.dictionary

    def refuse(self, is_bad: Any, problem: str) -> InputError:
        """Return an error about the first of some cells."""
        row = int(np.argmax(is_bad))
        value, place = self.text[row].as_py(), f"{self.line_word} {self.lines[row]}"
        return InputError(f"Column {self.name!r} has {value[:60]!r} in {place}, {problem}")


def matches(text: Any, pattern: str) -> Array:
    """Return the mask of the cells in which a regular expression is found."""
    return np.asarray(pc.match_substring_regex(text, pattern).fill_null(False))


def most_complete(readings: dict[str, Array]) -> list[str]:
    """Return the ways of reading a column that leave the fewest cells unread."""
    counts = {form: pd.notna(values).sum() for form, values in readings.items()}
    return [form for form, count in counts.items() if count == max(counts.values())]


@cache
def _as_arrow(words: frozenset[str]) -> Any:
    return pa.array(list(words), pa.large_string())
