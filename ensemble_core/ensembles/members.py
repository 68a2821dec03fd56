"""Fitting and querying one member, whether it takes prepared data or is any estimator."""

import copy
import inspect
from collections.abc import Mapping
from contextlib import nullcontext, suppress
from dataclasses import replace
from threading import Lock
from typing import Any

import numpy as np
import pandas as pd
from sklearn.dummy import DummyClassifier
from sklearn.frozen import FrozenEstimator
from sklearn.utils.validation import has_fit_parameter

from ensemble_core.data.dataset import Dataset, Task
from ensemble_core.data.table import Table
from ensemble_core.parts.combiner import OutputKind, Roster
from ensemble_core.parts.learner import Classifier, predict_table
from ensemble_core.parts.part import LearnerSpec, unfitted
from ensemble_core.parts.sampler import Sample
from ensemble_core.parts.specs import resolve
from ensemble_core.runtime.arrays import Array
from ensemble_core.runtime.errors import InputError
from ensemble_core.runtime.imports import if_imported
from ensemble_core.runtime.rows import winners
from ensemble_core.runtime.storable import storable
from ensemble_core.runtime.threads import n_threads

_global_generator = Lock()


def fit_member(
    learner: Any, data: Dataset, rng: np.random.Generator, *, as_given: bool = False
) -> Any:
    """Return a fitted copy of a learner, seeded from `rng`.

    Weights are never dropped: a learner that takes none gets rows drawn by weight. With
    `as_given`, the user's own seed stays, and so do weights that are `counts_or_mean_one`.
    A frozen learner is returned as it is.
    """
    if is_frozen(learner):
        return learner
    if is_prepared(learner):
        if as_given and data.weight is not None:
            data = replace(data, weight=counts_or_mean_one(data.weight))
        member = _seeded(copy.copy(learner), rng, as_given).fit_prepared(data)
        if hasattr(member, "forget_rows"):
            member.forget_rows()
        return member
    learner, data = _seeded(unfitted(learner), rng, as_given), data.without_empty_rows()
    if _has_weights(data) and not weight_keyword(learner):
        assert data.weight is not None
        rows = rng.choice(data.n_rows, data.n_rows, p=data.weight / data.weight.sum())
        data = replace(data.take(rows), weight=None)
    if data.classes is not None and np.ptp(data.y) == 0:  # Many estimators refuse one class.
        return DummyClassifier().fit(np.zeros((1, 1)), data.labels[:1])
    try:
        return _fit_estimator(learner, data, data.labels, as_given)
    except ValueError as error:
        if data.classes is not None and "class" in str(error):
            with suppress(ValueError):
                return Renumbered(learner).fit_prepared(data)
        raise refusal(learner, data.table, error) from error


def refusal(estimator: Any, table: Table, error: Exception) -> InputError:
    """Explain the error of another library's estimator on a table."""
    message = f"The member {type(estimator).__name__} could not be fitted: {error}"
    if table.schema.n_levels.any():
        message += (
            "\nX has text columns, and an estimator from another library gets them as they are. "
            "Put it in a Pipeline that encodes them, or use a built-in learner."
        )
    return InputError(message)


def fit_on_sample(learner: Any, data: Dataset, sample: Sample, rng: np.random.Generator) -> Any:
    """Like `fit_member`, on the rows and columns that a sampler drew."""
    if sample.spends_weight:
        data = replace(data, weight=None)
    if sample.counts is not None:
        if is_prepared(learner) or weight_keyword(learner):
            data = data.scaled(sample.counts)
        else:
            data = data.take(np.repeat(np.arange(data.n_rows), sample.counts))
    return fit_member(learner, data.select(sample.columns), rng)


def is_frozen(member: Any) -> bool:
    """Return whether a member is to be used as already fitted."""
    return isinstance(member, FrozenEstimator)


def is_prepared(member: Any) -> bool:
    """Return whether a member works on the ensemble's own `Dataset` and `Table`."""
    # A frozen model answers for the one inside it, whose columns and classes are its own.
    return hasattr(member, "fit_prepared") and not is_frozen(member)


def weight_keyword(estimator: Any) -> str | None:
    """Return the argument of `fit` that takes sample weights, if there is one."""
    if _is_pipeline(estimator):
        name, last = estimator.steps[-1]
        keyword = weight_keyword(last)
        return keyword and f"{name}__{keyword}"
    return "sample_weight" if has_fit_parameter(estimator, "sample_weight") else None


def seed_parameters(learner: Any) -> list[str]:
    """Return the parameters through which a learner is randomised."""
    return [name for name in learner.get_params() if name.split("__")[-1] == "random_state"]


def _seeded(member: Any, rng: np.random.Generator, as_given: bool) -> Any:
    names = seed_parameters(member)
    if as_given:
        given = member.get_params()
        names = [name for name in names if given[name] is None]
    return member.set_params(**{name: int(rng.integers(2**31 - 1)) for name in names})


def counts_or_mean_one(weight: Array) -> Array:
    """Leave whole numbers, which stand for repeated rows, and scale other weights to mean 1."""
    return weight if np.ptp(weight) > 0 and not (weight % 1).any() else weight / weight.mean()


def _is_pipeline(estimator: Any) -> bool:
    return isinstance(estimator, if_imported("sklearn.pipeline", "Pipeline"))


def _last_step(estimator: Any) -> Any:
    return _last_step(estimator.steps[-1][1]) if _is_pipeline(estimator) else estimator


def _has_weights(data: Dataset) -> bool:
    return data.weight is not None and bool(np.ptp(data.weight) > 0)


def _fit_estimator(estimator: Any, data: Dataset, y: Array, as_given: bool = False) -> Any:
    options = {}
    if _has_weights(data):
        assert data.weight is not None
        weight = counts_or_mean_one(data.weight) if as_given else data.weight / data.weight.mean()
        options[weight_keyword(estimator) or "sample_weight"] = weight
    if greedy := _greedy_thread_parameters(estimator):
        estimator.set_params(**dict.fromkeys(greedy, n_threads()))
    with _global_generator if _draws_globally(estimator, data) else nullcontext():
        estimator.fit(data.table.source, y, **options)
    return estimator


def _draws_globally(estimator: Any, data: Dataset) -> bool:
    """Return whether it uses the one generator that liblinear and libsvm keep for all threads."""
    own = _last_step(estimator)
    linear_svms = tuple(if_imported("sklearn.svm", name) for name in ("LinearSVC", "LinearSVR"))
    if isinstance(own, linear_svms):  # Only the primal L2 solver draws nothing.
        is_dual = data.n_rows < data.table.schema.n_columns if own.dual == "auto" else own.dual
        return is_dual or "squared" not in own.loss or getattr(own, "penalty", None) == "l1"
    return getattr(own, "probability", None) is True or getattr(own, "solver", None) == "liblinear"


def _greedy_thread_parameters(estimator: Any) -> list[str]:
    """Return the parameters that, as they stand, would take every core."""
    given = estimator.get_params()
    names = [name for name in given if name.split("__")[-1] == "n_jobs" and given[name] == -1]
    if not type(estimator).__module__.startswith("sklearn."):  # Elsewhere None means all.
        accepted = given.keys() | inspect.signature(type(estimator)).parameters.keys()
        names += [n for n in accepted & {"n_jobs", "thread_count"} if given.get(n) in (None, -1)]
    return names


@storable
class Renumbered(Classifier):
    """Wraps a classifier that takes only the labels 0, 1, 2... with none left out.

    Ensembles apply it by themselves to a member that refuses the user's labels.
    """

    def __init__(self, learner: LearnerSpec) -> None:
        self.learner = learner

    def learn(self, data: Dataset) -> None:
        data = data.without_empty_rows()
        self.seen_, codes = np.unique(data.y, return_inverse=True)
        self.estimator_ = _fit_estimator(resolve("learner", self.learner, data.task), data, codes)

    def predict_prepared(self, table: Table) -> Array:
        proba = np.zeros((table.n_rows, len(self.classes_)))
        codes = np.arange(len(self.seen_))
        proba[:, self.seen_] = member_output(self.estimator_, table, "proba", codes)
        return proba

    @property
    def feature_importances_(self) -> Array:
        return np.asarray(self.estimator_.feature_importances_)


def richest_output(member: Any, task: Task) -> OutputKind:
    """Return the most that a member, fitted or not, can tell."""
    if task == "regression":
        return "value"
    if is_prepared(member) or hasattr(member, "predict_proba"):
        return "proba"
    return "score" if _has_scores(member) else "label"


def roster_of(members: Mapping[str, Any], classes: Array | None, seed: int = 0) -> Roster:
    """Describe members of equal worth, fitted or not, to a combiner."""
    task: Task = "regression" if classes is None else "classification"
    gives = [richest_output(member, task) for member in members.values()]
    return Roster(list(members), gives, classes, np.ones(len(members)), seed)


def _has_scores(member: Any) -> bool:
    """Return whether it has a score for each class; one for each pair of classes is no use."""
    is_by_pair = getattr(_last_step(member), "decision_function_shape", None) == "ovo"
    return hasattr(member, "decision_function") and not is_by_pair


def member_output(member: Any, table: Table, kind: OutputKind, classes: Array | None) -> Array:
    """Return a fitted member's outputs, lined up with `classes` by label.

    That is positions in `classes` (n_rows,) for "label", (n_rows, n_classes) for "proba" and
    "score", and (n_rows,) for "value". A member with nothing better gives one-hot rows.
    """
    if is_prepared(member):
        return from_prepared(predict_table(member, table), kind)
    X = foreign_input(table)
    if classes is None:
        return np.asarray(member.predict(X), np.float64).reshape(table.n_rows)
    if kind != "label" and hasattr(member, "predict_proba"):
        return by_label(member.predict_proba(X), "proba", member.classes_, classes)
    if kind == "score" and _has_scores(member):
        scores = np.asarray(member.decision_function(X))
        scores = np.column_stack([-scores, scores]) if scores.ndim == 1 else scores
        return by_label(scores, "score", member.classes_, classes)
    votes = _positions(np.ravel(member.predict(X)), classes)
    return votes if kind == "label" else one_hot(votes, len(classes))


def foreign_input(table: Table) -> Any:
    """Return the input with the column names and the numbers that a foreign member knows."""

    def prepare() -> Any:
        X = table.source
        if table.schema.names and isinstance(X, np.ndarray):
            X = pd.DataFrame(X, columns=table.schema.names)
        return table.schema.with_numbers(X)

    return table.prepared("foreign input", prepare)


def from_prepared(values: Array, kind: OutputKind) -> Array:
    """Turn what `predict_prepared` gives, for rows or for leaves, into a kind of output."""
    return winners(values) if kind == "label" else values


def one_hot(votes: Array, n_classes: int) -> Array:
    """Return a row of probabilities for each vote; a vote of -1 gives zeros."""
    return np.asarray(votes[:, None] == np.arange(n_classes), np.float64)


def _positions(given: Any, classes: Array) -> Array:
    labels = np.asarray(given)
    if labels.dtype.kind == "i" and np.array_equal(classes, np.arange(len(classes))):
        return labels
    return np.asarray(pd.Index(classes).get_indexer(labels))


def by_label(values: Array, kind: OutputKind, own_classes: Any, classes: Array) -> Array:
    """Return a column for each of `classes`. One that the member lacks comes last in its view."""
    if np.array_equal(own_classes, classes):
        return np.asarray(values, np.float64)
    unseen = values.min(axis=1, keepdims=True) - 1 if kind == "score" else 0.0
    aligned = np.full((len(values), len(classes)), unseen, np.float64)
    aligned[:, _positions(own_classes, classes)] = values
    return aligned
