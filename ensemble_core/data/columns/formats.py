"""How a column is written. A model keeps this, and reads the column alike at prediction."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Literal, Self

import numpy as np
import pandas as pd

from ensemble_core.data.columns.cells import Cells
from ensemble_core.data.columns.levels import Levels
from ensemble_core.data.columns.text import as_text
from ensemble_core.runtime.arrays import Array
from ensemble_core.runtime.storable import storable

Kind = Literal["number", "date", "time", "ordered", "category", "text"]
Basis = Literal["inferred", "training", "role"]
_KEY = "ensemble_core.formats"


@storable(name="column_format")
@dataclass(frozen=True)
class ColumnFormat:
    """What a column holds, and what its text means.

    Attributes:
        kind: A "time" is a time of day or a duration. "text" is categories whose spelling is
            tidied, whereas a "category" has that type and is taken as it is.
        decimal: The decimal mark, if anything showed it.
        unit: What is written beside the numbers.
        is_fraction: Whether 80% is 0.8, as in a spreadsheet, and not 80.
        day_first: Whether 01/02/2024 is in February, if anything showed it.
        order: The levels of an "ordered" column, lowest first.
        ranks: The numbers that stand for them.
        was_text: Whether the table that the members saw had text in this column.
    """

    kind: Kind = "number"
    decimal: str | None = None
    unit: str = ""
    is_fraction: bool = False
    day_first: bool | None = None
    order: tuple[str, ...] = ()
    ranks: tuple[float, ...] = ()
    was_text: bool = False

    @property
    def is_categorical(self) -> bool:
        return self.kind in ("category", "text")

    @cached_property
    def levels(self) -> Levels:
        """Finds the ranks of an ordered column."""
        return Levels(np.array(self.order, object), self.ranks)

    def with_order_of(self, column: Any) -> Self:
        """Give the new levels of an ordered column ranks between those of their neighbours."""
        if not getattr(column.dtype, "ordered", False):
            return self
        order = list(map(as_text, column.dtype.categories))
        ranks = np.array([self.levels.find(level) for level in order])
        known = np.flatnonzero(~np.isnan(ranks))
        if len(known) in (0, len(order)) or (np.diff(ranks[known]) <= 0).any():
            return self
        places = np.arange(len(order))
        ranks = np.interp(places, known, ranks[known]) + places - places.clip(known[0], known[-1])
        new = {order[place]: float(ranks[place]) for place in np.setdiff1d(places, known)}
        by_rank = sorted((self.levels.codes | new).items(), key=lambda pair: pair[1])
        return replace(self, order=tuple(dict(by_rank)), ranks=tuple(dict(by_rank).values()))

    def read(self, cells: Cells, *, basis: Basis = "inferred") -> Array:
        """Return a column that is not categorical as numbers, or refuse a cell.

        `basis` says, for that message, why the column should have this kind.
        """
        if self.kind == "ordered":
            return self.with_order_of(cells.column).levels.encode(cells.column)
        if cells.stored and (cells.stored[0] == "date") == (self.kind == "date"):
            return cells.stored[1]
        is_plain = self.kind == "number" and cells.plain is not None
        if is_plain and (self.decimal == "." or not cells.has_points):
            return np.asarray(cells.plain)
        values = self.read_distinct(cells)
        if (is_bad := np.isnan(values) & cells.is_filled).any():
            if basis == "inferred":
                problem = (
                    f"but otherwise holds {self.kind}s. Correct or empty it, or say that the "
                    'column holds categories: --categorical, or astype("category") in Python.'
                )
                raise cells.refuse(is_bad, problem)
            wanted = f"{self.kind} in {self.unit}" if self.unit else self.kind
            problem = f"where a {wanted} is needed. Correct or empty it."
            raise cells.refuse(is_bad, problem, held=f"{self.kind}s" * (basis == "training"))
        self._refuse_ambiguous(cells)
        return cells.spread(values)

    def read_distinct(self, cells: Cells) -> Array:
        """Return the number for each distinct value, or NaN if it is none of this kind."""
        typed = cells.typed
        if self.kind == "date":
            return cells.dates[self.day_first is not False]
        if self.kind == "time":
            return np.asarray(np.fmax(cells.times, typed["number"]))
        by_mark, units = cells.amounts
        has_unit = units == self.unit
        values = np.where(has_unit | (units == ""), by_mark[self.decimal or "."], np.nan)
        percents = typed["percent"]
        if self.is_fraction:
            values[has_unit] /= 100
        elif self.unit == "%":
            percents = np.round(100 * percents, 12)
        return np.asarray(np.fmax.reduce([values, percents, typed["number"], typed["time"]]))

    def _refuse_ambiguous(self, cells: Cells) -> None:
        if self.kind == "number" and self.decimal is None:
            readings = list(cells.amounts.by_mark.values())
            problem = "which may mean thousands or decimals. Pass --decimal . or --decimal ,"
        elif self.kind == "date" and self.day_first is None:
            readings = list(cells.dates.values())
            problem = (
                "and no date there shows the order. Pass --day-first or --month-first, or use "
                "pandas.to_datetime in Python."
            )
        else:
            return
        if (is_ambiguous := differ(*readings)).any():
            raise cells.refuse(is_ambiguous, problem)

    def convert(self, cells: Cells, *, basis: Basis = "inferred") -> Any:
        """Return a column in the pandas type that suits this format."""
        column = cells.column
        if self.is_categorical or self.kind == "ordered":
            is_typed = isinstance(column.dtype, pd.CategoricalDtype)
            return column.array if is_typed else cells.as_categories()
        values = self.read(cells, basis=basis)
        if self.kind != "date":
            return values
        is_missing = np.isnan(values)
        ticks = np.round(np.where(is_missing, 0, values) * 1e6).astype("datetime64[us]")
        return np.where(is_missing, np.datetime64("NaT", "us"), ticks)


def differ(first: Array, second: Array) -> Array:
    """Return where two readings both succeed, with different values."""
    return np.asarray((first < second) | (first > second))


class _Attached(dict[Any, ColumnFormat]):
    def __deepcopy__(self, memo: Any) -> Self:  # Pandas copies `attrs` for every column taken.
        return self


def attach_formats(frame: Any, formats: dict[Any, ColumnFormat]) -> Any:
    """Let a converted DataFrame carry how its columns were written, so that a model learns it."""
    frame.attrs[_KEY] = _Attached(formats)
    return frame


def attached_formats(frame: Any) -> dict[Any, ColumnFormat]:
    """Return what `attach_formats` gave a DataFrame, or the one that it was taken from."""
    formats: dict[Any, ColumnFormat] = frame.attrs.get(_KEY, {})
    return formats
