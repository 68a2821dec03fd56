"""Finding a model's columns in a user's table, by name or by position."""

from typing import TYPE_CHECKING, Any

import pandas as pd

from ensemble_core.data.columns.parsing import as_text
from ensemble_core.runtime.errors import InputError, listed

if TYPE_CHECKING:
    from ensemble_core.data.schema import Schema


def align_columns(schema: "Schema", X: Any, owner: str) -> Any:
    """Do the work of `Schema.align`."""
    if isinstance(X, pd.DataFrame) and (names := schema.names or schema.other_names):
        given = tuple(X.columns.tolist())
        if given != (schema.names or schema.names_as_given):
            X = _by_name(schema, X, names, tuple(map(as_text, given)), owner)
    if X.shape[1] != schema.n_columns:
        raise InputError(
            f"X has {X.shape[1]} features, but {owner} is expecting {schema.n_columns} "
            "features as input."
        )
    return X


def _by_name(
    schema: "Schema", X: Any, names: tuple[str, ...], given: tuple[str, ...], owner: str
) -> Any:
    if schema.rules is not None and schema.rules.joins_words:
        joined = tuple(name.replace(" ", "_") for name in given)
        if joined == names:
            return X
        given = tuple(a if a in names else b for a, b in zip(given, joined, strict=True))
    positions = {name: position for position, name in enumerate(given)}
    if schema.names is None and positions.keys().isdisjoint(names):
        if schema.is_numbered:
            return X.set_axis(range(len(given)), axis=1)
        if given == default_names(len(given)):
            return X.to_numpy()
    # A file's reader strips the spaces that pandas leaves around a name.
    positions = {name.strip(): position for name, position in positions.items()} | positions
    if missing := [name for name in names if name not in positions]:
        raise InputError(f"X lacks columns that {owner} needs: {listed(missing)}.")
    if len(set(given)) < len(given):
        refuse_repeats(X.loc[:, pd.Index(given).isin(names)])
    X = X.take([positions[name] for name in names], axis=1)
    return X.set_axis(list(names), axis=1) if schema.names else X


def default_names(n_columns: int) -> tuple[str, ...]:
    return tuple(map(str, range(n_columns)))


def refuse_repeats(frame: Any) -> None:
    """Refuse a DataFrame in which two columns have one name."""
    if frame.columns.has_duplicates:
        repeated = frame.columns[frame.columns.duplicated()].unique()
        raise InputError(f"X has more than one column named {listed(repeated)}; rename them.")
