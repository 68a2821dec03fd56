"""Converting the containers that users pass as X to a DataFrame, an array or a CSR matrix."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from pandas.api.types import infer_dtype
from sklearn.utils import check_array

from ensemble_core.data.columns.inference import EXACT_INTEGERS
from ensemble_core.runtime.errors import InputError
from ensemble_core.runtime.imports import if_imported

FLOATS = (np.dtype(np.float32), np.dtype(np.float64))
DOCUMENTS = "<documents>"  # The name of the one column that one-dimensional text becomes.


def as_two_dimensional(X: Any) -> Any:
    """Return a DataFrame, a CSR matrix or an array with at least one row and column."""
    if type(X) is np.ndarray and X.ndim == 2 and X.dtype in FLOATS and X.size:
        return X
    if not isinstance(X, pd.DataFrame):
        X = _to_pandas_or_numpy(X)
    if isinstance(X, pd.DataFrame):
        if 0 in X.shape:
            raise InputError(f"X needs at least one row and one column, but has shape {X.shape}.")
        if X.columns.nlevels == 1 and X.columns.inferred_type in ("mixed", "mixed-integer"):
            return X.rename(columns=str)  # Scikit-learn refuses names of mixed types.
        return X
    return check_array(X, accept_sparse="csr", dtype=None, ensure_all_finite=False)


def unmasked(values: Any) -> Any:
    """Return a masked array with missing values in place of its mask; anything else as it is."""
    if not isinstance(values, np.ma.MaskedArray):
        return values
    cells, mask = np.asarray(values.data), np.ma.getmaskarray(values)
    if not mask.any():
        return cells
    if cells.dtype.kind in "fmM":
        return np.where(
            mask, np.array("nan" if cells.dtype.kind == "f" else "NaT", cells.dtype), cells
        )
    is_exact = (
        cells.dtype.kind in "biu" and np.abs(cells[~mask].astype(float)).max(initial=0) < 2**53
    )
    return np.where(mask, np.nan, cells.astype(float if is_exact else object))


def from_arrow(column: Any) -> Any:
    """Return an Arrow column as a Series, without rounding its whole numbers."""
    stored = column.type
    is_coded = pa.types.is_dictionary(stored)
    if (stored.value_type if is_coded else stored) == pa.string_view():
        text = pa.large_string()
        wanted = pa.dictionary(stored.index_type, text, stored.ordered) if is_coded else text
        try:
            column = column.cast(wanted)
        except pa.ArrowNotImplementedError:  # In older releases of Arrow.
            column = pa.array(column.to_pylist(), text).cast(wanted)
    is_long = False
    if pa.types.is_integer(stored) and 0 < column.null_count < len(column):
        is_long = max(map(abs, pc.min_max(column).as_py().values())) >= EXACT_INTEGERS
    return column.to_pandas(integer_object_nulls=is_long, date_as_object=False, use_threads=False)


def _to_pandas_or_numpy(X: Any) -> Any:
    if isinstance(X, if_imported("polars", "LazyFrame")):
        X = X.collect()
    if isinstance(X, if_imported("polars", "DataFrame")):
        return _from_polars(X)
    if isinstance(X, pa.Table | pa.RecordBatch):
        return from_table(X)
    if hasattr(X, "to_pandas"):
        X = X.to_pandas()
    X = unmasked(X)
    if isinstance(X, list | tuple) and X:
        if isinstance(X[0], Mapping):
            return _from_records(X)
        if any(isinstance(row, np.ma.MaskedArray) for row in X):
            return unmasked(np.ma.array(X))
        # NumPy would turn the numbers of mixed rows into text.
        is_text = isinstance(X[0], str) or (array := np.asarray(X)).dtype.kind == "U"
        X = np.array(X, dtype=object) if is_text else array
    if isinstance(X, np.ndarray | pd.Series) and X.ndim == 1 and _is_all_text(X):
        return pd.DataFrame({DOCUMENTS: X}, dtype=object)
    return X


def _is_all_text(cells: Any) -> bool:
    return cells.dtype.kind in "OUT" and infer_dtype(cells, skipna=False) == "string"


def _from_records(rows: Any) -> Any:
    frame = pd.DataFrame(list(rows))
    for name in frame.columns[(frame.dtypes == np.float64)]:
        if (frame[name].abs() >= EXACT_INTEGERS).any():  # Missing values made these floats.
            frame[name] = pd.Series([row.get(name) for row in rows], dtype=object)
    return frame


def from_table(table: Any, **options: Any) -> Any:
    """Convert an Arrow table to a DataFrame, including columns that Arrow would refuse or round."""
    special = {
        name: from_arrow(column)
        for name, column in zip(table.column_names, table.columns, strict=True)
        if "string_view" in str(column.type)
        or (column.type in (pa.int64(), pa.uint64()) and column.null_count)
    }
    if not special:
        return table.to_pandas(**options)
    blanks = [pa.nulls(len(table)) if n in special else table[n] for n in table.column_names]
    frame = pa.table(blanks, table.column_names, metadata=table.schema.metadata).to_pandas()
    return frame.assign(**{name: series.array for name, series in special.items() if name in frame})


def _from_polars(table: Any) -> Any:
    import polars

    # Arrow has no integers of 128 bits.
    wide = [name for name, dtype in table.schema.items() if str(dtype).endswith("Int128")]
    with_nulls = [
        column.name
        for column in table.iter_columns()
        if column.dtype in (polars.Int64, polars.UInt64) and column.null_count()
    ]
    if not (wide or with_nulls):
        return table.to_pandas()
    exact = {name: from_arrow(table[name].to_arrow()) for name in with_nulls}
    exact |= {name: pd.Series(table[name].to_list(), dtype=object) for name in wide}
    blanks = (polars.lit(0).alias(name) for name in exact)
    return table.with_columns(blanks).to_pandas().assign(**exact)


def is_dask(value: Any) -> bool:
    """Return whether something is a Dask collection."""
    return hasattr(type(value), "__dask_graph__")


def is_dask_frame(value: Any) -> bool:
    """Return whether something is a Dask DataFrame or Series, and so has an index."""
    return is_dask(value) and hasattr(type(value), "index")
