"""What a model knows about its columns, and how a user's table becomes a float matrix."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.utils import check_array

from ensemble_core.runtime.arrays import Array
from ensemble_core.runtime.errors import InputError, listed
from ensemble_core.runtime.storable import storable

MAX_LEVELS = 65_535  # A level's bin must fit 16 bits. Rarer levels count as missing.
_FLOATS = (np.dtype(np.float32), np.dtype(np.float64))


def as_two_dimensional(X: Any) -> Any:
    """Return a DataFrame, a CSR matrix or an array with at least one row and column."""
    if type(X) is np.ndarray and X.ndim == 2 and X.dtype in _FLOATS and X.size:
        return X
    if isinstance(X, pd.DataFrame):
        if 0 in X.shape:
            raise InputError(f"X needs at least one row and one column, but has shape {X.shape}.")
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
        levels: For each column, None if it holds numbers, else its categories as text.
    """

    names: tuple[str, ...] | None
    levels: tuple[Array | None, ...]

    @classmethod
    def infer(cls, X: Any) -> Self:
        """Read names and categories from the result of `as_two_dimensional`."""
        is_frame = isinstance(X, pd.DataFrame)
        if not is_frame and X.dtype.kind in "biuf":
            return cls(None, (None,) * X.shape[1])
        frame = X if is_frame else pd.DataFrame(X)
        is_named = all(isinstance(name, str) for name in frame.columns)
        if is_named and frame.columns.has_duplicates:
            repeated = frame.columns[frame.columns.duplicated()].unique()
            raise InputError(f"X has more than one column named {listed(repeated)}; rename them.")
        levels = tuple(_find_levels(column) for _, column in frame.items())
        return cls(tuple(frame.columns) if is_named else None, levels)

    @property
    def n_columns(self) -> int:
        return len(self.levels)

    @cached_property
    def n_levels(self) -> Array:
        """The number of categories of each column; 0 where it holds numbers."""
        return np.array([0 if levels is None else len(levels) for levels in self.levels])

    @cached_property
    def _lookups(self) -> dict[int, Any]:
        return {i: pd.Index(levels) for i, levels in enumerate(self.levels) if levels is not None}

    def select(self, columns: Array) -> Self:
        """Return the schema of some columns, given by position."""
        names = self.names and tuple(self.names[column] for column in columns)
        return type(self)(names, tuple(self.levels[column] for column in columns))

    def align(self, X: Any, owner: str) -> Any:
        """Return X with exactly these columns, in this order."""
        if self.names and isinstance(X, pd.DataFrame) and tuple(X.columns) != self.names:
            if missing := [name for name in self.names if name not in X.columns]:
                raise InputError(f"X lacks columns that {owner} needs: {listed(missing)}.")
            X = X[list(self.names)]
        if X.shape[1] != self.n_columns:
            raise InputError(
                f"X has {X.shape[1]} features, but {owner} is expecting {self.n_columns} "
                "features as input."
            )
        return X

    def encode(self, X: Any) -> Array:
        """Return aligned input as a C-ordered float matrix.

        A category becomes its position in `levels`. Missing values and unseen categories are NaN.
        """
        if sparse.issparse(X):
            X = X.toarray()
        if not self._lookups:
            dtypes = X.dtypes if isinstance(X, pd.DataFrame) else [X.dtype]
            if all(isinstance(dtype, np.dtype) and dtype.kind in "biuf" for dtype in dtypes):
                X = np.asarray(X)
                return np.ascontiguousarray(X, np.float32 if X.dtype == np.float32 else np.float64)
        matrix = np.empty(X.shape)
        for position, (name, column) in enumerate(pd.DataFrame(X).items()):
            if position in self._lookups:
                codes, values = pd.factorize(column)
                known = self._lookups[position].get_indexer(_as_text(values))
                matrix[:, position] = np.append(np.where(known < 0, np.nan, known), np.nan)[codes]
            else:
                matrix[:, position] = _as_numbers(column, name)
        return matrix


def _as_text(values: Any) -> Array:
    # 3 and 3.0 are one level: a single missing value turns an integer column into floats.
    return np.array(
        [str(int(v) if isinstance(v, float) and v.is_integer() else v) for v in values.tolist()],
        dtype=object,
    )


def _as_numbers(column: Any, name: object) -> Array:
    if column.dtype.kind in "mM":
        origin = pd.Timestamp(0, tz=column.dt.tz) if column.dtype.kind == "M" else pd.Timedelta(0)
        column = (column - origin).dt.total_seconds()
    try:
        return np.asarray(pd.to_numeric(column).to_numpy(np.float64, na_value=np.nan))
    except (TypeError, ValueError) as error:
        raise InputError(f"Column {name!r} held numbers in training, but now: {error}.") from None


def _find_levels(column: Any) -> Array | None:
    if column.dtype.kind == "c":
        raise InputError(f"Complex data not supported (column {column.name!r}).")
    numeric = ("integer", "floating", "mixed-integer-float", "decimal", "boolean", "empty")
    if column.dtype.kind in "biufmM" or pd.api.types.infer_dtype(column) in numeric:
        return None
    if pd.api.types.infer_dtype(column).startswith("mixed"):
        column = column.map(str, na_action="ignore")
    counts = column.value_counts()
    levels: Array = np.unique(_as_text(counts.index[counts > 0][:MAX_LEVELS]))
    return levels
