"""One column of a user's table as floats: numbers, dates or categories."""

import re
import unicodedata
from collections import Counter
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from pandas.api.types import infer_dtype

from ensemble_core.runtime.arrays import Array
from ensemble_core.runtime.errors import InputError

MAX_LEVELS = 65_535  # A level's bin must fit 16 bits. Rarer levels count as missing.
MIN_IDENTIFIERS = 100  # Fewer distinct values than this do not show that a column names its rows.
_NUMERIC = ("integer", "floating", "mixed-integer-float", "decimal", "boolean", "empty")
_TRUTH = {"true": 1.0, "false": 0.0}
_ISO_DATE = re.compile(r"\d{4}-\d\d-\d\d([T ]\d\d:.*)?")


class Levels:
    """Finds values among known categories or class labels.

    Attributes:
        codes: The position of each level, by its text.
    """

    def __init__(self, levels: Array) -> None:
        self.codes = {_as_text(level): float(code) for code, level in enumerate(levels.tolist())}

    @cached_property
    def _by_meaning(self) -> dict[str | float, float]:
        meanings = [meaning_of(level) for level in self.codes]
        counts = Counter(meanings)
        pairs = zip(meanings, self.codes.values(), strict=True)
        return {meaning: code for meaning, code in pairs if counts[meaning] == 1}

    @cached_property
    def _are_words(self) -> bool:
        return bool(self.codes) and all(isinstance(meaning_of(level), str) for level in self.codes)

    def encode(self, column: Any) -> Array:
        """Return the position of each value, or NaN if it is missing or unknown."""
        rows, values = _distinct(column)
        if values and column.dtype.kind in "biuf" and self._are_words:
            raise InputError(
                f"Column {column.name!r} held text such as {next(iter(self.codes))!r} in "
                f"training, but now holds numbers such as {values[0]!r}. Pass the original text."
            )
        known = self.codes
        codes = [known[v] if v in known else self._find(_as_text(v)) for v in values]
        return np.array([*codes, np.nan], np.float32).take(rows)

    def _find(self, text: str) -> float:
        code = self.codes.get(text)
        return self._by_meaning.get(meaning_of(text), np.nan) if code is None else code


def find_levels(column: Any) -> Array | None:
    """Return the sorted categories of a column as text, or None if it holds numbers."""
    counts = count_levels(column)
    return None if counts is None else keep_levels(counts, len(counts), len(column))


def count_levels(column: Any) -> Any:
    """Return a Series of how often each category occurs, or None if the column holds numbers."""
    if column.dtype.kind == "c":
        raise InputError(f"Complex data not supported (column {column.name!r}).")
    if not holds_text(column):
        return None
    rows, values = _distinct(column)
    counts = np.bincount(rows + 1, minlength=len(values) + 1)[1:]
    return pd.Series(counts, pd.Index(values, dtype=object, tupleize_cols=False))


def keep_levels(counts: Any, n_distinct: int, n_rows: int) -> Array:
    """Return the categories that are worth a bin, sorted and as text."""
    # In a column of names or keys, a value seen once teaches nothing, and keeping it would put
    # the training rows into the model.
    is_identifier = n_distinct >= max(MIN_IDENTIFIERS, n_rows / 2)
    if len(counts) > MAX_LEVELS:
        counts = counts.nlargest(MAX_LEVELS)
    kept = counts.index.to_numpy()[counts.to_numpy() > is_identifier]
    return np.array(sorted(set(map(_as_text, kept))), dtype=object)


def holds_text(column: Any) -> bool:
    """Say whether a column has anything but numbers, booleans and durations."""
    return column.dtype.kind not in "biufm" and infer_dtype(column) not in _NUMERIC


def holds_dates(column: Any) -> bool:
    """Say whether a column has dates: by its type, or as text such as 2024-01-31 throughout."""
    if column.dtype.kind == "M" or infer_dtype(column) in ("date", "datetime", "period"):
        return True
    first = column.iloc[0]
    if not isinstance(first, str):
        first = column.iloc[column.notna().to_numpy().argmax()]
    if not (isinstance(first, str) and _ISO_DATE.fullmatch(first)):
        return False
    return bool(_parse_dates(column.dropna().unique()).notna().all())


def as_seconds(column: Any) -> Array:
    """Return dates as seconds since 1970. A time without a zone is taken as UTC."""
    if isinstance(column.dtype, pd.PeriodDtype):
        column = column.dt.to_timestamp()
    dates = _parse_dates(column if column.dtype.kind == "M" else column.astype("string"))
    _refuse_unread(column, dates.isna(), "dates", "a date such as 2024-01-31")
    instants = dates.dt.tz_localize(None).to_numpy("datetime64[us]")
    return np.asarray((instants - np.datetime64(0, "us")) / np.timedelta64(1, "s"))


def as_numbers(column: Any) -> Array:
    """Return a column that held numbers in training, whatever its type is now."""
    dtype = column.dtype
    if dtype.kind in "biuf":
        if isinstance(dtype, np.dtype):
            return np.asarray(column.to_numpy())
        is_single = dtype.kind == "f" and getattr(dtype, "itemsize", 8) == 4
        return np.asarray(column.to_numpy(np.float32 if is_single else float, na_value=np.nan))
    if dtype.kind == "m":
        return np.asarray(column.dt.total_seconds().to_numpy(float, na_value=np.nan))
    if infer_dtype(column) in _NUMERIC:
        return np.asarray(column.to_numpy(float, na_value=np.nan))
    rows, values = _distinct(column)
    meanings = [meaning_of(str(value).strip() or "nan") for value in values]
    is_word = np.array([*(isinstance(meaning, str) for meaning in meanings), False])
    _refuse_unread(column, is_word[rows], "numbers", "a number")
    return np.array([*meanings, np.nan]).take(rows)


def _parse_dates(values: Any) -> Any:
    return pd.to_datetime(values, format="ISO8601", utc=True, errors="coerce")


def _refuse_unread(column: Any, is_unread: Any, held: str, wanted: str) -> None:
    if (is_bad := np.asarray(is_unread) & column.notna().to_numpy()).any():
        row = is_bad.argmax()
        raise InputError(
            f"Column {column.name!r} held {held} in training, but has {str(column.iloc[row])!r} "
            f"in row {row}. Make that {wanted} or a missing value."
        )


def _distinct(column: Any) -> tuple[Array, list[Any]]:
    """Return each row's position among the distinct values (-1 if missing), and those values."""
    if isinstance(column.dtype, pd.CategoricalDtype) and len(column.dtype.categories) < len(column):
        return column.array.codes.astype(np.intp), column.dtype.categories.tolist()
    try:
        rows, values = pd.factorize(column)
    except (TypeError, NotImplementedError):  # Lists and dicts have no hash.
        rows, values = pd.factorize(column.astype(object).map(str, na_action="ignore"))
    return rows, values.tolist()


def _as_text(value: object) -> str:
    # 3 and 3.0 are one level: a single missing value turns an integer column into floats.
    return str(int(value) if isinstance(value, float) and value.is_integer() else value)


def meaning_of(text: str) -> str | float:
    """Return what stays the same when a value is typed again or saved in another format."""
    text = unicodedata.normalize("NFKC", text).strip().casefold()
    try:
        return float(text)
    except ValueError:
        return _TRUTH.get(text, text.removesuffix("."))
