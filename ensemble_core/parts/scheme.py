"""The scheme contract. In each round the loop calls `pose`, fits the members, then `weigh`."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

import numpy as np

from ensemble_core.data.dataset import Task
from ensemble_core.parts.combiner import OutputKind
from ensemble_core.parts.links import probabilities
from ensemble_core.parts.part import Part
from ensemble_core.parts.problems import Problem
from ensemble_core.parts.rounds import Rows, Run
from ensemble_core.runtime.arrays import Array


class Candidate(Protocol):
    """A member that has just been fitted."""

    problem: Problem

    def output(self, rows: Rows) -> Array:
        """Return its output on a shard, of the kind that the scheme `needs`."""

    def step(self, rows: Rows) -> Array:
        """Return what it adds to the score per unit of coefficient: its output, transformed."""


@dataclass(frozen=True)
class Verdict:
    """What becomes of a round's members.

    Attributes:
        coefficients: One per member, before the learning rate. None discards the members; a
            randomised learner then gets a few more tries, and `stop` applies if all fail.
        stop: Why the run ends after this round, if it does.
        revised: New final coefficients for all earlier members, if the scheme `revises`.
        notes: Numbers for the run's history, such as the member's error.
    """

    coefficients: Sequence[float] | None
    stop: str | None = None
    revised: Sequence[float] | None = None
    notes: Mapping[str, float] = field(default_factory=dict)


class Scheme(Part):
    """Says what boosting's next member must learn, and what it is worth once fitted.

    The model is `link(start + sum of coefficient * transform(member's output))`. The traits
    below may be class attributes or properties.

    Attributes:
        needs: The members' output: "label" or "proba" of classifiers, "value" of regressors.
        multiclass: Whether it takes more than two classes. If not, the loop runs one copy of
            it for each class against the rest.
        has_voters: Whether each member predicts the target, so that any combiner can join
            them. If not, the members correct one another.
        revises: Whether verdicts change earlier coefficients. The loop then keeps every
            member's outputs on the training rows.
        combiner: The spec of a combiner that replaces the weighted sum by default.
        default_rate: The learning rate, unless the user gives one.
        hints: Values for the parameters that a learner with a `solver` leaves to the recipe.
    """

    needs: OutputKind = "value"
    multiclass = False
    has_voters = False
    revises = False
    combiner: Any = None
    default_rate = 1.0
    hints: Mapping[str, Any] = {}

    n_classes_: int

    @property
    def member_task(self) -> Task:
        return "regression" if self.needs == "value" else "classification"

    def setup(self, n_classes: int) -> None:
        """Adapt to the number of classes, 0 in regression, or refuse it. Called first."""
        self.n_classes_ = n_classes

    def start(self, run: Run) -> Array | float:
        """Return the score before any member."""
        return 0.0

    def pose(self, run: Run) -> Sequence[Problem]:
        """Return a problem for each of this round's members."""
        raise NotImplementedError

    def weigh(self, run: Run, members: Sequence[Candidate]) -> Verdict:
        """Judge the members. `rows.score` does not include them yet."""
        return Verdict([1.0] * len(members))

    def transform(self, output: Array) -> Array:
        """Turn a member's outputs into steps of the score, each row by itself.

        For a tree this is applied once, to the leaves. A label becomes -1 or +1 with two
        classes, and a one-hot row with more.
        """
        if self.needs != "label":
            return output
        if self.n_classes_ == 2:
            return 2.0 * output - 1
        return np.asarray(output[:, None] == np.arange(self.n_classes_), np.float64)

    def link(self, score: Array) -> Array:
        """Turn scores into probabilities (n_rows, n_classes), or predictions (n_rows,)."""
        return probabilities(score) if self.n_classes_ else score
