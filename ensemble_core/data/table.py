"""The feature table, which encodes and bins its columns once for all the members that use it."""

import warnings
from collections.abc import Callable
from threading import RLock
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.special import rel_entr

from ensemble_core.data.backends import IN_MEMORY, Backend
from ensemble_core.data.columns.parsing import ALWAYS_MISSING
from ensemble_core.data.encoding import as_float_rows, encode_by_column
from ensemble_core.data.inputs import as_two_dimensional
from ensemble_core.data.schema import Schema
from ensemble_core.runtime.arrays import Array
from ensemble_core.runtime.errors import InputError, listed

if TYPE_CHECKING:
    from ensemble_core.data.binning import Bins
Prepared = TypeVar("Prepared")
SPARSE_BLOCK_CELLS = 1 << 22  # How much of a sparse matrix is made dense at a time.
MAX_DENSE_BYTES = 8 << 30
SMALL_FRAME_CELLS = 1 << 19  # Up to here, one copy is quicker than asking pandas for each part.
MIN_ROWS_BY_COLUMN = 1_000  # With fewer rows, turning columns into rows costs next to nothing.

MIN_DRIFT_ROWS = 10  # Fewer rows may look unusual by chance.
MAX_DRIFT_P_VALUE = 1e-4
DRIFT_SAMPLE_ROWS = 1_000


class Table:
    """The features that all members of an ensemble share.

    A table never sees the target, so folds can share it too without leaking anything.

    Parameters
    ----------
    source : DataFrame, array or CSR matrix
        The rows, with the columns that `schema` describes.
    schema : Schema
        The columns.
    weight : array of shape (n_rows,), optional
        The weights used to place the bin edges.

    Attributes
    ----------
    n_rows : int
        The number of rows. On a cluster, it counts only those of this worker.
    is_sparse : bool
        Whether `source` is a sparse matrix, so that `matrix` may be far larger.
    backend : Backend
        Where the rows are kept.

    Examples
    --------
    >>> import pandas as pd
    >>> from ensemble_core.kit import Schema, Table
    >>> X = pd.DataFrame({"colour": ["red", "blue"], "size": [1.5, 2.5]})
    >>> Table(X, Schema.infer(X)).matrix.tolist()
    [[1.0, 1.5], [0.0, 2.5]]
    """

    backend: Backend = IN_MEMORY

    def __init__(self, source: Any, schema: Schema, weight: Array | None = None) -> None:
        self.schema = schema
        self.n_rows: int = source.shape[0]
        self.is_sparse: bool = type(source) is not np.ndarray and sparse.issparse(source)
        self._source = source
        self._weight = weight
        self._prepared: dict[Any, Any] = {}
        self._locks: dict[Any, RLock] = {}

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_prepared": {}, "_locks": {}}

    @staticmethod
    def conform(X: Any, schema: Schema, owner: str) -> "Table":
        """Check input at prediction against the columns that `owner` was fitted on."""
        if schema.is_encoded(X):
            return Table.encoded(X, schema)
        return Table(schema.align(as_two_dimensional(X), owner), schema)

    @staticmethod
    def encoded(matrix: Array, schema: Schema, weight: Array | None = None) -> "Table":
        """Return a table whose `matrix` is given, with its categories as codes already."""
        table = Table(matrix, schema, weight)
        table._prepared["matrix"] = matrix
        return table

    @property
    def source(self) -> Any:
        """The DataFrame, array or sparse matrix that the user gave."""
        return self._source

    @property
    def matrix(self) -> Array:
        """Floats (n_rows, n_columns), as `Schema.encode` describes. Do not write to it."""
        matrix: Array | None = self._prepared.get("matrix")
        return self.prepared("matrix", self._encode) if matrix is None else matrix

    @property
    def numbers(self) -> Any:
        """`matrix` or, for a sparse table of plain numbers, the CSR matrix itself.

        For an imported model, a sparse table may give `SparseRows`.
        """
        if self.is_sparse and (rules := self.schema.rules) and rules.arrays_hold_codes:
            return rules.sparse_rows(self.source)
        is_plain = self.is_sparse and self.schema.is_plain
        return self.source if is_plain else self.matrix

    @property
    def numbers_as_stored(self) -> Any:
        """Like `numbers`, but those of a DataFrame may stay stored by column, which is quicker."""
        if not self._is_frame_only or self.n_rows < MIN_ROWS_BY_COLUMN or self.schema.rules:
            return self.numbers
        return self.prepared("by column", lambda: encode_by_column(self.schema, self._source))

    @property
    def origin(self) -> tuple[Schema, Array]:
        """The columns that the user gave, and the positions of this table's among them."""
        return self.schema, np.arange(self.schema.n_columns)

    def column(self, position: int) -> Array:
        """Return one column of `matrix` as float64, without encoding the others."""
        chosen = np.array([position])
        if "matrix" in self._prepared:
            return self.matrix[:, position].astype(np.float64)
        source = self.source
        part = source.iloc[:, chosen] if isinstance(source, pd.DataFrame) else source[:, chosen]
        return np.asarray(self.schema.select(chosen).encode(part)[:, 0], np.float64)

    def text(self, position: int) -> list[str]:
        """Return the cells of a column as they were written, with "" where they are missing."""
        cells = pd.DataFrame(self.source).iloc[:, position].astype(object)
        return [str(cell) for cell in cells.where(cells.notna(), "").tolist()]

    def bins(self, max_bins: int) -> "Bins":
        """Return the columns cut into at most `max_bins` bins each."""
        return self.prepared(("bins", max_bins), lambda: self._bin(max_bins))

    def prepared(self, key: Any, prepare: Callable[[], Prepared]) -> Prepared:
        """Return `prepare()`, computed once for all members and threads that give this key."""
        # One lock per key, because a preparation may start threads that ask for another.
        with self._locks.get(key) or self._locks.setdefault(key, RLock()):
            if key not in self._prepared:
                self._prepared[key] = prepare()
            result: Prepared = self._prepared[key]
            return result

    def take(self, rows: Array | slice, *, rebin: bool = False) -> "Table":
        """Return some rows, by position. They keep this table's bin edges unless `rebin`."""
        return _Subset(self, rows, None, rebin)

    def select(self, columns: Array) -> "Table":
        """Return some columns, by position."""
        return _Subset(self, slice(None), columns, rebin=False)

    def reweighted(self, weight: Array) -> "Table":
        """Return the same table, with its bin edges to be placed by other weights."""
        table = self.take(slice(None), rebin=True)
        table._weight = weight
        return table

    def known_to(self, schema: Schema) -> "Table":
        """Return the table for a member with an older schema, in which newer levels are missing."""
        if np.array_equal(schema.n_levels, self.schema.n_levels):
            return self
        key = "known to", schema.n_levels.tobytes()
        return self.prepared(key, lambda: Table(self.source, schema, self._weight))

    def map_rows(self, function: Callable[["Table"], Array]) -> Array:
        """Return a function's result for each row, without making all of a sparse table dense."""
        if not self.is_sparse:
            return function(self)
        step = max(1, SPARSE_BLOCK_CELLS // self.schema.n_columns)
        starts = range(0, self.n_rows, step)
        return np.concatenate([function(self.take(slice(i, i + step))) for i in starts])

    @property
    def _is_frame_only(self) -> bool:
        """Whether the source is a DataFrame that has not yet been copied into `matrix`."""
        return "matrix" not in self._prepared and isinstance(self._source, pd.DataFrame)

    @property
    def _is_worth_parts(self) -> bool:
        """Whether encoding only the part that is needed is quicker than making `matrix`."""
        return self._is_frame_only and self.n_rows * self.schema.n_columns > SMALL_FRAME_CELLS

    def _encode(self) -> Array:
        # Columns that are encoded already become the matrix, so that only one copy is kept.
        if (lock := self._locks.get("by column")) is not None:
            with lock:
                if "by column" in self._prepared:
                    return as_float_rows(self._prepared.pop("by column"))
        size = self.n_rows * self.schema.n_columns
        if (
            self.is_sparse
            and size * (4 if self.source.dtype == np.float32 else 8) > MAX_DENSE_BYTES
        ):
            raise InputError(
                f"This learner needs a dense copy of the sparse X of {self.n_rows:,} x "
                f"{self.schema.n_columns:,}, and the limit is {MAX_DENSE_BYTES >> 30} GiB. Keep "
                "fewer columns, or use one that keeps X sparse, such as a tree."
            )
        return self.schema.encode(self.source)

    def _bin(self, max_bins: int) -> "Bins":
        # Numba is slow to import.
        from ensemble_core.data.binning import bin_columns, bin_sparse, bin_table

        n_levels = self.schema.n_levels
        if self.is_sparse and not n_levels.any():
            return bin_sparse(self.source, self._weight, max_bins)
        if self._is_worth_parts:
            return bin_columns(self.schema.columns(self._source), n_levels, self._weight, max_bins)
        return bin_table(self.matrix, n_levels, self._weight, max_bins)


def take_rows(source: Any, rows: Array | slice) -> Any:
    """Index a DataFrame, array or sparse matrix by row position."""
    return source.iloc[rows] if isinstance(source, pd.DataFrame) else source[rows]


class _Subset(Table):
    """Rows and columns of another table, copied only in the forms that members ask for."""

    def __init__(
        self, parent: Table, rows: Array | slice, columns: Array | None, rebin: bool
    ) -> None:
        self.schema = parent.schema if columns is None else parent.schema.select(columns)
        self.n_rows = len(range(parent.n_rows)[rows] if isinstance(rows, slice) else rows)
        self._weight = None if parent._weight is None else parent._weight[rows]
        self.is_sparse, self.backend = parent.is_sparse, parent.backend
        self._source, self._prepared, self._locks = None, {}, {}
        self._parent, self._rows, self._columns, self._rebin = parent, rows, columns, rebin

    @property
    def source(self) -> Any:
        return self.prepared("source", lambda: self._subset_of(self._parent.source))

    @property
    def origin(self) -> tuple[Schema, Array]:
        whole, positions = self._parent.origin
        return whole, positions if self._columns is None else positions[self._columns]

    def _subset_of(self, source: Any) -> Any:
        if self._columns is None:
            return take_rows(source, self._rows)
        if isinstance(source, pd.DataFrame):
            return source.iloc[:, self._columns]
        return source[:, self._columns]

    def _encode(self) -> Array:
        is_small_part = 4 * self.n_rows <= self._parent.n_rows
        if self.is_sparse or (is_small_part and self._parent._is_worth_parts):
            return super()._encode()
        matrix = self._parent.matrix
        return matrix[self._rows] if self._columns is None else matrix.take(self._columns, axis=1)

    def _bin(self, max_bins: int) -> "Bins":
        if self._rebin:
            return super()._bin(max_bins)
        bins = self._parent.bins(max_bins)
        return bins.take(self._rows) if self._columns is None else bins.select(self._columns)


def warn_of_lost_columns(table: Table) -> None:
    """At prediction, warn once about columns that are now all missing or mostly unknown levels."""
    schema = table.schema
    if table.is_sparse or (usual := schema.missing_shares) is None:
        return
    try:
        matrix = table.numbers_as_stored
    except InputError:  # Leave this error to a member that needs the column. A pipeline may not.
        return
    if schema.is_plain and not np.isnan(matrix[0]).any():
        return
    rows = slice(None, None, table.n_rows // DRIFT_SAMPLE_ROWS + 1)
    is_lost = np.isnan(matrix[rows])
    shares = is_lost.mean(axis=0)
    # More than half of the rows that used to have a value, and too many for chance.
    is_suspect = (shares > (1 + usual) / 2) & (
        _p_value_bound(shares, usual, len(is_lost)) < MAX_DRIFT_P_VALUE
    )
    empty, unknown = [], []
    for position in np.flatnonzero(is_suspect).tolist():
        name = schema.column_names[position] if schema.column_names else position
        n_given = 0
        if position in schema.texts:  # New text is what such a column is expected to hold.
            continue
        if schema.has_levels(position):
            cells = pd.DataFrame(table.source).iloc[rows, position]
            n_given = int((cells.notna() & ~cells.astype(str).isin(ALWAYS_MISSING)).sum())
        if n_given > 2 * np.count_nonzero(~is_lost[:, position]):
            unknown.append(name)
        elif np.isnan(matrix[:, position]).all():
            empty.append(name)
    findings = [
        f"{finding} {listed(names)}."
        for finding, names in (
            ("Most values were not seen in training, and count as missing, in", unknown),
            ("Unlike in training, every value is missing in", empty),
        )
        if names
    ]
    if findings:
        warnings.warn(" ".join([*findings, "The predictions may be worse."]), stacklevel=2)


def _p_value_bound(shares: Array, usual: Array, n_rows: int) -> Array:
    """Return a Chernoff bound on the chance of these missing shares if nothing had changed."""
    return np.asarray(np.exp(-n_rows * (rel_entr(shares, usual) + rel_entr(1 - shares, 1 - usual))))
