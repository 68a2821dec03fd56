"""The dual problem of a support vector machine, solved for a few coefficients at a time.

Pairs are chosen as by Fan, Chen and Lin (2005), "Working set selection using second order
information for training support vector machines". They come from a working set, so that kernel
values are computed in blocks, by matrix products, and none need be kept.
"""

from collections.abc import Callable

import numpy as np

from ensemble_core.kit import Array, inline, kernel
from ensemble_plugins.learners.blocks import Matrix, by_blocks
from ensemble_plugins.learners.space import Anchors

Similarity = Callable[[Matrix, Anchors], Array]

TOLERANCE = 1e-3  # How far the rows may disagree about the intercept.
N_FRESH = 128  # The worst rows on each side join those that joined in the round before.
MAX_WHOLE = 1_024  # Up to here all rows are the working set.
MAX_PAIRS = 50_000  # In one round, so that Ctrl-C is heard.
GAP_LEFT = 0.3  # Solving a working set more exactly is wasted while other rows are far off.


def solve_dual(
    points: Matrix, targets: Array, bounds: Array, epsilon: float, similarity: Similarity
) -> tuple[Array, float]:
    """Return a coefficient for each point, and the intercept.

    The coefficients c minimise `c @ K @ c / 2 - targets @ c + epsilon * sum(abs(c))`, add up to
    0, and lie within `bounds` (2, n_points).
    """
    n_points = len(targets)
    coefficients, residuals = np.zeros(n_points), targets.astype(np.float64)
    margins = np.where(bounds == 0, [[np.inf], [-np.inf]], [[epsilon], [-epsilon]])
    is_whole, chosen, fresh = n_points <= MAX_WHOLE, np.arange(n_points), np.arange(0)
    gram = similarity(points, Anchors(points)) if is_whole else np.empty(0)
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
            gram = similarity(points[chosen], Anchors(points[chosen]))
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
        if is_whole:
            residuals -= change @ gram
        else:
            residuals -= _expansion(points, chosen[change != 0], change[change != 0], similarity)
    return coefficients, float(floors.max() + ceilings.min()) / 2


def _expansion(points: Matrix, rows: Array, change: Array, similarity: Similarity) -> Array:
    """Return what a change in some rows' coefficients adds to the output at every point."""
    anchors, outputs = Anchors(points[rows]), np.empty((points.shape[0], 1))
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
    for _ in range(MAX_PAIRS):
        rising, floor, ceiling = 0, -np.inf, np.inf
        for row in range(len(gram)):
            ceiling = min(ceiling, residuals[row] + margins[0, row])
            if residuals[row] + margins[1, row] > floor:
                rising, floor = row, residuals[row] + margins[1, row]
        if not floor - ceiling > least_gap:
            return
        falling, best_gain, step = 0, 0.0, 0.0
        for row in range(len(gram)):
            gap = max(floor - residuals[row] - margins[0, row], 0.0)
            curvature = max(diagonal[rising] + diagonal[row] - 2 * gram[rising, row], 1e-12)
            if gap * gap > best_gain * curvature:
                falling, best_gain, step = row, gap * gap / curvature, gap / curvature
        # Each stops at its bound, or at 0, where the slope jumps.
        top = 0.0 if coefficients[rising] < 0 else bounds[1, rising]
        bottom = 0.0 if coefficients[falling] > 0 else bounds[0, falling]
        above, below = top - coefficients[rising], coefficients[falling] - bottom
        step = min(step, above, below)
        coefficients[rising] = top if step == above else coefficients[rising] + step
        coefficients[falling] = bottom if step == below else coefficients[falling] - step
        for row in (rising, falling):
            _set_margins(margins, bounds, row, coefficients[row], epsilon)
        for row in range(len(gram)):
            residuals[row] -= step * (gram[rising, row] - gram[falling, row])


@inline
def _set_margins(margins: Array, bounds: Array, row: int, value: float, epsilon: float) -> None:
    margins[0, row] = np.inf if value <= bounds[0, row] else -epsilon if value > 0 else epsilon
    margins[1, row] = -np.inf if value >= bounds[1, row] else epsilon if value < 0 else -epsilon
