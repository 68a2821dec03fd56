"""LPBoost, and the solver of its linear program."""

import warnings
from collections.abc import Mapping, Sequence
from typing import Any, Literal

import numpy as np

from ensemble_core.kit import (
    Array,
    Candidate,
    EndOfRun,
    Fraction,
    Problem,
    Reweighting,
    Run,
    Scheme,
    Targets,
    Verdict,
    one_blas_thread,
)

NUS = (0.8, 0.7, 0.6, 0.5, 0.4, 0.3, 0.2, 0.15, 0.1, 0.05, 0.02)  # The values that "auto" tries.
DEFAULT_NU = 0.1  # What "auto" means if there are too few rows to choose.
MIN_GAIN = 1e-7

MAX_STEPS = 80  # This and the rest are for the solver.
GAP_WANTED, GAP_ACCEPTED = 1e-10, 1e-6
WARM_START = 0.7  # The solver starts this far along the way from the centre to the last solution.
MIN_VOTE = 1e-6


class LPBoost(Reweighting):
    """After each member, a linear program sets all coefficients for the best soft margin.

    Parameters
    ----------
    nu : float or "auto", default="auto"
        The share of rows that may lie inside the margin. "auto" chooses it on held-out rows.

    Attributes
    ----------
    row_weight_ : float
        The mean weight of a training row.
    n_classes_ : int
        The number of classes in the run, or 0 in regression.

    References
    ----------
    Demiriz, Bennett and Shawe-Taylor (2002), "Linear programming boosting via column generation".

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from ensemble_core import BoostingClassifier
    >>> X, y = load_iris(return_X_y=True)
    >>> model = BoostingClassifier(scheme={"use": "lpboost", "nu": 0.2}, random_state=0)
    >>> model.fit(X, y).predict(X[::50])
    array([0, 1, 2])
    """

    revises = True
    needs_all_rows = True
    takes_rate = False
    calibration = "always"
    tree_depth = 1  # Without a learning rate, deeper trees would soon fit wrong labels.
    max_rounds = 100
    attention = Scheme.attention

    def __init__(self, nu: Fraction | Literal["auto"] = "auto") -> None:
        self.nu = nu

    def choices(self) -> Sequence[Mapping[str, Any]]:
        return [{"nu": nu} for nu in NUS] if self.nu == "auto" else ()

    def default_metric(self, n_classes: int) -> str:
        # With too small a `nu` the vote may still rank the rows, but its sign is arbitrary.
        return "accuracy"

    def pose(self, run: Run) -> Sequence[Problem]:
        if "program" not in run.state:
            run.state["program"] = self._program(run)
        factors = run.state["program"].factors
        return [Targets(lambda rows: (rows.y, factors[rows.span]))]

    def weigh(self, run: Run, members: Sequence[Candidate]) -> Verdict:
        program: SoftMargin = run.state["program"]
        agreement = _agreement(run, members[0])
        edge = program.edge(agreement)
        if edge <= program.objective + MIN_GAIN:
            if run.members and self.nu != "auto" and program.objective < MIN_GAIN:
                warnings.warn(
                    f"LPBoost found no margin with nu={self.nu}, so its vote means little. "
                    "Raise nu above twice the share of wrong labels, or leave it at 'auto'.",
                    stacklevel=1,
                )
            return Verdict(None, "no member could improve the soft margin")
        program.add(agreement)
        if not program.solve():
            raise EndOfRun("the linear program could not be solved")
        *earlier, new = program.coefficients
        notes = {"error": (1 - edge) / 2, "soft_margin": program.objective}
        return Verdict([new], revised=earlier, notes=notes)

    def _program(self, run: Run) -> "SoftMargin":
        nu = DEFAULT_NU if self.nu == "auto" else self.nu
        if run.n_runs > 1:  # Otherwise a whole rare class could lie inside the margin.
            nu *= min(1.0, 2 * run.class_shares()[1]) or 1
        program = SoftMargin(run.gather(lambda rows: rows.counts), nu)
        for member in run.members:
            program.add(_agreement(run, member))
        if run.members:
            program.solve()
        return program


def _agreement(run: Run, member: Candidate) -> Array:
    return run.gather(lambda rows: rows.target * member.step(rows))


class SoftMargin:
    """Finds the row weights under which the best member so far has the smallest edge.

    This is a primal-dual interior-point method (Mehrotra, 1992). A step solves one equation for
    each member, however many rows there are, and a solution takes about twenty steps. A simplex
    solver needs thousands of pivots after each new member. It also ends at a vertex, whose extreme
    weights lead to worse members than these central ones do.

    Attributes
    ----------
    factors : ndarray of shape (n_rows,)
        The factor on each row's sample weight, between 0 and `1 / nu`.
    objective : float
        That smallest edge, which equals the best soft margin.
    coefficients : ndarray of shape (n_members,)
        The members' shares of the vote that reaches this margin.
    """

    def __init__(self, weight: Array, nu: float) -> None:
        self._weight, self._nu = weight / weight.mean(), min(nu, 1 - 1e-9)
        self._table = -np.ones((1, len(weight)))  # A row for each member, then one for the sum.
        self.factors, self.objective, self.coefficients = np.ones(len(weight)), 0.0, np.empty(0)

    def edge(self, agreement: Array) -> float:
        """Return a member's edge under the current weights. `agreement` is as for `add`."""
        return float(np.mean(self._weight * self.factors * agreement))

    def add(self, agreement: Array) -> None:
        """Add a member, given whether it is right (+1) or wrong (-1) on each row."""
        self._table = np.insert(self._table, -1, agreement, axis=0)
        self.coefficients = np.append(self.coefficients, 0.0)

    def solve(self) -> bool:
        """Update the attributes, starting near the last solution. Return whether that worked."""
        weights = self._weight * (1 + WARM_START * (self.factors - 1))
        votes = WARM_START * self.coefficients
        votes += (1 - votes.sum()) / len(votes)
        with one_blas_thread():
            point = _InteriorPoint(self._table, self._weight / self._nu, weights, votes)
            for _ in range(MAX_STEPS):
                if point.gap < GAP_WANTED or not point.advance():
                    break
        if not point.gap < GAP_ACCEPTED:
            return False
        self.factors = point.weights / self._weight
        self.objective = max(map(self.edge, self._table[:-1]))
        votes = np.where(point.votes < MIN_VOTE, 0, point.votes)
        self.coefficients = votes / votes.sum()
        return True


class _InteriorPoint:
    """A feasible interior point of the linear program and its dual.

    The products of `primal` and `dual` are 0 at the optimum. The arrays pair, in this order:

    - each row's weight with how far its margin exceeds the soft margin;
    - each row's distance below its cap with how far its margin falls short;
    - each member's distance from the best edge with its vote.
    """

    def __init__(self, table: Array, caps: Array, weights: Array, votes: Array) -> None:
        self._table, self._n = table, len(weights)
        edges, margins = table[:-1] @ weights, votes @ table[:-1]
        surplus = margins - np.average(margins, weights=weights * (caps - weights))
        offset = float(surplus.std()) / 4 + 0.01
        slack = edges.max() - edges + offset * len(votes)
        self.primal = np.concatenate([weights, caps - weights, slack])
        self.dual = np.concatenate([surplus.clip(0) + offset, (-surplus).clip(0) + offset, votes])

    @property
    def weights(self) -> Array:
        return self.primal[: self._n]

    @property
    def votes(self) -> Array:
        return self.dual[2 * self._n :]

    @property
    def gap(self) -> float:
        """The duality gap."""
        return float(self.primal @ self.dual) / self._n

    def advance(self) -> bool:
        """Take one predictor-corrector step; return False if rounding prevents it."""
        primal, dual, table, n = self.primal, self.dual, self._table, self._n
        ratios, n_votes = dual / primal, len(table) - 1
        scaling = 1 / (ratios[:n] + ratios[n : 2 * n])
        scaled, members = table * np.sqrt(scaling), np.arange(n_votes)
        system = np.zeros((n_votes + 2, n_votes + 2))
        system[:-1, :-1] = scaled @ scaled.T
        system[members, members] *= 1 + 1e-14  # Two members may be identical.
        system[members, members] += 1 / ratios[2 * n :]
        system[-1, members] = system[members, -1] = 1

        def direction(products: Array) -> tuple[Array, Array]:
            """Return the moves that, to first order, change the products by this much."""
            residual = products[:n] / primal[:n] - products[n : 2 * n] / primal[n : 2 * n]
            right_side = np.append(table @ (scaling * residual), 0)
            right_side[members] += products[2 * n :] / self.votes
            change = np.linalg.solve(system, right_side)[:-1]
            weight_step = scaling * (residual - change @ table)
            slack_step = (products[2 * n :] - primal[2 * n :] * change[:-1]) / self.votes
            primal_step = np.concatenate([weight_step, -weight_step, slack_step])
            return primal_step, (products - dual * primal_step) / primal

        try:
            primal_step, dual_step = direction(-primal * dual)
            predicted = _moved(primal, primal_step, 1) @ _moved(dual, dual_step, 1) / n
            target = (predicted / self.gap) ** 3 * self.gap * n / len(primal)
            primal_step, dual_step = direction(target - primal * dual - primal_step * dual_step)
        except np.linalg.LinAlgError:
            return False
        if not np.isfinite(primal_step @ dual_step):
            return False
        self.primal, self.dual = _moved(primal, primal_step, 0.995), _moved(dual, dual_step, 0.995)
        return True


def _moved(values: Array, move: Array, share: float) -> Array:
    """Take a full step or, if a value would turn negative, this share of the longest safe step."""
    return np.asarray(values + move / max(1.0, float((-move / values).max()) / share))
