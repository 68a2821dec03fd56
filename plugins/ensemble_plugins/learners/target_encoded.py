"""Ordered target encoding of categories, for any learner."""

import numpy as np

from ensemble_core.kit import (
    Array,
    Classifier,
    Dataset,
    LearnerSpec,
    Positive,
    Regressor,
    Seed,
    ValidationPlan,
    take,
)
from ensemble_plugins.learners.base import MIN_ROWS_PER_MEAN, relative_weights
from ensemble_plugins.learners.derived_columns import (
    DERIVED_COLUMNS_ATTRIBUTES,
    DerivedColumnsLearner,
)
from ensemble_plugins.learners.preprocessing.encoder import level_codes

MAX_CLASSES = 10  # Only the commonest classes get a statistic.


class _TargetEncoded(DerivedColumnsLearner):
    __doc__: str | None = f"""A learner that sees each category as its mean target and its size.

    In training, a row's mean is taken over the rows before it, in time or else in a random order,
    and never over its group or its copies. So its target cannot leak into its features. A category
    with fewer than five distinct rows gets no mean, because that would reveal their targets.

    Parameters
    ----------
    learner : learner spec, default="boosting"
        The learner that is fitted to the encoded table.
    smoothing : float, default=5.0
        Each category's mean is shrunk towards the overall mean, with the weight of this many rows.
    random_state : int, RandomState, Generator or None, default=None
        The seed for the order, and for the inner learner unless that has one already.

    Attributes
    ----------
    statistics_ : dict of int to ndarray
        For each categorical column, a row for each category and, last, for the missing value. A
        row holds the mean targets minus the overall means, and then the category's size.
    {DERIVED_COLUMNS_ATTRIBUTES}

    References
    ----------
    Prokhorenkova et al. (2018), "CatBoost: unbiased boosting with categorical features".

    Examples
    --------
    >>> from ensemble_core import build
    >>> X, y = [["Oslo"], ["Rome"]] * 20, range(40)
    >>> model = build(dict(use="target_encoded", learner="linear"), task="regression").fit(X, y)
    >>> model.statistics_[0][:2]
    array([[-0.4, 20. ],
           [ 0.4, 20. ]])
    """

    def __init__(
        self,
        learner: LearnerSpec = "boosting",
        smoothing: Positive = 5.0,
        random_state: Seed = None,
    ) -> None:
        self.learner = learner
        self.smoothing = smoothing
        self.random_state = random_state

    def learn_columns(self, data: Dataset, is_free: Array, rng: np.random.Generator) -> Array:
        plan = ValidationPlan(data)
        ranks = _ranks(plan, np.random.default_rng(rng.integers(2**32)))
        distinct = slice(None) if plan.copies is None else np.unique(plan.copies, True)[1]
        terms, n_levels = _terms(data), data.table.schema.n_levels
        self.kept_ = np.flatnonzero(n_levels == 0)
        self.origins_ = np.flatnonzero(n_levels).repeat(terms.shape[1])[:, None]
        self.statistics_: dict[int, Array] = {}
        blocks: list[Array] = [np.empty((data.n_rows, 0))]
        for column in np.flatnonzero(n_levels).tolist():
            levels = level_codes(data.table.matrix[:, column])
            slots, n_slots = levels % (n_levels[column] + 1), n_levels[column] + 1
            totals = np.column_stack([np.bincount(slots, term, n_slots) for term in terms.T])
            is_common = (
                np.bincount(slots[distinct], minlength=n_slots)[:, None] >= MIN_ROWS_PER_MEAN
            )
            means = self._means(totals) * is_common
            self.statistics_[column] = np.column_stack([means, totals[:, -1]])
            earlier = self._means(_sums_before(terms, levels, ranks)) * is_common[slots]
            blocks += [earlier, totals[levels, -1:]]
        return np.hstack(blocks)

    def derive(self, matrix: Array) -> Array:
        blocks = [
            take(table, level_codes(matrix[:, column]))
            for column, table in self.statistics_.items()
        ]
        return np.hstack([matrix[:, :0], *blocks])

    def _means(self, sums: Array) -> Array:
        return np.asarray(sums[:, :-1] / (sums[:, -1:] + self.smoothing))


class TargetEncodedClassifier(Classifier, _TargetEncoded):
    __doc__ = _TargetEncoded.__doc__


class TargetEncodedRegressor(Regressor, _TargetEncoded):
    __doc__ = _TargetEncoded.__doc__


def _ranks(plan: ValidationPlan, rng: np.random.Generator) -> Array:
    """Return each row's rank in the order. Rows that must stay together have the same rank."""
    units = np.arange(plan.data.n_rows) if plan.units is None else plan.units
    if plan.times is None:
        return np.asarray(rng.permutation(units.max() + 1)[units])
    ends = np.full(units.max() + 1, -np.inf)
    np.maximum.at(ends, units, plan.times)
    return np.asarray(np.unique(ends[units], return_inverse=True)[1])


def _terms(data: Dataset) -> Array:
    """Return the terms of the sums: each row's weighted, centred targets, and then its weight."""
    weight, targets = relative_weights(data), data.y[:, None]
    if data.classes is not None:
        commonest = np.argsort(-np.bincount(data.y, weight), kind="stable")
        targets = targets == commonest[: 1 if len(commonest) == 2 else MAX_CLASSES]
    centred = targets - np.average(targets, axis=0, weights=weight)
    return np.column_stack([centred * weight[:, None], weight])


def _sums_before(terms: Array, levels: Array, ranks: Array) -> Array:
    """Sum, for each row, the terms of the rows that have its level and a lower rank."""
    keys = levels.astype(np.int64) * (ranks.max() + 1) + ranks
    order = np.argsort(keys)
    running = np.cumsum(np.vstack([0 * terms[:1], terms.take(order, axis=0)]), axis=0)

    def before_first_with_same(values: Array) -> Array:
        is_first, firsts = np.diff(values[order], prepend=0) != 0, np.empty_like(order)
        firsts[order] = np.maximum.accumulate(is_first * np.arange(len(order)))
        return np.asarray(running.take(firsts, axis=0))

    return np.asarray(before_first_with_same(keys) - before_first_with_same(levels))
