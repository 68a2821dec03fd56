"""The dual problem of a support vector machine, solved for a few coefficients at a time.

Pairs are chosen as by Fan, Chen and Lin (2005), "Working set selection using second order
information for training support vector machines". They come from a working set, so that kernel
values are computed in blocks, by matrix products, and none need be kept.
"""

from collections.abc import Callable

import numpy as np

from ensemble_core.kit import Array, bits_of, inline, kernel, pointer
from ensemble_plugins.learners.blocks import Matrix, by_blocks
from ensemble_plugins.learners.space import Anchors

Similarity = Callable[[Matrix, Anchors], Array]

TOLERANCE = 1e-3  # How far the rows may disagree about the intercept.
N_FRESH = 128  # The worst rows on each side join those that joined in the round before.
MAX_WHOLE = 1_024  # Up to here all rows are the working set. A power of 2, for `_ranked`.
MAX_PAIRS = 50_000  # In one round, so that Ctrl-C is heard.
GAP_LEFT = 0.3  # Solving a working set more exactly is wasted while other rows are far off.


def solve_dual(
    points: Matrix, targets: Array, bounds: Array, epsilon: float, similarity: Similarity
) -> tuple[Array, float]:
    """Return a coefficient for each point, and the intercept.

    The coefficients c minimise `c @ K @ c / 2 - targets @ c + epsilon * sum(abs(c))`, add up to
    0, and lie within `bounds` (2, n_points).
    """
    n_points, epsilon = len(targets), float(epsilon)
    coefficients, residuals = np.zeros(n_points), targets.astype(np.float64)
    margins = np.where(bounds == 0, [[np.inf], [-np.inf]], [[epsilon], [-epsilon]])
    is_whole, chosen, fresh = n_points <= MAX_WHOLE, np.arange(n_points), np.arange(0)
    gram = similarity(points, Anchors(points, np.float32)) if is_whole else np.empty(0)
    while True:
        # A coefficient should fall if its ceiling is below the intercept, and rise if its floor
        # is above it.
        ceilings, floors = residuals + margins
        gap = floors.max() - ceilings.min()
        if not gap > TOLERANCE:
            break
        if not is_whole:
            worst = [np.argpartition(side, N_FRESH)[:N_FRESH] for side in (ceilings, -floors)]
            chosen = np.union1d(fresh, fresh := np.concatenate(worst))
            gram = similarity(points[chosen], Anchors(points[chosen], np.float32))
        own, own_margins = coefficients[chosen], margins.take(chosen, axis=1)
        least_gap = TOLERANCE if is_whole else max(TOLERANCE, gap * GAP_LEFT)
        own_bounds, diagonal = bounds.take(chosen, axis=1), gram.diagonal().copy()
        _move_pairs(
            gram, diagonal, own, residuals[chosen], own_margins, own_bounds, epsilon, least_gap
        )
        change = own - coefficients[chosen]
        if not change.any():  # Rounding allows no better.
            break
        coefficients[chosen], margins[:, chosen] = own, own_margins
        moved, change = np.flatnonzero(change), change.astype(np.float32)
        if is_whole:
            residuals -= change @ gram
        else:
            residuals -= _expansion(points, chosen[moved], change[moved], similarity)
    return coefficients, float(floors.max() + ceilings.min()) / 2


def _expansion(points: Matrix, rows: Array, change: Array, similarity: Similarity) -> Array:
    """Return what a change in some rows' coefficients adds to the output at every point."""
    anchors, outputs = Anchors(points[rows], np.float32), np.empty((points.shape[0], 1))
    by_blocks(lambda own: similarity(own, anchors) @ change[:, None], points, outputs, len(rows))
    return outputs[:, 0]


@kernel
def _move_pairs(
    gram: Array,
    diagonal: Array,
    coefficients: Array,
    residuals: Array,
    margins: Array,
    bounds: Array,
    epsilon: float,
    least_gap: float,
) -> None:
    """Raise one coefficient and lower another as much, until no gap exceeds `least_gap`."""
    n_rows, residual, own = len(gram), pointer(residuals, 0), pointer(diagonal, 0)
    to_ceiling, to_floor = pointer(margins, 0), pointer(margins, n_rows)
    for _ in range(MAX_PAIRS):
        best = _ranked(-np.inf, 0)
        for row in range(n_rows):
            best = max(best, _ranked(residual[row] + to_floor[row], row))
        rising, best, is_open = best % MAX_WHOLE, 0, False
        floor, shared = residual[rising] + to_floor[rising], pointer(gram, rising * n_rows)
        for row in range(n_rows):
            gap = max(floor - residual[row] - to_ceiling[row], 0.0)
            is_open |= gap > least_gap
            best = max(best, _ranked(gap * gap / _curvature(own, shared, rising, row), row))
        if not is_open:
            return
        falling = best % MAX_WHOLE
        gap = floor - residual[falling] - to_ceiling[falling]
        step = gap / _curvature(own, shared, rising, falling)
        # Each stops at its bound, or at 0, where the slope jumps.
        top = 0.0 if coefficients[rising] < 0 else bounds[1, rising]
        bottom = 0.0 if coefficients[falling] > 0 else bounds[0, falling]
        above, below = top - coefficients[rising], coefficients[falling] - bottom
        step = min(step, above, below)
        coefficients[rising] = top if step == above else coefficients[rising] + step
        coefficients[falling] = bottom if step == below else coefficients[falling] - step
        for row in (rising, falling):
            _set_margins(margins, bounds, row, coefficients[row], epsilon)
        other = pointer(gram, falling * n_rows)
        for row in range(n_rows):
            residual[row] -= step * (shared[row] - other[row])


@inline
def _ranked(value: float, row: int) -> int:
    """Return an integer that sorts like a value and ends in its row. Its maximum vectorises."""
    bits = bits_of(value)
    return (bits ^ (bits >> 63 & 0x7FFF_FFFF_FFFF_FFFF)) & -MAX_WHOLE | row


@inline
def _curvature(diagonal: Array, shared: Array, first: int, second: int) -> float:
    return float(max(diagonal[first] + diagonal[second] - 2.0 * shared[second], 1e-12))


@inline
def _set_margins(margins: Array, bounds: Array, row: int, value: float, epsilon: float) -> None:
    margins[0, row] = np.inf if value <= bounds[0, row] else -epsilon if value > 0 else epsilon
    margins[1, row] = -np.inf if value >= bounds[1, row] else epsilon if value < 0 else -epsilon
