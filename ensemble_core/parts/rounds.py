"""What a scheme sees of a boosting run: shards of rows, and reductions over them.

A scheme never holds all rows. It writes per-row mathematics as functions of one shard, and only
sums, minima and maxima come back. So the same scheme runs wherever the shards live.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, TypeVar

import numpy as np

from ensemble_core.data.dataset import Dataset
from ensemble_core.runtime.arrays import Array
from ensemble_core.runtime.threads import even_slices, parallel_map

Result = TypeVar("Result")

# A shard's arrays fit in cache. The size must not depend on the threads, or float sums would.
SHARD_ROWS = 65_536


@dataclass(eq=False)
class Rows:
    """One shard of the training rows. Treat all but `state` as read-only.

    Attributes:
        span: The shard's place among all rows.
        y: Targets, or positions of classes.
        weight: The user's sample weights, or None for all 1.
        score: The ensemble's raw score: (n_rows,), or (n_rows, n_classes) beyond two classes.
        n_classes: 0 in regression.
        state: For the scheme's own per-row arrays.
    """

    span: slice
    y: Array
    weight: Array | None
    score: Array
    n_classes: int
    state: dict[str, Any] = field(default_factory=dict)

    @cached_property
    def target(self) -> Array:
        """`y` as a loss wants it: -1 or +1 with two classes, else as it is."""
        return (2 * self.y - 1).astype(np.int8) if self.n_classes == 2 else self.y

    @property
    def margin(self) -> Array:
        """The score of each row's own class; with two classes, `target * score`."""
        if self.score.ndim == 1:
            return np.asarray(self.target * self.score)
        return np.asarray(self.score[np.arange(len(self.y)), self.y])


class Run:
    """The training rows of one boosting run.

    Attributes:
        n_rows: How many there are.
        n_classes: 0 in regression.
        total_weight: The sum of the sample weights.
        learning_rate: What the loop multiplies each new coefficient by.
        coefficients: Those of the members kept so far, with the learning rate applied.
    """

    def __init__(self, data: Dataset, learning_rate: float) -> None:
        self.n_rows, self.learning_rate = data.n_rows, learning_rate
        self.n_classes = 0 if data.classes is None else len(data.classes)
        self.coefficients: list[float] = []
        self._shards = []
        self._deferred: list[Callable[[Rows], None]] = []
        for span in even_slices(data.n_rows, math.ceil(data.n_rows / SHARD_ROWS)):
            y, weight = data.y[span], None if data.weight is None else data.weight[span]
            score = np.zeros((len(y), self.n_classes) if self.n_classes > 2 else len(y), order="F")
            self._shards.append(Rows(span, y, weight, score, self.n_classes))
        self.total_weight = float(data.n_rows if data.weight is None else data.weight.sum())

    def each(self, function: Callable[[Rows], Result]) -> list[Result]:
        """Call a function on every shard, in parallel. Return only small things from it."""
        deferred, self._deferred = self._deferred, []

        def visit(rows: Rows) -> Result:
            for earlier in deferred:
                earlier(rows)
            return function(rows)

        return parallel_map(visit, self._shards)

    def defer(self, function: Callable[[Rows], None]) -> None:
        """Call a function on every shard just before the next one, which saves waking threads."""
        self._deferred.append(function)

    def sum(self, function: Callable[[Rows], Any]) -> Any:
        """Add up a number, or a small array, from each shard."""
        return np.sum(self.each(function), axis=0)

    def max(self, per_row: Callable[[Rows], Array]) -> float:
        """Return the largest of some per-row values."""
        return float(np.max(self.each(lambda rows: per_row(rows).max())))

    def min(self, per_row: Callable[[Rows], Array]) -> float:
        """Return the smallest of some per-row values."""
        return float(np.min(self.each(lambda rows: per_row(rows).min())))

    def mean(self, per_row: Callable[[Rows], Array]) -> float:
        """Return the mean of some per-row values under the sample weights."""

        def total(rows: Rows) -> Any:
            return (per_row(rows) if rows.weight is None else per_row(rows) * rows.weight).sum()

        return float(self.sum(total)) / self.total_weight

    def class_shares(self) -> Array:
        """Return each class's share of the sample weight."""
        totals = self.sum(lambda rows: np.bincount(rows.y, rows.weight, self.n_classes))
        return np.asarray(totals / self.total_weight)

    def gather(self, per_row: Callable[[Rows], Array]) -> Array:
        """Return per-row values for all rows at once, which needs them in one memory."""
        return np.concatenate(self.each(per_row))
