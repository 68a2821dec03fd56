"""Choosing what was left at "auto" in trial runs: a scheme's parameters, and its form."""

import copy
import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from ensemble_core.ensembles.boosting.calibration import fit_calibration, held_loss
from ensemble_core.ensembles.boosting.loop import Assembly
from ensemble_core.ensembles.boosting.stopping import Monitor
from ensemble_core.ensembles.boosting.trials import TrialModel, Trials
from ensemble_core.runtime.arrays import Array
from ensemble_core.validation.metrics import Metric, resolve_metric

# Bolder settings take longer, so the search ends after a few that do worse than the best. One
# that uses every round counts twice. Very short runs say little and cost little, so do not count.
N_SETBACKS = 3
SHORT_RUN = 10
ROUNDS_TO_COMPARE = 100


def with_choice(parts: Assembly, choice: Mapping[str, Any]) -> Assembly:
    """Return the parts with some of the scheme's parameters set."""
    return replace(parts, scheme=copy.deepcopy(parts.scheme).set_params(**choice))


def choose_parameters(
    parts: Assembly, trials: Trials, n_rounds: int, metric: Metric | None, priors: Array | None
) -> tuple[dict[str, Any], list[TrialModel]]:
    """Return the best of the scheme's `choices` and its trials; none if there is nothing to go by.

    Given the classes' `priors`, a choice is judged by its log loss once calibrated.
    """
    best: tuple[dict[str, Any], list[TrialModel]] = {}, []
    least_loss, n_setbacks = math.inf, 0
    for choice in parts.scheme.choices() if trials.sides else ():
        models = trials.run(with_choice(parts, choice), n_rounds)
        lengths = [max(map(len, trial.model.notes)) for trial in models]
        loss = _mean_loss(models, metric) if priors is None else _calibrated_loss(models, priors)
        if loss < least_loss:
            best, least_loss, n_setbacks = (dict(choice), models), loss, 0
        elif min(lengths) > SHORT_RUN or min(lengths) == n_rounds:
            n_setbacks += 1 + (max(lengths) == n_rounds)
        if n_setbacks >= N_SETBACKS:
            break
    return best


def is_better_against_rest(parts: Assembly, trials: Trials, n_rounds: int) -> bool:
    """Say whether a run for each class makes fewer mistakes than one for all, beyond chance."""
    errors = []
    for one_vs_rest in (False, True):
        models = trials.run(
            replace(parts, one_vs_rest=one_vs_rest), min(n_rounds, ROUNDS_TO_COMPARE)
        )
        errors.append(1 + _mean_loss(models, resolve_metric("accuracy", models[0].held.classes)))
    n_rows = sum(trials.backend.all_gather(sum(own.held.n_rows for own in models)))
    return errors[0] - errors[1] > math.sqrt(errors[0] / n_rows)


def _mean_loss(models: list[TrialModel], metric: Metric | None) -> float:
    losses = [
        Monitor(m, held, metric, 1, backend).observe(m.terms).loss for m, held, backend, _ in models
    ]
    return float(np.mean([loss for loss in losses if not math.isnan(loss)] or math.nan))


def _calibrated_loss(models: list[TrialModel], priors: Array) -> float:
    held = [own for trial in models for own in trial.scores()]
    return held_loss(held, fit_calibration(held, priors, keeps_labels=False))
