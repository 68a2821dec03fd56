"""The loss contract, and the loss that applies others to one column each."""

import copy
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import pairwise
from typing import Any, Literal

import numpy as np

from ensemble_core.contracts.line import Line
from ensemble_core.contracts.links import Calibrating, probabilities
from ensemble_core.contracts.part import Part
from ensemble_core.contracts.run import Rows, Run
from ensemble_core.data.targets import Target
from ensemble_core.runtime.arrays import Array
from ensemble_core.runtime.errors import InputError
from ensemble_core.runtime.storable import storable
from ensemble_core.validation.metrics import MetricSpec

LONGEST_STEP = 10.0  # On a log scale, where a pure leaf has no finite best value.
START_SWEEPS = 8  # Over several scores, each moved to its best constant in turn.
# A shared tree has a value for every column in each leaf, and most of its splits were made for
# other columns. So the values are shrunk as if each leaf had this many more rows.
PENALTY_ROWS = 30

Derivatives = tuple[Array, Array | float]


class Loss(Part):
    """A loss of the raw score, for the schemes that descend one.

    A loss needs only `tasks`, `value` and `derivatives`. `y` is the target in regression, -1 or
    +1 with two classes, and the class's position with more. In survival it has two columns, the
    duration and the event. `score` has shape (n_rows,), or a column for each of `n_scores` or of
    more than two classes; with two classes it is half the log-odds. Sample weights are applied by
    the caller.

    Attributes
    ----------
    n_scores
        How many scores each row has, such as 2 for a mean and a scale.
    scope
        Which rows `value` and `derivatives` are given together: any ("row"), those of one "group"
        such as a query, or the whole "table".
    multiclass
        Whether the loss takes more than two classes; if not, boosting fits each class against the
        rest.
    multioutput
        Whether it takes a y of several numeric targets or labels at once. If not, each column gets
        a copy of the loss.
    shares_members
        Whether one tree with vector leaves should serve all scores, instead of a tree for each.
    is_curved
        Whether the Hessian is positive, so that Newton steps work. If not, members are fitted to
        the gradient alone, and `best_steps` sizes them. With None, the starting score decides.
    has_exact_gradient, has_exact_hessian
        Set these to False where an approximation is meant, such as the expected Hessian.
    needs_all_rows
        Whether it calls `run.gather`.
    has_value
        Whether `value` can be called, once `start` has been.
    metric
        The spec of a metric by which held-out rows are scored in place of `value`.
    reported_metric
        The spec of the metric that `evaluate` shows first. It does not affect training.
    levels
        The quantile that each column of the prediction estimates, if they are quantiles.
    is_likelihood
        Whether `value` is a whole negative log density, with its constants, and `quantiles` works.
    calibration
        When held-out rows correct the result, as for a `Scheme`: they replace `link` for classes,
        and otherwise `correct` is called.
    hints
        Values for the tree's parameters that suit this loss, over the scheme's.
    rate
        The learning rate that suits this loss when held-out rows choose the number of rounds.
    """

    n_scores = 1
    scope: Literal["row", "group", "table"] = "row"
    multiclass = False
    multioutput = False
    shares_members = False
    is_curved: bool | None = None
    has_exact_gradient = True
    has_exact_hessian = True
    needs_all_rows = False
    has_value = True
    metric: MetricSpec = None
    reported_metric: MetricSpec = None
    levels: tuple[float, ...] | None = None
    is_likelihood = False
    calibration: Calibrating = "never"
    hints: Mapping[str, Any] = {}
    rate: float | None = None

    @property
    def max_step(self) -> Array | float:
        """The most that one member may move a score, or each of them.

        In regression, the first score is taken to be in the target's units, and others on a log
        scale.
        """
        if "regression" not in self.tasks:
            return LONGEST_STEP
        if self.n_scores == 1 or self.multioutput:
            return math.inf
        return np.array([math.inf] + [LONGEST_STEP] * (self.n_scores - 1))

    @property
    def offset_factors(self) -> Array | float:
        """What an offset is multiplied by in each score. By default, it moves only the first."""
        return np.eye(self.n_scores)[0] if self.n_scores > 1 and not self.multioutput else 1.0

    @property
    def finishes(self) -> bool:
        """Whether `finish` must be called. By default, whether the class has one of its own."""
        return type(self).finish is not Loss.finish

    @property
    def takes_exposure(self) -> bool:
        """Whether the first score is a logarithm. By default, whether `link` is not linear."""
        scores = np.outer([0, 1, 2], np.ones(self.n_scores) * self.offset_factors).squeeze()
        return not np.allclose(np.diff(self.link(scores), 2, axis=0), 0)

    def value(self, y: Array, score: Array) -> Array:
        """Return the loss of each row, shape (n_rows,). For a group, one number will also do."""
        raise NotImplementedError

    def derivatives(self, y: Array, score: Array) -> Derivatives:
        """Return the gradient and the Hessian with respect to the score, in its shape."""
        raise NotImplementedError

    def values_on(self, rows: Rows, score: Array) -> Array:
        """Call `value` on a shard. Override this to see its weights, or all its groups at once."""
        if self.scope != "group":
            return self.value(rows.target, score)
        values = np.empty(len(score))
        for group in _groups(rows):
            value = self.value(rows.target[group], score[group])
            values[group] = value if np.ndim(value) else value / (group.stop - group.start)
        return values

    def derivatives_on(self, rows: Rows, score: Array) -> Derivatives:
        """Call `derivatives` on a shard, as `values_on` calls `value`."""
        if self.scope != "group":
            return self.derivatives(rows.target, score)
        gradient, hessian = np.empty_like(score), np.empty_like(score)
        for group in _groups(rows):
            gradient[group], hessian[group] = self.derivatives(rows.target[group], score[group])
        return gradient, hessian

    def derivatives_for(
        self, run: Run, score: Callable[[Rows], Array]
    ) -> Callable[[Rows], Derivatives]:
        """Return the function that gives a shard's derivatives at `score(rows)`, in any scope."""
        if self.scope != "table":
            return lambda rows: self.derivatives_on(rows, score(rows))
        whole = run.whole(score)
        gradient, hessian = np.broadcast_arrays(*self.derivatives_on(whole, whole.score))
        return lambda rows: (gradient[rows.span], hessian[rows.span])

    def for_target(self, target: Target) -> "Loss":
        """Return the loss to fit to a kind of target, which is usually this one, or refuse it."""
        if target.n_columns == 1 or self.multioutput:
            return self
        if self.n_scores > 1:
            raise InputError(
                f"The loss {type(self).__name__} has {self.n_scores} scores for one target, and y "
                f"has {target.n_columns} columns. Fit a model to each column."
            )
        losses = [copy.deepcopy(self) for _ in range(target.n_columns)]
        return SumOfLosses(losses, target.task == "multilabel", shrinks=target.chooses_rounds)

    def start(self, run: Run) -> Array | float:
        """Adapt to the training rows, and return the constant score with the least loss."""
        if self.scope != "row":  # Such a loss compares rows, so a constant does not change it.
            return 0.0
        return self.correct(run)

    def correct(self, run: Run) -> Array | float:
        """Return the constant that, added to the scores of some rows, leaves the least loss."""
        if self.n_scores == 1:
            return float(self.best_steps(Line(run))[0])
        shift = np.zeros(self.n_scores)
        for column in list(range(self.n_scores)) * START_SWEEPS:
            moved = run.moved(shift)
            step = float(self.best_steps(Line(moved, column=column))[0])
            is_logarithm = np.isfinite(np.broadcast_to(self.max_step, self.n_scores)[column])
            if is_logarithm and abs(step) > 1 and self.has_value:
                step = self._shortest_as_good(moved, column, step)
            shift[column] += step
        return shift

    def _shortest_as_good(self, run: Run, column: int, step: float) -> float:
        """Return the shortest whole step that is as good as this one, up to chance.

        A score may have no finite best value, as the degrees of freedom of normal errors have not.
        """
        steps = np.append(np.arange(0, step, np.sign(step)), step)
        moved = (run.moved(length * np.eye(self.n_scores)[column]) for length in steps)
        losses = np.array(
            [run.mean(lambda rows: self.values_on(rows, rows.score)) for run in moved]
        )
        return float(steps[np.argmax(losses <= losses[-1] + 1 / run.total_weight)])

    def corrected_value(self, rows: Rows, score: Array) -> float:
        """Return the loss of all held-out rows, given that `correct` will be applied to them.

        Override this so that early stopping overlooks an error that `correct` removes.
        """
        return float(np.average(self.values_on(rows, score), weights=rows.weight))

    def best_steps(self, line: Line) -> Array:
        """Return the steps with the least loss. Override this where a formula gives them."""
        return line.search(self)

    def finish(self, run: Run) -> None:
        """Learn what predictions need besides the score, from the final scores of the rows."""

    def link(self, score: Array) -> Array:
        """Turn scores into probabilities (n_rows, n_classes), or into predictions.

        Of several scores, the first is the prediction by default.
        """
        if "classification" in self.tasks and "regression" not in self.tasks:
            return probabilities(score)
        return score[:, 0] if self.n_scores > 1 and not self.multioutput else score

    def quantiles(self, score: Array, levels: Array) -> Array:
        """Return the target's quantiles (n_rows, n_levels), if the scores describe them."""
        is_same = np.isclose(levels[:, None], self.levels or ())
        if not is_same.any(axis=1).all():
            known = f"only the quantiles {list(self.levels)}" if self.levels else "no quantiles"
            raise InputError(
                f"The model predicts {known}. Fit with the loss 'quantile' and all the levels that "
                "you need, or with a loss that learns a distribution, such as 'normal'."
            )
        return self.link(score).reshape(len(score), -1)[:, is_same.argmax(axis=1)]

    def survival(self, score: Array, times: Array) -> Array:
        """Return the chance of no event up to each time, shape (n_rows, n_times)."""
        raise InputError(f"The loss {type(self).__name__} ranks risks, and gives no curves.")


def _groups(rows: Rows) -> Iterator[slice]:
    return (slice(*ends) for ends in pairwise(rows.group_starts.tolist()))


@storable(name="sum_of_losses")
class SumOfLosses(Loss):
    """Applies each of some losses to one score, and to the matching column of y if it has several.

    Parameters
    ----------
    losses : list of Loss
        Losses of one score each, and of the same kind.
    has_labels : bool, default=False
        Whether the columns of y are labels, 0 or 1, and the losses are for two classes.
    shrinks : bool, default=False
        Whether the trees get a higher L2 penalty by default. They are then more accurate, but more
        of them are needed, so this suits a run whose length is chosen on held-out rows.

    Attributes
    ----------
    weights_ : ndarray
        What each loss counts for in the value, so that targets in unlike units count alike. The
        derivatives are left without them, because they do not change any score's best step.
    penalty_ : float or None
        That penalty, if the losses are curved.

    Examples
    --------
    >>> import numpy as np
    >>> from ensemble_core.kit import SumOfLosses, resolve
    >>> loss = SumOfLosses([resolve("loss", "poisson", "regression") for _ in range(2)])
    >>> loss.link(np.zeros((1, 2)))
    array([[1., 1.]])
    """

    multioutput = True
    shares_members = True
    penalty_: float | None = None

    def __init__(
        self, losses: Sequence[Loss], has_labels: bool = False, shrinks: bool = False
    ) -> None:
        self.losses, self.has_labels, self.shrinks = losses, has_labels, shrinks
        self.n_scores, first = len(losses), losses[0]
        self.tasks, self.is_curved, self.rate = first.tasks, first.is_curved, first.rate
        self.needs_all_rows = first.needs_all_rows
        self.calibration = "never" if has_labels else first.calibration

    @property
    def has_value(self) -> bool:  # type: ignore[override]
        return self.losses[0].has_value

    @property
    def reported_metric(self) -> MetricSpec:
        return None if self.has_labels else self.losses[0].reported_metric

    @property
    def hints(self) -> Mapping[str, Any]:  # type: ignore[override]
        penalty = {} if self.penalty_ is None else {"l2_regularization": self.penalty_}
        return {**penalty, **self.losses[0].hints}

    @property
    def max_step(self) -> Array | float:
        return self.losses[0].max_step

    @property
    def offset_factors(self) -> Array | float:
        return 0.5 if self.has_labels else 1.0  # A label's score is half its log-odds.

    @property
    def finishes(self) -> bool:
        return self.losses[0].finishes

    def finish(self, run: Run) -> None:
        for k, loss in enumerate(self.losses):
            loss.finish(run.view(partial(self._column, k), 2 * self.has_labels))

    @property
    def takes_exposure(self) -> bool:
        return self.losses[0].takes_exposure

    def values_on(self, rows: Rows, score: Array) -> Array:
        total = np.zeros(len(score))
        for k, loss in enumerate(self.losses):
            total += self.weights_[k] * loss.values_on(self._column(k, rows), score[:, k])
        return total

    def derivatives_on(self, rows: Rows, score: Array) -> Derivatives:
        gradient = np.empty(score.shape, order="F")
        hessians: Array | float = 0.0
        for k, loss in enumerate(self.losses):
            gradient[:, k], hessian = loss.derivatives_on(self._column(k, rows), score[:, k])
            if not isinstance(hessians, np.ndarray):  # It stays one number for as long as it can.
                if np.ndim(hessian) == 0 and (k == 0 or hessian == hessians):
                    hessians = float(hessian)
                    continue
                earlier, hessians = hessians, np.empty(score.shape, order="F")
                hessians[:, :k] = earlier
            hessians[:, k] = hessian
        return gradient, hessians

    def start(self, run: Run) -> Array:
        starts, self.weights_ = np.zeros(self.n_scores), np.ones(self.n_scores)
        has_columns, curvatures = any(run.each(lambda rows: rows.y.ndim > 1)), []
        for k, loss in enumerate(self.losses):
            column = run.view(partial(self._column, k), 2 * self.has_labels)
            starts[k] = loss.start(column)
            if self.shrinks and self.is_curved:
                curvatures.append(_mean_hessian(loss, column, starts[k]))
            if has_columns and not self.has_labels and loss.has_value:
                self.weights_[k] = 1 / (_spread_of_loss(loss, column, starts[k]) or 1)
        if curvatures:
            # One penalty serves all columns, and must not stall a target that has small units.
            curvature = np.median(curvatures) if self.has_labels else min(curvatures)
            penalty = curvature * min(PENALTY_ROWS, run.total_weight / PENALTY_ROWS)
            self.penalty_ = max(float(f"{penalty:.2g}"), 1.0)
        return starts

    def correct(self, run: Run) -> Array:
        return np.array([self.best_steps(Line(run, column=k))[0] for k in range(self.n_scores)])

    def best_steps(self, line: Line) -> Array:
        column = line.view(partial(self._column, line.column), 2 * self.has_labels)
        return self.losses[line.column].best_steps(column)

    def link(self, score: Array) -> Array:
        columns = [loss.link(score[:, k]) for k, loss in enumerate(self.losses)]
        return np.column_stack([proba[:, 1] for proba in columns] if self.has_labels else columns)

    def _column(self, k: int, rows: Rows) -> Rows:
        """Return a shard as the loss of one score sees it."""
        if (key := f"column {k}") not in rows.state:
            y = rows.y[:, k] if rows.y.ndim > 1 else rows.y
            y = y.astype(np.int8) if self.has_labels else y
            # It is kept without scores, which may be a large temporary array.
            kept = replace(rows, y=y, score=np.empty(0), n_classes=2 * self.has_labels, state={})
            _ = kept.target  # Computed once, for all its copies.
            rows.state[key] = kept
        column: Rows = copy.copy(rows.state[key])
        column.score = rows.score[:, k]
        return column


def _mean_hessian(loss: Loss, run: Run, start: float) -> float:
    return run.mean(lambda rows: loss.derivatives_on(rows, rows.score + start)[1] + 0 * rows.score)


def _spread_of_loss(loss: Loss, run: Run, start: float) -> float:
    """Return how much the rows' losses differ at the start, which has the units of the loss."""
    mean = run.mean(lambda rows: loss.values_on(rows, rows.score + start))
    spread = run.mean(lambda rows: np.abs(loss.values_on(rows, rows.score + start) - mean))
    return spread if spread > 1e-9 * abs(mean) else abs(mean)
