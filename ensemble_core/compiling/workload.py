"""Fits that together call every kernel with every type of argument that it can get."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from itertools import product
from tempfile import TemporaryDirectory
from typing import Any, Literal, get_args, get_origin

import numpy as np
from sklearn.ensemble import HistGradientBoostingRegressor, RandomForestClassifier

from ensemble_core.compiling.examples import N_ROWS, ExampleTarget, tables, targets
from ensemble_core.contracts.part import annotations
from ensemble_core.data.reading_kernel import apply_rules
from ensemble_core.data.table import take_rows
from ensemble_core.ensembles.bagging.estimators import BaggingClassifier, BaggingRegressor
from ensemble_core.ensembles.importing.from_model import from_model
from ensemble_core.registry.discovery import Entry
from ensemble_core.registry.lookup import entries
from ensemble_core.runtime.deadline import time_limit
from ensemble_core.runtime.errors import InputError, ignore_warnings
from ensemble_core.specs.config import build
from ensemble_core.trees.predicting.tree_sum import MIN_MASKED_TREES, ROWS_BEFORE_MASKS

Step = Callable[[], None]
BATCH_ROWS = 20_000  # Enough for the predictors of large batches to be chosen.
LARGE_ROWS = 120_000  # Enough for the bin edges to come from a sample.
SECONDS_TO_LEARN = 0.2  # A learner that can stop early has called its kernels by then.
_TABLES, _TARGETS = tables(), targets()
_PLAIN_TARGETS = [_TARGETS[name] for name in ("two classes", "three classes", "number")]


def steps() -> dict[str, Step]:
    """Return the work by name: the recipes on every input, and then each registered part."""
    found: dict[str, Step] = {
        f"recipes on {name}": partial(_use_recipes, X) for name, X in _TABLES.items()
    }
    for dtype in ("float64", "float32"):
        found[f"batches of {dtype}"] = partial(_use_distinct_batches, dtype)
        found[f"single rows of {dtype}"] = partial(_use_single_rows, _TABLES[dtype])
        found[f"imported models on {dtype}"] = partial(_use_imported_models, _TABLES[dtype])
    return found | {f"{e.kind} {e.full_name}": partial(_use_part, e) for e in entries()}


def _use_recipes(X: Any) -> None:
    batch = take_rows(X, np.arange(BATCH_ROWS) % N_ROWS)
    for target, is_weighted in product(_TARGETS.values(), (False, True)):
        with TemporaryDirectory() as folder:
            spec = {"use": "boosting", "n_estimators": 30, "checkpoint": folder}
            _use(spec, X, target, is_weighted, batch)
            _use(spec, X, target, is_weighted)  # This one restores the members.
        for n_members in (1, 2 * X.shape[1]):
            _use({"use": "bagging", "n_estimators": n_members}, X, target, is_weighted, batch)
    _use({"use": "boosting", "patience": 1, "early_exit": True}, X, _PLAIN_TARGETS[0], batch=batch)
    _use({"use": "cascade"}, X, _PLAIN_TARGETS[0], batch=batch)
    large, target = _repeated(X, _PLAIN_TARGETS[2], LARGE_ROWS)
    _use({"use": "boosting", "n_estimators": 1}, large, target, batch=X)
    for target in _PLAIN_TARGETS:  # Out of core.
        with ignore_warnings():
            build({"use": "boosting", "patience": 1}, target.task).fit(iter([(X, target.y)]))


def _use_distinct_batches(dtype: str) -> None:
    X = np.random.default_rng(0).normal(size=(LARGE_ROWS, 1)).astype(dtype)
    build({"use": "boosting", "n_estimators": 1}, "regression").fit(iter([(X, X[:, 0])]))


def _repeated(X: Any, target: ExampleTarget, n_rows: int) -> tuple[Any, ExampleTarget]:
    rows = np.arange(n_rows) % N_ROWS
    groups = None if target.groups is None else target.groups[rows]
    return take_rows(X, rows), ExampleTarget(target.task, target.y[rows], groups)


def _use_single_rows(X: Any) -> None:
    """A model that keeps getting single rows changes its predictor."""
    for target in _PLAIN_TARGETS:
        model = build({"use": "boosting", "n_estimators": MIN_MASKED_TREES}, target.task)
        model.fit(X, target.y)
        for _ in range(ROWS_BEFORE_MASKS + 1):
            model.predict(X[:1])


def _use_imported_models(X: Any) -> None:
    X, y = np.column_stack([X, X[:, 0] > 0]), _PLAIN_TARGETS[0].y
    for source in (
        RandomForestClassifier(3),
        RandomForestClassifier(30, max_depth=1),  # Symmetric trees are explained in their own way.
        HistGradientBoostingRegressor(max_iter=3, categorical_features=[X.shape[1] - 1]),
    ):
        model = from_model(source.fit(X, y))
        model.predict(X), model.explain(X), model.feature_importances_
    apply_rules(X, np.empty((0, 4)), 0, X.copy())  # Only other libraries' models have such rules.


def _use_part(entry: Entry) -> None:
    part = {"use": entry.full_name, **getattr(entry.factories[0], "example", {})}
    if entry.kind == "learner":
        _use_learner(part)
        return
    for target in _TARGETS.values() if entry.kind == "loss" else ():
        # On many rows, a search for quantiles goes another way.
        spec = {"use": "boosting", "n_estimators": 1, "loss": part}
        _use(spec, *_repeated(_TABLES["float64"], target, BATCH_ROWS), batch=_TABLES["float64"])
    inputs = [(_TABLES["float64"], False), (_TABLES["float32 frame"], True)]
    for variant, target, (X, is_weighted) in product(_variants(entry), _TARGETS.values(), inputs):
        given = {entry.kind: part | variant}
        if entry.kind == "combiner":
            _use({"use": "bagging", "n_estimators": 8, **given}, X, target, is_weighted)
        else:
            _use({"use": "boosting", "n_estimators": 3, **given}, X, target, is_weighted)
        if entry.kind in ("loss", "metric"):  # To score held-out rows, and to search for steps.
            spec = {"use": "boosting", "patience": 1, "learning_rate": 1.0, "refit": False}
            _use(spec | given, X, target, is_weighted)
            for scheme in (e.full_name for e in entries() if _takes_loss(e) and not variant):
                _use(spec | given | {"scheme": scheme, "n_estimators": 2}, X, target, is_weighted)


def _takes_loss(entry: Entry) -> bool:
    return entry.kind == "scheme" and "loss" in annotations(entry.factories[0])


def _use_learner(part: dict[str, Any]) -> None:
    cases = [(X, _PLAIN_TARGETS[0]) for X in _TABLES.values()]
    cases += product([_TABLES["float64"], _TABLES["float32"]], _PLAIN_TARGETS[1:])
    for number, (X, target) in enumerate(cases):
        with suppress(InputError), time_limit(SECONDS_TO_LEARN):
            learner = build(part, target.task)
            if "n_jobs" in learner.get_params(deep=False) and hasattr(learner, "explain"):
                return  # An ensemble has no kernels besides its recipe's and its members'.
            recipe = BaggingRegressor if target.task == "regression" else BaggingClassifier
            _use(recipe(learner, n_estimators=1), X, target, is_weighted=number % 2 == 1)


def _variants(entry: Entry) -> Iterator[dict[str, Any]]:
    """Yield no parameters, and then each value of every parameter that chooses among a few."""
    yield {}
    for name, hint in annotations(entry.factories[0]).items():
        for option in (hint, *get_args(hint)):
            values = get_args(option) if get_origin(option) is Literal else ()
            yield from ({name: value} for value in ((True, False) if option is bool else values))


def _use(
    spec: Any, X: Any, target: ExampleTarget, is_weighted: bool = False, batch: Any = None
) -> None:
    """Fit, predict and explain. What a part refuses needs no kernel."""
    weight = 1 + np.arange(N_ROWS) % 3 / 2 if is_weighted else None
    with ignore_warnings(), np.errstate(all="ignore"), suppress(InputError):
        model = build(spec, target.task).set_params(random_state=0)
        model.fit(X, target.y, weight, target.groups)
        for rows in (take_rows(X, slice(1)), X if batch is None else batch):
            model.predict(rows)
        for background in (None, take_rows(X, slice(2, 4))):
            with suppress(InputError):
                model.explain(take_rows(X, slice(2)), background, n_permutations=2)
