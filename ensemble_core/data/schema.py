"""What a model knows about its columns, and how a user's table becomes a float matrix."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.utils import check_array

from ensemble_core.data.columns.levels import (
    Levels,
    as_numbers,
    as_seconds,
    find_levels,
    holds_dates,
    holds_text,
)
from ensemble_core.runtime.arrays import Array
from ensemble_core.runtime.errors import InputError, listed
from ensemble_core.runtime.storable import storable

_FLOATS = (np.dtype(np.float32), np.dtype(np.float64))
_FEW_CELLS = 1024  # Up to here a Python loop over cells beats pandas' cost per column.
_BLOCK_CELLS = 1 << 15  # Columns become rows in blocks that stay in the processor's cache.


def as_two_dimensional(X: Any) -> Any:
    """Return a DataFrame, a CSR matrix or an array with at least one row and column."""
    if type(X) is np.ndarray and X.ndim == 2 and X.dtype in _FLOATS and X.size:
        return X
    if not isinstance(X, pd.DataFrame) and hasattr(X, "to_pandas"):  # Polars and Arrow.
        X = X.to_pandas()
    if isinstance(X, pd.DataFrame):
        if 0 in X.shape:
            raise InputError(f"X needs at least one row and one column, but has shape {X.shape}.")
        if X.columns.nlevels == 1 and X.columns.inferred_type in ("mixed", "mixed-integer"):
            return X.rename(columns=str)  # Or they would all be matched by position.
        return X
    if isinstance(X, list | tuple):  # NumPy would turn the numbers of mixed rows into text.
        X = np.array(X, dtype=object) if np.asarray(X).dtype.kind == "U" else X
    return check_array(X, accept_sparse="csr", dtype=None, ensure_all_finite=False)


@storable
@dataclass(frozen=True, eq=False)
class Schema:
    """The columns that a model was fitted on.

    Attributes:
        names: The column names, or None if the input had none.
        levels: For each column, None if it holds numbers or dates, else its categories as text.
        dates: The positions of the columns that hold dates.
    """

    names: tuple[str, ...] | None
    levels: tuple[Array | None, ...]
    dates: tuple[int, ...] = ()

    @classmethod
    def infer(cls, X: Any) -> Self:
        """Read names, categories and dates from the result of `as_two_dimensional`."""
        is_frame = isinstance(X, pd.DataFrame)
        if not is_frame and X.dtype.kind in "biuf":
            return cls(None, (None,) * X.shape[1])
        frame = X if is_frame else pd.DataFrame(X)
        names = tuple(frame.columns.tolist())
        is_named = all(isinstance(name, str) for name in names)
        if is_named:
            _refuse_repeats(frame)
        levels: list[Array | None] = [None] * len(names)
        dates = []
        for position, dtype in enumerate(frame.dtypes):
            if dtype.kind in "biuf":
                continue
            if holds_dates(column := frame.iloc[:, position]):
                dates.append(position)
            else:
                levels[position] = find_levels(column)
        return cls(names if is_named else None, tuple(levels), tuple(dates))

    @property
    def n_columns(self) -> int:
        return len(self.levels)

    @cached_property
    def n_levels(self) -> Array:
        """The number of categories of each column; 0 where it holds numbers."""
        return np.array([0 if levels is None else len(levels) for levels in self.levels])

    @cached_property
    def _lookups(self) -> dict[int, Levels]:
        return {i: Levels(levels) for i, levels in enumerate(self.levels) if levels is not None}

    @cached_property
    def _is_plain(self) -> bool:
        return not (self._lookups or self.dates)

    def select(self, columns: Array) -> Self:
        """Return the schema of some columns, given by position."""
        names = self.names and tuple(self.names[column] for column in columns)
        dates = tuple(np.flatnonzero(np.isin(columns, self.dates)).tolist()) if self.dates else ()
        return type(self)(names, tuple(self.levels[column] for column in columns), dates)

    def is_encoded(self, X: Any) -> bool:
        """Say quickly whether input is already what `encode` would return."""
        is_rows = type(X) is np.ndarray and X.shape[1:] == (len(self.levels),) and len(X) > 0
        return is_rows and X.dtype in _FLOATS and X.flags.c_contiguous and self._is_plain

    def align(self, X: Any, owner: str) -> Any:
        """Return X with exactly these columns, in this order."""
        if self.names and isinstance(X, pd.DataFrame) and tuple(X.columns.tolist()) != self.names:
            positions = {name: position for position, name in enumerate(X.columns.tolist())}
            if missing := [name for name in self.names if name not in positions]:
                raise InputError(f"X lacks columns that {owner} needs: {listed(missing)}.")
            if len(positions) < X.shape[1]:
                _refuse_repeats(X[list(self.names)])
            X = X.take([positions[name] for name in self.names], axis=1)
        if X.shape[1] != self.n_columns:
            raise InputError(
                f"X has {X.shape[1]} features, but {owner} is expecting {self.n_columns} "
                "features as input."
            )
        return X

    def with_numbers(self, X: Any) -> Any:
        """Return aligned input in which columns of numbers that arrived as text are numbers."""
        if not isinstance(X, pd.DataFrame):
            return X
        for position, dtype in enumerate(X.dtypes):
            is_number = self.levels[position] is None and position not in self.dates
            if is_number and dtype.kind in "OU" and holds_text(column := X.iloc[:, position]):
                X = X.copy(deep=False)
                X.isetitem(position, as_numbers(column))
        return X

    def encode(self, X: Any) -> Array:
        """Return aligned input as a C-ordered float matrix; float32 stays float32.

        A category becomes its position in `levels`, and a date its seconds since 1970. Missing
        values and unseen categories are NaN.
        """
        if sparse.issparse(X):
            X = X.astype(_float_type([X.dtype]), copy=False).toarray()
        if not isinstance(X, pd.DataFrame):
            if self._is_plain and X.dtype.kind in "biuf":
                return _as_rows(X)
            X = pd.DataFrame(X)
        n_rows, n_columns = X.shape
        if n_rows * n_columns <= _FEW_CELLS and not self.dates:
            if (matrix := self._encode_cells(X.to_numpy())) is not None:
                return matrix
        elif self._is_plain and len(dtypes := set(X.dtypes)) == 1:
            dtype = dtypes.pop()
            if isinstance(dtype, np.dtype) and dtype.kind in "biuf":
                return _as_rows(X.to_numpy())
        columns = self.columns(X)
        numeric = [column.dtype for i, column in enumerate(columns) if i not in self._lookups]
        matrix = np.empty(X.shape, _float_type(numeric))
        step = max(_BLOCK_CELLS // n_columns, 2048)
        for start in range(0, n_rows, step):
            for position, column in enumerate(columns):
                matrix[start : start + step, position] = column[start : start + step]
        return matrix

    def columns(self, X: Any) -> list[Array]:
        """Return the columns of what `encode` makes of a DataFrame, each in its own type."""
        return [self._encode_column(i, column) for i, (_, column) in enumerate(X.items())]

    def _encode_column(self, position: int, column: Any) -> Array:
        if position in self._lookups:
            return self._lookups[position].encode(column)
        return as_seconds(column) if position in self.dates else as_numbers(column)

    def _encode_cells(self, cells: Array) -> Array | None:
        """Encode a few rows of numbers and known categories; return None for anything else."""
        if cells.dtype != object:
            return _as_rows(cells) if cells.dtype.kind in "biuf" and not self._lookups else None
        rows = cells.tolist()
        try:
            for row in rows:
                for position, levels in self._lookups.items():
                    cell = row[position]
                    row[position] = levels.codes[cell] if cell == cell else cell
            matrix = np.array(rows)
        except (KeyError, TypeError, ValueError):
            return None
        return _as_rows(matrix) if matrix.dtype.kind in "biuf" and matrix.ndim == 2 else None


def _float_type(dtypes: list[Any]) -> Any:
    is_single = np.float32 in dtypes and np.result_type(*set(dtypes)) == np.float32
    return np.float32 if is_single else np.float64


def _as_rows(X: Array) -> Array:
    dtype = np.float32 if X.dtype == np.float32 else np.float64
    if X.flags.c_contiguous or X.size <= _BLOCK_CELLS:
        return np.ascontiguousarray(X, dtype)
    matrix = np.empty(X.shape, dtype)
    step = max(_BLOCK_CELLS // X.shape[1], 16)
    for start in range(0, len(X), step):
        matrix[start : start + step] = X[start : start + step]
    return matrix


def _refuse_repeats(frame: Any) -> None:
    if frame.columns.has_duplicates:
        repeated = frame.columns[frame.columns.duplicated()].unique()
        raise InputError(f"X has more than one column named {listed(repeated)}; rename them.")
