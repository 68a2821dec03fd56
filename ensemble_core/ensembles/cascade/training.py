"""Training a cascade: adding stages, setting their thresholds, and calibrating the whole.

The validation rows choose each stage's size and threshold, so rates measured on them would be too
good. For each fold of those rows, a version of the cascade is therefore kept that has the same
members, but makes those choices without the fold. The reported rates come from these versions.
"""

import math
import warnings
from dataclasses import replace
from functools import partial
from itertools import compress
from typing import NamedTuple

import numpy as np
from scipy.special import expit

from ensemble_core.data.dataset import Dataset
from ensemble_core.ensembles.boosting.calibration import HeldOutScores, fit_calibration, pooled
from ensemble_core.ensembles.boosting.loop import BoostingLoop
from ensemble_core.ensembles.boosting.model import BoostedModel
from ensemble_core.ensembles.boosting.parts import BoostingParts
from ensemble_core.ensembles.boosting.training import LEAST_TRIAL_ROWS, TINY_TABLE_ROWS
from ensemble_core.ensembles.cascade.model import CascadeModel, Stage
from ensemble_core.ensembles.cascade.thresholds import ROUNDING, joint_thresholds, threshold_for
from ensemble_core.ensembles.model import TrainingResult
from ensemble_core.runtime.arrays import Array
from ensemble_core.runtime.errors import InputError
from ensemble_core.runtime.imports import deferred
from ensemble_core.runtime.progress import progress_steps
from ensemble_core.validation.plan import ENOUGH_HELD_ROWS, GIVEN_ROWS, ValidationPlan

isotonic = deferred("sklearn.isotonic")

TRIAL_FRACTION = 0.2
POSITIVE_FOLDS, NEGATIVE_FOLDS = 10, 4
N_POINTS = 256
SMOOTH_ROWS = 20  # How many rows of each class a step needs to count as much as the smooth curve.


class CascadeSettings(NamedTuple):
    """The estimator's parameters that steer training. `positive` is the position of a class."""

    positive: int
    n_stages: int
    detection_rate: float
    false_positive_rate: float
    goal: float
    overall_detection_rate: float | None
    max_members: int
    max_negatives: int | None
    validation_fraction: float

    @property
    def sign(self) -> float:
        """What turns a stage's score into one that is high for positives."""
        return 2.0 * self.positive - 1


def train_cascade(
    parts: BoostingParts, settings: CascadeSettings, plan: ValidationPlan, seed: int
) -> TrainingResult:
    """Add the stages, and learn probabilities from how far held-out rows get through them."""
    data, validation, rng = plan.data, plan.validation, np.random.default_rng(seed)
    assert data.classes is not None
    positive_label = data.classes[settings.positive]
    prior, fraction = float(np.average(data.y, weights=data.weight)), settings.validation_fraction
    empty = CascadeModel([], settings.sign, prior, data.table.schema.n_columns)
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
                sides = _split_for_thresholds(ValidationPlan(train), fraction, rng)
                held.append(_scores(add_stages(*sides, None)[0], rows))
    folds = None if validation is data else _folds(validation, settings.positive, seed)
    model, stop_reason = add_stages(data, validation, folds)
    if model.stages and settings.overall_detection_rate is not None:
        _warn_of_missed_goal(model, validation, settings)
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
    folds: Array | None,
) -> tuple[CascadeModel, str]:
    """Return a cascade, and why no further stage was added. Without folds, its rates are NaN."""
    # The rows that each version may use. The first version is the cascade itself.
    usable = np.ones((1, validation.n_rows), bool)
    if folds is not None:
        usable = np.vstack([usable, folds != np.unique(folds)[:, None]])
    versions, reason = _grow_versions(parts, settings, seed, rng, data, validation, usable)
    if settings.overall_detection_rate is not None and versions[0]:
        n_grown = len(versions[0])
        versions = _with_joint_thresholds(versions, settings, validation, usable)
        reason += f"; the joint thresholds use {len(versions[0])} of {n_grown} stages"
    stages = versions[0]
    if folds is not None and stages:
        rates = _held_out_rates(versions[1:], settings, validation, ~usable[1:])
        stages = [Stage(s.model, s.threshold, *r) for s, r in zip(stages, rates, strict=True)]
    return replace(empty, stages=stages), reason


def _grow_versions(
    parts: BoostingParts,
    settings: CascadeSettings,
    seed: int,
    rng: np.random.Generator,
    data: Dataset,
    validation: Dataset,
    usable: Array,
) -> tuple[list[list[Stage]], str]:
    """Return the stages of each version, and why no further stage was added."""
    positive, sign, overall = settings.positive, settings.sign, 1.0
    reached = "the goal was reached"
    if settings.overall_detection_rate is not None:  # The joint search drops any spare stages.
        reached = "no validation negatives were left"
        share = settings.overall_detection_rate ** (1 / settings.n_stages)
        settings = settings._replace(goal=0.0, detection_rate=max(settings.detection_rate, share))
    versions: list[list[Stage]] = [[] for _ in usable]
    with progress_steps("Adding stages", settings.n_stages) as step_done:
        for number in range(settings.n_stages):
            rows = _balanced(data, positive, settings.max_negatives, rng)
            loop = BoostingLoop(parts, rows, seed + number)
            choices = _grow_stage(loop, validation, usable, settings)
            if not choices or (false := choices[0].false_positive_rate) == 1:
                return versions, "a stage turned no negative away"
            for stages, choice in zip(versions, choices, strict=True):
                stages.append(choice.stage(loop.model))
            step_done()
            if (overall := overall * false) <= settings.goal:
                return versions, reached
            if false > settings.false_positive_rate:
                return versions, "a stage could not reach false_positive_rate"
            passes = versions[0][-1].surplus(data.table, sign) >= 0
            data = data.take(np.flatnonzero(passes | (data.y == positive)))
            usable = usable & [choice.scores >= choice.threshold for choice in choices]
            left = np.flatnonzero(usable.any(axis=0))
            validation, usable = validation.take(left), usable[:, left]
            if not np.ptp(data.y):
                return versions, "no negatives were left to train on"
    return versions, "all stages were added"


def _with_joint_thresholds(
    versions: list[list[Stage]], settings: CascadeSettings, validation: Dataset, usable: Array
) -> list[list[Stage]]:
    """Set each version's thresholds jointly, and drop the stages that the cascade leaves out."""
    assert settings.overall_detection_rate is not None
    rates = settings.overall_detection_rate, settings.goal
    tuned: list[list[Stage]] = []
    is_kept = np.ones(len(versions[0]), bool)
    for stages, mask in zip(versions, usable, strict=True):
        stages, rows = list(compress(stages, is_kept)), validation.take(np.flatnonzero(mask))
        if not stages:
            return [[] for _ in versions]
        scores = np.array([settings.sign * s.model.scores(rows.table)[:, 0] for s in stages])
        costs = np.array([len(stage.model.counted) for stage in stages])
        is_positive, weight = rows.y == settings.positive, rows.counts
        # A threshold just below the lowest of n positives misses about one new positive in n.
        allowance = float(np.sum(weight[is_positive] ** 2) / np.sum(weight[is_positive]) ** 2)
        found = joint_thresholds(scores, is_positive, weight, costs, *rates, allowance).thresholds
        stages = [replace(s, threshold=t) for s, t in zip(stages, found.tolist(), strict=True)]
        if not tuned:
            is_kept = np.isfinite(found)
            stages = list(compress(stages, is_kept))
        tuned.append(stages)
    return tuned


def _held_out_rates(
    versions: list[list[Stage]], settings: CascadeSettings, validation: Dataset, unseen: Array
) -> list[list[float]]:
    """Return each stage's detection and false-positive rates, each row by its fold's version."""
    reaching = np.zeros((len(versions[0]) + 1, 2))  # The weight of each class before each stage.
    for stages, mask in zip(versions, unseen, strict=True):
        rows = validation.take(np.flatnonzero(mask))
        passes = [stage.surplus(rows.table, settings.sign) >= 0 for stage in stages]
        reaches = np.logical_and.accumulate([np.ones(rows.n_rows, bool), *passes])
        reaching += [np.bincount(rows.y != settings.positive, r * rows.counts, 2) for r in reaches]
    rates = np.zeros_like(reaching[1:])
    np.divide(reaching[1:], reaching[:-1], rates, where=reaching[:-1] > 0)
    return list(rates.tolist())


def _warn_of_missed_goal(model: CascadeModel, rows: Dataset, settings: CascadeSettings) -> None:
    is_found = model.sign * rows.table.map_rows(model.decision) > 0
    false = np.average(is_found, weights=rows.counts * (rows.y != settings.positive))
    if settings.goal and false > settings.goal * (1 + ROUNDING):
        warnings.warn(
            f"At this overall_detection_rate, the cascade passes {false:.3g} of the negatives, "
            f"which is above the goal of {settings.goal:g}. More stages, a stronger learner or "
            "more rows may reach it.",
            stacklevel=2,
        )


def _folds(validation: Dataset, positive: int, seed: int) -> Array | None:
    """Return each row's fold, or None if leaving one out would leave only one class."""
    units = ValidationPlan(validation).units
    units = (
        np.arange(validation.n_rows) if units is None else np.unique(units, return_inverse=True)[1]
    )
    is_positive = validation.y == positive
    # Negatives get separate folds. Their versions keep all positives, and so the same thresholds.
    has_positives = np.bincount(units, is_positive) > 0
    order = np.lexsort((np.random.default_rng(seed).random(len(has_positives)), has_positives))
    place = order.argsort()
    folds = np.where(has_positives, place % POSITIVE_FOLDS, -1 - place % NEGATIVE_FOLDS)[units]
    return folds if np.ptp(folds[is_positive]) and np.ptp(folds[~is_positive]) else None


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


class _Choice(NamedTuple):
    """A stage's size and threshold as one version chooses them, with the validation scores."""

    n_rounds: int
    threshold: float
    false_positive_rate: float
    scores: Array

    def stage(self, grown: BoostedModel) -> Stage:
        model = replace(grown, terms=list(grown.terms), notes=list(map(list, grown.notes)))
        model.cut_back(self.n_rounds)
        return Stage(model, self.threshold, math.nan, math.nan)


def _grow_stage(
    loop: BoostingLoop, validation: Dataset, usable: Array, settings: CascadeSettings
) -> list[_Choice]:
    """Add members until few enough negatives pass. Return each version's first such round, or best.

    The list is empty if no member could be added.
    """
    model, weight, is_positive = loop.model, validation.counts, validation.y == settings.positive
    positives = [np.flatnonzero(mask & is_positive) for mask in usable]
    negative_weights = (usable & ~is_positive) * weight
    n_negatives = np.maximum(negative_weights.sum(axis=1), np.finfo(float).tiny)
    totals = np.tile(model.start, (validation.n_rows, 1))
    best: dict[int, _Choice] = {}
    while loop.n_rounds < settings.max_members and (added := loop.advance()):
        scores = settings.sign * model.add(totals, validation.table, added)[:, 0]
        for number, rows in enumerate(positives):
            least = best[number].false_positive_rate if number in best else math.inf
            if least <= settings.false_positive_rate:
                continue
            threshold = threshold_for(scores[rows], weight[rows], settings.detection_rate)
            false = (negative_weights[number] * (scores >= threshold)).sum() / n_negatives[number]
            if false < least:
                best[number] = _Choice(loop.n_rounds, threshold, float(false), scores)
        if best[0].false_positive_rate <= settings.false_positive_rate:
            break
    return list(best.values())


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
