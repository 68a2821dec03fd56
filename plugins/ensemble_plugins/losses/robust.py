"""Losses that limit the pull of outliers: Huber's (1964) and Tukey's biweight."""

from typing import Literal

import numpy as np

from ensemble_core.kit import Array, Line, Positive, Run, grouped_quantiles
from ensemble_plugins.losses._outliers import Resistant

MAX_REWEIGHTINGS = 200
NORMAL_SPREAD = 1.4826  # A normal distribution's standard deviation over its median deviation.


class Robust(Resistant):
    """Squared error up to a residual of `delta`, and something milder beyond.

    Attributes:
        spreads: What "auto" means, in robust standard deviations of the target.
    """

    spreads: float

    def __init__(self, delta: Positive | Literal["auto"] = "auto") -> None:
        self.delta = delta

    @property
    def needs_all_rows(self) -> bool:  # type: ignore[override]
        return self.delta == "auto"

    @property
    def bend(self) -> float:
        """`delta` as a number."""
        return vars(self).get("delta_", 1.0) if self.delta == "auto" else self.delta

    def start(self, run: Run) -> float:
        if self.delta == "auto":
            y = run.gather(lambda rows: rows.y)
            weight = run.gather(lambda rows: rows.counts)
            together = np.zeros(len(y), np.int32)
            distance = np.abs(y - grouped_quantiles(y, weight, 0.5, together, 1))
            spread = NORMAL_SPREAD * grouped_quantiles(distance, weight, 0.5, together, 1)[0]
            self.delta_ = self.spreads * float(spread or np.average(distance, weights=weight) or 1)
        return super().start(run)


class Huber(Robust):
    """Squared error for small residuals, absolute error for large ones.

    Args:
        delta: The residual at which it changes, in the target's units; "auto" for 0.45 robust
            standard deviations of the target.
    """

    spreads = 1.345 / 3  # The classic 1.345 is for residuals, which spread less than targets.

    def value(self, y: Array, score: Array) -> Array:
        size = np.abs(y - score)
        within = np.minimum(size, self.bend)
        return np.asarray(within * (size - within / 2))

    def derivatives(self, y: Array, score: Array) -> tuple[Array, Array]:
        excess = score - y
        gradient = excess.clip(-self.bend, self.bend)
        return gradient, (gradient == excess).astype(np.float64)


class Tukey(Robust):
    """The biweight: rows with a large residual have no pull at all. It is not convex.

    Args:
        delta: The residual beyond which a row is ignored, in the target's units; "auto" for
            4.685 robust standard deviations of the target.
    """

    spreads = 4.685
    needs_all_rows = True

    def value(self, y: Array, score: Array) -> Array:
        room = self._room(y, score)
        return np.asarray(self.bend**2 / 6 * (1 - room * room * room))

    def derivatives(self, y: Array, score: Array) -> tuple[Array, Array]:
        room = self._room(y, score)
        return (score - y) * room**2, room * (5 * room - 4)

    def plain_steps(self, line: Line) -> Array:
        """Return the local minimum that reweighted means reach from the median."""
        if not line.is_flat:
            return line.search(self)

        def pulls(y: Array, score: Array) -> tuple[Array, Array]:
            weight = self._room(y, score) ** 2
            return weight * (y - score), weight

        steps = line.quantiles(0.5)
        for _ in range(MAX_REWEIGHTINGS):
            pull, weight = line.mean(pulls, steps)
            moves = np.divide(pull, weight, np.zeros_like(pull), where=weight > 0)
            steps += moves
            if np.abs(moves).max() < 1e-8 * self.bend:
                break
        return steps

    def _room(self, y: Array, score: Array) -> Array:
        return np.asarray(1 - np.minimum(np.abs(y - score) / self.bend, 1) ** 2)
