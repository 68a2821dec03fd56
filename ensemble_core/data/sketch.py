"""A mergeable summary of a column's quantiles, for binning a table that is never whole."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from ensemble_core.data.bin_edges import wide_gaps
from ensemble_core.runtime.arrays import Array

GAP_BINS = 255  # A gap is judged against the bins that the values will most likely be cut into.
N_TAIL = 12


@dataclass(frozen=True, eq=False)
class QuantileSketch:
    """A weighted quantile sketch: some of a column's values, with bounds on their ranks.

    Create one with `of`. Merging two keeps the larger `error`, and pruning to `size` values adds
    at most `1 / size` to it.

    Parameters
    ----------
    values : array
        Distinct and ascending. They always include the least and the greatest, and those on
        either side of a very wide gap, so that a filler value such as -999 is never lost.
    below : array
        A lower bound on the weight below each value.
    through : array
        An upper bound on the weight at or below each value.
    at : array
        A lower bound on the weight at each value.

    References
    ----------
    T. Chen and C. Guestrin, "XGBoost: A Scalable Tree Boosting System", 2016, appendix A.

    Examples
    --------
    >>> from ensemble_core.kit import QuantileSketch
    >>> sketch = QuantileSketch.of([1, 2, 3]).merge(QuantileSketch.of([4, 5]))
    >>> sketch.query([sketch.total / 2])
    array([3.])
    """

    values: Array
    below: Array
    through: Array
    at: Array

    @classmethod
    def of(cls, values: Any, weight: Any = None, size: int | None = None) -> Self:
        """Summarise values, ignoring NaN: exactly or, given `size`, to within `1 / size`."""
        values = np.asarray(values)
        values = values if values.dtype.kind == "f" else values.astype(np.float64)
        order = None if weight is None else np.argsort(values)
        values = np.sort(values) if order is None else values[order]
        values = values[: np.searchsorted(values, values.dtype.type(np.nan))]
        running = None
        if order is not None:
            running = np.append(0.0, np.cumsum(np.asarray(weight)[order[: len(values)]]))
        kept = _distinct(values)
        if size and len(kept) > size + 1:
            shares = _inner_shares(size)
            if running is None:
                places = (shares * len(values)).astype(np.intp)
            else:
                places = np.searchsorted(running, shares * running[-1], "right") - 1
            kept = np.union1d(values[places], kept[_always_kept(kept)])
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
        at_values = self.through - self.below - self.at
        between = (self.through - self.at)[1:] - (self.below + self.at)[:-1]
        return float(max(at_values.max(initial=0), between.max(initial=0))) / (self.total or 1)

    @property
    def weights(self) -> Array:
        """The weight that each value represents, including the values dropped just before it."""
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
        """Keep `size + 1` values at evenly spaced ranks, and a few in long tails and at gaps."""
        if len(self.values) <= size + 1:
            return self
        inner = self._positions(_inner_shares(size) * self.total)
        kept = np.union1d(inner, _always_kept(self.values))
        return type(self)(self.values[kept], self.below[kept], self.through[kept], self.at[kept])

    def _positions(self, ranks: Array) -> Array:
        # The nearest value changes halfway across the gap between two neighbours.
        turns = ((self.below + self.at)[:-1] + (self.through - self.at)[1:]) / 2
        return np.searchsorted(turns, ranks, "right")

    def _bounds(self, values: Array) -> Array:
        """Return `below`, `through` and `at` for ascending values that include all of ours."""
        places = np.searchsorted(values, self.values)
        after = np.cumsum(np.bincount(places + 1, minlength=len(values) + 1))[:-1]
        bounds = np.zeros((3, len(values)))
        np.append(0, self.below + self.at).take(after, out=bounds[0], mode="clip")
        np.append(self.through - self.at, self.total).take(after, out=bounds[1], mode="clip")
        for bound, known in zip(bounds, (self.below, self.through, self.at), strict=True):
            bound[places] = known
        return bounds


def _inner_shares(size: int) -> Array:
    """Return the ranks to keep, as shares of the total weight.

    A sketch that is fine enough to bin by also follows the tails, where the values that it drops
    would otherwise look like a wide gap.
    """
    tail = 0.5 ** np.arange(1, N_TAIL + 1 if size > GAP_BINS else 1) / size
    return np.concatenate((tail[::-1], np.arange(1, size) / size, 1 - tail))


def _always_kept(distinct: Array) -> Array:
    """Return the positions of the values that are kept whatever their ranks."""
    gaps = wide_gaps(distinct, GAP_BINS)
    return np.concatenate(([0, len(distinct) - 1], gaps - 1, gaps))


def _distinct(ascending: Array) -> Array:
    return np.append(ascending[:1], ascending[1:][ascending[1:] != ascending[:-1]])
