"""Numbers as people write them: 1,234.5 or 1.234,5 or (12) or $5 or 70 kg, and true and false."""

from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ensemble_core.data.columns.text import matches
from ensemble_core.runtime.arrays import Array

MARKS = (".", ",")

_GROUPED = r"^-?(?:[1-9]\d{{0,2}}(?:[{0} ']\d{{3}})+|\d*)(?:[{1}]\d*)?(?:[eE][-+]?\d+)?$"
_DIGITS = {".": _GROUPED.format(",", "."), ",": _GROUPED.format(".", ",")}
_START = r"^[-+($€£¥ .,]*\d"
_AMOUNT = (
    r"^(?P<sign>[-+(]?)(?P<before>[$€£¥]?) ?(?P<inner>-?)(?P<digits>[.,]?\d(?:[\d.,' ]*\d)?\.?"
    r"(?:[eE][-+]?\d+)?)(?P<close>[-)]?) ?(?P<after>(?:[%$€£¥°\pL][\pL/]{0,7}[23]?)?)$"
)
_WORDS = {"true": 1, "false": 0, "inf": np.inf, "-inf": -np.inf}
_WORDS |= {"infinity": np.inf, "-infinity": -np.inf}


class Amounts(NamedTuple):
    """Some text read as numbers.

    Attributes:
        by_mark: The values under each decimal mark; NaN for what is no number then.
        units: What is written beside each number, or "".
    """

    by_mark: dict[str, Array]
    units: Array


def read_amounts(text: Any) -> Amounts:
    """Read Arrow text in every way that it could be meant."""
    if pc.string_is_ascii(text).false_count:
        text = pc.replace_substring(pc.utf8_normalize(text, "NFKC"), "\N{MINUS SIGN}", "-")
    word = pc.index_in(pc.ascii_lower(text), pa.array(list(_WORDS), text.type)).fill_null(-1)
    values = np.array([*_WORDS.values(), np.nan]).take(np.asarray(word))
    amounts = Amounts({mark: values.copy() for mark in MARKS}, np.full(len(text), "", object))
    if (is_likely := matches(text, _START)).any():
        parts = pc.extract_regex(text.filter(pa.array(is_likely)), _AMOUNT)
        sign, before, inner, digits, close, after = (p.cast(pa.string()) for p in parts.flatten())
        signs = pc.binary_join_element_wise(sign, inner, close, "")
        factors = np.where(matches(signs, r"[-(]"), -1.0, 1.0)
        factors[~matches(signs, r"^([-+]?|\(\))$")] = np.nan
        units = pc.binary_join_element_wise(before, after, "").fill_null("")
        amounts.units[is_likely] = np.asarray(units)
        for mark in MARKS:
            amounts.by_mark[mark][is_likely] = factors * _magnitudes(digits, mark)
    return amounts


def shown_mark(text: Any) -> str | None:
    """Return the decimal mark, if some cells can be numbers only with it and none without."""
    point, comma = (matches(text, _DIGITS[mark]) & matches(text, r"\d$") for mark in MARKS)
    if (has_point := (point & ~comma).any()) == (comma & ~point).any():
        return None
    return "." if has_point else ","


def count_with_comma(text: Any) -> int:
    """Count the cells of plain numbers that could also be written with a decimal comma."""
    return int(matches(text, _DIGITS[","]).sum())


def _magnitudes(digits: Any, mark: str) -> Array:
    valid = pc.if_else(matches(digits, _DIGITS[mark]), digits, None)
    bare = pc.replace_substring_regex(valid, rf"[^\d{mark}eE+-]", "")
    return np.asarray(pc.replace_substring(bare, ",", ".").cast(pa.float64()))
