"""The Bernoulli and multinomial log loss."""

import numpy as np

from ensemble_core.kit import Array, Line, Loss, Run, exp, inline, kernel, pointer, polynomial

MIN_CLASS_SHARE = 1e-12
# The coefficients of artanh(x) / x as a polynomial in x², from the highest power down.
_ARTANH = tuple(1 / power for power in range(27, 0, -2))
TILE = 256  # The scores of this many rows stay in cache between the passes over them.


class LogLoss(Loss):
    """Minus the logarithm of the probability that is given to the true class.

    Parameters
    ----------
    exact_steps : bool, default=False
        Whether gradient boosting finds each step by a line search, instead of one Newton step.

    References
    ----------
    Friedman (2001), "Greedy function approximation: a gradient boosting machine".

    Examples
    --------
    >>> import numpy as np
    >>> from ensemble_core.kit import resolve
    >>> loss = resolve("loss", "log_loss", "classification")
    >>> loss.value(y=np.array([1, 1, 1]), score=np.array([-2.0, 0.0, 2.0])).round(2)
    array([4.02, 0.69, 0.02])
    """

    tasks = ("classification",)
    foreign_aliases = (
        "binary",
        "binary:logistic",
        "logloss",
        "multiclass",
        "softmax",
        "multi:softprob",
        "multi:softmax",
    )
    multiclass = True
    is_curved = True
    metric = "neg_log_loss"

    def __init__(self, exact_steps: bool = False) -> None:
        self.exact_steps = exact_steps

    def value(self, y: Array, score: Array) -> Array:
        if score.ndim == 1:
            losses = np.empty(len(y))
            _binary_losses(
                np.ascontiguousarray(y, np.int8), np.ascontiguousarray(score, float), losses
            )
            return losses
        by_class, (top, total) = np.ascontiguousarray(score.T, float), np.empty((2, len(y)))
        _softmax_totals(by_class, top, total)
        return np.asarray(np.log(total) + (top - by_class[y, np.arange(len(y))]))

    def derivatives(self, y: Array, score: Array) -> tuple[Array, Array]:
        if score.ndim == 1:
            gradient, hessian = np.empty(len(y)), np.empty(len(y))
            signs, scores = np.ascontiguousarray(y, np.int8), np.ascontiguousarray(score, float)
            _binary_derivatives(signs, scores, gradient, hessian)
            return gradient, hessian
        by_class = np.ascontiguousarray(score.T, float)
        gradient, hessian = np.empty_like(by_class), np.empty_like(by_class)
        labels, scratch = np.ascontiguousarray(y, np.int32), np.empty((2, TILE))
        _multiclass_derivatives(labels, by_class, gradient, hessian, scratch)
        return gradient.T, hessian.T

    def start(self, run: Run) -> Array | float:
        logs = np.log(np.maximum(run.class_shares(), MIN_CLASS_SHARE))
        centred: Array = logs - logs.mean()
        return float(centred[1]) if len(logs) == 2 else centred

    def best_steps(self, line: Line) -> Array:
        steps = line.search(self) if self.exact_steps else line.newton_steps(self)
        # The members of all classes move at once, so full steps would overshoot.
        return steps * (1 - 1 / line.n_classes) if line.n_classes > 2 else steps


@inline
def softplus(x: float) -> float:
    """Return ln(1 + e**x)."""
    # ln(1 + x) = 2 artanh(x / (2 + x)). The series vectorises, and a call to log does not.
    small = exp(-abs(x))
    ratio = small / (2 + small)
    return max(x, 0.0) + 2 * ratio * polynomial(_ARTANH, ratio * ratio)


@kernel
def _binary_losses(y: Array, score: Array, result: Array) -> None:
    signs, scores, losses = pointer(y, 0), pointer(score, 0), pointer(result, 0)
    for row in range(len(y)):
        losses[row] = softplus(-2.0 * signs[row] * scores[row])


@kernel
def _binary_derivatives(y: Array, score: Array, gradient: Array, hessian: Array) -> None:
    signs, scores = pointer(y, 0), pointer(score, 0)
    gradients, hessians = pointer(gradient, 0), pointer(hessian, 0)
    for row in range(len(y)):
        odds = exp(2.0 * signs[row] * scores[row])
        wrong = 1 / (1 + odds)
        gradients[row], hessians[row] = -2.0 * signs[row] * wrong, 4 * wrong * (odds * wrong)


@inline
def _start_tile(score: Array, first: int, size: int, top: Array, total: Array) -> None:
    """Find the highest score of each row in a tile, and reset its total."""
    for row in range(size):
        top[row], total[row] = -np.inf, 0.0
    for k in range(len(score)):
        scores = pointer(score, k * score.shape[1] + first)
        for row in range(size):
            top[row] = max(top[row], scores[row])


@kernel
def _softmax_totals(score: Array, tops: Array, totals: Array) -> None:
    for first in range(0, score.shape[1], TILE):
        size = min(TILE, score.shape[1] - first)
        top, total = pointer(tops, first), pointer(totals, first)
        _start_tile(score, first, size, top, total)
        for k in range(len(score)):
            scores = pointer(score, k * score.shape[1] + first)
            for row in range(size):
                total[row] += exp(scores[row] - top[row])


@kernel
def _multiclass_derivatives(
    y: Array, score: Array, gradient: Array, hessian: Array, scratch: Array
) -> None:
    (n_classes, n_rows), top, total = score.shape, pointer(scratch, 0), pointer(scratch, TILE)
    for first in range(0, n_rows, TILE):
        size, labels = min(TILE, n_rows - first), pointer(y, first)
        _start_tile(score, first, size, top, total)
        for k in range(n_classes):
            scores, odds = pointer(score, k * n_rows + first), pointer(gradient, k * n_rows + first)
            for row in range(size):
                odds[row] = exp(scores[row] - top[row])
                total[row] += odds[row]
        for row in range(size):
            total[row] = 1 / total[row]
        for k in range(n_classes):
            start = k * n_rows + first
            gradients, hessians = pointer(gradient, start), pointer(hessian, start)
            for row in range(size):
                share = gradients[row] * total[row]
                gradients[row], hessians[row] = share - (labels[row] == k), share * (1 - share)
