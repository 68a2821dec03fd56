"""The table as another library's estimator gets it."""

from typing import Any

import numpy as np
import pandas as pd

from ensemble_core.data.table import Table


def training_input(table: Table) -> Any:
    """Return the user's own rows; documents are one-dimensional, as they came."""
    if table.schema.is_documents:
        return table.source.iloc[:, 0].reset_index(drop=True).rename(None)
    return table.source


def foreign_input(table: Table) -> Any:
    """Return the input with the column names and the numbers that a foreign member knows."""

    def prepare() -> Any:
        X = training_input(table)
        if table.schema.names and isinstance(X, np.ndarray):
            X = pd.DataFrame(X, columns=table.schema.names)
        return table.schema.with_numbers(X)

    return table.prepared("foreign input", prepare)
