"""What a column of text holds: numbers, dates or categories."""

import re
from dataclasses import replace
from typing import Any, Literal

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from ensemble_core.cli.console import say
from ensemble_core.cli.options import Format
from ensemble_core.cli.tables.cells import MISSING, NO_WORD, Cells, matches
from ensemble_core.cli.tables.dates import Dates
from ensemble_core.cli.tables.numbers import FEW_VALUES, Numbers
from ensemble_core.data.columns import meaning_of
from ensemble_core.runtime.arrays import Array

Kind = Literal["number", "date", "category", "text"]
_CODE = r"^([A-Z]{2,5}|0\d+)$"
_KEYWORD = re.compile(r"[^\W\d]{2}\D+|[Nn][Oo]\.?")  # Case matters in short codes and in keys.
MAX_KEYWORDS = 100
MOSTLY = 0.9  # With this share of numbers or dates, the rest of a column are mistakes.


class Notation:
    """Reads a file's cells, and remembers how they were written.

    What one block of a file proves holds for the next, and what the training file proved settles
    a later file that could be read in two ways.

    Attributes:
        levels: The categories that a model knows in some columns. None of them means missing.
    """

    def __init__(self, form: Format) -> None:
        self.numbers = Numbers(form.decimal and str(form.decimal))
        self.dates = Dates(form.day_first)
        self.levels: dict[str, Array] = {}

    def memory(self) -> dict[str, Any]:
        """Return what this file has proved, for the model file."""
        return {"decimal": self.numbers.decimal, **self._by_column()}

    def recall(self, memory: dict[str, Any], names: dict[str, str]) -> None:
        """Take up the training file's `memory`; `names` maps its columns to this file's."""
        self.numbers.earlier_decimal = memory["decimal"]
        for kind, known in self._by_column().items():
            known.update({names[n]: value for n, value in memory[kind].items() if n in names})

    def infer(self, cells: Cells, remedy: str | None = None) -> Any:
        """Return the values of a column whose kind is not known.

        `remedy` is the option that makes it categories, if not `--categorical`.
        """
        present = cells.without(MISSING)
        if _are_padded_codes(present.text):
            return self._categories(cells)
        for kind in ("number", "date"):
            values = self._parse(present, kind, may_find_unit=True)
            is_bad = pd.isna(values) & present.is_filled
            if not is_bad.any():
                return values
            if _are_mistakes(present, is_bad):
                option = remedy or f"--categorical {cells.name!r}"
                problem = f"but otherwise holds {kind}s. Correct or empty it, or pass {option}."
                raise cells.refuse(is_bad, problem)
        return self._categories(cells)

    def read(self, cells: Cells, kind: Kind, *, may_find_unit: bool = False) -> Any:
        """Return the values of a column whose kind is known."""
        if kind == "text":
            return cells.without(frozenset({""})).text.to_pandas().array
        if kind == "category":
            return self._categories(cells)
        cells = cells.without(MISSING)
        values = self._parse(cells, kind, may_find_unit)
        if (is_bad := pd.isna(values) & cells.is_filled).any():
            unit = self.numbers.units.get(cells.name)
            wanted = f"{kind} in {unit}" if unit else kind
            raise cells.refuse(is_bad, f"where a {wanted} is needed. Correct or empty it.")
        return values

    def _by_column(self) -> dict[str, dict[str, Any]]:
        return {"units": self.numbers.units, "days": self.dates.proven}

    def _parse(self, cells: Cells, kind: str, may_find_unit: bool) -> Array:
        if kind == "date":
            return self.dates.read(cells)
        return self.numbers.read(cells, may_find_unit=may_find_unit)

    def _categories(self, cells: Cells) -> Any:
        """Return a pandas Categorical. Among codes such as EU and AS, NA is one more code."""
        if cells.name in self.levels:
            markers = NO_WORD.difference(self.levels[cells.name])
        else:
            words = cells.without(NO_WORD).text.unique().drop_null()
            markers = NO_WORD - {"NA"} if matches(words, _CODE).all() else NO_WORD
        cells = cells.without(markers)
        cells = cells if cells.name in self.levels else with_one_spelling(cells)
        text = pc.replace_substring(cells.text, "\N{NO-BREAK SPACE}", " ")
        values = text.dictionary_encode().to_pandas().array
        return values.reorder_categories(values.categories.sort_values())


def with_one_spelling(cells: Cells) -> Cells:
    """In a column of few words, replace slips such as "Male" and "male." by the usual "male"."""
    rows, distinct = cells.distinct()
    if len(distinct) > MAX_KEYWORDS:
        return cells
    words, counts = distinct.to_pylist(), np.bincount(rows + 1)[1:]
    usual: dict[str | float, int] = {}
    targets = np.arange(len(words))
    for code in np.argsort(-counts, kind="stable"):
        if _KEYWORD.fullmatch(words[code]):
            targets[code] = usual.setdefault(meaning_of(words[code]), code)
    slips = [f"{words[old]!r} as {words[new]!r}" for old, new in enumerate(targets) if old != new]
    if not slips:
        return cells
    say(f"Column {cells.name!r}: Read {', '.join(slips)}.")
    return replace(cells, text=distinct.take(pa.array(targets[rows], mask=rows < 0)))


def _are_padded_codes(text: Any) -> bool:
    """Say whether zeros in front belong to the values, as in postcodes, and are no slip."""
    sample = text[:1000]
    digits = sample.filter(pc.and_(pc.starts_with(sample, "0"), pc.ascii_is_decimal(sample)))
    if not len(digits) or not matches(digits, "..").any():
        return False
    distinct = text.unique().drop_null()
    return len(distinct) <= FEW_VALUES or len(pc.binary_length(distinct).unique()) == 1


def _are_mistakes(cells: Cells, is_bad: Array) -> bool:
    """Say whether the unread cells are few, among the rows or among the distinct values."""
    is_read = cells.is_filled & ~is_bad
    n_read, n_bad = (len(cells.text.filter(pa.array(mask)).unique()) for mask in (is_read, is_bad))
    shares = n_read / (n_read + n_bad), is_read.sum() / np.sum(cells.is_filled)
    return n_read > FEW_VALUES and max(shares) >= MOSTLY
