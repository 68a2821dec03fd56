"""LPBoost's linear program, by a primal-dual interior-point method (Mehrotra 1992).

A step solves one equation per member, however many rows there are, and a solution takes about
twenty. A simplex solver needs thousands of pivots after each new member. It also ends in a
corner, whose extreme weights give the learner poorer members than these central ones do.
"""

import numpy as np

from ensemble_core.kit import Array, one_blas_thread

MAX_STEPS = 80
GAP_WANTED, GAP_ACCEPTED = 1e-10, 1e-6
KEPT_SHARE = 0.7  # Of the last solution, in the next starting point.
LEAST_VOTE = 1e-6


class SoftMargin:
    """Finds the weights of the rows under which the best member so far has the least edge.

    Attributes:
        factors: What each row's sample weight is multiplied by; between 0 and `1 / nu`.
        objective: That least edge, which equals the best soft margin.
        coefficients: The members' shares of the vote that reaches it.
    """

    def __init__(self, weight: Array, nu: float) -> None:
        self._weight, self._nu = weight / weight.mean(), min(nu, 1 - 1e-9)
        self._table = -np.ones((1, len(weight)))  # A row per member, then one for the total.
        self.factors, self.objective, self.coefficients = np.ones(len(weight)), 0.0, np.empty(0)

    def edge(self, agreement: Array) -> float:
        """Return the edge, under the present weights, of a member right (+1) or wrong (-1)."""
        return float(np.mean(self._weight * self.factors * agreement))

    def add(self, agreement: Array) -> None:
        """Take one more member into account."""
        self._table = np.insert(self._table, -1, agreement, axis=0)
        self.coefficients = np.append(self.coefficients, 0.0)

    def solve(self) -> bool:
        """Update the attributes, starting near the last solution. Say whether that succeeded."""
        weights = self._weight * (1 + KEPT_SHARE * (self.factors - 1))
        votes = KEPT_SHARE * self.coefficients
        votes += (1 - votes.sum()) / len(votes)
        with one_blas_thread():
            point = _Point(self._table, self._weight / self._nu, weights, votes)
            for _ in range(MAX_STEPS):
                if point.gap < GAP_WANTED or not point.advance():
                    break
        if not point.gap < GAP_ACCEPTED:
            return False
        self.factors = point.weights / self._weight
        self.objective = max(map(self.edge, self._table[:-1]))
        votes = np.where(point.votes < LEAST_VOTE, 0, point.votes)
        self.coefficients = votes / votes.sum()
        return True


class _Point:
    """A feasible interior point of both programs.

    The products of `primal` and `dual` vanish at the optimum. In order, they pair each row's
    weight with its margin's surplus, its room below the cap with its margin's shortfall, and
    each member's distance from the best edge with its vote.
    """

    def __init__(self, table: Array, caps: Array, weights: Array, votes: Array) -> None:
        self._table, self._n = table, len(weights)
        edges, margins = table[:-1] @ weights, votes @ table[:-1]
        surplus = margins - np.average(margins, weights=weights * (caps - weights))
        room = float(surplus.std()) / 4 + 0.01
        slack = edges.max() - edges + room * len(votes)
        self.primal = np.concatenate([weights, caps - weights, slack])
        self.dual = np.concatenate([surplus.clip(0) + room, (-surplus).clip(0) + room, votes])

    @property
    def weights(self) -> Array:
        return self.primal[: self._n]

    @property
    def votes(self) -> Array:
        return self.dual[2 * self._n :]

    @property
    def gap(self) -> float:
        """How far apart the two objectives are."""
        return float(self.primal @ self.dual) / self._n

    def advance(self) -> bool:
        """Take one predictor-corrector step; return False if rounding prevents it."""
        primal, dual, table, n = self.primal, self.dual, self._table, self._n
        ratios, n_votes = dual / primal, len(table) - 1
        freedom = 1 / (ratios[:n] + ratios[n : 2 * n])
        scaled, members = table * np.sqrt(freedom), np.arange(n_votes)
        system = np.zeros((n_votes + 2, n_votes + 2))
        system[:-1, :-1] = scaled @ scaled.T
        system[members, members] *= 1 + 1e-14  # Members may be alike.
        system[members, members] += 1 / ratios[2 * n :]
        system[-1, members] = system[members, -1] = 1

        def direction(products: Array) -> tuple[Array, Array]:
            """Return the moves that, to first order, change the products by this much."""
            pull = products[:n] / primal[:n] - products[n : 2 * n] / primal[n : 2 * n]
            wanted = np.append(table @ (freedom * pull), 0)
            wanted[members] += products[2 * n :] / self.votes
            change = np.linalg.solve(system, wanted)[:-1]
            of_weights = freedom * (pull - change @ table)
            of_slack = (products[2 * n :] - primal[2 * n :] * change[:-1]) / self.votes
            of_primal = np.concatenate([of_weights, -of_weights, of_slack])
            return of_primal, (products - dual * of_primal) / primal

        try:
            of_primal, of_dual = direction(-primal * dual)
            predicted = _moved(primal, of_primal, 1) @ _moved(dual, of_dual, 1) / n
            target = (predicted / self.gap) ** 3 * self.gap * n / len(primal)
            of_primal, of_dual = direction(target - primal * dual - of_primal * of_dual)
        except np.linalg.LinAlgError:
            return False
        if not np.isfinite(of_primal @ of_dual):
            return False
        self.primal, self.dual = _moved(primal, of_primal, 0.995), _moved(dual, of_dual, 0.995)
        return True


def _moved(values: Array, move: Array, share: float) -> Array:
    """Make a whole move, or this share of the part that keeps all values positive."""
    return np.asarray(values + move / max(1.0, float((-move / values).max()) / share))
