"""How a user's table becomes a float matrix, given the schema of a model."""

from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from scipy import sparse

from ensemble_core.data.columns.cells import as_numbers
from ensemble_core.data.columns.inference import (
    read_as_in_training,
)
from ensemble_core.data.reading_rules import ReadingRules
from ensemble_core.runtime.arrays import Array
from ensemble_core.runtime.errors import InputError

if TYPE_CHECKING:
    from ensemble_core.data.schema import Schema


_MAX_LOOPED_CELLS = 1024  # Up to here a Python loop over cells beats pandas' cost per column.
_BLOCK_CELLS = 1 << 15  # Columns become rows in blocks that stay in the processor's cache.


def encode_rows(schema: "Schema", X: Any) -> Array:
    """Do the work of `Schema.encode`."""
    if (rules := schema.rules) is None:
        return _encode(schema, X)
    if isinstance(X, pd.DataFrame):
        return rules.apply_to_rows(
            _encode(schema, X if schema.is_plain else _with_codes(schema, X, rules))
        )
    if X.dtype.kind not in "biuf" or not rules.arrays_hold_codes:
        return rules.apply_to_rows(_encode(schema, X))
    if isinstance(X, np.ndarray):
        return rules.apply_to_rows(as_float_rows(X.astype(rules.float_type(X.dtype), copy=False)))
    return rules.sparse_rows(X).dense()


def _with_codes(schema: "Schema", X: Any, rules: ReadingRules) -> Any:
    """Replace the pandas categories whose levels an imported model lacks by their codes."""
    if not rules.arrays_hold_codes:
        return X
    for position, dtype in enumerate(X.dtypes):
        if isinstance(dtype, pd.CategoricalDtype) and position not in schema.lookups:
            if schema.lookups:  # The levels may have been matched with the wrong columns.
                raise InputError(
                    f"Column {X.columns[position]!r} holds categories, but the model was "
                    "imported with numbers there. Pass numbers, or import it again with a "
                    "DataFrame like the training rows as columns."
                )
            codes, X = X.iloc[:, position].cat.codes, X.copy(deep=False)
            X.isetitem(position, codes.where(codes >= 0))
    return X


def _encode(schema: "Schema", X: Any) -> Array:
    if sparse.issparse(X):
        X = X.astype(_float_type([X.dtype]), copy=False).toarray()
    if not isinstance(X, pd.DataFrame):
        if schema.is_plain and X.dtype.kind in "biuf":
            return as_float_rows(X)
        X = pd.DataFrame(X)
    n_rows, n_columns = X.shape
    if n_rows * n_columns <= _MAX_LOOPED_CELLS and not (schema.dates or schema.is_documents):
        if (matrix := _encode_cells(schema, X.to_numpy())) is not None:
            return matrix
    elif _is_one_block(schema, X):
        return as_float_rows(X.to_numpy())
    columns = encode_columns(schema, X)
    matrix = np.empty(X.shape, _common_type(schema, columns))
    step = max(_BLOCK_CELLS // n_columns, 2048)
    for start in range(0, n_rows, step):
        for position, column in enumerate(columns):
            matrix[start : start + step, position] = column[start : start + step]
    return matrix


def encode_by_column(schema: "Schema", X: Any) -> Array:
    """Encode a DataFrame like `Schema.encode`, in any layout. The result may be a view of X."""
    if _is_one_block(schema, X):
        values = X.to_numpy()
        is_usable = values.flags.aligned and min(values.strides) == values.itemsize
        return (
            np.asarray(values, _float_type([values.dtype])) if is_usable else as_float_rows(values)
        )
    columns = encode_columns(schema, X)
    return np.array(columns, _common_type(schema, columns)).T


def _is_one_block(schema: "Schema", X: Any) -> bool:
    """Return whether a DataFrame holds plain numbers of one type."""
    if not schema.is_plain:
        return False
    dtype, *others = set(X.dtypes)
    return not others and isinstance(dtype, np.dtype) and dtype.kind in "biuf"


def _common_type(schema: "Schema", columns: list[Array]) -> Any:
    return _float_type(
        [column.dtype for i, column in enumerate(columns) if i not in schema.lookups]
    )


def encode_columns(schema: "Schema", X: Any) -> list[Array]:
    """Do the work of `Schema.columns`."""
    return [_encode_column(schema, i, column) for i, (_, column) in enumerate(X.items())]


def _encode_column(schema: "Schema", position: int, column: Any) -> Array:
    # Only our own models place a new level of an ordered column between its neighbours.
    if schema.levels[position] is not None or (schema.rules and position in schema.lookups):
        return schema.lookups[position].encode(column)
    if column.dtype.kind in "biuf" and position not in schema.lookups:
        if position not in schema.dates:
            return as_numbers(column)
        column = column.astype("string")  # As in 20240131.
    if schema.is_documents:  # The hash serves only to find duplicate documents.
        return np.asarray(pd.util.hash_array(column.to_numpy(object)) >> 11, np.float64)
    return read_as_in_training(column, schema.format_of(position))


def _encode_cells(schema: "Schema", cells: Array) -> Array | None:
    """Encode a few rows of numbers and known categories; return None for anything else."""
    if cells.dtype != object:
        return as_float_rows(cells) if cells.dtype.kind in "biuf" and not schema.lookups else None
    rows = cells.tolist()
    try:
        for row in rows:
            for position, levels in schema.lookups.items():
                cell = row[position]
                row[position] = levels.codes[cell] if cell == cell else cell
            for position in schema.text_number_columns:
                row[position] = float(row[position])
        matrix = np.array(rows)
    except (KeyError, TypeError, ValueError):
        return None
    return as_float_rows(matrix) if matrix.dtype.kind in "biuf" and matrix.ndim == 2 else None


def _float_type(dtypes: list[Any]) -> Any:
    is_single = np.float32 in dtypes and np.result_type(*set(dtypes)) == np.float32
    return np.float32 if is_single else np.float64


def as_float_rows(X: Array) -> Array:
    dtype = np.float32 if X.dtype == np.float32 else np.float64
    if X.flags.c_contiguous or X.size <= _BLOCK_CELLS:
        return np.ascontiguousarray(X, dtype)
    matrix = np.empty(X.shape, dtype)
    step = max(_BLOCK_CELLS // X.shape[1], 16)
    for start in range(0, len(X), step):
        matrix[start : start + step] = X[start : start + step]
    return matrix
