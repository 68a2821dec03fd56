"""A vote on probabilities (Zhou, 2012)."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, Literal

import numpy as np

from ensemble_combiners._competence import LocalCompetence
from ensemble_combiners._search import best_weights, has_other_metric, is_clearly_better
from ensemble_combiners._squares import nonnegative_fit
from ensemble_core.kit import (
    Array,
    Count,
    InputError,
    MemberWeights,
    OutputKind,
    Outputs,
    Roster,
    WeightedSum,
    calibrated,
    deferred,
    fit_curves,
    shares,
)

optimize = deferred("scipy.optimize")

ClassWeights = list[list[float]] | dict[str, list[float]]
Learned = Literal["optimal", "per_class", "local"]


class Soft(WeightedSum):
    """The weighted mean of the members' probabilities.

    Args:
        weights: By default the recipe's: equal, except in boosting. Or one for each member; a
            row for each member with one for each class; a function from X to (n_rows,
            n_members); "optimal", for the least held-out log loss or the ensemble's metric;
            "per_class", by least squares for each class; or "local", each member's accuracy on
            the nearest held-out rows.
        crisp: Count each member's label as probability 1, for members that are not comparable.
        calibration: Recalibrate every member on held-out rows. Without it, only members that
            have scores but no probabilities are, by Platt's method.
        n_neighbors: The number of rows that "local" looks at.
    """

    tasks = ("classification",)
    natural_for = ("proba",)
    variants = ({"weights": "optimal"}, {"weights": "per_class"}, {"calibration": "platt"})

    def __init__(
        self,
        weights: MemberWeights | ClassWeights | Learned | Callable[[Any], Any] | None = None,
        crisp: bool = False,
        calibration: Literal["platt", "isotonic"] | None = None,
        n_neighbors: Count = 10,
    ) -> None:
        self.weights = weights
        self.crisp = crisp
        self.calibration = calibration
        self.n_neighbors = n_neighbors

    @property
    def _method(self) -> str | None:
        return self.weights if isinstance(self.weights, str) else None

    @property
    def needs(self) -> OutputKind:  # type: ignore[override]
        return "label" if self.crisp else "score" if self.calibration else "proba"

    @property
    def needs_features(self) -> bool:  # type: ignore[override]
        return self._method == "local" or callable(self.weights)

    @property
    def learns(self) -> bool:
        return bool(self._method or self.calibration)

    @property
    def follows_metric(self) -> bool:  # type: ignore[override]
        return self._method == "optimal"

    @property
    def takes_mask(self) -> bool:  # type: ignore[override]
        return not (self._method or self.needs_features)

    @property
    def is_sum(self) -> bool:  # type: ignore[override]
        is_by_class = self.weights_.ndim == 2 or self._method == "per_class"
        return not (self.calibration or self.needs_features or (self.crisp and is_by_class))

    def start(self, roster: Roster) -> None:
        if self.crisp and self.calibration:
            raise InputError("Crisp votes have no scores to calibrate; choose one of the two.")
        if not (self.weights is None or self._method or callable(self.weights)):
            self.weights_ = roster.check_weights(self.weights, per_class=True)

    def learn(self, outputs: Outputs) -> None:
        y, weight = outputs.y, outputs.weight
        if self.calibration:
            self.curves_ = [
                fit_curves(scores[rows], y[rows], weight[rows], self.calibration)
                for scores, rows in zip(outputs.values, outputs.mask, strict=True)
            ]
        if self._method is None:
            return
        proba = self._probabilities(outputs)
        if self._method == "optimal":
            self.weights_ = _likeliest_mixture(proba[:, np.arange(len(y)), y], weight)
            if has_other_metric(outputs):
                outputs = replace(outputs, values=proba)
                found = best_weights(outputs, self.weights_)
                if is_clearly_better(outputs, outputs.total(found), outputs.total(self.weights_)):
                    self.weights_ = found
        elif self._method == "per_class":
            by_class = [nonnegative_fit(p.T, y == k, weight) for k, p in enumerate(proba.T)]
            self.weights_ = np.column_stack(by_class)
        else:
            assert outputs.table is not None
            is_right = proba.argmax(axis=2) == y
            self.competence_ = vars(LocalCompetence.learn(outputs.table, is_right.T, weight))

    def combine(self, outputs: Outputs) -> Array:
        proba = self._probabilities(outputs)
        if not self.needs_features:
            return super().combine(replace(outputs, values=proba))
        assert outputs.table is not None
        if callable(self.weights):
            by_row = np.asarray(self.weights(outputs.table.source), np.float64)
            if by_row.shape != proba.shape[1::-1] or not ((by_row >= 0) & (by_row < np.inf)).all():
                raise InputError("The weights function must give (n_rows, n_members) weights >= 0.")
        else:
            competence = LocalCompetence(**self.competence_)
            by_row = outputs.table.map_rows(lambda rows: competence.at(rows, self.n_neighbors))
        return shares(np.einsum("rm,mrk->rk", shares(by_row.copy()), proba))

    def _probabilities(self, outputs: Outputs) -> Array:
        if self.crisp:
            return np.asarray(outputs.values[..., None] == np.arange(outputs.n_classes), np.float64)
        if not self.calibration:
            return outputs.values
        proba = np.array(
            [calibrated(*own) for own in zip(outputs.values, self.curves_, strict=True)]
        )
        return proba if outputs.present is None else proba * outputs.present[..., None]


def _likeliest_mixture(likelihood: Array, weight: Array) -> Array:
    """Return the convex weights with the least log loss, given each member's P(true class)."""
    likelihood, weight = np.maximum(likelihood, 1e-15), weight / weight.sum()

    def loss(weights: Array) -> tuple[float, Array]:
        # Adding the sum leaves only bounds to keep: at the optimum it comes out as 1.
        mixed = weights @ likelihood + 1e-30
        return weights.sum() - weight @ np.log(mixed), 1 - likelihood @ (weight / mixed)

    start = np.full(len(likelihood), 1 / len(likelihood))
    for _ in range(10):  # EM steps cannot overshoot into a corner, as a first line search can.
        start *= 1 - loss(start)[1]
    best = optimize.minimize(
        loss, start, jac=True, method="L-BFGS-B", bounds=[(0, 1)] * len(start)
    ).x
    return np.asarray(best / best.sum())
