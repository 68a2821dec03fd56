"""What a column of text holds: numbers, dates or categories."""

import re
from dataclasses import replace
from typing import Any, Literal

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from ensemble_core.data.columns.cells import MISSING, NO_WORD, Cells, matches
from ensemble_core.data.columns.dates import Dates
from ensemble_core.data.columns.levels import meaning_of
from ensemble_core.data.columns.numbers import FEW_VALUES, Numbers
from ensemble_core.files.options import Format
from ensemble_core.runtime.arrays import Array
from ensemble_core.runtime.notes import note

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

    def read_plain(self, cells: Cells, kind: Kind | None) -> Array | None:
        """Return the values of a column of plain numbers, else None. Threads may share this."""
        if kind == "number" or (kind is None and not _are_padded_codes(cells)):
            return self.numbers.read_plain(cells)
        return None

    def read(self, cells: Cells, kind: Kind | None, *, may_find_unit: bool = False) -> Any:
        """Return the values of a column. A kind of None is inferred."""
        if kind is None:
            return self.infer(cells, remedy=f"--categorical {cells.name!r}")
        if kind == "text":
            return cells.without(frozenset({""})).text.to_pandas().array
        if kind == "category":
            return self._categories(cells)
        if (values := self.read_plain(cells, kind)) is not None:
            return values
        cells = cells.without(MISSING)
        values = self._parse(cells, kind, may_find_unit)
        if (is_bad := pd.isna(values) & cells.is_filled).any():
            unit = self.numbers.units.get(cells.name)
            wanted = f"{kind} in {unit}" if unit else kind
            raise cells.refuse(is_bad, f"where a {wanted} is needed. Correct or empty it.")
        return values

    def infer(self, cells: Cells, remedy: str) -> Any:
        """Return numbers, dates or categories. `remedy` is the option that makes categories."""
        if _are_padded_codes(cells):
            return self._categories(cells)
        if (values := self.numbers.read_plain(cells)) is not None:
            return values
        present = cells.without(MISSING)
        for kind in ("number", "date"):
            values = self._parse(present, kind, may_find_unit=True)
            is_bad = pd.isna(values) & present.is_filled
            if not is_bad.any():
                return values
            if _are_mistakes(present, is_bad):
                problem = f"but otherwise holds {kind}s. Correct or empty it, or pass {remedy}."
                raise cells.refuse(is_bad, problem)
        return self._categories(cells)

    def _by_column(self) -> dict[str, dict[str, Any]]:
        return {"units": self.numbers.units, "days": self.dates.proven}

    def _parse(self, cells: Cells, kind: str, may_find_unit: bool) -> Array:
        if kind == "date":
            return self.dates.read(cells)
        return self.numbers.read(cells, may_find_unit=may_find_unit)

    def _categories(self, cells: Cells) -> Any:
        """Return a pandas Categorical. Among codes such as EU and AS, NA is one more code."""
        rows, distinct = cells.distinct
        words = replace(cells, text=distinct)
        if cells.name in self.levels:
            text = words.without(NO_WORD.difference(self.levels[cells.name])).text
        else:
            are_codes = matches(words.without(NO_WORD).text.drop_null(), _CODE).all()
            words = words.without(NO_WORD - {"NA"} if are_codes else NO_WORD)
            text = _usual_spellings(words, rows)
        text = pc.replace_substring(text, "\N{NO-BREAK SPACE}", " ")
        levels = text.drop_null().unique().sort()
        codes = np.append(pc.index_in(text, levels).fill_null(-1), -1)
        return pd.Categorical.from_codes(codes.take(rows), levels.to_pandas())


def with_one_spelling(cells: Cells) -> Any:
    """Return a column's text, with slips mended as they are in categories."""
    rows, distinct = cells.distinct
    return _usual_spellings(replace(cells, text=distinct), rows).take(pa.array(rows, mask=rows < 0))


def _usual_spellings(distinct: Cells, rows: Array) -> Any:
    """Among few words, replace slips such as "Male" and "male." by the commoner "male"."""
    if distinct.is_filled.sum() > MAX_KEYWORDS:
        return distinct.text
    words, counts = distinct.text.to_pylist(), np.bincount(rows + 1)[1:]
    usual: dict[str | float, int] = {}
    targets = np.arange(len(words))
    for code in np.argsort(-counts, kind="stable"):
        if _KEYWORD.fullmatch(words[code] or ""):
            targets[code] = usual.setdefault(meaning_of(words[code]), code)
    slips = [f"{words[old]!r} as {words[new]!r}" for old, new in enumerate(targets) if old != new]
    if slips:
        note(f"Column {distinct.name!r}: Read {', '.join(slips)}.")
    return distinct.text.take(targets)


def _are_padded_codes(cells: Cells) -> bool:
    """Say whether zeros in front belong to the values, as in postcodes, and are no slip."""
    sample = cells.text[:1000]
    digits = sample.filter(pc.ascii_is_decimal(sample))
    if not len(digits) or not matches(digits, "^0.").any():
        return False
    _, distinct = cells.without(MISSING).distinct
    return len(distinct) <= FEW_VALUES or len(pc.binary_length(distinct).unique()) == 1


def _are_mistakes(cells: Cells, is_bad: Array) -> bool:
    """Say whether the unread cells are few, among the rows or among the distinct values."""
    rows, distinct = cells.distinct
    is_read = cells.is_filled & ~is_bad
    n_read = np.count_nonzero(np.bincount(rows[is_read]))
    shares = n_read / len(distinct), is_read.sum() / np.sum(cells.is_filled)
    return bool(n_read > FEW_VALUES and max(shares) >= MOSTLY)
