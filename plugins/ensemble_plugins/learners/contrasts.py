"""Differences of correlated columns: the slanted directions that trees cut badly."""

import numpy as np

from ensemble_core.kit import Array, Classifier, Count, Dataset, LearnerSpec, Regressor, Seed
from ensemble_plugins.learners.base import weights_of
from ensemble_plugins.learners.blocks import by_blocks, sample_size
from ensemble_plugins.learners.deriving import Deriving
from ensemble_plugins.learners.encoding import Encoder

MIN_DISTINCT = 10  # A column with fewer values is more a code than a measure.
MIN_SKEW = 1.0
PAIRS_PER_COLUMN = 2
MAX_COLUMNS = 1_000  # Of those whose correlations are measured.


class _Contrasts(Deriving):
    """A learner that also sees the differences of the most correlated numeric columns.

    The columns are standardised first. A positive one with a long tail is taken as its
    logarithm, so its differences are ratios. The target plays no part. A column with a monotonic
    constraint is in no difference.

    Args:
        learner: What learns from the columns and their differences.
        max_pairs: The most differences. There are at most twice as many as columns.
        random_state: Seeds the learner, unless it has a seed of its own.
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
        matrix, weight = data.table.matrix[sample], weights_of(data)[sample]
        scaled = encoder.scaled(matrix)
        n_distinct = (np.diff(np.sort(scaled, axis=0), axis=0) > 0).sum(axis=0) + 1
        measures = np.flatnonzero((n_distinct >= MIN_DISTINCT) & is_free[encoder.numeric])
        measures = measures[:MAX_COLUMNS]
        values, _ = _standardised(scaled.take(measures, axis=1), weight)
        skew = weight @ (values * values * values) / weight.sum()
        self.is_logged_ = np.zeros(len(encoder.numeric), bool)
        self.is_logged_[measures] = (encoder.lowest[measures] > 0) & (skew > MIN_SKEW)

        values, spreads = _standardised(self._values(matrix, measures), weight)
        first, second = np.triu_indices(len(measures), 1)
        correlations = ((values.T * weight) @ values)[first, second] / weight.sum()
        n_pairs = min(self.max_pairs, PAIRS_PER_COLUMN * len(measures))
        best = np.argsort(-np.abs(correlations).round(9), kind="stable")[:n_pairs]
        first, second = first[best], second[best]
        self.pairs_ = measures[np.column_stack([first, second])]
        self.slopes_ = np.sign(correlations[best]) * spreads[first] / spreads[second]
        self.kept_ = np.arange(data.table.schema.n_columns)
        self.origins_ = encoder.numeric[self.pairs_]
        return self.derive(data.table.matrix)

    def derive(self, matrix: Array) -> Array:
        used, places = np.unique(self.pairs_.ravel(), return_inverse=True)

        def differences(block: Array) -> Array:
            values = self._values(block, used)
            first, second = values[:, places[::2]], values[:, places[1::2]]
            # Rounding keeps equal differences equal, whatever the units of the columns.
            return np.asarray(first - self.slopes_ * second).round(9)

        return by_blocks(differences, matrix, np.empty((len(matrix), len(self.pairs_))))

    def _values(self, matrix: Array, chosen: Array) -> Array:
        """Return some of the encoder's numeric columns, scaled or as logarithms."""
        encoder, is_logged = self.encoder_, self.is_logged_[chosen]
        values, logged = encoder.scaled(matrix)[:, chosen], chosen[is_logged]
        inside = matrix[:, encoder.numeric[logged]].clip(
            encoder.lowest[logged], encoder.highest[logged]
        )
        values[:, is_logged] = np.log(inside) - np.log(encoder.highest[logged])
        return np.asarray(values)


class ContrastsClassifier(Classifier, _Contrasts):
    """A classifier on the columns and their differences."""


class ContrastsRegressor(Regressor, _Contrasts):
    """A regressor on the columns and their differences."""


def _standardised(values: Array, weight: Array) -> tuple[Array, Array]:
    """Return columns of mean 0 and variance 1, with 0 where missing, and their spreads."""
    is_known = ~np.isnan(values)
    total = np.maximum(weight @ is_known, np.finfo(float).tiny)
    centred = np.where(is_known, values - weight @ np.nan_to_num(values) / total, 0)
    spreads = np.maximum(np.sqrt(weight @ centred**2 / total), 1e-12)
    return centred / spreads, spreads
