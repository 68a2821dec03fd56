"""What some rows show of a column's kind. It adds up over batches, in bounded memory."""

import re
from collections import Counter
from dataclasses import dataclass, field
from decimal import Decimal
from itertools import islice
from numbers import Integral
from typing import Any, Self

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from ensemble_core.data.columns.cells import Cells
from ensemble_core.data.columns.dates import ISO_DATE
from ensemble_core.data.columns.formats import differ
from ensemble_core.data.columns.levels import MAX_LEVELS
from ensemble_core.data.columns.numbers import MARKS, count_with_comma
from ensemble_core.data.columns.text import MISSING, NO_WORD, as_text, matches, without
from ensemble_core.runtime.arrays import Array

FEW_VALUES = 10  # With no more values than this, a column may well hold codes such as 4G or 3+.
MAX_EXAMPLES = 1_000
EXACT_INTEGERS = 2**53  # From here on, floats cannot tell all whole numbers apart.
_TYPED_EXAMPLES = 64
_ONLY_DECIMAL = re.compile(r"-?0\.\d+|-?\d+\.(\d\d?|\d{4,})")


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
