"""Seeding everything that is random in an estimator."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar
from threading import Condition, Lock
from typing import Any

import numpy as np

from ensemble_core.contracts.part import Part
from ensemble_core.data.dataset import Dataset
from ensemble_core.ensembles.adapter.inspection import (
    LIBRARY_NAMES,
    library_of,
    names_in_use,
    nested_estimators,
    sklearn_bases,
)


def seed_parameters(learner: Any) -> list[tuple[Any, str, Any]]:
    """Return each estimator or splitter that is randomised, its parameter, and the value."""
    found = []
    for estimator in nested_estimators(learner):
        given = estimator.get_params(deep=isinstance(estimator, Part))
        if library := library_of(estimator):
            names = names_in_use(LIBRARY_NAMES[library].seed, given)
        else:
            names = [name for name in given if name.rpartition("__")[2] == "random_state"]
        # A parameter on its way out has a word for its default, and warns of any other value.
        found += [(estimator, n, given.get(n)) for n in names if not isinstance(given.get(n), str)]
        splitter = None if isinstance(estimator, Part) else given.get("cv")
        if hasattr(splitter, "random_state") and getattr(splitter, "shuffle", True):
            found.append((splitter, "random_state", getattr(splitter, "random_state", None)))
    return found


def seeded(learner: Any, rng: np.random.Generator, keeps_given: bool) -> Any:
    """Seed a learner from `rng`, in place; with `keeps_given`, only where the user did not."""
    for owner, name, given in seed_parameters(learner):
        if given is None or not keeps_given:
            seed = int(rng.integers(2**31 - 1))
            if hasattr(owner, "set_params"):
                owner.set_params(**{name: seed})
            else:
                setattr(owner, name, seed)
    return learner


class _GlobalGenerator:
    """Guards the one generator that liblinear or libsvm keeps for all threads.

    Every fit seeds it, and some then draw from it. Those must run alone; the others may overlap.
    """

    def __init__(self) -> None:
        self._entry_lock, self._exited, self._n_inside = Lock(), Condition(), 0

    @contextmanager
    def drawing(self) -> Iterator[None]:
        with self._entry_lock:
            with self._exited:
                self._exited.wait_for(lambda: not self._n_inside)
            yield

    @contextmanager
    def seeding(self) -> Iterator[None]:
        with self._entry_lock, self._exited:
            self._n_inside += 1
        try:
            yield
        finally:
            with self._exited:
                self._n_inside -= 1
                self._exited.notify_all()


_generator = _GlobalGenerator()
_is_guarded: ContextVar[bool] = ContextVar("is_guarded", default=False)


def exclusive_random_state(
    estimator: Any, data: Dataset | None = None
) -> AbstractContextManager[None]:
    """Return the context in which to fit a scikit-learn estimator on a thread.

    LIBSVM and LIBLINEAR keep one random generator for the whole process. This stops a fit from
    reseeding it while a fit on another thread draws from it. `data` are the rows, if known.
    """
    estimators = nested_estimators(estimator)
    # Inside a pipeline or a search, the solver may get a table of any shape.
    is_tall = (
        len(estimators) == 1 and data is not None and data.n_rows >= data.table.schema.n_columns
    )
    draws = [_draws(inner, is_tall) for inner in estimators]
    # A member may hold one of our ensembles, whose members must not wait for it in turn.
    if all(draw is None for draw in draws) or _is_guarded.get():
        return nullcontext()
    return _guarded(_generator.drawing() if any(draws) else _generator.seeding())


@contextmanager
def _guarded(guard: AbstractContextManager[None]) -> Iterator[None]:
    token = _is_guarded.set(True)
    try:
        with guard:
            yield
    finally:
        _is_guarded.reset(token)


def _draws(estimator: Any, is_tall: bool) -> bool | None:
    """Return whether it draws from the global generator; None if it does not even seed it."""
    classes = sklearn_bases(estimator)
    if classes & {"LinearSVC", "LinearSVR"}:  # Only the primal L2 solver draws nothing.
        is_dual = not is_tall if estimator.dual == "auto" else estimator.dual
        is_plain = getattr(estimator, "multi_class", "ovr") == "ovr" and "squared" in estimator.loss
        return bool(is_dual or not is_plain or getattr(estimator, "penalty", None) == "l1")
    if "BaseLibSVM" in classes:
        return getattr(estimator, "probability", None) is True
    if "CalibratedClassifierCV" in classes and estimator.estimator is None:  # A LinearSVC.
        return True
    if "BaseSearchCV" in classes:
        grids = getattr(estimator, "param_grid", getattr(estimator, "param_distributions", {}))
        for grid in grids if isinstance(grids, list | tuple) else [grids]:
            for name, values in grid.items():
                if name.endswith("probability") or "liblinear" in str(values):
                    return True
    return True if getattr(estimator, "solver", None) == "liblinear" else None
