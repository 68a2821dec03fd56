"""Noticing, at prediction, that a column no longer holds what the model learned from."""

import warnings

import numpy as np
import pandas as pd
from scipy.special import rel_entr

from ensemble_core.data.columns.text import NO_WORD
from ensemble_core.data.table import Table
from ensemble_core.runtime.arrays import Array
from ensemble_core.runtime.errors import InputError, listed

MIN_ROWS = 10  # Fewer may be odd by chance.
MAX_CHANCE = 1e-4
SAMPLED_ROWS = 1_000


def warn_of_lost_columns(table: Table) -> None:
    """Give one warning for all columns that are now wholly missing or mostly unknown levels."""
    schema = table.schema
    if table.is_sparse or (usual := schema.missing_shares) is None:
        return
    try:
        matrix = table.matrix
    except InputError:  # A member that reads the column will say so; a pipeline may have its way.
        return
    if schema.is_plain and not np.isnan(matrix[0]).any():
        return
    rows = slice(None, None, table.n_rows // SAMPLED_ROWS + 1)
    is_lost = np.isnan(matrix[rows])
    shares = is_lost.mean(axis=0)
    # More than half of the rows that used to have a value, and too many for chance.
    is_suspect = (shares > (1 + usual) / 2) & (_chance(shares, usual, len(is_lost)) < MAX_CHANCE)
    empty, unknown = [], []
    for position in np.flatnonzero(is_suspect).tolist():
        name = schema.column_names[position] if schema.column_names else position
        n_given = 0
        if schema.has_levels(position):
            cells = pd.DataFrame(table.source).iloc[rows, position]
            n_given = int((cells.notna() & ~cells.astype(str).isin(NO_WORD)).sum())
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


def _chance(shares: Array, usual: Array, n_rows: int) -> Array:
    """Bound the chance of such shares of missing values, were nothing changed (Chernoff)."""
    return np.asarray(np.exp(-n_rows * (rel_entr(shares, usual) + rel_entr(1 - shares, 1 - usual))))
