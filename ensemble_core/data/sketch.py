"""The mergeable weighted quantile sketch (Chen and Guestrin 2016, appendix A)."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from ensemble_core.runtime.arrays import Array


@dataclass(frozen=True, eq=False)
class QuantileSketch:
    """Some of a column's values, with bounds on their weighted ranks.

    Merging keeps the larger `error` of the two, and pruning to `size` adds at most `1 / size`.

    Attributes:
        values: Distinct and ascending. The least and the greatest are always among them.
        below: A lower bound on the weight below each value.
        through: An upper bound on the weight at or below it.
        at: A lower bound on the weight at it.
    """

    values: Array
    below: Array
    through: Array
    at: Array

    @classmethod
    def of(cls, values: Any, weight: Any = None, size: int | None = None) -> Self:
        """Summarise values, NaN aside: exactly or, if over `size` differ, within `1 / size`."""
        values = np.asarray(values)
        values = values if values.dtype.kind == "f" else values.astype(np.float64)
        order = None if weight is None else np.argsort(values)
        values = np.sort(values) if order is None else values[order]
        values = values[: np.searchsorted(values, values.dtype.type(np.nan))]
        running = None
        if order is not None:
            running = np.append(0.0, np.cumsum(np.asarray(weight)[order[: len(values)]]))
        kept = values
        if size and np.count_nonzero(values[1:] != values[:-1]) > size:
            shares = np.linspace(0, 1, size + 1)[:-1]
            if running is None:
                places = (shares * len(values)).astype(np.intp)
            else:
                places = np.searchsorted(running, shares * running[-1], "right") - 1
            kept = values[np.concatenate(([0], places, [-1]))]
        kept = _distinct(kept)
        bounds = np.searchsorted(values, kept, "left"), np.searchsorted(values, kept, "right")
        below, through = (b.astype(np.float64) if running is None else running[b] for b in bounds)
        return cls(kept.astype(np.float64), below, through, through - below)

    @property
    def total(self) -> float:
        """The weight of all values."""
        return float(self.through[-1]) if len(self.values) else 0.0

    @property
    def error(self) -> float:
        """The largest uncertainty of a rank, as a share of `total`."""
        own = self.through - self.below - self.at
        between = (self.through - self.at)[1:] - (self.below + self.at)[:-1]
        return float(max(own.max(initial=0), between.max(initial=0))) / (self.total or 1)

    @property
    def weights(self) -> Array:
        """The weight that each value stands for: its own, and that of those dropped before it."""
        steps = np.diff((self.below + self.at + self.through) / 2, prepend=0)
        return np.asarray(np.maximum(steps, 0))

    def merge(self, other: Self) -> Self:
        """Return the sketch of both sketches' rows."""
        values = _distinct(np.sort(np.concatenate((self.values, other.values))))
        return type(self)(values, *(self._bounds(values) + other._bounds(values)))

    def query(self, ranks: Any) -> Array:
        """Return the value nearest to each weighted rank, from 0 to `total`."""
        return np.asarray(self.values[self._positions(np.asarray(ranks))])

    def prune(self, size: int) -> Self:
        """Keep at most `size + 1` values, at evenly spaced ranks."""
        if len(self.values) <= size + 1:
            return self
        inner = self._positions(np.arange(1, size) * self.total / size)
        kept = _distinct(np.concatenate(([0], inner, [len(self.values) - 1])))
        return type(self)(self.values[kept], self.below[kept], self.through[kept], self.at[kept])

    def _positions(self, ranks: Array) -> Array:
        # The answer changes halfway across the gap between two neighbours.
        turns = ((self.below + self.at)[:-1] + (self.through - self.at)[1:]) / 2
        return np.searchsorted(turns, ranks, "right")

    def _bounds(self, values: Array) -> Array:
        """Return `below`, `through` and `at` for ascending values that include our own."""
        places = np.searchsorted(values, self.values)
        after = np.cumsum(np.bincount(places + 1, minlength=len(values) + 1))[:-1]
        bounds = np.zeros((3, len(values)))
        np.append(0, self.below + self.at).take(after, out=bounds[0], mode="clip")
        np.append(self.through - self.at, self.total).take(after, out=bounds[1], mode="clip")
        for bound, own in zip(bounds, (self.below, self.through, self.at), strict=True):
            bound[places] = own
        return bounds


def _distinct(ascending: Array) -> Array:
    return np.append(ascending[:1], ascending[1:][ascending[1:] != ascending[:-1]])
