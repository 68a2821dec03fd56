"""Categories as ordered target statistics (Prokhorenkova et al., 2018), for any learner."""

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
)
from ensemble_plugins.learners.base import MIN_ROWS, weights_of
from ensemble_plugins.learners.deriving import Deriving
from ensemble_plugins.learners.encoding import level_codes

MAX_CLASSES = 10  # Only the commonest classes get a statistic.


class _TargetEncoded(Deriving):
    """A learner that sees each category as its level's mean target and its level's size.

    In training, a row's mean is taken over the rows before it, in time or else in a random order,
    and never over its own group or copies. So its target cannot leak into its features. A level
    of fewer than five rows has no mean, which would give their targets away.

    Args:
        learner: What learns from the numbers.
        smoothing: How many rows of the overall mean are mixed into each level.
        random_state: Seeds the order, and the learner unless it has a seed of its own.

    Attributes:
        statistics_: By categorical column, a row for each level and, last, for the
            missing value: the mean targets less the overall ones, then the size.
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
        turns = _turns(plan, np.random.default_rng(rng.integers(2**32)))
        distinct = slice(None) if plan.copies is None else np.unique(plan.copies, True)[1]
        amounts, n_levels = _amounts(data), data.table.schema.n_levels
        self.kept_ = np.flatnonzero(n_levels == 0)
        self.origins_ = np.flatnonzero(n_levels).repeat(amounts.shape[1])[:, None]
        self.statistics_: dict[int, Array] = {}
        blocks: list[Array] = [np.empty((data.n_rows, 0))]
        for column in np.flatnonzero(n_levels).tolist():
            levels = level_codes(data.table.matrix[:, column])
            slots, n_slots = levels % (n_levels[column] + 1), n_levels[column] + 1
            totals = np.column_stack([np.bincount(slots, own, n_slots) for own in amounts.T])
            is_common = np.bincount(slots[distinct], minlength=n_slots)[:, None] >= MIN_ROWS
            means = self._means(totals) * is_common
            self.statistics_[column] = np.column_stack([means, totals[:, -1]])
            earlier = self._means(_sums_before(amounts, levels, turns)) * is_common[slots]
            blocks += [earlier, totals[levels, -1:]]
        return np.hstack(blocks)

    def derive(self, matrix: Array) -> Array:
        blocks = [own[level_codes(matrix[:, column])] for column, own in self.statistics_.items()]
        return np.hstack([np.empty((len(matrix), 0)), *blocks])

    def _means(self, sums: Array) -> Array:
        return np.asarray(sums[:, :-1] / (sums[:, -1:] + self.smoothing))


class TargetEncodedClassifier(Classifier, _TargetEncoded):
    """A classifier on its levels' class shares."""


class TargetEncodedRegressor(Regressor, _TargetEncoded):
    """A regressor on its levels' mean targets."""


def _turns(plan: ValidationPlan, rng: np.random.Generator) -> Array:
    """Return each row's place in the order. Rows that must stay together share one."""
    units = np.arange(plan.data.n_rows) if plan.units is None else plan.units
    if plan.times is None:
        return np.asarray(rng.permutation(units.max() + 1)[units])
    ends = np.full(units.max() + 1, -np.inf)
    np.maximum.at(ends, units, plan.times)
    return np.asarray(np.unique(ends[units], return_inverse=True)[1])


def _amounts(data: Dataset) -> Array:
    """Return each row's centred targets times its weight and, last, that weight."""
    weight, targets = weights_of(data) / weights_of(data).mean(), data.y[:, None]
    if data.classes is not None:
        commonest = np.argsort(-np.bincount(data.y, weight), kind="stable")
        targets = targets == commonest[: 1 if len(commonest) == 2 else MAX_CLASSES]
    centred = targets - np.average(targets, axis=0, weights=weight)
    return np.column_stack([centred * weight[:, None], weight])


def _sums_before(amounts: Array, levels: Array, turns: Array) -> Array:
    """Sum, for each row, the amounts of the rows that have its level and an earlier turn."""
    keys = levels.astype(np.int64) * (turns.max() + 1) + turns
    order = np.argsort(keys)
    running = np.cumsum(np.vstack([0 * amounts[:1], amounts.take(order, axis=0)]), axis=0)

    def before_first_with_same(values: Array) -> Array:
        is_first, firsts = np.diff(values[order], prepend=0) != 0, np.empty_like(order)
        firsts[order] = np.maximum.accumulate(is_first * np.arange(len(order)))
        return np.asarray(running.take(firsts, axis=0))

    return np.asarray(before_first_with_same(keys) - before_first_with_same(levels))
