"""Minimising a convex function by limited-memory BFGS (Nocedal and Wright, 2006, chapter 7)."""

from collections import deque
from collections.abc import Callable

import numpy as np

from ensemble_core.kit import Array

Inverse = Callable[[Array], Array]  # Multiplies by a guess at the inverse of the Hessian.

MEMORY = 10
MAX_HALVINGS = 30


def minimise(
    evaluate: Callable[[Array], tuple[float, Array]],
    inverse_at: Callable[[Array, int], Inverse],
    point: Array,
    max_steps: int,
    least_gain: float,
) -> tuple[Array, int]:
    """Return the lowest point and the number of steps, given a function's value and gradient.

    `inverse_at(point, n_steps)` may take about as long as the steps so far. The last step is
    the first that promises no more than `least_gain`.
    """
    history: deque[tuple[Array, Array, float]] = deque(maxlen=MEMORY)
    (value, gradient), inverse, next_guess = evaluate(point), inverse_at(point, 0), MEMORY
    for n_steps in range(1, max_steps + 1):
        if n_steps == next_guess:  # A guess costs several steps, so they grow ever rarer.
            inverse, next_guess = inverse_at(point, n_steps), 3 * n_steps
        step = _newton_step(gradient, history, inverse)
        gain = -float(np.vdot(gradient, step))
        if gain <= least_gain:
            return point + step, n_steps
        for _ in range(MAX_HALVINGS):
            new_value, new_gradient = evaluate(point + step)
            # The slope still tells where rounding hides the fall of the value.
            if new_value < value or np.vdot(new_gradient, step) <= 0:
                break
            step /= 2
        else:
            break
        change = new_gradient - gradient
        if (curvature := np.vdot(step, change)) > 0:
            history.append((step, change, curvature))
        point, value, gradient = point + step, new_value, new_gradient
    return point, n_steps


def _newton_step(
    gradient: Array, history: deque[tuple[Array, Array, float]], inverse: Inverse
) -> Array:
    """Correct the guess by how the gradient changed along the last few steps."""
    direction, shares = -gradient, []
    for step, change, curvature in reversed(history):
        shares.append(np.vdot(step, direction) / curvature)
        direction -= shares[-1] * change
    direction = inverse(direction)
    if history:
        _, change, curvature = history[-1]
        direction *= curvature / np.vdot(change, inverse(change))
    for step, change, curvature in history:
        direction += (shares.pop() - np.vdot(change, direction) / curvature) * step
    return direction
