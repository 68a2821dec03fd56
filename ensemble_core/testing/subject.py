"""The part under test, with the data and ensembles to try it on, and the rules' assertions."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from typing import Any
from unittest import SkipTest

import numpy as np

from ensemble_core.data.dataset import Dataset
from ensemble_core.data.targets import Task
from ensemble_core.registry.hooks import Kind
from ensemble_core.runtime.arrays import Array
from ensemble_core.runtime.errors import InputError
from ensemble_core.specs.config import build
from ensemble_core.specs.resolve import resolve

N_ROWS = 150
N_MEMBERS = 9
LABELS = np.array(["fig", "apple", "pear"])  # Unsorted, to catch labels used as positions.


class Mistake(Exception):
    """Raised by a rule when the part breaks it."""


def require(condition: Any, mistake: str) -> None:
    """Fail the rule unless all of a condition holds."""
    if not np.all(condition):
        raise Mistake(mistake)


def only_if(condition: Any, otherwise: str) -> None:
    """Skip a rule that does not apply to the part."""
    if not condition:
        raise SkipTest(otherwise)


def require_close(found: Any, expected: Any, mistake: str, tolerance: float = 1e-7) -> None:
    """Fail the rule unless two arrays agree."""
    shapes = np.shape(found), np.shape(expected)
    require(shapes[0] == shapes[1], f"{mistake}: the shapes are {shapes[0]} and {shapes[1]}.")
    gap = np.abs(np.subtract(found, expected, dtype=float))
    require(gap <= tolerance * (1 + np.abs(expected)), f"{mistake}, by up to {gap.max():.3g}.")


def require_predictions(values: Any, n_rows: int, n_classes: int, source: str) -> None:
    """Fail the rule unless values are a finite number, or probabilities, for each row."""
    shape = (n_rows, n_classes) if n_classes else (n_rows,)
    require(np.shape(values) == shape, f"{source} has the shape {np.shape(values)}, not {shape}.")
    require(np.isfinite(values), f"{source} is not finite.")
    if n_classes:
        require(values >= 0, f"{source} has negative probabilities.")
        require_close(
            values.sum(axis=1), np.ones(n_rows), f"Rows of {source} miss a sum of 1", 1e-6
        )


@contextmanager
def unchanged(by: str, **arrays: Array | None) -> Iterator[None]:
    """Fail the rule if the block writes to one of the arrays."""
    before = {name: np.copy(array) for name, array in arrays.items() if array is not None}
    yield
    for name, copy in before.items():
        require(copy == arrays[name], f"{by} wrote to {name}.")


@dataclass(frozen=True, eq=False)
class Subject:
    """The spec of a part, and the target to try it on. `n_classes` is 0 for regression."""

    kind: Kind
    spec: dict[str, Any]
    n_classes: int

    def __str__(self) -> str:
        target = f"{self.n_classes} classes" if self.n_classes else "regression"
        return f"{self.kind} {self.spec['use']}, {target}"

    @property
    def task(self) -> Task:
        return "classification" if self.n_classes else "regression"

    def part(self) -> Any:
        """Return a new, unfitted part."""
        return resolve(self.kind, self.spec, self.task)

    def rows(self, n_rows: int = N_ROWS) -> tuple[Array, Array]:
        """Return an easy, noisy table. It has few values and positive targets, to suit any part."""
        rng = np.random.default_rng(0)
        X = rng.integers(0, 20, (n_rows, 4)) / 10
        y = np.exp((X @ [2, 1, 0.5, 0.5] + rng.normal(0, 0.5, n_rows)) / 4)
        if not self.n_classes:
            return X, y
        cuts = np.quantile(y, np.arange(1, self.n_classes) / self.n_classes)
        return X, LABELS[np.digitize(y, cuts)]

    def data(self, **per_row: Any) -> Dataset:
        """Return the rows as a `Dataset`."""
        return Dataset.check(*self.rows(), self.task, **per_row)

    def hosts(self) -> list[dict[str, Any]]:
        """Return the specs of ensembles that hold the part, the most usual first."""
        boosting = {"use": "boosting", "n_estimators": N_MEMBERS}
        bagging = {"use": "bagging", "n_estimators": N_MEMBERS}
        if self.kind == "learner":
            return [{"use": "committee", "members": [self.spec]}]
        if self.kind == "scheme":
            return [boosting | {"scheme": self.spec}]
        if self.kind == "loss":
            return [boosting | {"scheme": {"use": "newton", "loss": self.spec}}]
        if self.kind == "sampler":
            return [host | {"sampler": self.spec} for host in (bagging, boosting)]
        members = ["linear", "stump", {"use": "tree", "max_depth": 3}]
        hosts: list[dict[str, Any]] = [{"use": "committee", "members": members}, bagging]
        hosts += [boosting | {"scheme": "adaboost"}] if self.n_classes else []
        return [host | {"combiner": self.spec} for host in hosts]

    def fit(self, host: dict[str, Any], rows: Any = None, seed: int = 0) -> Any:
        """Fit one of the `hosts`, by default to `rows()`."""
        with self.may_refuse():
            return build(host | {"random_state": seed}, self.task).fit(*rows or self.rows())

    @cached_property
    def model(self) -> Any:
        """The first host, fitted."""
        return self.fit(self.hosts()[0])

    def outputs(self, model: Any, X: Array | None = None) -> Array:
        """Return a model's probabilities or predictions."""
        X = self.rows()[0] if X is None else X
        return np.asarray(model.predict_proba(X) if self.n_classes else model.predict(X))

    @contextmanager
    def may_refuse(self) -> Iterator[None]:
        """Skip the rule if the part says that it takes two classes only."""
        try:
            yield
        except InputError as error:
            only_if(self.n_classes <= 2 or "two classes" not in str(error), str(error))
            raise
