"""Totally corrective AdaBoost, which refits all coefficients in every round."""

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

MIN_EDGE = 1e-6
MAX_ITERATIONS = 200
N_STARTS = 5  # L-BFGS can stall on nearly separable rows. A restart clears its memory.


class TotallyCorrective(Reweighting):
    """After each member, all coefficients are refitted to minimise the exponential loss.

    Parameters
    ----------
    max_coefficient : float, default=10.0
        The limit on each coefficient. Without one, separable data would have no optimum.

    Attributes
    ----------
    row_weight_ : float
        The mean weight of a training row.
    n_classes_ : int
        The number of classes in the run, or 0 in regression.

    References
    ----------
    Kivinen and Warmuth (1999), "Boosting as entropy projection".

    Šochman and Matas (2004), on totally corrective updates.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from ensemble_core import BoostingClassifier
    >>> X, y = load_iris(return_X_y=True)
    >>> model = BoostingClassifier(scheme="totally_corrective", n_estimators=10, random_state=0)
    >>> model.fit(X, y).predict(X[::50])
    array([0, 1, 2])
    """

    revises = True
    takes_rate = False
    tree_depth = 1  # Without a learning rate, deeper trees would soon fit wrong labels.

    def __init__(self, max_coefficient: Positive = 10.0) -> None:
        self.max_coefficient = max_coefficient

    def log_weight(self, margin: Array) -> Array:
        return -margin

    def weigh(self, run: Run, members: Sequence[Candidate]) -> Verdict:
        error, is_perfect = weighted_error(run, members[0])
        if 1 - 2 * error <= MIN_EDGE:
            return Verdict(None, NO_EDGE)
        all_members = [*run.members, members[0]]

        def store_agreements(rows: Rows) -> None:
            known = rows.state.get("agreement", np.empty((0, len(rows.y))))
            new = [rows.target * member.step(rows) for member in all_members[len(known) :]]
            rows.state["agreement"] = np.vstack([known, *new])

        def log_of_loss(coefficients: Array) -> tuple[float, Array]:
            def sums(rows: Rows) -> Array:
                logs = -(coefficients @ rows.state["agreement"])
                weight = np.exp(logs - logs.max()) * rows.counts
                return np.append([logs.max(), weight.sum()], rows.state["agreement"] @ weight)

            parts = np.array(run.each(sums))
            totals = np.exp(parts[:, 0] - (top := parts[:, 0].max())) @ parts[:, 1:]
            return top + np.log(totals[0] / run.total_weight), -totals[1:] / totals[0]

        run.each(store_agreements)
        guess = min(self.coefficient(run, max(error, MIN_EDGE)), self.max_coefficient)
        start = [*run.coefficients, guess]
        for _ in range(N_STARTS):
            with one_blas_thread():
                best = optimize.minimize(
                    log_of_loss,
                    start,
                    jac=True,
                    method="L-BFGS-B",
                    bounds=[(0, self.max_coefficient)] * len(all_members),
                    options={"ftol": 0, "gtol": MIN_EDGE / 10, "maxiter": MAX_ITERATIONS},
                )
            start = best.x
            projected_gradient = np.clip(start - best.jac, 0, self.max_coefficient) - start
            if np.abs(projected_gradient).max() <= MIN_EDGE or best.nit == MAX_ITERATIONS:
                break
        notes = {"error": error, "loss": float(np.exp(best.fun))}
        stop = "a member made no mistake" if is_perfect else None
        return Verdict([best.x[-1]], stop, best.x[:-1], notes | {"bound": min(1.0, notes["loss"])})
