"""Monotonic constraints, from the user's columns to those that a learner sees."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from ensemble_core.kit import InputError, Table


def directions(wanted: Any, table: Table, parameter: str = "monotonic_cst") -> tuple[int, ...]:
    """Return -1, 0 or 1 for each column of a table, given them in order or by name."""
    schema, (whole, positions) = table.schema, table.origin  # A sampler may have left some out.
    if isinstance(wanted, Mapping):
        by_position = np.zeros(whole.n_columns)
        by_position[whole.positions(wanted, parameter)] = list(wanted.values())
        wanted = by_position[positions]
    elif len(wanted) == whole.n_columns != schema.n_columns:
        wanted = np.take(wanted, positions)
    if len(wanted) != schema.n_columns or not np.isin(wanted, (-1, 0, 1)).all():
        raise InputError(f"{parameter} needs -1, 0 or 1 for each of {schema.n_columns} columns.")
    if np.any(wanted * schema.n_levels):
        raise InputError(f"{parameter} cannot apply to a column of categories.")
    return tuple(map(int, wanted))
