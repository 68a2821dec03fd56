"""Members' weights for any metric, found without gradients."""

from collections.abc import Callable

import numpy as np

from ensemble_core.kit import Array, Outputs, resolve_metric

STEPS = 0.5 ** np.arange(8)  # The first tries each member alone.
MAX_SWEEPS = 4  # Over the members, for each size of step.
N_PARTS = 10
_TIE = 1e-9


def has_other_metric(outputs: Outputs) -> bool:
    """Return whether there is a metric, other than log loss or squared error."""
    usual = resolve_metric(None, np.arange(outputs.n_classes) if outputs.n_classes else None)
    return outputs.metric is not None and outputs.metric.measure is not usual.measure


def loss_of(outputs: Outputs, combined: Array, rows: Array | slice = slice(None)) -> float:
    """Return `outputs.metric`; infinity where it is not defined, as for a negative count."""
    assert outputs.metric is not None
    try:
        loss = outputs.metric(outputs.y[rows], combined[rows], outputs.weight[rows])
    except ValueError:
        return np.inf
    return np.inf if np.isnan(loss) else loss


def best_shares(
    outputs: Outputs, combine: Callable[[Array], Array], start: Array, *, nonnegative: bool = True
) -> Array:
    """Improve shares that sum to 1, by moving towards and away from one member at a time."""
    shares, least = start, loss_of(outputs, combine(start))
    for step in STEPS:
        for _ in range(MAX_SWEEPS):
            before = shares
            for member, move in np.ndindex(len(start), 2):
                trial = _moved(shares, member, -step if move else step, nonnegative)
                if trial is not None:
                    loss = loss_of(outputs, combine(trial))
                    if loss + _TIE * abs(loss) < least:
                        shares, least = trial, loss
            if shares is before:
                break
    return shares


def best_weights(outputs: Outputs, start: Array, *, nonnegative: bool = True) -> Array:
    """Return the weights of a sum, with the total of `start`, that are best by the metric."""
    if not (total := start.sum()):
        return start

    def combine(shares: Array) -> Array:
        return np.tensordot(total * shares, outputs.values, 1)

    return np.asarray(total * best_shares(outputs, combine, start / total, nonnegative=nonnegative))


def is_clearly_better(outputs: Outputs, new: Array, old: Array) -> bool:
    """Return whether probabilities win by two standard errors, over parts of the rows.

    A search by accuracy or AUC always finds some gain on its own rows, and mostly it is noise.
    """
    n_parts = min(N_PARTS, np.bincount(outputs.y).max() // 2)
    by_class = np.argsort(outputs.y, kind="stable")
    parts = [by_class[part::n_parts] for part in range(n_parts)]
    gains = np.array([loss_of(outputs, old, rows) - loss_of(outputs, new, rows) for rows in parts])
    gains = gains[np.isfinite(gains)]
    return len(gains) > 1 and bool(gains.mean() > 2 * gains.std(ddof=1) / np.sqrt(len(gains)))


def _moved(shares: Array, member: int, step: float, nonnegative: bool) -> Array | None:
    """Return shares a step nearer to one member alone, or None if there is no room."""
    if shares[member] == 1 or (step < 0 and nonnegative and shares[member] == 0):
        return None
    if nonnegative and step < 0:
        step = max(step, shares[member] / (shares[member] - 1))
    moved = (1 - step) * shares
    moved[member] += step
    return np.maximum(moved, 0) if nonnegative else moved
