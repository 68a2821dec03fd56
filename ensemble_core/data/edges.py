"""Placing the edges between a numeric column's bins."""

from itertools import pairwise

import numpy as np

from ensemble_core.runtime.arrays import Array
from ensemble_core.runtime.intrinsics import pointer
from ensemble_core.runtime.jit import inline, kernel

UNWEIGHTED = np.empty(0)


def find_edges(values: Array, weight: Array | None, max_bins: int) -> Array:
    """Return ascending edges, each halfway between two neighbouring values."""
    if weight is None:
        values, weight = np.sort(values), UNWEIGHTED
    else:
        order = np.argsort(values)
        values, weight = values[order], weight[order]
    return edges_of_sorted(values, weight, np.array([0, len(values)]), max_bins)[0]


def edges_of_sorted(values: Array, weight: Array, starts: Array, max_bins: int) -> list[Array]:
    """Return the edges of several columns, whose sorted values lie end to end from `starts`."""
    sizes = starts[1:] - starts[:-1]
    edges, ends = np.empty(np.minimum(sizes, max_bins).sum()), np.zeros(len(starts), np.int64)
    scratch = np.empty((2, sizes.max() + 1))
    values, weight = np.asarray(values, np.float64), np.asarray(weight, np.float64)
    _place_edges(values, weight, np.asarray(starts, np.int64), max_bins, scratch, edges, ends)
    return [edges[start:stop] for start, stop in pairwise(ends.tolist())]


@kernel
def _place_edges(
    values: Array,
    weight: Array,
    starts: Array,
    max_bins: int,
    scratch: Array,
    edges: Array,
    ends: Array,
) -> None:
    distinct, masses, n_edges = pointer(scratch, 0), pointer(scratch, scratch.shape[1]), 0
    for column in range(len(starts) - 1):
        n_distinct, previous, mass = 0, np.nan, 0.0
        for index in range(starts[column], starts[column + 1]):
            value = pointer(values, index)[0]
            if value != value:  # They are sorted last.
                break
            is_new = value != previous
            n_distinct += is_new
            mass = (0.0 if is_new else mass) + (weight[index] if len(weight) else 1.0)
            distinct[n_distinct - 1], masses[n_distinct - 1], previous = value, mass, value
        step = _capped_total(masses, n_distinct, max_bins) / max_bins
        running, n_passed = 0.0, 0
        for index in range(n_distinct):
            is_cut, centre = n_distinct <= max_bins, running + masses[index] / 2
            # Slightly off the exact quantiles, so that rounding in the weights cannot move a cut.
            while n_passed < max_bins - 1 and (n_passed + 1 - 1e-6) * step <= centre:
                is_cut, n_passed = True, n_passed + 1
            running += masses[index]
            if is_cut and index:
                middle = distinct[index - 1] / 2 + distinct[index] / 2
                edges[n_edges] = middle if middle < distinct[index] else distinct[index - 1]
                n_edges += 1
        ends[column + 1] = n_edges


@inline
def _capped_total(masses: Array, n_distinct: int, max_bins: int) -> float:
    """Lower the weight of very common values, which would use up the bins that others need."""
    cap = total = np.inf
    for _ in range(20):
        total, largest, n_positive = 0.0, 0.0, 0
        for index in range(n_distinct):
            mass = masses[index] = min(masses[index], cap)
            total, largest, n_positive = total + mass, max(largest, mass), n_positive + (mass > 0)
        cap = 2 * total / max_bins
        if largest <= 1.25 * cap or n_positive < max_bins:
            break
    return total
