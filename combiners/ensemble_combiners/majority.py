"""An absolute majority, or no answer."""

from typing import Annotated, Any, Literal

import numpy as np
from pydantic import Field

from ensemble_core.kit import Array, MemberWeights, Roster, WeightedSum

_ROUNDING = 1e-12


class Majority(WeightedSum):
    """Answers only where one class has more than a quorum of the votes.

    Args:
        quorum: The share of the votes that the winner must exceed; 1 asks for all of them.
        weights: One for each member, or "recipe" for boosting's own; by default equal.
        fallback: "plurality" always answers, for tools that cannot take an extra label.
        reject_label: What to predict for a rejected row; by default -1 or "rejected", or the
            next such label that is not a class.
    """

    tasks = ("classification",)
    needs = "label"

    def __init__(
        self,
        quorum: Annotated[float, Field(ge=0, le=1)] = 0.5,
        weights: MemberWeights | Literal["recipe"] | None = None,
        fallback: Literal["plurality"] | None = None,
        reject_label: Any = None,
    ) -> None:
        self.quorum = quorum
        self.weights = weights
        self.fallback = fallback
        self.reject_label = reject_label

    @property
    def may_reject(self) -> bool:  # type: ignore[override]
        return self.fallback is None

    def start(self, roster: Roster) -> None:
        if self.weights is None:
            self.weights_ = np.ones(len(roster.names))
        elif not isinstance(self.weights, str):
            self.weights_ = roster.check_weights(self.weights)

    def rejects(self, proba: Array) -> Array:
        if not self.may_reject:
            return super().rejects(proba)
        return np.asarray(proba.max(axis=1) <= min(self.quorum + _ROUNDING, 1 - _ROUNDING))
