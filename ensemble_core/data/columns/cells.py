"""A column split into its typed values and its text. Only the text is ever interpreted."""

import datetime
from contextlib import suppress
from dataclasses import dataclass
from decimal import Decimal
from functools import cached_property
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from pandas.api.types import infer_dtype

from ensemble_core.data.columns.parsing import (
    MISSING_NUMBER,
    Amounts,
    as_text,
    null_out,
    parse_dates,
    read_amounts,
    read_dates,
    read_times,
)
from ensemble_core.runtime.arrays import Array
from ensemble_core.runtime.errors import InputError

_NUMERIC = ("integer", "floating", "mixed-integer-float", "decimal", "boolean", "empty")
_PROBED_CELLS = 100
_EPOCH = datetime.datetime(1970, 1, 1, tzinfo=datetime.UTC)


@dataclass(frozen=True)
class Percent:
    """A number that a spreadsheet stores as 0.8 and shows as 80%."""

    fraction: float

    def __str__(self) -> str:
        return f"{100 * self.fraction:.15g}%"


class Cells:
    """Wraps a pandas Series, and caches each way of reading it.

    Most readings have one entry for each distinct value. `per_row` expands them to the rows.
    """

    def __init__(self, column: Any) -> None:
        if column.dtype.kind == "c":
            raise InputError(f"Complex data not supported (column {column.name!r}).")
        self.column = column

    @cached_property
    def typed_column(self) -> tuple[str, Array] | None:
        """The kind and the values of a column that is typed throughout."""
        column, dtype = self.column, self.column.dtype
        if dtype.kind in "biuf":
            return "number", as_numbers(column)
        if dtype.kind == "M":
            return "date", parse_dates(column)
        if dtype.kind == "m":
            return "time", np.asarray(column.dt.total_seconds().to_numpy(float, na_value=np.nan))
        if isinstance(dtype, pd.PeriodDtype):
            return "date", parse_dates(column.dt.to_timestamp())
        if self._inferred_type in _NUMERIC:
            return "number", np.asarray(column.astype(object).to_numpy(float, na_value=np.nan))
        return None

    @cached_property
    def _inferred_type(self) -> str:
        return str(infer_dtype(self.column))

    @cached_property
    def all_text(self) -> Any:
        """The cells as an Arrow array if they are all text, else None."""
        if self._inferred_type != "string":
            return None
        try:
            text = pa.array(self.column, from_pandas=True).cast(pa.large_string())
        except (UnicodeError, pa.ArrowException):  # Such as NaT among the text.
            return None
        if isinstance(text, pa.ChunkedArray):
            return text.chunk(0) if text.num_chunks == 1 else text.combine_chunks()
        return text

    @cached_property
    def plain_numbers(self) -> Array | None:
        """Each row's value if all cells are missing or plain text such as "1.5"; else None."""
        if (text := self.all_text) is None:
            return None
        sample = text.take(np.arange(0, len(text), len(text) // _PROBED_CELLS + 1))
        for markers in (frozenset(), MISSING_NUMBER):  # Looking for them costs as much as the cast.
            with suppress(pa.ArrowInvalid):
                null_out(sample, markers).cast(pa.float64())  # A cast is slow to fail.
                return np.asarray(null_out(text, markers).cast(pa.float64()))
        return None

    @cached_property
    def has_points(self) -> bool:
        """Whether a column of text has a point in any cell."""
        text = self.all_text
        return any(pc.match_substring(part, ".").true_count for part in (text[:100], text))

    @cached_property
    def _distinct(self) -> tuple[Array, Any]:
        if self.all_text is None:
            return distinct(self.column)
        encoded = self.all_text.dictionary_encode()
        return np.asarray(encoded.indices.fill_null(-1)), encoded.dictionary

    @property
    def rows(self) -> Array:
        """Each row's position among the distinct values, or -1 if it is null."""
        return self._distinct[0]

    @cached_property
    def values(self) -> list[Any]:
        """The distinct values, as they were given."""
        values = self._distinct[1]
        return values if isinstance(values, list) else list(values.to_pylist())

    def some_values(self, positions: Array) -> list[Any]:
        """Return some of `values`, without making them all."""
        if isinstance(values := self._distinct[1], list):
            return [values[position] for position in positions]
        return list(values.take(positions).to_pylist())

    @cached_property
    def counts(self) -> Array:
        """How many rows have each distinct value."""
        return np.bincount(self.rows + 1, minlength=len(self._distinct[1]) + 1)[1:]

    @cached_property
    def stripped(self) -> Any:
        """The distinct values as stripped Arrow text, with null for those that are not text."""
        if isinstance(text := self._distinct[1], list):
            cells = [v.encode(errors="replace") if isinstance(v, str) else None for v in text]
            text = pa.array(cells, pa.large_string())
        return pc.utf8_trim_whitespace(text)

    @cached_property
    def text(self) -> Any:
        """Like `stripped`, but also null for the words that mean a missing number or date."""
        return null_out(self.stripped, MISSING_NUMBER)

    @cached_property
    def is_filled(self) -> Array:
        """Which distinct values occur and are not missing."""
        is_marker = np.asarray(self.stripped.is_valid()) & np.asarray(self.text.is_null())
        return np.asarray(~is_marker & (self.counts > 0))

    @cached_property
    def typed(self) -> dict[str, Array]:
        """The distinct values that are not text, by kind. Values of another kind are NaN."""
        kinds = ("number", "percent", "date", "time")
        typed = {kind: np.full(len(self.counts), np.nan) for kind in kinds}
        for position in np.flatnonzero(self.stripped.is_null()):
            if found := _kind_and_number(self.values[position]):
                typed[found[0]][position] = found[1]
        return typed

    @cached_property
    def amounts(self) -> Amounts:
        return read_amounts(self.text)

    @cached_property
    def dates(self) -> dict[bool, Array]:
        readings = read_dates(self.text).items()
        return {order: np.fmax(seconds, self.typed["date"]) for order, seconds in readings}

    @cached_property
    def times(self) -> Array:
        return np.asarray(np.fmax(read_times(self.text), self.typed["time"]))

    def per_row(self, per_value: Array, missing: Any = np.nan) -> Array:
        """Expand an array over the distinct values into an array over the rows."""
        return np.append(per_value, missing).take(self.rows)

    def as_categories(self) -> Any:
        """Return the cells as a pandas Categorical of text."""
        if self.all_text is not None:
            return pd.Categorical.from_codes(self.rows, self._distinct[1].to_pandas())
        codes, levels = pd.factorize(np.array(list(map(as_text, self.values)), object))
        return pd.Categorical.from_codes(self.per_row(codes, -1), levels)

    def error_at(self, is_bad: Array, problem: str, held: str = "") -> InputError:
        """Return an error about the first row that has one of the flagged distinct values."""
        row = int(self.per_row(is_bad, False).argmax())
        value, index = str(self.column.iloc[row])[:60], self.column.index
        place = f"{'line' if index.name == 'line' else 'row'} {index[row]}"
        was = f"held {held} in training, but " if held else ""
        return InputError(f"Column {self.column.name!r} {was}has {value!r} in {place}, {problem}")


def as_numbers(column: Any) -> Array:
    """Return a column of a numeric type as an array; float32 stays float32."""
    if isinstance(dtype := column.dtype, np.dtype):
        return np.asarray(column.to_numpy())
    is_single = dtype.kind == "f" and getattr(dtype, "itemsize", 8) == 4
    return np.asarray(column.to_numpy(np.float32 if is_single else float, na_value=np.nan))


def distinct(column: Any) -> tuple[Array, list[Any]]:
    """Return each row's position among the distinct values (-1 if missing), and those values."""
    if isinstance(column.dtype, pd.CategoricalDtype) and len(column.dtype.categories) < len(column):
        return column.array.codes.astype(np.intp), column.dtype.categories.tolist()
    try:
        rows, values = pd.factorize(column)
    except (TypeError, NotImplementedError):  # Lists and dicts have no hash.
        rows, values = pd.factorize(column.astype(object).map(str, na_action="ignore"))
    return rows, values.tolist()


def _kind_and_number(value: Any) -> tuple[str, float] | None:
    match value:
        case datetime.timedelta() | np.timedelta64():
            return "time", pd.Timedelta(value).total_seconds()
        case Real() | Decimal() | np.bool_():
            return "number", float(value)
        case Percent():
            return "percent", value.fraction
        case datetime.datetime():
            return "date", value.replace(tzinfo=value.tzinfo or datetime.UTC).timestamp()
        case datetime.date():
            return "date", (value - _EPOCH.date()).total_seconds()
        case pd.Period():
            return "date", value.to_timestamp().timestamp()
        case np.datetime64():
            return "date", pd.Timestamp(value).timestamp()
        case datetime.time():
            seconds = value.second + value.microsecond / 1e6
            return "time", (value.hour * 60 + value.minute) * 60 + seconds
    return None
