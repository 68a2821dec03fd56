"""What some rows show of a column's kind. It adds up over batches, in bounded memory.

Choosing each column's format from the evidence of all its rows.
"""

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
    ISO_DATE,
    MARKS,
    MISSING,
    NO_WORD,
    as_text,
    count_with_comma,
    matches,
    parse_dates,
    without,
)
from ensemble_core.runtime.arrays import Array

FEW_VALUES = 10  # With no more values than this, a column may well hold codes such as 4G or 3+.
MAX_EXAMPLES = 1_000
EXACT_INTEGERS = 2**53  # From here on, floats cannot tell all whole numbers apart.
_TYPED_EXAMPLES = 64
_ONLY_DECIMAL = re.compile(r"-?0\.\d+|-?\d+\.(\d\d?|\d{4,})")

MOSTLY = 0.9  # With this share of numbers or dates, the rest of a column are mistakes.
_ISO_START = re.compile(r"\d{4}")


@dataclass(frozen=True)
class Evidence:
    """Counts and examples from one column.

    Attributes:
        n_filled: How many cells are not missing.
        n_read: How many could be read in each way: ("number", mark, unit), ("date", day_first)
            or ("time",).
        seen: Which of these there were: "text"; "marker", a word for missing that could be a
            category; "percent" cells; "comma"; "padded" digits; an "ambiguous" number or date;
            a "category" type.
        lengths: Two of the lengths of the text, if it has more than one.
        values: The first distinct values.
        words: The first distinct values that cannot be read in any way.
        long: The first distinct whole numbers that may be too long for a float.
        orders: The levels of each categorical type; () for one without an order.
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
        """Look at every cell. If the kind is known, only how it is written is of interest."""
        column = cells.column
        if isinstance(column.dtype, pd.CategoricalDtype) and not is_kind_known:
            return cls._of_categorical(column)
        if cells.stored:
            return cls._of_typed(column, *cells.stored)
        if cells.plain is not None and (quick := cls._of_plain(cells, is_kind_known)):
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
            "number": [("number", mark, "") for mark in MARKS],
            "date": [("date", True), ("date", False)],
            "time": [("time",)],
        }
        head = (values if kind == "number" else column.array)[:_TYPED_EXAMPLES]
        head = head[~np.isnan(values[:_TYPED_EXAMPLES])]
        long: tuple[int, ...] = ()
        if kind == "number" and column.dtype.kind not in "bf" and has_long(values):
            is_long = (values >= EXACT_INTEGERS) | (values <= -EXACT_INTEGERS)
            long = _whole(column[is_long].unique()[: MAX_LEVELS + 1].tolist())
        n_read = Counter(dict.fromkeys(ways[kind], n_filled))
        return cls(n_filled, n_read, values=tuple(dict.fromkeys(head.tolist())), long=long)

    @classmethod
    def _of_plain(cls, cells: Cells, is_kind_known: bool) -> Self | None:
        """Return what `_of_any` would, more quickly; None where that takes a closer look."""
        text, values = cells.all_text, np.asarray(cells.plain)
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
        if not n_filled or has_long(values):
            return None
        examples = pd.unique(values[: 4 * MAX_EXAMPLES])
        if len(examples) <= MAX_EXAMPLES and len(values) > 4 * MAX_EXAMPLES:
            examples = pd.unique(values)
        examples = examples[examples == examples][:MAX_EXAMPLES]
        lengths = _lengths(text if n_filled == len(text) else without(text, MISSING))
        if len(examples) <= FEW_VALUES or len(lengths) == 1:  # Otherwise zeros make no codes.
            digits = text.filter(pc.and_(pc.starts_with(text, "0"), pc.ascii_is_decimal(text)))
            if max(_lengths(digits), default=1) > 1:
                return None
        return cls(n_filled, n_read, frozenset(seen), lengths, tuple(examples.tolist()))

    @classmethod
    def _of_any(cls, cells: Cells) -> Self:
        counts, typed, text = cells.counts, cells.typed, cells.text
        by_mark, units = cells.amounts
        is_percent = ~np.isnan(typed["percent"])
        is_number = ~np.isnan(typed["number"]) | is_percent
        is_word = cells.is_filled.copy()
        n_read = Counter[tuple[Any, ...]]()
        for mark, values in by_mark.items():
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
            "marker": without(cells.stripped, NO_WORD).null_count < text.null_count,
            "percent": is_percent.any(),
            "comma": pc.match_substring(text, ",").true_count,
            "padded": matches(text, r"^0\d+$").any(),
            "ambiguous": differ(*by_mark.values()).any() or differ(*cells.dates.values()).any(),
        }
        is_long = matches(text, r"^[-+]?\d{16,300}$") | (np.abs(typed["number"]) >= EXACT_INTEGERS)
        return cls(
            int(counts[cells.is_filled].sum()),
            n_read,
            frozenset(name for name, is_seen in seen.items() if is_seen),
            _lengths(text),
            tuple(cells.some_values(np.flatnonzero(cells.is_filled)[:MAX_EXAMPLES])),
            tuple(cells.some_values(np.flatnonzero(is_word)[:MAX_EXAMPLES])),
            _whole(cells.some_values(np.flatnonzero(is_long)[: MAX_LEVELS + 1])),
        )

    def merge(self, later: Self) -> Self:
        """Return the evidence of these rows and some later ones."""
        if self == _NOTHING:
            return later
        return type(self)(
            self.n_filled + later.n_filled,
            self.n_read + later.n_read,
            self.seen | later.seen,
            _first(self.lengths, later.lengths, 2),
            _first(self.values, later.values, MAX_EXAMPLES),
            _first(self.words, later.words, MAX_EXAMPLES),
            _first(self.long, later.long, MAX_LEVELS + 1),
            self.orders | later.orders,
        )

    @property
    def is_mixed(self) -> bool:
        """Whether some cells can be read as one kind and some as another."""
        return len({way[0] for way, n_cells in self.n_read.items() if n_cells}) > 1

    @property
    def is_empty(self) -> bool:
        return not self.n_filled and "marker" not in self.seen


_NOTHING = Evidence()


def has_long(values: Array) -> bool:
    """Say whether some numbers are so large that floats may have merged them."""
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
    if cells.stored:
        return cells.stored[0] != "number"
    return not all(np.isnan(v[cells.is_filled]).any() for v in (cells.dates[True], cells.times))


def _lengths(text: Any) -> tuple[int, ...]:
    extremes = pc.min_max(pc.binary_length(text)).as_py()
    return tuple(set(extremes.values()) - {None})


def _whole(values: list[Any]) -> tuple[int, ...]:
    exact = (v for v in values if isinstance(v, str | Integral | Decimal))
    return tuple({int(v): None for v in exact if not isinstance(v, Decimal) or v.is_finite()})


def _first(earlier: tuple[Any, ...], later: tuple[Any, ...], limit: int) -> tuple[Any, ...]:
    if len(earlier) >= limit or not later:
        return earlier
    return tuple(islice(dict.fromkeys(earlier + later), limit))


@dataclass(frozen=True)
class Hints:
    """What is known of a table besides the cells of the columns that are read.

    Attributes:
        decimal, day_first: What the user said.
        other_decimal: The mark that cells elsewhere in the file show.
        separator: What separates a file's cells, "" in a workbook, or None for a typed table.
    """

    decimal: str | None = None
    day_first: bool | None = None
    other_decimal: str | None = None
    separator: str | None = None


def choose_formats(
    evidence: Mapping[Any, Evidence],
    hints: Hints | None = None,
    known: Mapping[Any, ColumnFormat] | None = None,
) -> dict[Any, ColumnFormat]:
    """Return the format of each column.

    A column in `known` keeps that kind and unit, and the rest unless these cells show otherwise.
    """
    hints, known = hints or Hints(), known or {}
    formats = {name: known.get(name) or _choose_kind(own) for name, own in evidence.items()}
    shown = {
        name: _best_mark(evidence[name], own.unit)
        for name, own in formats.items()
        if own.kind == "number"
    }
    marks = set(shown.values()) - {None}
    common = hints.decimal or (marks.pop() if len(marks) == 1 else None)
    common = common or (None if marks else hints.other_decimal)
    for name, own in formats.items():
        if own.kind == "number" and "text" in evidence[name].seen:
            mark = shown[name] or common or _likely_mark(evidence[name], hints, own.decimal)
            formats[name] = replace(own, decimal=mark)
        elif own.kind == "date":
            choices = (_best_order(evidence[name]), hints.day_first, own.day_first)
            day_first = next((choice for choice in choices if choice is not None), None)
            formats[name] = replace(own, day_first=day_first)
    return formats


def warn_of_merged(name: Any, evidence: Evidence, chosen: ColumnFormat) -> None:
    """Name a column whose values are too long for floats, and too many to be categories."""
    if chosen.kind == "number" and _floats_merge(evidence):
        warnings.warn(
            f"Column {name!r} has whole numbers of more than 15 digits, and some that differ are "
            "read as the same. Leave it out if they are keys; else subtract the smallest.",
            stacklevel=2,
        )


def read_again(column: Any, known: ColumnFormat) -> Array:
    """Return as numbers a column that had a known format in training, whatever its type is now."""
    cells = Cells(column)
    if cells.stored or known.kind == "ordered":
        return known.read(cells, basis="training")
    if known.kind == "number" and known.decimal != "," and cells.plain is not None:
        return cells.plain
    if known.kind == "date" and _starts_with_iso(column):
        seconds = parse_dates(column.astype("string"))
        if np.isnan(seconds).sum() == column.isna().sum():
            return seconds
    evidence = {column.name: Evidence.of(cells, is_kind_known=True)}
    (own,) = choose_formats(evidence, known={column.name: known}).values()
    return own.read(cells, basis="training")


def _starts_with_iso(column: Any) -> bool:
    first = column.iloc[0]
    if not isinstance(first, str):
        first = column.iloc[column.notna().to_numpy().argmax()]
    return isinstance(first, str) and bool(_ISO_START.match(first))


def _choose_kind(evidence: Evidence) -> ColumnFormat:
    """Return a format that lacks only what other columns may have to settle."""
    was_text = "text" in evidence.seen
    if "category" in evidence.seen:
        order = () if evidence.values else _common_order(evidence.orders)
        ranks = tuple(map(float, range(len(order))))
        return ColumnFormat("ordered" if order else "category", order=order, ranks=ranks)
    is_few = len(evidence.values) <= FEW_VALUES
    # Zeros in front belong to the values, as in postcodes, unless they look like a slip.
    are_codes = "padded" in evidence.seen and (is_few or len(evidence.lengths) == 1)
    text = ColumnFormat("text", was_text=True)
    if are_codes or (was_text and not evidence.n_filled):
        return text
    number, day_first = number_format(evidence), _best_order(evidence)
    n_read = {
        number: _n_numbers(evidence, number.decimal or ".", number.unit),
        ColumnFormat("date", day_first=day_first): evidence.n_read["date", day_first is not False],
        ColumnFormat("time"): evidence.n_read["time",],
    }
    best = max(n_read, key=n_read.__getitem__)
    # Reading will refuse the mistakes, with their place.
    if n_read[best] < evidence.n_filled and not _are_mistakes(evidence, best, n_read[best]):
        return text
    if best.kind == "number" and _floats_merge(evidence):
        n_long = len(evidence.long)
        if n_long <= MAX_LEVELS and not are_identifiers(n_long, evidence.n_filled):
            return text
    return replace(best, was_text=was_text)


def _floats_merge(evidence: Evidence) -> bool:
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
    return ColumnFormat("number", _best_mark(evidence, unit), unit, is_fraction)


def _n_numbers(evidence: Evidence, mark: str, unit: str) -> int:
    # A spreadsheet may show only some cells of a column as percentages.
    units = {unit, "", "%" if "percent" in evidence.seen else ""}
    return sum(evidence.n_read["number", mark, own] for own in units)


def _best_mark(evidence: Evidence, unit: str) -> str | None:
    point, comma = (_n_numbers(evidence, mark, unit) for mark in MARKS)
    return None if point == comma else "." if point > comma else ","


def _best_order(evidence: Evidence) -> bool | None:
    day, month = evidence.n_read["date", True], evidence.n_read["date", False]
    return None if day == month else day > month


def _likely_mark(evidence: Evidence, hints: Hints, earlier: str | None) -> str | None:
    """Return the mark by which to read 1,234 or 1.234, unless that would be a guess."""
    has_comma = "comma" in evidence.seen
    if "ambiguous" not in evidence.seen:
        return earlier
    if hints.separator is None:
        return earlier or "."
    if hints.separator == ",":
        return (has_comma and earlier) or "."
    # Semicolons are the separator of places that write decimal commas.
    return earlier or (None if has_comma or hints.separator == ";" else ".")


def _are_mistakes(evidence: Evidence, best: ColumnFormat, n_read: int) -> bool:
    """Say whether the unread cells are few, among the rows or among the distinct values."""
    if n_read <= FEW_VALUES:
        return False
    examples = Cells(pd.Series([*evidence.values, *evidence.words], dtype=object))
    is_read = ~np.isnan(best.read_distinct(examples))
    shares = is_read.mean(), n_read / evidence.n_filled
    return bool(is_read.sum() > FEW_VALUES and max(shares) >= MOSTLY)
