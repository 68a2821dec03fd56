"""Totally corrective AdaBoost (Kivinen and Warmuth 1999; Šochman and Matas 2004)."""

from collections.abc import Sequence

import numpy as np

from ensemble_core.kit import (
    NO_EDGE,
    Array,
    Candidate,
    Positive,
    Reweighting,
    Rows,
    Run,
    Verdict,
    deferred,
    one_blas_thread,
    weighted_error,
)

optimize = deferred("scipy.optimize")

LEAST_EDGE = 1e-6
MAX_ITERATIONS = 200
N_STARTS = 5  # On nearly separable rows L-BFGS stalls; starting again forgets its curvature.


class TotallyCorrective(Reweighting):
    """After each member, all coefficients are set anew for the least exponential loss.

    Args:
        max_coefficient: The limit on each; separable data would otherwise have no optimum.
    """

    revises = True
    takes_rate = False
    tree_depth = 1  # With no rate to slow them, deeper trees soon fit wrong labels.

    def __init__(self, max_coefficient: Positive = 10.0) -> None:
        self.max_coefficient = max_coefficient

    def log_weight(self, margin: Array) -> Array:
        return -margin

    def weigh(self, run: Run, members: Sequence[Candidate]) -> Verdict:
        error, is_perfect = weighted_error(run, members[0])
        if 1 - 2 * error <= LEAST_EDGE:
            return Verdict(None, NO_EDGE)
        everyone = [*run.members, members[0]]

        def tabulate(rows: Rows) -> None:
            known = rows.state.get("agreement", np.empty((0, len(rows.y))))
            new = [rows.target * member.step(rows) for member in everyone[len(known) :]]
            rows.state["agreement"] = np.vstack([known, *new])

        def log_loss(coefficients: Array) -> tuple[float, Array]:
            def sums(rows: Rows) -> Array:
                logs = -(coefficients @ rows.state["agreement"])
                weight = np.exp(logs - logs.max()) * rows.counts
                return np.append([logs.max(), weight.sum()], rows.state["agreement"] @ weight)

            parts = np.array(run.each(sums))
            totals = np.exp(parts[:, 0] - (top := parts[:, 0].max())) @ parts[:, 1:]
            return top + np.log(totals[0] / run.total_weight), -totals[1:] / totals[0]

        run.each(tabulate)
        guess = min(self.coefficient(run, max(error, LEAST_EDGE)), self.max_coefficient)
        start = [*run.coefficients, guess]
        for _ in range(N_STARTS):
            with one_blas_thread():
                best = optimize.minimize(
                    log_loss,
                    start,
                    jac=True,
                    method="L-BFGS-B",
                    bounds=[(0, self.max_coefficient)] * len(everyone),
                    options={"ftol": 0, "gtol": LEAST_EDGE / 10, "maxiter": MAX_ITERATIONS},
                )
            start = best.x
            pull = np.abs(np.clip(start - best.jac, 0, self.max_coefficient) - start).max()
            if pull <= LEAST_EDGE or best.nit == MAX_ITERATIONS:
                break
        notes = {"error": error, "loss": float(np.exp(best.fun))}
        stop = "a member made no mistake" if is_perfect else None
        return Verdict([best.x[-1]], stop, best.x[:-1], notes | {"bound": min(1.0, notes["loss"])})
