"""A combiner for Ensemble Parts."""

from typing import Annotated

import numpy as np
from pydantic import Field

from ensemble_core.kit import Array, Combiner, Outputs, Parts, hookimpl, shares

ENSEMBLE_CONTRACT = 1


class Starter(Combiner):
    """A weighted mean of the members' outputs, after the most extreme ones are clipped.

    Parameters
    ----------
    tail : float, default=0.1
        The share of the members that is clipped at each end.
    """

    def __init__(self, tail: Annotated[float, Field(ge=0, le=0.5)] = 0.1) -> None:
        self.tail = tail

    def combine(self, outputs: Outputs) -> Array:
        # outputs.values is (members, rows, classes), or (members, rows) in regression.
        low, high = np.quantile(outputs.values, [self.tail, 1 - self.tail], axis=0)
        # The ensemble sets weights_: all equal, or boosting's coefficients.
        mean: Array = np.average(outputs.values.clip(low, high), axis=0, weights=self.weights_)
        return shares(mean) if outputs.n_classes else mean


@hookimpl
def ensemble_combiners() -> Parts:
    return {"starter": Starter}
