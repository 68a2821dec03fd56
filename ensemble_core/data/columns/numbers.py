"""Numbers as people write them: 1,234.5 or 1.234,5 or (12) or $5 or 70 kg, and true and false."""

import unicodedata
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from ensemble_core.data.columns.cells import MISSING, Cells, matches, most_complete
from ensemble_core.runtime.arrays import Array

FEW_VALUES = 10  # With no more values than this, a column may well hold codes such as 4G or 3+.
_PROBED_CELLS = 100

_GROUPED = r"^-?(?:[1-9]\d{{0,2}}(?:[{0} ']\d{{3}})+|\d*)(?:[{1}]\d*)?(?:[eE][-+]?\d+)?$"
_DIGITS = {".": _GROUPED.format(",", "."), ",": _GROUPED.format(".", ",")}
_AMOUNT = (
    r"^(?P<sign>[-+(]?)(?P<before>[$€£¥]?) ?(?P<inner>-?)(?P<digits>[.,]?\d(?:[\d.,' ]*\d)?\.?"
    r"(?:[eE][-+]?\d+)?)(?P<close>[-)]?) ?(?P<after>(?:[%$€£¥°\pL][\pL/]{0,7}[23]?)?)$"
)
_WORDS = {"true": 1, "false": 0, "inf": np.inf, "-inf": -np.inf}
_WORDS |= {"infinity": np.inf, "-infinity": -np.inf}


@dataclass
class Numbers:
    """Reads the numbers of one file.

    Attributes:
        decimal: The decimal mark that the user gave, or that the file's numbers prove.
        earlier_decimal: That of the training file.
        separator: What separates the file's cells; it hints at the decimal mark.
        units: The unit that is written beside the numbers of some columns.
    """

    decimal: str | None = None
    earlier_decimal: str | None = None
    separator: str = ""
    units: dict[str, str] = field(default_factory=dict)

    def notice_decimal(self, text: Any) -> None:
        """Take the decimal mark from cells of any columns, if they agree on one."""
        point, comma = (matches(text, _DIGITS[mark]) & matches(text, r"\d$") for mark in ".,")
        if (has_point := (point & ~comma).any()) != (comma & ~point).any():
            self.decimal = "." if has_point else ","

    def read_plain(self, cells: Cells) -> Array | None:
        """Return floats if every cell is missing or a number as programs write it."""
        if self._likely_decimal(has_comma=False) != "." and matches(cells.text, r"\.").any():
            return None
        spread = np.arange(0, len(cells.text), len(cells.text) // _PROBED_CELLS + 1)
        sample = replace(cells, text=cells.text.take(spread))
        for markers in (frozenset(), MISSING):  # Looking for them costs as much as the cast.
            with suppress(pa.ArrowInvalid):
                sample.without(markers).text.cast(pa.float64())  # A cast is slow to fail.
                return np.asarray(cells.without(markers).text.cast(pa.float64()))
        return None

    def read(self, cells: Cells, *, may_find_unit: bool) -> Array:
        """Return floats, with NaN for what is no number."""
        rows, distinct = cells.distinct
        plain = [unicodedata.normalize("NFKC", cell) for cell in distinct.to_pylist()]
        values = np.array([_WORDS.get(cell.lower(), np.nan) for cell in plain])
        text = pc.replace_substring(pa.array(plain, pa.string()), "\N{MINUS SIGN}", "-")
        if (amounts := pc.extract_regex(text, _AMOUNT)).null_count < len(text):
            values = np.fmax(values, self._amounts(cells, amounts, rows, may_find_unit))
        return np.append(values, np.nan).take(rows)

    def _amounts(self, cells: Cells, amounts: Any, rows: Array, may_find_unit: bool) -> Array:
        sign, before, inner, digits, close, after = amounts.flatten()
        units = np.asarray(pc.binary_join_element_wise(before, after, "").fill_null(""))
        unit = self.units.get(cells.name, "")
        if may_find_unit:
            unit = pd.Series(units[rows[rows >= 0]]).mode()[0]
            unit = "" if unit.isalpha() and len(units) <= FEW_VALUES else unit
        signs = pc.binary_join_element_wise(sign, inner, close, "")
        is_plain = matches(signs, r"^([-+]?|\(\))$") & ((units == unit) | (units == ""))
        values = self._magnitudes(cells, pc.if_else(is_plain, digits, None), rows)
        if unit and is_plain.all():
            self.units[cells.name] = unit
        return np.where(matches(signs, r"[-(]"), -values, values)

    def _magnitudes(self, cells: Cells, digits: Any, rows: Array) -> Array:
        readings = {mark: _parse(digits, mark) for mark in ".,"}
        if len(best := most_complete(readings)) == 1:
            return readings[best[0]]
        is_twofold = (readings["."] != readings[","]) & ~np.isnan(readings["."])
        mark = self._likely_decimal(has_comma=bool(matches(digits, ",").any()))
        if mark is None and is_twofold.any() and not np.isnan(readings["."]).any():
            problem = "which may mean thousands or decimals. Pass --decimal . or --decimal ,"
            raise cells.refuse(np.append(is_twofold, False)[rows], problem)
        return readings[mark or "."]

    def _likely_decimal(self, has_comma: bool) -> str | None:
        """Return the mark by which to read 1,234 or 1.234, unless that would be a guess."""
        if self.decimal:
            return self.decimal
        if self.separator == ",":
            return (has_comma and self.earlier_decimal) or "."
        # Semicolons are the separator of places that write decimal commas.
        return self.earlier_decimal or (None if has_comma or self.separator == ";" else ".")


def _parse(digits: Any, mark: str) -> Array:
    valid = pc.if_else(matches(digits, _DIGITS[mark]), digits, None)
    bare = pc.replace_substring_regex(valid, rf"[^\d{mark}eE+-]", "")
    return np.asarray(pc.replace_substring(bare, ",", ".").cast(pa.float64()))
