"""Validation rows that the user gives to `fit`."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from ensemble_core.data.dask_input import compute_all
from ensemble_core.data.dataset import Dataset
from ensemble_core.data.inputs import is_dask
from ensemble_core.runtime.errors import InputError, listed

GIVEN_ROWS = "the rows given"


class GivenRows(NamedTuple):
    """`X_val`, `y_val`, `sample_weight_val` and `groups_val`."""

    X: Any
    y: Any
    weight: Any
    groups: Any

    def checked(self, data: Dataset, owner: str) -> Dataset:
        """Return the rows, checked against the training rows' columns and classes."""
        return data.held_out(self.X, self.y, owner, self.weight, self.groups)


def given_rows(X: Any, y: Any, weight: Any, groups: Any, training_groups: Any) -> GivenRows | None:
    """Return the validation arguments, if there are any, or refuse those that would leak."""
    if X is None and y is None:
        if weight is not None or groups is not None:
            raise InputError("sample_weight_val and groups_val need X_val and y_val.")
        return None
    if X is None or y is None:
        raise InputError("Give both X_val and y_val, or neither.")
    given = GivenRows(X, y, weight, groups)
    if any(map(is_dask, given)):
        given = GivenRows(*compute_all(*given))
    if groups is not None and training_groups is not None and not isinstance(training_groups, str):
        known, new = (pd.Series(np.ravel(own)) for own in (training_groups, given.groups))
        if len(shared := new[new.isin(known)].unique()):
            raise InputError(
                f"groups and groups_val share {listed(shared, 5)}, which would leak their targets "
                "into the validation. Keep each group on one side."
            )
    return given
