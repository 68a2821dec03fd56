"""Matching a target, weights or groups to the rows of X by their pandas index."""

from typing import Any

import numpy as np
import pandas as pd

from ensemble_core.runtime.arrays import Array
from ensemble_core.runtime.errors import InputError


def aligned(X: Any, values: Any, name: str, owner: str = "X") -> Any:
    """Return values in the order of the rows of X, if both have the same index labels.

    Anything else is returned as it is, to be matched by position: an index with other labels, as
    after `reset_index`, says nothing about the order.
    """
    if not (has_index(X) and has_index(values)):
        return values
    order = order_among(X.index, values.index, name, owner)
    return values if order is None else values.iloc[order]


def has_index(value: Any) -> bool:
    return isinstance(value, pd.Series | pd.DataFrame)


def shares_labels(X: Any, values: Any) -> bool:
    """Say whether both have an index, and that of X has every label of the other."""
    if not (has_index(X) and has_index(values)) or X.index.nlevels != values.index.nlevels:
        return False
    return bool(X.index.equals(values.index) or values.index.isin(X.index).all())


def order_among(rows: Any, own: Any, name: str, owner: str = "X") -> Array | None:
    """Return where each label of `rows` stands in `own`; None to match them by position."""
    if len(rows) != len(own) or rows.nlevels != own.nlevels or rows.equals(own):
        return None
    if rows.is_unique and own.is_unique:
        order: Array = own.get_indexer(rows)
        if (order < 0).any() or (order == np.arange(len(order))).all():
            return None
        if not (_counts_up(rows) or _counts_up(own)):
            return order
        doubt = "one of the two is 0, 1, 2, ..., as after reset_index"
    elif _same_with_repeats(rows, own):
        doubt = "some labels are repeated"
    else:
        return None
    raise InputError(
        f"{owner} and {name} have the same index labels in different orders, and {doubt}, so it is "
        "not clear which rows belong together. To match them by label, put them in one order with "
        f".loc; to match them by position, pass {name}.to_numpy()."
    )


def _counts_up(index: Any) -> bool:
    return bool(index.name is None and index.equals(pd.RangeIndex(len(index))))


def _same_with_repeats(rows: Any, own: Any) -> bool:
    codes, _ = rows.append(own).factorize(use_na_sentinel=False)
    first, second = codes[: len(rows)], codes[len(rows) :]
    return not np.array_equal(first, second) and np.array_equal(np.sort(first), np.sort(second))
