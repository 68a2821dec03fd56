"""Differences of correlated columns. They help trees, which can only cut along one column."""

import numpy as np

from ensemble_core.kit import (
    Array,
    Classifier,
    Count,
    Dataset,
    LearnerSpec,
    Regressor,
    Seed,
    Tensor,
)
from ensemble_plugins.learners.derived_columns import (
    DERIVED_COLUMNS_ATTRIBUTES,
    DerivedColumnsLearner,
)
from ensemble_plugins.learners.matrices import map_blocks
from ensemble_plugins.learners.preprocessing.encoder import Encoder
from ensemble_plugins.learners.preprocessing.rows import sample_size

MIN_DISTINCT = 10  # A column with fewer distinct values is probably a code, and is skipped.
MIN_SKEW = 1.0  # A positive column that is more skewed is replaced by its logarithm.
PAIRS_PER_COLUMN = 2
MAX_COLUMNS = 1_000  # Correlations are measured among this many columns at most.


class _Contrasts(DerivedColumnsLearner):
    __doc__: str | None = f"""A learner that also sees differences of correlated numeric columns.

    The columns are standardised first. A positive column with a long tail is replaced by its
    logarithm, so its differences are ratios. The target is not used to choose the pairs. A column
    with a monotonic constraint is never part of a difference.

    Parameters
    ----------
    learner : learner spec, default="boosting"
        The learner that is fitted to the columns and their differences.
    max_pairs : int, default=48
        The maximum number of differences. There are also at most twice as many as columns.
    random_state : int, RandomState, Generator or None, default=None
        The seed for the inner learner, unless that has one already.

    Attributes
    ----------
    pairs_ : ndarray of shape (n_pairs, 2)
        The two columns of each difference, as positions in `encoder_.numeric`.
    slopes_ : ndarray of shape (n_pairs,)
        The factor by which the second column is multiplied before it is subtracted.
    is_logged_ : ndarray of bool
        Whether each column of `encoder_.numeric` enters as its logarithm.
    encoder_ : Encoder
        The scaling of the numeric columns.
    {DERIVED_COLUMNS_ATTRIBUTES}

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from ensemble_core import build
    >>> X, y = load_iris(return_X_y=True)
    >>> model = build(dict(use="contrasts", learner="tree"))
    >>> model.fit(X, y).predict(X[::50])
    array([0, 1, 2])
    """

    def __init__(
        self, learner: LearnerSpec = "boosting", max_pairs: Count = 48, random_state: Seed = None
    ) -> None:
        self.learner = learner
        self.max_pairs = max_pairs
        self.random_state = random_state

    def learn_columns(self, data: Dataset, is_free: Array, rng: np.random.Generator) -> Array:
        self.encoder_ = encoder = Encoder.of(data.table)
        sample = slice(None, None, 1 + data.n_rows // sample_size(data.table))
        matrix, weight = data.table.matrix[sample], data.counts[sample]
        scaled = encoder.scaled(matrix)
        n_distinct = (np.diff(np.sort(scaled, axis=0), axis=0) > 0).sum(axis=0) + 1
        candidates = np.flatnonzero((n_distinct >= MIN_DISTINCT) & is_free[encoder.numeric])
        candidates = candidates[:MAX_COLUMNS]
        values, _ = _standardised(scaled.take(candidates, axis=1), weight)
        skew = weight @ (values * values * values) / weight.sum()
        self.is_logged_ = np.zeros(len(encoder.numeric), bool)
        self.is_logged_[candidates] = (encoder.lowest[candidates] > 0) & (skew > MIN_SKEW)

        values, spreads = _standardised(self._values(matrix, candidates), weight)
        first, second = np.triu_indices(len(candidates), 1)
        correlations = ((values.T * weight) @ values)[first, second] / weight.sum()
        n_pairs = min(self.max_pairs, PAIRS_PER_COLUMN * len(candidates))
        best = np.argsort(-np.abs(correlations).round(9), kind="stable")[:n_pairs]
        first, second = first[best], second[best]
        self.pairs_ = candidates[np.column_stack([first, second])]
        self.slopes_ = np.sign(correlations[best]) * spreads[first] / spreads[second]
        self.kept_ = np.arange(data.table.schema.n_columns)
        self.origins_ = encoder.numeric[self.pairs_]
        return self.derive(data.table.matrix)

    def derive(self, matrix: Array) -> Array:
        used, positions = np.unique(self.pairs_.ravel(), return_inverse=True)

        def differences(block: Array) -> Array:
            values = self._values(block, used)
            first, second = values[:, positions[::2]], values[:, positions[1::2]]
            # Rounding keeps equal differences equal, whatever the units of the columns.
            rounded: Array = np.round(first - self.slopes_ * second, 9)
            return rounded

        if isinstance(matrix, Tensor):
            return differences(matrix)
        return map_blocks(differences, matrix, np.empty((len(matrix), len(self.pairs_))))

    def _values(self, matrix: Array, chosen: Array) -> Array:
        """Return some of the encoder's numeric columns, scaled or as logarithms."""
        encoder, is_logged = self.encoder_, self.is_logged_[chosen]
        values, logged = encoder.scaled(matrix)[:, chosen], chosen[is_logged]
        clipped = matrix[:, encoder.numeric[logged]].clip(
            encoder.lowest[logged], encoder.highest[logged]
        )
        logs = np.log(clipped) - np.log(encoder.highest[logged])
        places = np.where(is_logged, len(chosen) + is_logged.cumsum() - 1, np.arange(len(chosen)))
        return np.hstack([values, logs])[:, places]


class ContrastsClassifier(Classifier, _Contrasts):
    __doc__ = _Contrasts.__doc__


class ContrastsRegressor(Regressor, _Contrasts):
    __doc__ = _Contrasts.__doc__


def _standardised(values: Array, weight: Array) -> tuple[Array, Array]:
    """Return columns of mean 0 and variance 1, with 0 where missing, and the former spreads."""
    is_known = ~np.isnan(values)
    total = np.maximum(weight @ is_known, np.finfo(float).tiny)
    centred = np.where(is_known, values - weight @ np.nan_to_num(values) / total, 0)
    spreads = np.maximum(np.sqrt(weight @ centred**2 / total), 1e-12)
    return centred / spreads, spreads
