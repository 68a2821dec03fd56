"""Choosing the format of each column from evidence about all of its rows."""

import re
import warnings
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from decimal import Decimal
from itertools import islice
from numbers import Integral
from typing import Any, Self

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from ensemble_core.data.columns.cells import Cells
from ensemble_core.data.columns.formats import MAX_LEVELS, ColumnFormat, are_identifiers, differ
from ensemble_core.data.columns.parsing import (
    ALWAYS_MISSING,
    DECIMAL_MARKS,
    ISO_DATE,
    MISSING_NUMBER,
    as_text,
    count_with_comma,
    matches,
    null_out,
    parse_dates,
)
from ensemble_core.runtime.arrays import Array

FEW_VALUES = 10  # With no more values than this, a column may well hold codes such as 4G or 3+.
MAX_EXAMPLES = 1_000
EXACT_INTEGERS = 2**53  # From here on, floats cannot tell all whole numbers apart.
_TYPED_EXAMPLES = 64
_ONLY_DECIMAL = re.compile(r"-?0\.\d+|-?\d+\.(\d\d?|\d{4,})")

MIN_READABLE_SHARE = 0.9  # With this share of numbers or dates, the rest of a column are mistakes.
_ISO_START = re.compile(r"\d{4}")


@dataclass(frozen=True)
class Evidence:
    """Counts and examples from one column. Batches can be merged, in bounded memory.

    Attributes
    ----------
    n_filled : int
        The number of cells that are not missing.
    n_read : Counter
        How many cells can be read in each way: ("number", decimal mark, unit),
        ("date", day_first) or ("time",).
    seen : frozenset of str
        Which of these occur: "text"; "marker", a word for missing that could be a category;
        "percent" cells; "comma"; zero-"padded" digits; an "ambiguous" number or date; and the
        "category" dtype.
    lengths : tuple of int
        Up to two different lengths of the text.
    values, words, long : tuple
        The first distinct values; those that cannot be read in any way; and the whole numbers
        that may be too long for a float.
    orders : frozenset of tuple
        The levels of each categorical dtype, or () for one that has no order.
    """

    n_filled: int = 0
    n_read: Counter[tuple[Any, ...]] = field(default_factory=Counter)
    seen: frozenset[str] = frozenset()
    lengths: tuple[int, ...] = ()
    values: tuple[Any, ...] = ()
    words: tuple[Any, ...] = ()
    long: tuple[int, ...] = ()
    orders: frozenset[tuple[str, ...]] = frozenset()

    @classmethod
    def of(cls, cells: Cells, *, is_kind_known: bool = False) -> Self:
        """Inspect every cell. If the kind is known, only find out how the values are written."""
        column = cells.column
        if isinstance(column.dtype, pd.CategoricalDtype) and not is_kind_known:
            return cls._of_categorical(column)
        if cells.typed_column:
            return cls._of_typed(column, *cells.typed_column)
        if cells.plain_numbers is not None and (quick := cls._of_plain(cells, is_kind_known)):
            return quick
        return cls._of_any(cells)

    @classmethod
    def _of_categorical(cls, column: Any) -> Self:
        levels, is_ordered = column.dtype.categories, column.dtype.ordered
        is_scale = is_ordered and levels.dtype.kind in "iuf" and levels.is_monotonic_increasing
        if is_scale or _are_dates_or_times(levels):
            return cls.of(Cells(column.astype(object)))
        if not (n_filled := int(column.count())):  # Like blank text, it leaves the kind open.
            return cls(seen=frozenset({"text"}))
        orders = frozenset({tuple(map(as_text, levels)) if is_ordered else ()})
        return cls(n_filled, seen=frozenset({"category"}), orders=orders)

    @classmethod
    def _of_typed(cls, column: Any, kind: str, values: Array) -> Self:
        n_filled = int(np.count_nonzero(values == values))
        ways: dict[str, list[tuple[Any, ...]]] = {
            "number": [("number", mark, "") for mark in DECIMAL_MARKS],
            "date": [("date", True), ("date", False)],
            "time": [("time",)],
        }
        head = (values if kind == "number" else column.array)[:_TYPED_EXAMPLES]
        head = head[~np.isnan(values[:_TYPED_EXAMPLES])]
        long: tuple[int, ...] = ()
        if kind == "number" and column.dtype.kind not in "bf" and has_long_integers(values):
            is_long = (values >= EXACT_INTEGERS) | (values <= -EXACT_INTEGERS)
            long = _exact_integers(column[is_long].unique()[: MAX_LEVELS + 1].tolist())
        n_read = Counter(dict.fromkeys(ways[kind], n_filled))
        return cls(n_filled, n_read, values=tuple(dict.fromkeys(head.tolist())), long=long)

    @classmethod
    def _of_plain(cls, cells: Cells, is_kind_known: bool) -> Self | None:
        """A fast `_of_any` for text of plain numbers. It returns None where it cannot decide."""
        text, values = cells.all_text, np.asarray(cells.plain_numbers)
        is_filled = values == values
        n_filled = n_by_comma = int(np.count_nonzero(is_filled))
        seen = {"text"}
        if any(_ONLY_DECIMAL.fullmatch(cell or "") for cell in text[:10].to_pylist()):
            n_by_comma = min(int(np.count_nonzero(np.floor(values) == values)), n_filled - 1)
        elif cells.has_points:
            dotted = text.filter(pc.and_(pc.match_substring(text, "."), pa.array(is_filled)))
            n_ambiguous = count_with_comma(dotted)
            n_by_comma -= len(dotted) - n_ambiguous
            seen |= {"ambiguous"} if n_ambiguous else set()
        n_read = Counter({("number", ".", ""): n_filled, ("number", ",", ""): n_by_comma})
        if is_kind_known:
            return cls(n_filled, n_read, frozenset(seen))
        if not n_filled or has_long_integers(values):
            return None
        examples = pd.unique(values[: 4 * MAX_EXAMPLES])
        if len(examples) <= MAX_EXAMPLES and len(values) > 4 * MAX_EXAMPLES:
            examples = pd.unique(values)
        examples = examples[examples == examples][:MAX_EXAMPLES]
        lengths = _lengths(text if n_filled == len(text) else null_out(text, MISSING_NUMBER))
        if len(examples) <= FEW_VALUES or len(lengths) == 1:  # Leading zeros may mean codes.
            digits = text.filter(pc.and_(pc.starts_with(text, "0"), pc.ascii_is_decimal(text)))
            if max(_lengths(digits), default=1) > 1:
                return None
        return cls(n_filled, n_read, frozenset(seen), lengths, tuple(examples.tolist()))

    @classmethod
    def _of_any(cls, cells: Cells) -> Self:
        counts, typed, text = cells.counts, cells.typed, cells.text
        by_decimal_mark, units = cells.amounts
        is_percent = ~np.isnan(typed["percent"])
        is_number = ~np.isnan(typed["number"]) | is_percent
        is_word = cells.is_filled.copy()
        n_read = Counter[tuple[Any, ...]]()
        for mark, values in by_decimal_mark.items():
            if (is_read := ~np.isnan(values) | is_number).any():
                codes, found = pd.factorize(np.where(is_percent, "%", units)[is_read])
                for unit, total in zip(found, np.bincount(codes, counts[is_read]), strict=True):
                    n_read["number", mark, unit] = int(total)
                is_word &= ~is_read
        others = {("date", order): seconds for order, seconds in cells.dates.items()}
        for way, values in [*others.items(), (("time",), cells.times)]:
            n_read[way] = int(counts[~np.isnan(values)].sum())
            is_word &= np.isnan(values)
        seen = {
            "text": cells.all_text is not None or cells.stripped.null_count < len(text),
            "marker": null_out(cells.stripped, ALWAYS_MISSING).null_count < text.null_count,
            "percent": is_percent.any(),
            "comma": pc.match_substring(text, ",").true_count,
            "padded": matches(text, r"^0\d+$").any(),
            "ambiguous": differ(*by_decimal_mark.values()).any()
            or differ(*cells.dates.values()).any(),
        }
        is_long = matches(text, r"^[-+]?\d{16,300}$") | (np.abs(typed["number"]) >= EXACT_INTEGERS)
        return cls(
            int(counts[cells.is_filled].sum()),
            n_read,
            frozenset(name for name, is_seen in seen.items() if is_seen),
            _lengths(text),
            tuple(cells.some_values(np.flatnonzero(cells.is_filled)[:MAX_EXAMPLES])),
            tuple(cells.some_values(np.flatnonzero(is_word)[:MAX_EXAMPLES])),
            _exact_integers(cells.some_values(np.flatnonzero(is_long)[: MAX_LEVELS + 1])),
        )

    def merge(self, later: Self) -> Self:
        """Return the evidence of these rows and some later ones."""
        if self == _NO_EVIDENCE:
            return later
        return type(self)(
            self.n_filled + later.n_filled,
            self.n_read + later.n_read,
            self.seen | later.seen,
            _first_distinct(self.lengths, later.lengths, 2),
            _first_distinct(self.values, later.values, MAX_EXAMPLES),
            _first_distinct(self.words, later.words, MAX_EXAMPLES),
            _first_distinct(self.long, later.long, MAX_LEVELS + 1),
            self.orders | later.orders,
        )

    @property
    def is_mixed(self) -> bool:
        """Whether some cells can be read as one kind and some as another."""
        return len({way[0] for way, n_cells in self.n_read.items() if n_cells}) > 1

    @property
    def is_empty(self) -> bool:
        return not self.n_filled and "marker" not in self.seen


_NO_EVIDENCE = Evidence()


def has_long_integers(values: Array) -> bool:
    """Return whether some numbers are so large that floats may have merged them."""
    if not values.size:
        return False
    least, most = np.fmin.reduce(values, axis=None), np.fmax.reduce(values, axis=None)
    return bool(most >= EXACT_INTEGERS or least <= -EXACT_INTEGERS)


def _are_dates_or_times(levels: Any) -> bool:
    if not len(levels) or levels.dtype.kind in "biuf":
        return False
    if isinstance(levels[0], str) and not ISO_DATE.fullmatch(levels[0]):
        return False
    cells = Cells(pd.Series(levels))
    if cells.typed_column:
        return cells.typed_column[0] != "number"
    return not all(np.isnan(v[cells.is_filled]).any() for v in (cells.dates[True], cells.times))


def _lengths(text: Any) -> tuple[int, ...]:
    extremes = pc.min_max(pc.binary_length(text)).as_py()
    return tuple(set(extremes.values()) - {None})


def _exact_integers(values: list[Any]) -> tuple[int, ...]:
    exact = (v for v in values if isinstance(v, str | Integral | Decimal))
    return tuple({int(v): None for v in exact if not isinstance(v, Decimal) or v.is_finite()})


def _first_distinct(
    earlier: tuple[Any, ...], later: tuple[Any, ...], limit: int
) -> tuple[Any, ...]:
    if len(earlier) >= limit or not later:
        return earlier
    return tuple(islice(dict.fromkeys(earlier + later), limit))


@dataclass(frozen=True)
class Notation:
    """What is known about a table's notation, apart from the columns being read."""

    decimal: str | None = None  # As the user gave it.
    day_first: bool | None = None  # As the user gave it.
    other_decimal: str | None = None  # The decimal mark that other cells of the file use.
    separator: str | None = None  # The file's separator; "" in a workbook, None in a typed table.


def choose_formats(
    evidence: Mapping[Any, Evidence],
    notation: Notation | None = None,
    known: Mapping[Any, ColumnFormat] | None = None,
) -> dict[Any, ColumnFormat]:
    """Return the format of each column.

    A column in `known` keeps its kind and unit. It also keeps its decimal mark and its order of
    day and month, unless the evidence contradicts them.
    """
    notation, known = notation or Notation(), known or {}
    formats = {name: known.get(name) or _choose_kind(seen) for name, seen in evidence.items()}
    shown = {
        name: _best_decimal_mark(evidence[name], fmt.unit)
        for name, fmt in formats.items()
        if fmt.kind == "number"
    }
    # A column that does not show its decimal mark follows the others, if they agree.
    candidates = set(shown.values()) - {None} or {notation.other_decimal}
    common = notation.decimal or (candidates.pop() if len(candidates) == 1 else None)
    for name, fmt in formats.items():
        if fmt.kind == "number" and "text" in evidence[name].seen:
            mark = (
                shown[name] or common or _likely_decimal_mark(evidence[name], notation, fmt.decimal)
            )
            formats[name] = replace(fmt, decimal=mark)
        elif fmt.kind == "date":
            choices = (_best_day_first(evidence[name]), notation.day_first, fmt.day_first)
            day_first = next((choice for choice in choices if choice is not None), None)
            formats[name] = replace(fmt, day_first=day_first)
    return formats


def warn_of_merged(
    evidence: Mapping[Any, Evidence],
    formats: Mapping[Any, ColumnFormat],
    names: list[Any] | None = None,
) -> None:
    """Warn of columns whose integers are too long for floats, and too many to be categories.

    `names` gives the names of the columns if the mappings are keyed by position.
    """
    for key, fmt in formats.items():
        if fmt.kind == "number" and key in evidence and _merge_as_floats(evidence[key]):
            name = key if names is None else names[key]
            warnings.warn(
                f"Column {name!r} has whole numbers of more than 15 digits, and some that differ "
                "are read as the same. Leave it out if they are keys; else subtract the smallest.",
                stacklevel=2,
            )


def read_as_in_training(column: Any, known: ColumnFormat) -> Array:
    """Read a column as numbers in the format that it had in training, whatever its dtype is now."""
    cells = Cells(column)
    if cells.typed_column or known.kind == "ordered":
        return known.read(cells, basis="training")
    if known.kind == "number" and known.decimal != "," and cells.plain_numbers is not None:
        return cells.plain_numbers
    if known.kind == "date" and _starts_with_iso(column):
        seconds = parse_dates(column.astype("string"))
        if np.isnan(seconds).sum() == column.isna().sum():
            return seconds
    evidence = {column.name: Evidence.of(cells, is_kind_known=True)}
    (fmt,) = choose_formats(evidence, known={column.name: known}).values()
    return fmt.read(cells, basis="training")


def _starts_with_iso(column: Any) -> bool:
    first = column.iloc[0]
    if not isinstance(first, str):
        first = column.iloc[column.notna().to_numpy().argmax()]
    return isinstance(first, str) and bool(_ISO_START.match(first))


def _choose_kind(evidence: Evidence) -> ColumnFormat:
    """Choose a column's format, apart from the notation that other columns may help to decide."""
    was_text = "text" in evidence.seen
    if "category" in evidence.seen:
        order = () if evidence.values else _common_order(evidence.orders)
        ranks = tuple(map(float, range(len(order))))
        return ColumnFormat("ordered" if order else "category", order=order, ranks=ranks)
    is_few = len(evidence.values) <= FEW_VALUES
    # Leading zeros are part of the values, as in postcodes, unless they look like a typo.
    are_codes = "padded" in evidence.seen and (is_few or len(evidence.lengths) == 1)
    text = ColumnFormat("text", was_text=True)
    if are_codes or (was_text and not evidence.n_filled):
        return text
    number, day_first = number_format(evidence), _best_day_first(evidence)
    n_read = {
        number: _n_numbers(evidence, number.decimal or ".", number.unit),
        ColumnFormat("date", day_first=day_first): evidence.n_read["date", day_first is not False],
        ColumnFormat("time"): evidence.n_read["time",],
    }
    best = max(n_read, key=n_read.__getitem__)
    # A few unreadable cells do not make the column text: reading it will report where they are.
    if n_read[best] < evidence.n_filled and not _are_mistakes(evidence, best, n_read[best]):
        return text
    if best.kind == "number" and _merge_as_floats(evidence):
        n_long = len(evidence.long)
        if n_long <= MAX_LEVELS and not are_identifiers(n_long, evidence.n_filled):
            return text
    return replace(best, was_text=was_text)


def _merge_as_floats(evidence: Evidence) -> bool:
    return len(set(map(float, evidence.long))) < len(evidence.long)


def _common_order(orders: frozenset[tuple[str, ...]]) -> tuple[str, ...]:
    """Return the order that holds all the others, if there is one."""
    longest = max(orders, key=len)
    for order in orders:
        rest = iter(longest)
        if not order or not all(level in rest for level in order):
            return ()
    return longest


def number_format(evidence: Evidence) -> ColumnFormat:
    """Return the format in which most cells of a column are numbers."""
    totals = Counter[str]()
    for way, n_cells in evidence.n_read.items():
        if way[0] == "number":
            totals[way[2]] = max(totals[way[2]], n_cells)
    unit = max(sorted(totals), key=totals.__getitem__, default="")
    unit = "" if unit.isalpha() and len(evidence.values) <= FEW_VALUES else unit
    is_fraction = unit == "%" and "percent" in evidence.seen
    return ColumnFormat("number", _best_decimal_mark(evidence, unit), unit, is_fraction)


def _n_numbers(evidence: Evidence, mark: str, unit: str) -> int:
    # A spreadsheet may show only some cells of a column as percentages.
    units = {unit, "", "%" if "percent" in evidence.seen else ""}
    return sum(evidence.n_read["number", mark, accepted] for accepted in units)


def _best_decimal_mark(evidence: Evidence, unit: str) -> str | None:
    point, comma = (_n_numbers(evidence, mark, unit) for mark in DECIMAL_MARKS)
    return None if point == comma else "." if point > comma else ","


def _best_day_first(evidence: Evidence) -> bool | None:
    day, month = evidence.n_read["date", True], evidence.n_read["date", False]
    return None if day == month else day > month


def _likely_decimal_mark(evidence: Evidence, notation: Notation, earlier: str | None) -> str | None:
    """Return the mark by which to read 1,234 or 1.234, unless that would be a guess."""
    has_comma = "comma" in evidence.seen
    if "ambiguous" not in evidence.seen:
        return earlier
    if notation.separator is None:
        return earlier or "."
    if notation.separator == ",":
        return (has_comma and earlier) or "."
    # Semicolons are the separator of places that write decimal commas.
    return earlier or (None if has_comma or notation.separator == ";" else ".")


def _are_mistakes(evidence: Evidence, best: ColumnFormat, n_read: int) -> bool:
    """Return whether the unreadable cells are few, among the rows or among the distinct values."""
    if n_read <= FEW_VALUES:
        return False
    examples = Cells(pd.Series([*evidence.values, *evidence.words], dtype=object))
    is_read = ~np.isnan(best.read_distinct(examples))
    shares = is_read.mean(), n_read / evidence.n_filled
    return bool(is_read.sum() > FEW_VALUES and max(shares) >= MIN_READABLE_SHARE)
