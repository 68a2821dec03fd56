"""The loss contract, and the line search that finds the step with the least loss."""

import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from ensemble_core.contracts.links import Calibrating, probabilities
from ensemble_core.contracts.part import Part
from ensemble_core.contracts.run import Candidate, Rows, Run
from ensemble_core.runtime.arrays import Array, read_only
from ensemble_core.runtime.jit import kernel

LONGEST_STEP = 10.0  # On a log scale, where a pure leaf has no finite best value.


class Loss(Part):
    """A per-row loss of the raw score, for the schemes that descend one.

    A loss needs only `tasks`, `value` and `derivatives`. `y` is the target in regression, -1 or
    +1 with two classes, and the class's position with more. `score` has shape (n_rows,), or
    (n_rows, n_classes) with more than two classes; with two it is half the log-odds. Sample
    weights are applied by the caller.

    Attributes
    ----------
    multiclass
        Whether the loss takes more than two classes; if not, boosting fits each class against the
        rest.
    is_curved
        Whether the Hessian is positive everywhere. If not, Newton boosting fits its members to the
        gradient alone, and then asks for `best_steps`.
    needs_all_rows
        Whether it gathers rows, as `Line.quantiles` does.
    has_value
        Whether `value` can be called, once `start` has been.
    metric
        A scorer that ranks models just as this loss does, under which name held-back rows are then
        scored.
    calibration
        When held-back rows correct the result, as for a `Scheme`: they replace `link` for classes,
        and shift the score by its best step for numbers.
    hints
        Values for the tree's parameters that suit this loss, over the scheme's.
    """

    multiclass = False
    is_curved = True
    needs_all_rows = False
    has_value = True
    metric: str | None = None
    calibration: Calibrating = "never"
    hints: Mapping[str, Any] = {}

    @property
    def max_step(self) -> float:
        """The most that one member may move a score."""
        return math.inf if "regression" in self.tasks else LONGEST_STEP

    def value(self, y: Array, score: Array) -> Array:
        """Return the loss of each row, shape (n_rows,)."""
        raise NotImplementedError

    def derivatives(self, y: Array, score: Array) -> tuple[Array, Array | float]:
        """Return the gradient and the Hessian with respect to the score, in its shape."""
        raise NotImplementedError

    def start(self, run: Run) -> Array | float:
        """Adapt to the training rows, and return the constant score with the least loss."""
        return float(self.best_steps(Line(run))[0])

    def best_steps(self, line: "Line") -> Array:
        """Return the steps with the least loss. Override this where a formula gives them."""
        return line.search(self)

    def link(self, score: Array) -> Array:
        """Turn scores into predictions (n_rows,) or probabilities (n_rows, n_classes)."""
        return score if "regression" in self.tasks else probabilities(score)


MAX_PASSES = 200
PRECISION = 1e-12


def sum_by_leaf(leaves: Array, values: Array, n_leaves: int) -> Array:
    """Return the sum of the per-row values in each leaf."""
    totals = np.zeros((_N_ADDERS, n_leaves))
    leaves, values = np.asarray(leaves, np.int32), np.asarray(values, np.float64)
    if leaves.shape != values.shape:
        raise ValueError(f"{leaves.shape} leaves do not match {values.shape} values.")
    _sum_by_leaf(read_only(leaves), read_only(values), totals)
    return np.asarray(totals.sum(axis=0))


_N_ADDERS = 4  # With one, each row would wait for the last that fell in the same leaf.


@kernel
def _sum_by_leaf(leaves: Array, values: Array, totals: Array) -> None:
    for row in range(len(leaves)):
        leaf = leaves[row]
        if 0 <= leaf < totals.shape[1]:
            totals[row % _N_ADDERS, leaf] += values[row]


class Line:
    """The steps that a loss is to choose.

    Attributes
    ----------
    n_steps
        One for each leaf, or 1.
    n_rows
        The number of training rows.
    n_classes
        0 in regression.
    is_flat
        Whether a step moves all of its rows alike. If not, it scales a member's outputs.
    """

    def __init__(self, run: Run, member: Candidate | None = None) -> None:
        """Without a member, the one step is a constant for all rows."""
        self._run, self._member = run, member
        self._tree = member if member is not None and member.n_leaves else None
        self.n_steps = 1 if self._tree is None else self._tree.n_leaves
        self.n_rows, self.n_classes = run.n_rows, run.n_classes
        self.is_flat = member is None or self._tree is not None

    def mean(self, per_row: Callable[[Array, Array], Any], steps: Array) -> Array:
        """Sum each array of `per_row(y, score)` over each step's rows, after moving by `steps`.

        The rows count by their share of the total weight. The shape is (n_arrays, n_steps).
        """

        def totals(rows: Rows) -> list[Array]:
            arrays = per_row(rows.target, self._moved(rows, steps))
            return [self._total(rows, values) for values in arrays]

        return np.asarray(self._run.sum(totals) / self._run.total_weight)

    def slopes(self, loss: Loss, steps: Array | None = None) -> Array:
        """Return the loss's first and second derivative by each step, shape (2, n_steps).

        A scheme that has this round's derivatives may leave them in `rows.state["slopes"]`.
        """

        def totals(rows: Rows) -> list[Array]:
            known = rows.state.get("slopes") if steps is None else None
            gradient, hessian = known or loss.derivatives(rows.target, self._moved(rows, steps))
            if self._member is not None and gradient.ndim == 2:
                column = self._member.problem.column
                gradient, hessian = gradient[:, column], np.asarray(hessian)[:, column]
            if self._member is not None and not self.is_flat:
                direction = self._member.step(rows)
                gradient, hessian = gradient * direction, hessian * direction**2
            return [self._total(rows, gradient), self._total(rows, hessian)]

        return np.asarray(self._run.sum(totals) / self._run.total_weight)

    def newton_steps(self, loss: Loss) -> Array:
        """Return the steps that would be best if the loss were a parabola."""
        slope, curvature = self.slopes(loss)
        steps: Array = np.divide(-slope, curvature, np.zeros_like(slope), where=curvature > 1e-150)
        if math.isinf(loss.max_step):
            return steps
        _, limit = self._range(loss)
        return steps.clip(-limit, limit)

    def search(self, loss: Loss) -> Array:
        """Return the steps of least loss; on a flat minimum, the shortest.

        This takes Newton steps inside a bracket, and halves or widens it where they fail.
        """
        slope, curvature = self.slopes(loss)
        unit, limit = self._range(loss)
        sign, level = -np.sign(slope), PRECISION * np.abs(slope)
        length, low, high = np.zeros_like(slope), np.zeros_like(slope), np.full_like(slope, np.inf)
        is_done = sign == 0
        for _ in range(MAX_PASSES):
            tolerance, is_open = PRECISION * np.maximum(length, unit), np.isinf(high)
            bound = np.where(is_open, np.maximum(2 * low, unit), high)
            move = np.divide(-sign * slope, curvature, high + np.inf, where=curvature > 0)
            is_safe = (np.abs(move) <= tolerance) | (
                (low < length + move) & (length + move < bound)
            )
            fallback = np.where(is_open, bound, (low + high) / 2)
            proposal = np.minimum(np.where(is_safe, length + move, fallback), limit)
            is_done |= np.abs(proposal - length) <= tolerance
            if is_done.all():
                break
            length = np.where(is_done, length, proposal)
            slope, curvature = self.slopes(loss, sign * length)
            is_falling = sign * slope < -level
            low, high = np.where(is_falling, length, low), np.where(is_falling, high, length)
        return np.asarray(sign * length)

    def quantiles(self, level: float) -> Array:
        """Return the midpoint quantile of each flat step's residuals. This gathers the rows."""
        run = self._run
        residuals = run.gather(lambda rows: rows.y - rows.score)
        weights = run.gather(lambda rows: self._weighted(rows, np.ones(len(rows.y))))
        return grouped_quantiles(residuals, weights, level, run.gather(self._groups), self.n_steps)

    def _range(self, loss: Loss) -> tuple[float, float]:
        """Return the size of a typical step, in the target's own units, and of the longest."""
        run, member, unit, size = self._run, self._member, 1.0, 1.0
        if math.isinf(loss.max_step):
            unit = run.mean(lambda rows: np.abs(rows.target - rows.score)) or 1.0
        if member is not None and not self.is_flat:
            size = run.max(lambda rows: np.abs(member.step(rows))) or 1.0
        return unit / size, loss.max_step / size

    def _groups(self, rows: Rows) -> Array:
        return np.zeros(len(rows.y), np.int32) if self._tree is None else self._tree.leaves(rows)

    def _moved(self, rows: Rows, steps: Array | None) -> Array:
        if steps is None:
            return rows.score
        if self._member is None:
            return np.asarray(rows.score + steps[0])
        move = steps.take(self._groups(rows)) if self.is_flat else steps * self._member.step(rows)
        if rows.score.ndim == 1:
            return np.asarray(rows.score + move)
        score = rows.score.copy(order="F")
        score[:, self._member.problem.column] += move
        return score

    def _weighted(self, rows: Rows, values: Array) -> Array:
        weight = rows.weight if self._member is None else self._member.weight(rows)
        return values if weight is None else values * weight

    def _total(self, rows: Rows, values: Array | float) -> Array:
        values = np.full(len(rows.y), values) if np.ndim(values) == 0 else np.asarray(values)
        return sum_by_leaf(self._groups(rows), self._weighted(rows, values), self.n_steps)


def grouped_quantiles(
    values: Array, weights: Array, level: float, groups: Array, n_groups: int
) -> Array:
    """Return each group's midpoint weighted quantile; 0 for a group without weight."""
    order = np.argsort(values)
    values, weights, groups = values[order], weights[order], groups[order].astype(np.int32)
    totals = sum_by_leaf(groups, weights, n_groups)
    ends = np.zeros((2, n_groups))
    _cross(values, weights, groups, totals * (level - PRECISION), ends[0])
    _cross(values, weights, groups, totals * (level + PRECISION), ends[1])
    return np.asarray(ends.mean(axis=0))


@kernel
def _cross(values: Array, weights: Array, groups: Array, left: Array, found: Array) -> None:
    """Find the value at which each group's running weight passes `left`, which is used up."""
    for row in range(len(values)):
        group = groups[row]
        if left[group] >= 0 and weights[row] > 0:
            found[group] = values[row]
            left[group] -= weights[row]
