"""The summaries that a user's model keeps beside its members, and how each is made.

They serve intervals, sets, thresholds, drift and explanations. A member of another ensemble has
none of them.
"""

import warnings
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from ensemble_core.data.column_summary import ColumnSummary
from ensemble_core.data.dataset import Dataset, fingerprint
from ensemble_core.data.targets import Task
from ensemble_core.ensembles.explaining.background import keep_background
from ensemble_core.ensembles.held_out.sources import HeldOut
from ensemble_core.runtime.errors import InputError
from ensemble_core.runtime.threads import thread_limit
from ensemble_core.validation.held_out_summary import Dependence, HeldOutSummary, ScoredRows
from ensemble_core.validation.horizon import Horizon
from ensemble_core.validation.time_order import with_timeline

LEAST_NEW_ROWS = 20
_INSTEAD = {
    "classification": "It predicts classes, for which there are predict_set and with_threshold.",
    "multilabel": "It predicts several labels, for which there is with_threshold.",
    "regression": "It predicts numbers, for which there is predict_interval.",
    "ranking": "Its scores only put the rows of a query in order.",
    "survival": "Use predict_survival for the chance of the event by a time.",
}


def keep_summaries(estimator: Any, data: Dataset, scored: ScoredRows | None) -> None:
    """Summarise the training rows of an estimator that has just been fitted, and its outputs."""
    if data.table.schema is not estimator.schema_:  # A warm start keeps its earlier columns.
        data = replace(data, table=estimator.conform(data.table.source, quietly=True))
    with suppress(InputError):  # A pipeline may read cells that are neither numbers nor categories.
        estimator.fingerprint_ = fingerprint(data)
        estimator.column_summary_ = ColumnSummary.of(data.table, data.groups)
    keep_background(estimator, data)
    time = vars(estimator).get("choices_", {}).get("time", False)
    if data.task == "regression" and time is not False:
        estimator.horizon_ = Horizon.of_rows(with_timeline(data, time))
    if data.classes is not None and len(data.classes) == len(estimator.classes_):
        totals = np.bincount(data.y, data.weight, data.n_classes)
        estimator.class_shares_ = totals / totals.sum()
    _keep_outputs(estimator, scored)


def summarise_held_out(estimator: Any, held_out: HeldOut) -> None:
    """Make the summary of held-out outputs, if the fit did not have it for free and it can be."""
    if "held_out_summary_" not in vars(estimator) and hasattr(estimator.model_, "scored"):
        with suppress(InputError), thread_limit(estimator.n_jobs):
            _keep_outputs(estimator, estimator.model_.scored(held_out))


def held_out_summary(estimator: Any, held_out: HeldOut) -> HeldOutSummary:
    """Return the summary of held-out outputs, or say how to get one."""
    summarise_held_out(estimator, held_out)
    if "held_out_summary_" not in vars(estimator):
        raise InputError(
            "This model has no outputs on held-out rows. Call conformalize(X, y) with rows that it "
            "was not fitted on, or let the fit hold some out: boosting does with "
            'n_estimators="auto" or X_val, and a committee with cv=5.'
        )
    summary: HeldOutSummary = estimator.held_out_summary_
    return summary


def summary_of_rows(estimator: Any, X: Any, y: Any, weight: Any) -> HeldOutSummary:
    """Summarise a fitted estimator's outputs on rows that the user gave."""
    if X is None or y is None:
        raise InputError("Give both the rows X and their target y.")
    _check_new_rows(estimator, data := Dataset.for_model(estimator, X, y, weight))
    horizon: Horizon | None = vars(estimator).get("horizon_")
    times = None if horizon is None else horizon.times(data.table)
    scored = ScoredRows(estimator._ranged_outputs(data.table), data.y, data.weight, times)
    return HeldOutSummary.of(scored, data.task, horizon=horizon and horizon.including(times))


def _check_new_rows(estimator: Any, data: Dataset) -> None:
    """Refuse too few rows to measure errors on, and warn if they are the very rows of the fit."""
    if data.n_rows < LEAST_NEW_ROWS:
        raise InputError(f"This needs at least {LEAST_NEW_ROWS} new rows, not {data.n_rows}.")
    if hasattr(estimator, "fingerprint_") and estimator.fingerprint_ == fingerprint(data):
        warnings.warn(
            "The model was fitted on these very rows, so the result will be too sure. Pass rows "
            "that it has not seen.",
            stacklevel=4,
        )


def _keep_outputs(estimator: Any, scored: ScoredRows | None) -> None:
    if scored is not None and len(scored.y):
        shares, columns, horizon = (
            vars(estimator).get(name) for name in ("class_shares_", "column_summary_", "horizon_")
        )
        dependence = Dependence(columns.group_size if columns else 1.0, horizon is not None)
        estimator.held_out_summary_ = HeldOutSummary.of(
            scored, estimator.task_, shares, dependence, horizon
        )


def require_task(task: Task, what: str, *possible: Task) -> None:
    """Refuse something that has no meaning for a task, and say what has."""
    if task not in possible:
        raise InputError(f"{what} has no meaning for this model. {_INSTEAD[task]}")
