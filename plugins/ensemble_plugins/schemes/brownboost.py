"""BrownBoost, which gives up on rows whose labels seem to be wrong."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, Literal

import numpy as np
from scipy.special import erfc, erfcinv

from ensemble_core.kit import (
    LEAST_ERROR,
    NO_EDGE,
    Array,
    Candidate,
    EndOfRun,
    Fraction,
    Problem,
    Reweighting,
    Rows,
    Run,
    Share,
    Targets,
    Verdict,
    deferred,
    kernel,
    reweigh,
    weighted_error,
)

optimize = deferred("scipy.optimize")

# The values that "auto" tries.
TARGETS = (0.8, 0.7, 0.6, 0.55, 0.5, 0.45, 0.4, 0.35, 0.3, 0.25, 0.2, 0.1, 0.05, 0.02)
PACES = (0.3, 1.0)
DEFAULT_TARGET = 0.1  # What "auto" means if there are too few rows to choose.
# The solver measures margins and times in units of the square root of the time budget.
STRIDE = 0.1  # The step by which it searches for a bracket.
GRID_STEP, GRID_HALF = 1 / 32, 320
GRID = GRID_STEP * np.arange(-GRID_HALF, GRID_HALF + 1)


class BrownBoost(Reweighting):
    """Boosting with a time budget. It gives up on rows too wrong to correct in the time left.

    Parameters
    ----------
    target_error : float or "auto", default="auto"
        The training error to aim for. To ignore a share of wrong labels, it must be more than
        twice that share. "auto" chooses it on held-out rows.
    pace : float or "auto", default="auto"
        The share of each full step that is taken. Shorter steps use less time, and so give more
        members. "auto" is chosen together with `target_error`, and is 1 if that is given.

    Attributes
    ----------
    budget_ : float
        The time budget that follows from `target_error`.
    row_weight_ : float
        The mean weight of a training row.
    n_classes_ : int
        The number of classes in the run, or 0 in regression.

    References
    ----------
    Freund (2001), "An adaptive version of the boost by majority algorithm".

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from ensemble_core import BoostingClassifier
    >>> X, y = load_iris(return_X_y=True)
    >>> scheme = {"use": "brownboost", "target_error": 0.05}
    >>> model = BoostingClassifier(scheme=scheme, random_state=0)
    >>> model.fit(X, y).predict(X[::50])
    array([0, 1, 2])
    """

    takes_rate = False
    calibration = "always"
    max_rounds = 1_000

    def __init__(
        self,
        target_error: Share | Literal["auto"] = "auto",
        pace: Fraction | Literal["auto"] = "auto",
    ) -> None:
        self.target_error = target_error
        self.pace = pace

    def choices(self) -> Sequence[Mapping[str, Any]]:
        targets = TARGETS if self.target_error == "auto" else ()
        paces = PACES if self.pace == "auto" else (self.pace,)
        return [{"target_error": target, "pace": pace} for target in targets for pace in paces]

    def start(self, run: Run) -> float:
        target = DEFAULT_TARGET if self.target_error == "auto" else self.target_error
        if run.n_runs > 1:
            # With one run for each class, a wrong label is an error in two runs. The target must
            # also stay below the class's share, or the run could give up on the whole class.
            target = min(2 * target / run.n_runs, run.class_shares()[1] or 1)
        self.budget_ = float(erfcinv(target)) ** 2
        return super().start(run)

    def attention(self, rows: Rows, history: Sequence[Mapping[str, float]]) -> Array:
        return np.asarray(-np.square(self._position(rows, history)))

    def pose(self, run: Run) -> Sequence[Problem]:
        if self._time_left(run.history) <= 0:
            raise EndOfRun("its time was used up")
        reweigh(run, lambda rows: self.attention(rows, run.history))
        return [Targets(lambda rows: (rows.y, rows.state["weight"]))]

    def weigh(self, run: Run, members: Sequence[Candidate]) -> Verdict:
        error, _ = weighted_error(run, members[0])
        if error >= 0.5 - LEAST_ERROR:
            return Verdict(None, NO_EDGE)

        def on_grid(rows: Rows) -> Array:
            masses, is_right = np.zeros((2, len(GRID))), members[0].output(rows) == rows.y
            _add_to_grid(self._position(rows, run.history), is_right, rows.counts, masses)
            return masses

        unit, pace = math.sqrt(self.budget_), 1.0 if self.pace == "auto" else self.pace
        time_left = self._time_left(run.history) * unit
        try:
            step, time = _Potential(run.sum(on_grid) / run.total_weight).solve(time_left, pace)
        except ValueError:  # Rounding left a bracket without a change of sign.
            step = time = 0.0
        if time < min(LEAST_ERROR * unit, time_left):
            return Verdict(None, "the clock stalled: target_error is too low for these members")
        notes = {"error": error, "time_left": (time_left - time) / unit}
        stop = None if time < time_left else "its time was used up"
        return Verdict([step * unit], stop, notes=notes)

    def _time_left(self, history: Sequence[Mapping[str, float]]) -> float:
        """Return the share of the budget that is left."""
        return history[-1]["time_left"] if history else 1.0

    def _position(self, rows: Rows, history: Sequence[Mapping[str, float]]) -> Array:
        position = rows.margin
        position += self._time_left(history) * self.budget_
        position *= 1 / math.sqrt(self.budget_)
        return position


class _Potential:
    """Solves a round's two equations: the potential stays the same, and the member's edge is 0.

    It sees only the weight of the wrong rows and of the right rows at each point of `GRID`.
    """

    def __init__(self, masses: Array) -> None:
        is_right, points = np.nonzero(masses)
        self._signs, self._points = 2.0 * is_right - 1, GRID[points]
        self._masses = masses[is_right, points]
        self._start = self._masses @ erfc(self._points)

    def solve(self, time_left: float, pace: float) -> tuple[float, float]:
        """Return `pace` times the first step that leaves no edge, and the time that it takes."""
        step, time = 0.0, 0.0
        while time < time_left:
            step += STRIDE
            if self._edge(step, time := self._time(step)) <= 0:
                step = optimize.brentq(
                    lambda a: self._edge(a, self._time(a)), step - STRIDE, step, xtol=1e-10
                )
                time = self._time(step := pace * step)
                break
        if time < time_left:
            return step, time
        if self._excess(step, time_left) >= 0:
            return step, time_left
        return optimize.brentq(self._excess, 0, step, (time_left,)), time_left

    def _excess(self, step: float, time: float) -> float:
        """Return how much a step that takes this time would raise the potential."""
        return float(self._masses @ erfc(self._points + (step * self._signs - time)) - self._start)

    def _time(self, step: float) -> float:
        """Return the time that a step must take to keep the potential the same."""
        return float(
            optimize.brentq(lambda time: self._excess(step, time), -step - 1e-9, step + 1e-9)
        )

    def _edge(self, step: float, time: float) -> float:
        weights = self._masses * np.exp(-((self._points + (step * self._signs - time)) ** 2))
        return float(weights @ self._signs)


@kernel
def _add_to_grid(position: Array, is_right: Array, weight: Array, masses: Array) -> None:
    """Split each row's weight among four grid points, by the weights of cubic interpolation.

    The sum of a smooth function over the grid is then very close to its sum over the rows.
    """
    for row in range(len(position)):
        place = min(max(position[row] / GRID_STEP + GRID_HALF, 1.0), 2.0 * GRID_HALF - 2)
        point, side = int(place), int(is_right[row])
        t = place - point
        outer, inner = weight[row] * t * (t - 1) * (1 / 6), weight[row] * (t + 1) * (t - 2) * 0.5
        masses[side, point - 1] += outer * (2 - t)
        masses[side, point] += inner * (t - 1)
        masses[side, point + 1] -= inner * t
        masses[side, point + 2] += outer * (t + 1)
