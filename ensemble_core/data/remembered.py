"""Keeping hold of the user's training rows without copying them."""

from dataclasses import fields
from typing import Any, Self

import pandas as pd
from scipy import sparse

from ensemble_core.data.dataset import Dataset
from ensemble_core.data.table import Table, take_rows
from ensemble_core.runtime.errors import InputError

_PROBE_ROWS = 32


class Remembered:
    """A dataset without its bins and encodings, which notices if the user overwrites X.

    It is pickled as None, so that a pickled model holds no features.
    """

    def __init__(self, data: Dataset) -> None:
        source = data.table.source
        self._source = source.copy(deep=False) if isinstance(source, pd.DataFrame) else source
        self._schema = data.table.schema
        self._rest = {f.name: getattr(data, f.name) for f in fields(data) if f.name != "table"}
        self._probe = _probe(source)

    def __reduce__(self) -> tuple[Any, ...]:
        return _nothing, ()

    def __deepcopy__(self, memo: Any) -> Self:
        return self

    def recall(self) -> Dataset:
        """Return the dataset again."""
        if not _probe(self._source).equals(self._probe):
            raise InputError("X was changed after fitting. Pass held-out rows, or fit again.")
        return Dataset(Table(self._source, self._schema), **self._rest)


def _probe(source: Any) -> Any:
    rows = take_rows(source, slice(None, None, max(1, source.shape[0] // _PROBE_ROWS)))
    return pd.DataFrame(rows.data if sparse.issparse(rows) else rows).copy()


def _nothing() -> None:
    return None
