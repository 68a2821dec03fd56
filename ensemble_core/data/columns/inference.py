"""Choosing each column's format from the evidence of all its rows."""

import re
import warnings
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from ensemble_core.data.columns.cells import Cells
from ensemble_core.data.columns.dates import parse
from ensemble_core.data.columns.evidence import FEW_VALUES, Evidence
from ensemble_core.data.columns.formats import ColumnFormat
from ensemble_core.data.columns.levels import MAX_LEVELS, are_identifiers
from ensemble_core.data.columns.numbers import MARKS
from ensemble_core.runtime.arrays import Array

MOSTLY = 0.9  # With this share of numbers or dates, the rest of a column are mistakes.
_ISO_START = re.compile(r"\d{4}")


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
        seconds = parse(column.astype("string"))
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
