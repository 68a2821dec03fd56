"""Choosing the probability from which to predict one of two classes."""

import math
import warnings
from collections.abc import Callable, Mapping
from numbers import Real
from typing import Any

import numpy as np
from scipy.special import expit, logit, ndtr

from ensemble_core.data.targets import yes_or_no
from ensemble_core.runtime.arrays import Array
from ensemble_core.runtime.errors import InputError, ignore_warnings, listed, suggestion
from ensemble_core.validation.held_out_summary import LEVELS, Chances, Distribution
from ensemble_core.validation.metrics import Metric, MetricSpec, resolve_metric

# In the order of `_outcomes`.
OUTCOMES = ("true_negative", "false_positive", "false_negative", "true_positive")
TRUTH, DECISIONS = np.array([0, 0, 1, 1]), np.eye(2)[[0, 1, 0, 1]]
N_CANDIDATES = 200
CLEARLY_COMMONER = 0.55
LEAST_CHANCE = 1e-9
REPEATED_ROWS = 20_000  # For a metric that takes no weights.

Objective = Callable[[Array], float]  # From the share of the rows in each outcome to a loss.


def choose_thresholds(
    threshold: Any,
    metric: MetricSpec,
    costs: Any,
    classes: Array,
    has_labels: bool,
    is_first: bool,
    held_out: Callable[[], list[Chances]],
) -> Array:
    """Return the threshold, or one for each label, for the arguments of `with_threshold`."""
    if not has_labels and len(classes) != 2:
        raise InputError(f"A threshold separates two classes, and there are {len(classes)}.")
    if sum(way is not None for way in (threshold, metric, costs)) != 1:
        raise InputError("Give exactly one of a threshold, a metric and costs.")
    if threshold is not None:
        return _checked(threshold, len(classes) if has_labels else 1)
    if metric is None:
        objective = by_costs(costs)
    else:
        # A scorer takes the second class for the positive one, and a function knows the labels.
        labels = np.arange(2) if isinstance(metric, str) else classes[:2][:: -1 if is_first else 1]
        objective = by_metric(resolve_metric(metric, labels), isinstance(metric, str))
    each = [Chances(of.of_classes[::-1], of.shares[::-1]) if is_first else of for of in held_out()]
    return np.array([best_threshold(chances, objective) for chances in each])


def is_first_positive(
    positive: Any, classes: Array, has_labels: bool, shares: Array | None
) -> bool:
    """Return whether the class to detect is the first. Warn if the default may well be wrong."""
    labels = classes.tolist()
    if positive is None:
        is_text = len(labels) == 2 and isinstance(labels[1], str) and not yes_or_no(labels[1])
        if is_text and shares is not None and shares[1] > CLEARLY_COMMONER:
            warnings.warn(
                f"The positive class is {labels[1]!r}, because it sorts last, but most rows have "
                f"it. To detect {labels[0]!r} instead, name that as positive.",
                stacklevel=3,
            )
        return False
    if has_labels:
        raise InputError("With several labels, the positive class is always 1. Leave positive out.")
    if positive not in labels:
        raise InputError(
            f"positive is {positive!r}, which is no class. {suggestion(positive, labels)}"
        )
    return bool(positive == labels[0])


def _checked(threshold: Any, n_labels: int) -> Array:
    """Return a user's threshold, or one for each label."""
    values = np.atleast_1d(np.asarray(threshold, object))
    if values.shape not in ((1,), (n_labels,)) or not all(
        isinstance(v, Real) and 0 <= float(v) <= 1 for v in values
    ):
        raise InputError(f"A threshold is a probability, from 0 to 1, not {threshold!r:.80}.")
    return np.full(n_labels, values, float)


def by_costs(costs: Any) -> Objective:
    """Return the mean cost of a row, given the cost of some outcomes. The others cost 0."""
    if not isinstance(costs, Mapping):
        raise InputError(f"costs must be a dict with some of the keys {listed(OUTCOMES)}.")
    for name, cost in costs.items():
        if name not in OUTCOMES:
            raise InputError(f"costs has no outcome {name!r}. {suggestion(name, OUTCOMES)}")
        if not (isinstance(cost, Real) and math.isfinite(cost)):
            raise InputError(f"The cost of a {name} must be a finite number, not {cost!r:.80}.")
    if missing := [name for name in OUTCOMES[1:3] if name not in costs]:
        raise InputError(f"costs also needs the cost of a {missing[0]}.")
    prices = np.array([costs.get(name, 0) for name in OUTCOMES], float)
    if prices[1] <= prices[0] or prices[2] <= prices[3]:
        raise InputError(
            "A false_positive must cost more than a true_negative, and a false_negative more than "
            "a true_positive. Otherwise one answer is always best. Give a gain as a negative cost."
        )
    return lambda shares: float(prices @ shares)


def by_metric(metric: Metric, is_named: bool) -> Objective:
    """Return a metric of the decisions, as a loss."""
    # A function is given probabilities of 0 and 1, whatever it makes of others.
    reads_proba = is_named and metric(TRUTH, DECISIONS) != metric(TRUTH, 0.1 + 0.8 * DECISIONS)
    if metric.only_ranks or reads_proba:
        raise InputError(
            f"The metric {metric.name!r} scores probabilities, so no threshold changes it. Choose "
            "one that scores decisions, such as 'f1' or 'balanced_accuracy'."
        )

    def loss(shares: Array) -> float:
        with ignore_warnings():
            try:
                return metric(TRUTH, DECISIONS, shares + 1e-12)
            except InputError:  # It takes no weights.
                rows = np.repeat(np.arange(4), np.ceil(shares * REPEATED_ROWS).astype(np.intp))
                return metric(TRUTH[rows], DECISIONS[rows])

    return loss


def best_threshold(chances: Chances, objective: Objective) -> float:
    """Return the threshold with the least loss on held-out rows.

    Each row's log-odds are blurred a little, so that a few lucky rows cannot decide the result.
    """
    negatives, positives = chances.of_classes
    if not (negatives.size and positives.size):
        raise InputError(
            "The held-out rows have only one class, so they cannot choose a threshold. Pass rows X "
            "and y that have both, or give the threshold as a number."
        )
    odds = -_log_odds(negatives), _log_odds(positives)
    both = np.concatenate(odds)
    candidates = np.linspace(both.min() - 1, both.max() + 1, N_CANDIDATES)
    candidates = np.union1d(candidates, np.quantile(both, np.linspace(0, 1, N_CANDIDATES // 2)))
    # Half the usual width of a kernel, set by the class with fewer rows.
    width = _spread(odds[0]) + _spread(odds[1])
    width = max(width / 4 * min(negatives.size, positives.size) ** -0.2, 1e-3)
    mass = np.diff((LEVELS[1:] + LEVELS[:-1]) / 2, prepend=0, append=1)
    false_alarms, hits = (ndtr((values - candidates[:, None]) / width) @ mass for values in odds)
    losses = np.array(
        [objective(shares) for shares in _outcomes(false_alarms, hits, chances.shares).T]
    )
    best = np.flatnonzero(losses <= np.nanmin(losses) + 1e-12)
    return float(expit(candidates[best[len(best) // 2]]))


def _log_odds(of_class: Distribution) -> Array:
    return np.asarray(logit(of_class.values.clip(LEAST_CHANCE, 1 - LEAST_CHANCE)))


def _spread(odds: Array) -> float:
    """Return a standard deviation from the quartiles, which certain rows cannot inflate."""
    return float(np.ptp(np.interp([0.25, 0.75], LEVELS, odds))) / 1.35


def _outcomes(false_alarms: Array, hits: Array, shares: Array) -> Array:
    rates = np.array([1 - false_alarms, false_alarms, 1 - hits, hits]).clip(0, 1)
    return np.asarray(rates * shares[TRUTH, None])


def labels_over(proba: Array, threshold: Array | float | None) -> Array:
    """Return whether each row has each of several labels."""
    return proba > 0.5 if threshold is None else proba >= threshold


def codes_over(proba: Array, threshold: Array | float, positive: int) -> Array:
    """Return the position of each row's class among two."""
    return np.where(proba[:, positive] >= threshold, positive, 1 - positive)
