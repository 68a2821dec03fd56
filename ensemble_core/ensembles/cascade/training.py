"""Training a cascade: adding stages, setting their thresholds, and calibrating the whole."""

import warnings
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy.special import expit

from ensemble_core.data.dataset import Dataset
from ensemble_core.ensembles.boosting.calibration import HeldOutScores, fit_calibration, pooled
from ensemble_core.ensembles.boosting.loop import BoostingLoop
from ensemble_core.ensembles.boosting.parts import BoostingParts
from ensemble_core.ensembles.boosting.training import LEAST_TRIAL_ROWS, TINY_TABLE_ROWS
from ensemble_core.ensembles.cascade.model import CascadeModel, Stage
from ensemble_core.ensembles.model import TrainingResult
from ensemble_core.runtime.arrays import Array
from ensemble_core.runtime.errors import InputError
from ensemble_core.runtime.imports import deferred
from ensemble_core.runtime.progress import progress_steps
from ensemble_core.validation.plan import ENOUGH_HELD_ROWS, GIVEN_ROWS, ValidationPlan

isotonic = deferred("sklearn.isotonic")

TRIAL_FRACTION = 0.2
ROUNDING = 1e-9  # Scores that are summed in another order must still reach their threshold.
N_POINTS = 256
SMOOTH_ROWS = 20  # How many rows of each class a step needs to count as much as the smooth curve.


class CascadeSettings(NamedTuple):
    """The estimator's parameters that steer training. `positive` is the position of a class."""

    positive: int
    n_stages: int
    detection_rate: float
    false_positive_rate: float
    goal: float
    max_members: int
    max_negatives: int | None
    validation_fraction: float


def train_cascade(
    parts: BoostingParts, settings: CascadeSettings, plan: ValidationPlan, seed: int
) -> TrainingResult:
    """Add the stages, and learn probabilities from how far held-out rows get through them."""
    data, validation, rng = plan.data, plan.validation, np.random.default_rng(seed)
    assert data.classes is not None
    positive_label = data.classes[settings.positive]
    prior, fraction = float(np.average(data.y, weights=data.weight)), settings.validation_fraction
    empty = CascadeModel([], 2.0 * settings.positive - 1, prior, data.table.schema.n_columns)
    add_stages = partial(_add_stages, empty, parts.for_table(data.table), settings, seed, rng)
    split = GIVEN_ROWS if validation else plan.describe()
    may_try = validation is None and data.n_rows >= LEAST_TRIAL_ROWS
    if validation is None:
        data, validation = _split_for_thresholds(plan, fraction, rng)
    elif not np.ptp(validation.y):
        raise InputError("y_val has one class, but the stages' rates need rows of both.")
    # Stages are chosen to suit the validation rows. With few of them, that would flatter the
    # calibration, so it is learned from trial cascades instead.
    held = []
    if may_try and validation.n_rows < ENOUGH_HELD_ROWS:
        for train, rows in plan.trials(TRIAL_FRACTION, rng):
            if np.ptp(train.y):
                trial, _ = add_stages(*_split_for_thresholds(ValidationPlan(train), fraction, rng))
                held.append(_scores(trial, rows))
    model, stop_reason = add_stages(data, validation)
    if model.stages:
        curve = _fit_curve(held or [_scores(model, validation)], prior, len(model.stages))
        model = replace(model, curve=curve)
    else:
        warnings.warn(
            "No stage could turn a negative away, so the cascade predicts the commoner class. "
            "A stronger learner or a lower detection_rate may work.",
            stacklevel=2,
        )
    attributes = {
        "positive_": positive_label,
        "stop_reason_": stop_reason,
        "validation_split_": "the training rows" if validation is data else split,
    }
    return TrainingResult(model, attributes)


def _add_stages(
    empty: CascadeModel,
    parts: BoostingParts,
    settings: CascadeSettings,
    seed: int,
    rng: np.random.Generator,
    data: Dataset,
    validation: Dataset,
) -> tuple[CascadeModel, str]:
    """Return a cascade, and why no further stage was added."""
    positive, overall = settings.positive, 1.0
    model = replace(empty, stages=[])
    with progress_steps("Adding stages", settings.n_stages) as step_done:
        for number in range(settings.n_stages):
            rows = _balanced(data, positive, settings.max_negatives, rng)
            stage = _grow_stage(BoostingLoop(parts, rows, seed + number), validation, settings)
            if stage is None or stage.false_positive_rate == 1:
                return model, "a stage turned no negative away"
            model.stages.append(stage)
            step_done()
            if (overall := overall * stage.false_positive_rate) <= settings.goal:
                return model, "the goal was reached"
            if stage.false_positive_rate > settings.false_positive_rate:
                return model, "a stage could not reach false_positive_rate"
            passes = stage.surplus(data.table, model.sign) >= 0
            data = data.take(np.flatnonzero(passes | (data.y == positive)))
            passes = stage.surplus(validation.table, model.sign) >= 0
            validation = validation.take(np.flatnonzero(passes))
            if not np.ptp(data.y):
                return model, "no negatives were left to train on"
    return model, "all stages were added"


def _scores(model: CascadeModel, rows: Dataset) -> HeldOutScores:
    return HeldOutScores(rows.table.map_rows(model.decision)[:, None], rows.y, rows.weight)


def _split_for_thresholds(
    plan: ValidationPlan, fraction: float, rng: np.random.Generator
) -> tuple[Dataset, Dataset]:
    """Return rows to train on and to set thresholds on; the same if there are too few for both."""
    data, (kept, held) = plan.data, plan.hold_back(fraction, rng)
    has_both = len(held) and np.ptp(data.y[held]) and np.ptp(data.y[kept])
    if data.n_rows < TINY_TABLE_ROWS or not has_both:
        return data, data
    return data.take(kept), data.take(held)


def _balanced(data: Dataset, positive: int, limit: int | None, rng: np.random.Generator) -> Dataset:
    """Return the positives and at most `limit` negatives, with half the weight on each class."""
    negatives = np.flatnonzero(data.y != positive)
    if limit is not None and len(negatives) > limit:
        spare = rng.permutation(negatives)[limit:]
        data = data.take(np.delete(np.arange(data.n_rows), spare))
    return data.with_class_weight("balanced")


def _grow_stage(
    loop: BoostingLoop,
    validation: Dataset,
    settings: CascadeSettings,
) -> Stage | None:
    """Add members until few enough negatives pass; if they never do, keep the best stage."""
    model, is_positive = loop.model, validation.y == settings.positive
    sign = 2.0 * settings.positive - 1
    weight = np.ones(validation.n_rows) if validation.weight is None else validation.weight
    totals, best, best_n_rounds = np.tile(model.start, (validation.n_rows, 1)), None, 0
    while loop.n_rounds < settings.max_members and (added := loop.advance()):
        scores = sign * model.add(totals, validation.table, added)[:, 0]
        threshold = _threshold(scores[is_positive], weight[is_positive], settings.detection_rate)
        detected, false = (
            float(np.average(scores[rows] >= threshold, weights=weight[rows]))
            for rows in (is_positive, ~is_positive)
        )
        if best is None or false < best.false_positive_rate:
            best, best_n_rounds = Stage(model, threshold, detected, false), loop.n_rounds
        if false <= settings.false_positive_rate:
            break
    model.cut_back(best_n_rounds)
    return best


def _threshold(scores: Array, weight: Array, detection_rate: float) -> float:
    """Return the highest threshold that this share of the positives' weight reaches."""
    order = np.argsort(-scores)
    running = weight[order].cumsum()
    lowest = scores[order[np.searchsorted(running, (detection_rate - ROUNDING) * running[-1])]]
    return float(lowest - ROUNDING * max(np.abs(scores).max(), 1))


def _fit_curve(held: list[HeldOutScores], prior: float, n_stages: int) -> Array:
    """Return a row of scores above a row of the second class's probabilities, which rise.

    Steps follow the held-out rows best, but the thresholds were set on those, so that none of their
    positives is just below one. A logistic curve, mixed in, leaves such rows a chance.
    """
    columns, y, weight = pooled(held)
    scores = columns[:, 0]
    reach = n_stages + 1.0
    points = np.union1d(
        np.linspace(-reach, reach, N_POINTS), np.quantile(scores, np.linspace(0, 1, N_POINTS))
    )
    smooth = fit_calibration(held, np.array([1 - prior, prior]), keeps_labels=False)
    steps = isotonic.IsotonicRegression(out_of_bounds="clip").fit(scores, y, weight)
    n_rare = min(np.bincount(y, minlength=2))
    share = n_rare / (n_rare + SMOOTH_ROWS)
    logistic = expit(2 * smooth.decision(points[:, None])[:, 0])
    return np.array([points, share * steps.predict(points) + (1 - share) * logistic])
