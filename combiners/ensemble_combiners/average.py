"""The mean of regressors (Perrone & Cooper, 1993)."""

from typing import Literal

import numpy as np

from ensemble_combiners._search import best_weights, has_other_metric
from ensemble_combiners._squares import error_products, square_root
from ensemble_core.kit import MemberWeights, Outputs, Roster, WeightedSum, deferred

optimize = deferred("scipy.optimize")


class Average(WeightedSum):
    """A mean whose weights sum to 1.

    Args:
        weights: One for each member, as a list or by name, or "optimal" for the least held-out
            squared error, or the ensemble's metric. By default they are the recipe's: equal,
            except in boosting.
        nonnegative: Keep optimal weights from going below 0, which makes them far more stable.
    """

    tasks = ("regression",)
    natural_for = ("value",)
    variants = ({"weights": "optimal"},)

    def __init__(
        self, weights: MemberWeights | Literal["optimal"] | None = None, nonnegative: bool = True
    ) -> None:
        self.weights = weights
        self.nonnegative = nonnegative

    @property
    def learns(self) -> bool:
        return isinstance(self.weights, str)

    @property
    def follows_metric(self) -> bool:  # type: ignore[override]
        return self.learns

    def start(self, roster: Roster) -> None:
        is_given = self.weights is not None and not self.learns
        weights = roster.check_weights(self.weights) if is_given else roster.weights
        self.weights_ = weights / weights.sum()

    def learn(self, outputs: Outputs) -> None:
        products, ones = error_products(outputs), np.ones(outputs.n_members)
        if not (scale := np.trace(products) / len(ones)):
            weights = ones
        elif self.nonnegative:
            # The error is homogeneous in the weights, so a soft pull on their sum finds the
            # same direction as the exact constraint.
            design = np.vstack([square_root(products / scale), ones])
            weights, _ = optimize.nnls(design, np.append(0 * ones, 1), maxiter=100 * len(ones))
        else:
            weights = np.linalg.solve(products / scale + 1e-10 * np.diag(ones), ones)
        self.weights_ = weights / weights.sum()
        if has_other_metric(outputs):
            self.weights_ = best_weights(outputs, self.weights_, nonnegative=self.nonnegative)
