"""Fitting another library's estimator on a `Dataset`."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from ensemble_core.data.dataset import Dataset
from ensemble_core.data.table import Table
from ensemble_core.ensembles.adapter.inputs import training_input
from ensemble_core.ensembles.adapter.nesting import is_pipeline, last_step
from ensemble_core.ensembles.adapter.seeds import undisturbed
from ensemble_core.ensembles.adapter.settings import (
    keep_output_type,
    limit_threads,
    match_class_weights,
)
from ensemble_core.ensembles.adapter.splits import planned_folds, with_time_told
from ensemble_core.ensembles.adapter.stopping import held_back, validation_arguments
from ensemble_core.ensembles.adapter.weights import fit_with, takes_weights
from ensemble_core.ensembles.workers import native_limit, native_threads
from ensemble_core.runtime.arrays import Array


def rows_by_weight(estimator: Any, data: Dataset, rng: np.random.Generator) -> Array | None:
    """Draw rows by weight for an estimator that takes no weights; None if there is no need."""
    if data.weight is None or not np.ptp(data.weight) or takes_weights(estimator):
        return None
    return rng.choice(data.n_rows, data.n_rows, p=data.weight / data.weight.sum())


def fit_estimator(
    estimator: Any,
    data: Dataset,
    rng: np.random.Generator,
    *,
    drawn: Array | None = None,
    features: Callable[[Table], Any] = training_input,
    **options: Any,
) -> Any:
    """Fit an estimator in place, on `data.labels`, and return it.

    It gets the weights and groups, its share of the threads, and folds or validation rows from
    the validation plan.

    Args:
        estimator: A seeded estimator that nobody else holds.
        data: Rows of positive weight.
        rng: For the folds and the validation rows.
        drawn: The positions of the rows to fit on, with repeats that stand for the weights.
        features: From a table to the X that the estimator takes.
        options: More arguments for the `fit` of an estimator that holds no others.
    """
    held = None
    if drawn is None:
        data = with_time_told(estimator, data)
        if split := held_back(last_step(estimator), data, rng):
            data, held = data.take(split[0]), data.take(split[1])
    rows = data if drawn is None else replace(data.take(drawn), weight=None)
    match_class_weights(estimator, rows)
    limit_threads(estimator, native_threads())
    keep_output_type(estimator)
    with planned_folds(estimator, data, drawn, rng), undisturbed(estimator, rows), native_limit():
        if held is None:
            fit_with(
                estimator, features(rows.table), rows.labels, rows.weight, rows.groups, **options
            )
        else:
            _fit_validated(estimator, rows, held, features, options)
    return estimator


def _fit_validated(
    estimator: Any,
    data: Dataset,
    held: Dataset,
    features: Callable[[Table], Any],
    options: dict[str, Any],
) -> None:
    X, X_held, y = features(data.table), features(held.table), data.labels
    while is_pipeline(estimator):  # It would not transform the validation rows.
        if len(estimator) > 1:
            head = estimator[:-1]
            X = head.fit_transform(X, y)
            X_held = head.transform(X_held)
            estimator.steps = [*head.steps, estimator.steps[-1]]
        estimator = estimator[-1]
    arguments, context = validation_arguments(estimator, X_held, held.labels, held.weight, y)
    with context:
        fit_with(estimator, X, y, data.weight, None, **arguments | options)
