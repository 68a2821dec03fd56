"""The pinball loss (Koenker and Bassett 1978), and absolute error."""

from typing import Any

import numpy as np

from ensemble_core.kit import Array, Line, Share
from ensemble_plugins.losses._outliers import Resistant


class Quantile(Resistant):
    """The pinball loss, whose best prediction is a quantile of the target.

    Args:
        quantile: The share of targets that should lie below their prediction.
    """

    needs_all_rows = True
    calibration: Any = "auto"

    def __init__(self, quantile: Share = 0.5) -> None:
        self.quantile = quantile

    def value(self, y: Array, score: Array) -> Array:
        return np.asarray((y - score) * (self.quantile - (y < score)))

    def derivatives(self, y: Array, score: Array) -> tuple[Array, float]:
        return (y < score) - self.quantile * (y != score), 0.0

    def plain_steps(self, line: Line) -> Array:
        return line.quantiles(self.quantile) if line.is_flat else line.search(self)


class AbsoluteError(Quantile):
    """The size of the residual. Its best constant is the median."""

    quantile = 0.5
    calibration = "never"

    def __init__(self) -> None:
        pass

    def value(self, y: Array, score: Array) -> Array:
        return np.asarray(np.abs(y - score))

    def derivatives(self, y: Array, score: Array) -> tuple[Array, float]:
        return np.sign(score - y), 0.0
