"""The validation plan: which rows are held out together."""

import numpy as np

from ensemble_core.data.dataset import Dataset
from ensemble_core.runtime.arrays import Array
from ensemble_core.validation.splits import Split, hold_back, make_splits


class ValidationPlan:
    """Splits a dataset so that held-out rows stand for new ones."""

    def __init__(self, data: Dataset) -> None:
        self.data = data

    @property
    def is_plain(self) -> bool:
        """Whether any split of the rows would do, such as another library's own."""
        return self.data.groups is None

    def hold_back(self, fraction: float, rng: np.random.Generator) -> tuple[Array, Array]:
        """Return the sorted positions of rows to train on and of rows held back."""
        return hold_back(self.data, fraction, rng)

    def folds(self, n_folds: int, rng: np.random.Generator) -> list[Split]:
        """Return the rows to train on and to predict in each fold."""
        return make_splits(n_folds, self.data, True, rng)
