"""Monotonic constraints, from the user's columns to those that a learner sees."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from ensemble_core.kit import InputError, Table, suggestion


def directions(wanted: Any, table: Table, parameter: str = "monotonic_cst") -> tuple[int, ...]:
    """Return -1, 0 or 1 for each column of a table, given them in order or by name."""
    schema, (whole, positions) = table.schema, table.origin  # A sampler may have left some out.
    if isinstance(wanted, Mapping):
        by_position = np.zeros(whole.n_columns)
        for name, direction in wanted.items():
            by_position[position_of(name, table, parameter)] = direction
        wanted = by_position[positions]
    elif len(wanted) == whole.n_columns != schema.n_columns:
        wanted = np.take(wanted, positions)
    if len(wanted) != schema.n_columns or not np.isin(wanted, (-1, 0, 1)).all():
        raise InputError(f"{parameter} needs -1, 0 or 1 for each of {schema.n_columns} columns.")
    if np.any(wanted * schema.n_levels):
        raise InputError(f"{parameter} cannot apply to a column of categories.")
    return tuple(map(int, wanted))


def position_of(column: Any, table: Table, parameter: str) -> int:
    """Return where a column, given by name or position, is among those that the user gave."""
    whole, _ = table.origin
    names = whole.names or ()
    if column in names:
        return names.index(column)
    if not isinstance(column, str) and column in range(whole.n_columns):
        return int(column)
    hint = suggestion(column, names) if names else "The columns of X have no names."
    raise InputError(f"{parameter} names {column!r}, which is no column. {hint}")
