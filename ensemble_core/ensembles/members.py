"""Fitting and querying one member, whether it takes prepared data or is any estimator."""

import copy
from typing import Any, Literal

import numpy as np
import pandas as pd
from sklearn.base import clone
from sklearn.pipeline import Pipeline
from sklearn.utils.validation import has_fit_parameter

from ensemble_core.data.dataset import Dataset
from ensemble_core.data.table import Table
from ensemble_core.runtime.arrays import Array

OutputKind = Literal["label", "proba", "value"]


def fit_member(learner: Any, data: Dataset, rng: np.random.Generator) -> Any:
    """Return a fitted copy of a learner, seeded from `rng`.

    Weights are never dropped: a learner that takes none gets rows drawn by weight.
    """
    if hasattr(learner, "fit_prepared"):
        return _seeded(copy.copy(learner), rng).fit_prepared(data)
    member, data = _seeded(clone(learner), rng), data.without_empty_rows()
    options = {}
    if data.weight is not None and np.ptp(data.weight) > 0:
        if keyword := weight_keyword(member):
            options[keyword] = data.weight / data.weight.mean()
        else:
            data = data.take(
                rng.choice(data.n_rows, data.n_rows, p=data.weight / data.weight.sum())
            )
    member.fit(data.table.source, data.labels, **options)
    return member


def weight_keyword(estimator: Any) -> str | None:
    """Return the argument of `fit` that takes sample weights, if there is one."""
    if isinstance(estimator, Pipeline):
        name, last = estimator.steps[-1]
        keyword = weight_keyword(last)
        return keyword and f"{name}__{keyword}"
    return "sample_weight" if has_fit_parameter(estimator, "sample_weight") else None


def seed_parameters(learner: Any) -> list[str]:
    """Return the parameters through which a learner is randomised."""
    return [name for name in learner.get_params() if name.split("__")[-1] == "random_state"]


def _seeded(member: Any, rng: np.random.Generator) -> Any:
    return member.set_params(
        **{name: int(rng.integers(2**31 - 1)) for name in seed_parameters(member)}
    )


def member_output(member: Any, table: Table, kind: OutputKind, classes: Array | None) -> Array:
    """Return a fitted member's outputs, lined up with `classes` by label.

    That is positions in `classes` (n_rows,) for "label", (n_rows, n_classes) for "proba" and
    (n_rows,) for "value".
    """
    if hasattr(member, "predict_prepared"):
        return from_prepared(member.predict_prepared(table), kind)
    if classes is None:
        return np.asarray(member.predict(table.source), np.float64).reshape(table.n_rows)
    positions = pd.Index(classes)
    if kind == "label":
        return np.asarray(positions.get_indexer(np.ravel(member.predict(table.source))))
    proba = np.zeros((table.n_rows, len(classes)))
    proba[:, positions.get_indexer(member.classes_)] = member.predict_proba(table.source)
    return proba


def from_prepared(values: Array, kind: OutputKind) -> Array:
    """Turn what `predict_prepared` gives, for rows or for leaves, into a kind of output."""
    return values.argmax(axis=1) if kind == "label" else values
