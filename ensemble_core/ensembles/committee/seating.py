"""Matching a committee's member with the columns that it will see."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from sklearn.exceptions import NotFittedError
from sklearn.utils.validation import check_is_fitted

from ensemble_core.data.dataset import Dataset
from ensemble_core.data.schema import Schema
from ensemble_core.ensembles.members import is_frozen
from ensemble_core.runtime.arrays import Array
from ensemble_core.runtime.errors import InputError, listed


def columns_for(name: str, member: Any, wanted: Any, data: Dataset) -> Array | None:
    """Return the positions of a member's columns, None for all, given those that the user named."""
    if is_frozen(member):
        wanted = _check_frozen(name, member, data, wanted)
    return None if wanted is None else _find_columns(name, wanted, data.table.schema)


def _find_columns(member: str, wanted: Sequence[Any], schema: Schema) -> Array:
    positions = schema.positions(wanted, f"Member {member!r}")
    if len(set(positions)) != len(positions) or not len(positions):
        raise InputError(f"Member {member!r} needs at least one column, and none twice.")
    return positions


def _check_frozen(name: str, member: Any, data: Dataset, wanted: Any) -> Any:
    """Refuse a fitted member that does not match the data; return the columns that it needs."""
    try:
        check_is_fitted(member.estimator)
    except NotFittedError:
        raise InputError(f"The frozen member {name!r} is not fitted; fit it first.") from None
    if data.classes is not None:
        if not hasattr(member, "classes_"):
            raise InputError(f"The frozen member {name!r} is not a classifier.")
        if unknown := set(np.asarray(member.classes_).tolist()) - set(data.classes.tolist()):
            raise InputError(
                f"The frozen member {name!r} has classes that y lacks: {listed(unknown)}. "
                f"y has {listed(data.classes)}."
            )
    schema, own = data.table.schema, tuple(getattr(member, "feature_names_in_", ()))
    if wanted is None and own and schema.names and own != schema.names:
        wanted = own
    n_given = schema.n_columns if wanted is None else len(wanted)
    if (n_own := getattr(member, "n_features_in_", n_given)) != n_given:
        raise InputError(f"The frozen member {name!r} has {n_own} columns, but gets {n_given}.")
    return wanted
