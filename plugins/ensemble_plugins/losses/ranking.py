"""Losses that compare the rows of a query in pairs.

The inner loops run over a query's rows without branches, so that they vectorise. For the same
reason their sums are in fixed point, which also makes them independent of the order of the rows.
"""

import math
from typing import Any

import numpy as np

from ensemble_core.kit import (
    Array,
    Count,
    InputError,
    Loss,
    Rows,
    Run,
    bits_of,
    exp,
    inline,
    kernel,
    pointer,
)
from ensemble_plugins.losses.log_loss import softplus
from ensemble_plugins.metrics.ndcg import LARGEST_RELEVANCE

ROUNDER, UNIT = 1.5 * 2.0**16, 2.0**-36  # Adding the first leaves a multiple of the second.
TREE_HINTS = {"l2_regularization": 10.0}
NEAR = 0.01  # Keeps the weight of two equal scores finite.
MAX_PARTNERS = 256  # In `pairwise`, so that the time is linear in the length of a query.


class LambdaRank(Loss):
    """LambdaMART: each pair of rows counts as much as swapping them would change the NDCG.

    A row's gain is `2 ** relevance - 1`. As in LightGBM, a pair is also weighted by the inverse of
    the gap between its scores, and a query by the logarithm of its total pull. The gradients are
    those of no function, so held-out queries are scored by NDCG@10.

    Parameters
    ----------
    k : int, default=30
        One row of each pair must be among the query's top `k`. Set it somewhat above the length of
        the list that people will see.

    References
    ----------
    Burges (2010), "From RankNet to LambdaRank to LambdaMART: an overview".

    Examples
    --------
    >>> from ensemble_core import BoostingRanker
    >>> model = BoostingRanker(loss={"use": "lambdarank", "k": 5}, n_estimators=10, random_state=0)
    >>> model = model.fit([[0], [1]] * 30, [0, 2] * 30, groups=[0, 0, 1, 1] * 15)
    >>> model.predict([[0], [1]]).argmax().item()
    1
    """

    tasks = ("ranking",)
    foreign_aliases = ("rank:ndcg",)
    scope = "group"
    is_curved = True
    hints = TREE_HINTS
    has_value = has_exact_gradient = has_exact_hessian = False
    metric = "ndcg"
    foreign_names = {"lambdarank_truncation_level": "k", "lambdarank_num_pair_per_sample": "k"}

    def __init__(self, k: Count = 30) -> None:
        self.k = k

    def start(self, run: Run) -> float:
        lowest, highest = run.min(lambda rows: rows.y), run.max(lambda rows: rows.y)
        if lowest < 0 or highest > LARGEST_RELEVANCE:
            raise InputError(
                f"The loss 'lambdarank' needs relevances from 0 to {LARGEST_RELEVANCE}, but y goes "
                f"from {lowest:g} to {highest:g}. Use grades such as 0 to 4, or 'pairwise'."
            )
        return 0.0

    def derivatives_on(self, rows: Rows, score: Array) -> tuple[Array, Array]:
        starts = rows.group_starts
        if "gains" not in rows.state:
            longest = int(np.diff(starts).max())
            discounts = 1 / np.log2(np.arange(2.0, longest + 2))
            rows.state["order"] = _by_relevance(rows)
            rows.state["gains"] = _normalised_gains(rows, rows.state["order"], discounts[: self.k])
            rows.state["running_discounts"] = np.concatenate([[0], discounts.cumsum()])
        gains, order, running = (rows.state[key] for key in ("gains", "order", "running_discounts"))
        gradient, hessian, scratch = *np.empty((2, len(score))), np.empty((6, len(running)))
        score = np.ascontiguousarray(score, np.float64)
        _lambdas(gains, score, starts, running, self.k, order, scratch, gradient, hessian)
        return gradient, hessian


class Pairwise(Loss):
    """RankNet's loss: the log loss of the order of each two rows of a query that differ.

    Only the order of the relevances matters, so they may be any numbers. The pairs of a query
    together weigh as much as its rows. A row is compared with at most 256 less relevant ones.

    References
    ----------
    Burges and others (2005), "Learning to rank using gradient descent".

    Examples
    --------
    >>> from ensemble_core import BoostingRanker
    >>> model = BoostingRanker(loss="pairwise", n_estimators=10, random_state=0)
    >>> model = model.fit([[0], [1]] * 30, [0, 2] * 30, groups=[0, 0, 1, 1] * 15)
    >>> model.predict([[0], [1]]).argmax().item()
    1
    """

    tasks = ("ranking",)
    foreign_aliases = ("rank:pairwise", "pairlogit")
    scope = "group"
    is_curved = True
    hints = TREE_HINTS

    def values_on(self, rows: Rows, score: Array) -> Array:
        order, first, n_partners, weight = _partners(rows)
        values = np.empty(len(score))
        _pair_losses(np.asarray(score[order], np.float64), order, first, n_partners, weight, values)
        return values

    def derivatives_on(self, rows: Rows, score: Array) -> tuple[Array, Array]:
        order, first, n_partners, weight = _partners(rows)
        scores, starts = np.asarray(score[order], np.float64), rows.group_starts
        odds = scores - np.repeat(np.maximum.reduceat(scores, starts[:-1]), np.diff(starts))
        sums, (gradient, hessian) = np.zeros((2, len(score))), np.empty((2, len(score)))
        _pair_derivatives(odds, first, n_partners, weight, sums[0], sums[1])
        gradient[order], hessian[order] = sums
        return gradient, hessian


def _by_relevance(rows: Rows) -> Array:
    """Return the positions of each query's rows, from the most relevant to the least."""
    sizes = np.diff(rows.group_starts)
    return np.lexsort([-rows.y, np.repeat(np.arange(len(sizes)), sizes)])


def _normalised_gains(rows: Rows, order: Array, discounts: Array) -> Array:
    """Return each row's gain, divided by the best possible DCG of its query."""
    starts, sizes, gains = rows.group_starts[:-1], np.diff(rows.group_starts), np.exp2(rows.y) - 1
    places = np.minimum(np.arange(len(gains)) - np.repeat(starts, sizes), len(discounts))
    ideal = np.add.reduceat(gains[order] * np.append(discounts, 0)[places], starts)
    return np.asarray(gains / np.repeat(np.where(ideal > 0, ideal, 1), sizes))


def _partners(rows: Rows) -> tuple[Any, ...]:
    """Return `_by_relevance` and, in that order, each row's range of partners and pair weight."""
    if "partners" not in rows.state:
        order, starts, sizes = _by_relevance(rows), rows.group_starts, np.diff(rows.group_starts)
        changes = np.union1d(starts, np.flatnonzero(np.diff(rows.y[order])) + 1)
        first, end = np.repeat(changes[1:], np.diff(changes)), np.repeat(starts[1:], sizes)
        n_below = end - first
        n_pairs, n_partners = (
            np.add.reduceat(n_below, starts[:-1]),
            np.minimum(n_below, MAX_PARTNERS),
        )
        weight = (
            np.repeat(sizes / np.maximum(n_pairs, 1), sizes) * n_below / np.maximum(n_partners, 1)
        )
        # In a long query, successive rows take windows that are spread over all those below.
        places = np.arange(len(order)) - np.repeat(starts[:-1], sizes)
        first += ((places * (math.sqrt(5) - 1) / 2 % 1) * (n_below - n_partners + 1)).astype(
            np.intp
        )
        rows.state["partners"] = order, first, n_partners, weight
    partners: tuple[Any, ...] = rows.state["partners"]
    return partners


@inline
def _fixed(x: float) -> int:
    return bits_of(x + ROUNDER) - bits_of(ROUNDER)


@kernel
def _pair_losses(
    score: Array, order: Array, first: Array, n_partners: Array, weight: Array, values: Array
) -> None:
    for row in range(len(score)):
        others, own, total = pointer(score, first[row]), score[row], 0
        for other in range(n_partners[row]):
            total += _fixed(min(softplus(others[other] - own), ROUNDER / 4))
        values[order[row]] = total * UNIT * weight[row]


@kernel
def _pair_derivatives(
    odds: Array, first: Array, n_partners: Array, weight: Array, gradient: Array, hessian: Array
) -> None:
    """`odds` has the scores at first, and is overwritten with their exponentials."""
    all_odds = pointer(odds, 0)
    for row in range(len(odds)):
        all_odds[row] = exp(all_odds[row])
    for row in range(len(odds)):
        others, own, factor = pointer(odds, first[row]), odds[row], weight[row]
        gradients, hessians = pointer(gradient, first[row]), pointer(hessian, first[row])
        pull = curvature = 0
        for other in range(n_partners[row]):
            wrong = others[other] / (others[other] + own)
            gradients[other] += factor * wrong
            hessians[other] += factor * (wrong - wrong * wrong)
            pull += _fixed(wrong)
            curvature += _fixed(wrong - wrong * wrong)
        gradient[row] -= factor * UNIT * pull
        hessian[row] += factor * UNIT * curvature


@inline
def _sort_top(order: Array, size: int, n_top: int, score: Array, gains: Array) -> None:
    """Bring a query's best rows to the front, in order. Of equal scores, the least gain is first.

    The last round's order is nearly right, so few rows move.
    """
    for place in range(1, size):
        row, slot = order[place], min(place, n_top)
        while slot and (
            score[order[slot - 1]] < score[row]
            or (score[order[slot - 1]] == score[row] and gains[order[slot - 1]] > gains[row])
        ):
            order[place if slot == n_top else slot] = order[slot - 1]
            slot -= 1
            order[slot] = row


@inline
def _share_among_ties(
    size: int, n_top: int, score: Array, gain: Array, pulls: Array, curvatures: Array
) -> None:
    """Average the results of rows with equal scores and gains, whose places were arbitrary."""
    first = 0
    while first < n_top:
        end = first + 1
        while end < n_top and score[end] == score[first] and gain[end] == gain[first]:
            end += 1
        last, n_tied, pull, curvature = size if end == n_top else end, 0, 0.0, 0.0
        for place in range(first, last):
            if score[place] == score[first] and gain[place] == gain[first]:
                n_tied, pull, curvature = (
                    n_tied + 1,
                    pull + pulls[place],
                    curvature + curvatures[place],
                )
        for place in range(first, last if n_tied > 1 else first):
            if score[place] == score[first] and gain[place] == gain[first]:
                pulls[place], curvatures[place] = pull / n_tied, curvature / n_tied
        first = end


@kernel
def _lambdas(
    gains: Array,
    scores: Array,
    starts: Array,
    running_discounts: Array,
    k: int,
    orders: Array,
    scratch: Array,
    gradient: Array,
    hessian: Array,
) -> None:
    room = scratch.shape[1]
    score, odds, gain = pointer(scratch, 0), pointer(scratch, room), pointer(scratch, 2 * room)
    discount, pulls = pointer(scratch, 3 * room), pointer(scratch, 4 * room)
    curvatures = pointer(scratch, 5 * room)
    for query in range(len(starts) - 1):
        order, size = pointer(orders, starts[query]), starts[query + 1] - starts[query]
        n_top = min(k, size)
        _sort_top(order, size, n_top, pointer(scores, 0), pointer(gains, 0))
        # The rows below the top are not sorted, so each has their mean discount.
        below = (running_discounts[size] - running_discounts[n_top]) / max(size - n_top, 1)
        for place in range(size):
            score[place], gain[place] = scores[order[place]], gains[order[place]]
            pulls[place], curvatures[place], discount[place] = 0.0, 0.0, below
        for place in range(n_top):
            discount[place] = running_discounts[place + 1] - running_discounts[place]
        best, lowest = score[0], score[0]
        for place in range(size):
            odds[place] = exp(score[place] - best)
        for place in range(size):
            lowest = min(lowest, score[place])
        near, total = NEAR if lowest < best else 1.0, 0
        for top in range(n_top):
            own_score, own_odds, own_gain, own_discount = (
                score[top],
                odds[top],
                gain[top],
                discount[top],
            )
            pull = curvature = 0
            for other in range(top + 1, size):
                # The change is positive if the higher row is the more relevant one.
                change = (own_gain - gain[other]) * (own_discount - discount[other])
                gap, both = near + own_score - score[other], own_odds + odds[other]
                inverse = 1 / (gap * both)
                wrong = odds[other] if change > 0 else own_odds
                of_pair = change * wrong * inverse
                of_curvature = abs(of_pair) * (1 - wrong * gap * inverse)
                pulls[other] += of_pair
                curvatures[other] += of_curvature
                pull += _fixed(of_pair)
                curvature += _fixed(of_curvature)
                total += _fixed(abs(of_pair))
            pulls[top] -= UNIT * pull
            curvatures[top] += UNIT * curvature
        _share_among_ties(size, n_top, score, gain, pulls, curvatures)
        factor = math.log2(1 + 2 * UNIT * total) / (2 * UNIT * total) if total else 0.0
        for place in range(size):
            gradient[order[place]] = factor * pulls[place]
            hessian[order[place]] = factor * max(curvatures[place], 0.0)
