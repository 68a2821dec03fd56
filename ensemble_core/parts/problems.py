"""What a scheme asks of a learner, and how a learner may take it directly."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import numpy as np

from ensemble_core.parts.rounds import Rows, Run
from ensemble_core.runtime.arrays import Array


@dataclass(frozen=True)
class Problem:
    """What one member must learn. Pose `Targets` or `Gradients`.

    Attributes:
        values: Gives two per-row arrays for a shard; the second may be one number. The loop
            applies the sample weights on top.
        column: The column of the score that the member adds to, if it gives one number a row.
        features: The sorted positions of the columns that the member may see; None for all.
    """

    values: Callable[[Rows], tuple[Array, Array | float]]
    column: int = 0
    features: Array | None = None

    def gathered(self, run: Run) -> tuple[Array, Array]:
        """Return both of `values` for all rows at once."""
        parts = run.each(lambda rows: np.broadcast_arrays(*self.values(rows)))
        first, second = (np.concatenate(arrays) for arrays in zip(*parts, strict=True))
        return first, second


class Targets(Problem):
    """Weighted targets: `values` gives numbers or positions of classes, and their weights."""


class Gradients(Problem):
    """A Newton step: `values` gives the loss's gradient and Hessian."""


class Solution(NamedTuple):
    """A fitted member and, if it has `as_tree`, the leaf of every training row."""

    member: Any
    leaves: Array | None = None


class Solver(Protocol):
    """Fits members to problems on one dataset, keeping its buffers from round to round."""

    def solve(
        self, problem: Problem, run: Run, weight: Array | None, rng: np.random.Generator
    ) -> Solution:
        """Fit one member. `weight` multiplies each row: its sample weight and a sampler's count.

        A solver is used by one thread at a time.
        """
