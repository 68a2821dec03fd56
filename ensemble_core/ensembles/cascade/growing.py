"""Growing one stage of a cascade: its rows, its members and its threshold."""

import numpy as np

from ensemble_core.data.dataset import Dataset
from ensemble_core.ensembles.boosting.fitting import SMALL_TABLE_ROWS
from ensemble_core.ensembles.boosting.loop import Loop
from ensemble_core.ensembles.cascade.stages import Stage
from ensemble_core.runtime.arrays import Array
from ensemble_core.validation.plan import ValidationPlan

ROUNDING = 1e-9  # Scores that are summed in another order must still reach their threshold.


def split_for_thresholds(
    plan: ValidationPlan, fraction: float, rng: np.random.Generator
) -> tuple[Dataset, Dataset]:
    """Return rows to train on and to set thresholds on; the same if there are too few for both."""
    data, (kept, held) = plan.data, plan.hold_back(fraction, rng)
    has_both = len(held) and np.ptp(data.y[held]) and np.ptp(data.y[kept])
    if data.n_rows < SMALL_TABLE_ROWS or not has_both:
        return data, data
    return data.take(kept), data.take(held)


def balanced(data: Dataset, positive: int, limit: int | None, rng: np.random.Generator) -> Dataset:
    """Return the positives and at most `limit` negatives, with half the weight on each class."""
    negatives = np.flatnonzero(data.y != positive)
    if limit is not None and len(negatives) > limit:
        spare = rng.permutation(negatives)[limit:]
        data = data.take(np.delete(np.arange(data.n_rows), spare))
    return data.with_class_weight("balanced")


def grow_stage(
    loop: Loop,
    validation: Dataset,
    positive: int,
    detection_rate: float,
    false_positive_rate: float,
    max_rounds: int,
) -> Stage | None:
    """Add members until few enough negatives pass; if they never do, keep the best stage."""
    model, is_positive, sign = loop.model, validation.y == positive, 2.0 * positive - 1
    weight = np.ones(validation.n_rows) if validation.weight is None else validation.weight
    totals, best, best_n_rounds = np.tile(model.start, (validation.n_rows, 1)), None, 0
    while loop.n_rounds < max_rounds and (added := loop.advance()):
        scores = sign * model.add(totals, validation.table, added)[:, 0]
        threshold = _threshold(scores[is_positive], weight[is_positive], detection_rate)
        detected, false = (
            float(np.average(scores[own] >= threshold, weights=weight[own]))
            for own in (is_positive, ~is_positive)
        )
        if best is None or false < best.false_positive_rate:
            best, best_n_rounds = Stage(model, threshold, detected, false), loop.n_rounds
        if false <= false_positive_rate:
            break
    model.cut_back(best_n_rounds)
    return best


def _threshold(scores: Array, weight: Array, detection_rate: float) -> float:
    """Return the highest threshold that this share of the positives' weight reaches."""
    order = np.argsort(-scores)
    running = weight[order].cumsum()
    lowest = scores[order[np.searchsorted(running, (detection_rate - ROUNDING) * running[-1])]]
    return float(lowest - ROUNDING * max(np.abs(scores).max(), 1))
