"""Ways to choose members for `prune`. Each returns positions; ties go to the first member."""

import numpy as np

from ensemble_combiners._search import loss_of
from ensemble_core.kit import Array, Outputs, cohen_kappa, deferred, kernel, shares

optimize = deferred("scipy.optimize")

_TIE = 1e-12
_PRIOR_SPREAD = 0.5
_BLOCK_VALUES = 2**18


def votes_of(outputs: Outputs) -> Array:
    """Return the members' labels, (n_members, n_rows); -1 where one has none."""
    if outputs.values.ndim == 2:
        return outputs.values
    votes = outputs.values.argmax(axis=2)
    return votes if outputs.present is None else np.where(outputs.present, votes, -1)


def kappas(outputs: Outputs) -> Array:
    """Return the agreement of each pair; a pair with no rows in common counts as the same."""
    return np.nan_to_num(cohen_kappa(votes_of(outputs), outputs.n_classes, outputs.weight), nan=1)


def by_kappa(kappa: Array, weights: Array, size: int) -> list[int]:
    """Take pairs in order of rising agreement (Margineantu & Dietterich, 1997)."""
    pairs = np.column_stack(np.triu_indices(len(weights), 1))
    kept: dict[int, None] = {}
    for pair in pairs[np.argsort(kappa[*pairs.T].round(12), kind="stable")].tolist():
        kept |= dict.fromkeys(sorted(pair, key=lambda member: -weights[member]))
        if len(kept) >= size:
            break
    return list(kept)[:size] or [0]


def by_error(outputs: Outputs, weights: Array, size: int) -> list[int]:
    """Add the member that gives the vote the least error (Margineantu & Dietterich, 1997)."""
    votes, totals = votes_of(outputs), np.zeros((outputs.n_rows, outputs.n_classes))
    kept: list[int] = []
    while len(kept) < size:
        kept.append(_least(_errors_with_each(outputs, votes, weights, totals), kept))
        totals += Outputs(votes[kept[-1:]], outputs.n_classes).total(weights[kept[-1:]])
    return kept


def _errors_with_each(outputs: Outputs, votes: Array, weights: Array, totals: Array) -> Array:
    leader, behind = totals.argmax(axis=1), totals - totals.max(axis=1, keepdims=True)
    is_close = (behind >= -weights.max() - _TIE).sum(axis=1) > 1  # Elsewhere no vote matters.
    errors = np.full(len(votes), ((leader != outputs.y) & ~is_close) @ outputs.weight)
    rows = np.flatnonzero(is_close)
    leader, y, weight = leader[rows], outputs.y[rows], outputs.weight[rows]
    for member, own in enumerate(votes.take(rows, axis=1)):
        gap = behind[rows, own] + weights[member]
        overtakes = (own >= 0) & ((gap > _TIE) | ((gap >= -_TIE) & (own < leader)))
        errors[member] += (np.where(overtakes, own, leader) != y) @ weight
    return errors


def by_metric(outputs: Outputs, weights: Array, size: int) -> list[int]:
    """Add the member that gives the weighted mean the best score."""
    kept: list[int] = []
    while len(kept) < size:
        kept.append(_least(_losses_with_each(outputs, weights, kept), kept))
    return kept


def _losses_with_each(outputs: Outputs, weights: Array, kept: list[int]) -> Array:
    present = outputs.mask
    bare = Outputs(outputs.values, outputs.n_classes)
    total, there = bare.of_members(kept).total(weights[kept]), weights[kept] @ present[kept]
    losses = np.full(outputs.n_members, np.inf)
    for member in np.flatnonzero(weights):
        joint = total + bare.of_members([member]).total(weights[[member]])
        divisor = there + weights[member] * present[member]
        if (rows := divisor > 0).any():
            mean = shares(joint) if outputs.n_classes else joint / np.where(rows, divisor, 1)
            losses[member] = loss_of(outputs, mean, rows)
    return losses


def by_margin(outputs: Outputs, weights: Array, size: int) -> list[int]:
    """Drop the member without which the mean normalised margin is highest."""
    votes, rows = votes_of(outputs), np.arange(outputs.n_rows)
    y, weight = outputs.y.astype(np.intp), outputs.weight / outputs.weight.sum()
    totals = Outputs(votes, outputs.n_classes).total(weights)
    cast, kept = weights @ (votes >= 0), list(range(outputs.n_members))
    while len(kept) > size:
        rivals = totals.copy()
        rivals[rows, outputs.y] = -np.inf
        rival = rivals.argmax(axis=1)
        lead = totals[rows, outputs.y] - rivals[rows, rival]
        # Without one vote for the strongest rival, the next one may take its place.
        slack = rivals[rows, rival] - np.partition(rivals, -2, axis=1)[:, -2]
        margins = np.empty(len(kept))
        _mean_margins(votes, weights, np.array(kept), y, rival, lead, slack, cast, weight, margins)
        dropped = kept.pop(_least(-margins, []))
        totals -= Outputs(votes[[dropped]], outputs.n_classes).total(weights[[dropped]])
        cast -= weights[dropped] * (votes[dropped] >= 0)
    return kept


@kernel
def _mean_margins(
    votes: Array,
    weights: Array,
    members: Array,
    y: Array,
    rival: Array,
    lead: Array,
    slack: Array,
    cast: Array,
    weight: Array,
    out: Array,
) -> None:
    """Find the mean margin without each of some members."""
    for place, member in enumerate(members):
        own, mean = weights[member], 0.0
        for row in range(len(y)):
            vote = votes[member, row]
            left = lead[row] - own * (vote == y[row]) + min(own, slack[row]) * (vote == rival[row])
            mean += weight[row] * left / max(cast[row] - own * (vote >= 0), _TIE)
        out[place] = mean


def by_squared_error(outputs: Outputs, weights: Array, size: int) -> list[int]:
    """Add the member that gives the weighted mean the least squared error."""
    drift, spread = _error_terms(outputs, weights)
    kept: list[int] = []
    overlap = np.zeros(len(weights))  # spread @ (the kept members' weights)
    while len(kept) < size:
        total = np.maximum(weights[kept].sum() + weights, _TIE)
        linear = weights[kept] @ drift[kept] + weights * drift
        square = weights[kept] @ overlap[kept] + weights * (
            2 * overlap + weights * spread.diagonal()
        )
        kept.append(_least(2 * linear / total + square / total**2, kept))
        overlap += weights[kept[-1]] * spread[kept[-1]]
    return kept


def _error_terms(outputs: Outputs, weights: Array) -> tuple[Array, Array]:
    """Return b and D: weights w that sum to 1 lose 2 w.b + w.D.w more than the whole ensemble.

    Measuring from the whole ensemble takes out what is merely hard about a row. Without that,
    members that are out of bag on different rows could not be compared.
    """
    whole = outputs.total(weights / weights.sum()).reshape(outputs.n_rows, -1)
    present = outputs.mask
    drift, spread = np.zeros(len(weights)), np.zeros((len(weights), len(weights)))
    root = np.sqrt(outputs.weight)[:, None]

    def by_class(values: Array) -> Array:
        """Add the axis of classes to labels or numbers."""
        values = values[..., None]
        return values == np.arange(outputs.n_classes) if outputs.n_classes else values

    step = _BLOCK_VALUES // (len(weights) * whole.shape[1]) + 1
    for start in range(0, outputs.n_rows, step):
        rows = slice(start, start + step)
        own = outputs.values[:, rows]
        deviation = (own if own.ndim == 3 else by_class(own)) - whole[rows]
        deviation *= present[:, rows, None] * root[rows]
        deviation = deviation.reshape(len(weights), -1)
        drift += deviation @ ((whole[rows] - by_class(outputs.y[rows])) * root[rows]).ravel()
        spread += deviation @ deviation.T
    shared = np.maximum((present * outputs.weight) @ present.T, _TIE)
    return drift / shared.diagonal(), spread / shared


def refitted(outputs: Outputs) -> Array:
    """Return the likeliest multiplier of each increment, under a prior that they are alike."""
    steps, loss = outputs.values, outputs.loss
    assert loss is not None

    def posterior(factors: Array) -> tuple[float, Array]:
        value, slopes = loss(np.tensordot(factors, steps, 1))
        away = (factors - factors.mean()) / _PRIOR_SPREAD
        return value + away @ away / 2, np.tensordot(steps, slopes) + away / _PRIOR_SPREAD

    start, bounds = np.ones(len(steps)), [(0, None)] * len(steps)
    return np.asarray(
        optimize.minimize(posterior, start, jac=True, method="L-BFGS-B", bounds=bounds).x
    )


def _least(losses: Array, excluded: list[int]) -> int:
    open_ = np.delete(np.arange(len(losses)), excluded)
    losses = np.nan_to_num(losses[open_], nan=np.inf).clip(max=np.finfo(float).max)
    return int(open_[(losses - losses.min() <= _TIE * abs(losses.min())).argmax()])
