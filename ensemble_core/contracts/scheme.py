"""The scheme contract. In each round the loop calls `pose`, fits the members, then `weigh`."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ensemble_core.contracts.combiner import OutputKind
from ensemble_core.contracts.links import Calibrating, probabilities
from ensemble_core.contracts.loss import Loss
from ensemble_core.contracts.part import Part
from ensemble_core.contracts.run import Candidate, Problem, Rows, Run
from ensemble_core.data.targets import Target, Task
from ensemble_core.runtime.arrays import Array
from ensemble_core.runtime.errors import InputError
from ensemble_core.validation.metrics import MetricSpec


class EndOfRun(Exception):
    """Raised by `pose` or `weigh` when the run cannot go on. The message is the reason."""


@dataclass(frozen=True)
class Verdict:
    """A scheme's decision on the members of one round.

    Attributes
    ----------
    coefficients
        One per member, before the learning rate. A member given 0 is dropped, unless the scheme
        `revises`. None rejects them all; a randomised learner then gets a few more tries, and
        `stop` applies if all fail.
    stop
        Why the run ends after this round, if it does.
    revised
        New final coefficients for all earlier members, if the scheme `revises`.
    notes
        Numbers for the run's history, such as the member's error. Later rounds find them in
        `run.history`.
    """

    coefficients: Sequence[float] | None
    stop: str | None = None
    revised: Sequence[float] | None = None
    notes: Mapping[str, float] = field(default_factory=dict)


class Scheme(Part):
    """Says what boosting's next member must learn, and what weight it gets once fitted.

    The model is `link(start + sum of coefficient * transform(member's output))`. The traits
    below may be class attributes or properties.

    Attributes
    ----------
    needs
        The members' output: "label" or "proba" of classifiers, "value" of regressors.
    multiclass
        Whether it takes more than two classes. If not, the loop runs one copy of it for each class
        against the rest.
    has_voters
        Whether each member predicts the target, so that any combiner can join them. If not, the
        members correct one another.
    revises
        Whether it looks back at `run.members`, and may change their coefficients. The loop then
        keeps every member's outputs on the training rows.
    drops
        Whether a scheme that `revises` leaves a few members out of each round, with `drop`. The
        loop then keeps no outputs of trees, and computes them again when they are needed.
    has_binary_members
        Whether its classifiers learn False and True, however many classes there are.
    shares_members
        Whether it poses one problem for all scores, if the learner takes that.
    needs_all_rows
        Whether it calls `run.gather`, so that its rows must be in one memory.
    needs_groups
        Whether the rows of each group must be adjacent and in one shard.
    finishes
        Whether `finish` must be called.
    takes_unlabelled
        Whether the label -1 marks rows without a label.
    takes_rate
        Whether a learning rate other than 1 makes sense.
    combiner
        The spec of a combiner that replaces the weighted sum by default.
    default_rate
        The learning rate, unless the user gives one.
    auto_rate
        What replaces `default_rate` when `n_estimators` is "auto", if anything.
    max_rounds
        Set if the scheme ends its own run. `n_estimators="auto"` then means at most this many
        rounds, and holds no rows back to stop early.
    fitted_loss
        The loss that it descends, if that is a part with a value. Held-out rows are scored by it.
    calibration
        When `link` is replaced by one learned on held-out rows: "always" if the score only ranks
        rows, or "auto" if rows are held back anyway to choose the rounds. "training" learns it on
        the training rows, which suits a score with few values.
    hints
        Values for the parameters that a learner with a `solver` leaves to the recipe.
    """

    needs: OutputKind = "value"
    multiclass = False
    has_voters = False
    revises = False
    drops = False
    has_binary_members = False
    shares_members = False
    needs_all_rows = False
    needs_groups = False
    finishes = False
    takes_unlabelled = False
    takes_rate = True
    combiner: Any = None
    default_rate = 1.0
    auto_rate: float | None = None
    max_rounds: int | None = None
    fitted_loss: Loss | None = None
    calibration: Calibrating = "never"
    hints: Mapping[str, Any] = {}

    n_classes_: int

    @property
    def member_task(self) -> Task:
        return "regression" if self.needs == "value" else "classification"

    @property
    def n_scores(self) -> int:
        """The number of columns of the score, once `setup` has been called."""
        return self.n_classes_ if self.n_classes_ > 2 else 1

    def accept(self, target: Target) -> None:
        """Adapt to a kind of target before any training, or refuse it.

        By default, a scheme takes one column and no offset.
        """
        if target.n_columns > 1 or target.has_offset:
            what = "no offset or exposure" if target.has_offset else "one column of y"
            raise InputError(
                f"The scheme {type(self).__name__} takes {what}. Use one that descends a loss, "
                "such as 'newton'."
            )

    def offset_scores(self, offset: Array) -> Array:
        """Return what the rows' offsets add to the scores, shape (n_rows, n_scores)."""
        return np.outer(offset, np.full(self.n_scores, 0.5 if self.n_classes_ else 1.0))

    def member_spec(self, learner: Any) -> Any:
        """Return the spec of what fits each member, given the user's. A scheme may wrap it."""
        return learner

    def choices(self) -> Sequence[Mapping[str, Any]]:
        """Return settings for the parameters left "auto", from the most cautious to the boldest.

        They are tried in turn on held-out rows. With too few rows for that none is applied, so
        "auto" must also stand for a default.
        """
        return ()

    def default_metric(self, n_classes: int) -> MetricSpec:
        """Return what scores held-out rows, unless the user says.

        None is the `fitted_loss` or, without one, the log loss or squared error.
        """
        return None

    def may_fail_on_many_classes(self, has_given_rounds: bool) -> bool:
        """Say whether `multiclass="auto"` should also try each class against the rest."""
        return False

    def setup(self, n_classes: int) -> None:
        """Adapt to the number of classes, 0 in regression, or refuse it. Called first."""
        self.n_classes_ = n_classes

    def start(self, run: Run) -> Array | float:
        """Return the score before any member."""
        return 0.0

    def drop(self, run: Run) -> Sequence[int]:
        """Return the positions in `run.members` of those to leave out of this round's scores.

        If the scheme `drops`, this is called before `pose`. They come back after `weigh`, with
        their revised coefficients.
        """
        return ()

    def pose(self, run: Run) -> Sequence[Problem]:
        """Return a problem for each of this round's members."""
        raise NotImplementedError

    def weigh(self, run: Run, members: Sequence[Candidate]) -> Verdict:
        """Decide on the members' coefficients. `rows.score` does not include them yet."""
        return Verdict([1.0] * len(members))

    def finish(self, run: Run) -> None:
        """Learn what predictions need besides the score, from the final scores of the rows."""

    def measure(self, rows: Rows) -> Mapping[str, Array]:
        """Return per-row values, such as a "loss", whose means after a round join the history."""
        return {}

    def attention(self, rows: Rows, history: Sequence[Mapping[str, float]]) -> Array:
        """Return the logarithm of each row's weight for the next member, up to a constant.

        Training does not use this. `suspicious_rows` does, to find doubtful labels.
        """
        predicted = self.link(rows.score)
        if self.n_classes_:
            miss = 1 - predicted[np.arange(len(rows.y)), rows.y]
        else:
            miss = np.abs(predicted - rows.y)
        return np.asarray(np.log(np.maximum(miss, np.finfo(float).tiny)))

    def transform(self, output: Array) -> Array:
        """Turn a member's outputs into steps of the score, each row by itself.

        For a tree this is applied once, to the leaves. A label becomes -1 or +1 with two
        classes, and a one-hot row with more.
        """
        if self.needs != "label":
            return output
        if self.n_classes_ == 2 or self.has_binary_members:
            return 2.0 * output - 1
        return np.where(output[:, None] == np.arange(self.n_classes_), 1.0, 0.0)

    def decision(self, score: Array) -> Array:
        """Turn scores into what `decision_function` shows."""
        return score

    def link(self, score: Array) -> Array:
        """Turn scores into probabilities (n_rows, n_classes), or predictions (n_rows,)."""
        return probabilities(score) if self.n_classes_ else score
