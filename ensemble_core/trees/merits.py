"""What a split is worth. A merit is the sum of its two sides' scores; higher is better."""

import math

from ensemble_core.runtime.arrays import Array
from ensemble_core.runtime.intrinsics import bits_of, float_of, pointer
from ensemble_core.runtime.jit import inline, subroutine
from ensemble_core.runtime.vectors import add_fours, add_squares, half_sum, load_four, no_squares
from ensemble_core.trees.workspace import ENTROPY, ERROR, SQUARED, Rules, as_float

NO_MERIT = -math.inf


@inline
def _shrunk(g: float, l1: float) -> float:
    return g - min(max(g, -l1), l1)


@inline
def leaf_value(rules: Rules, g: float, h: float, bounds: Array) -> float:
    """Return the value that minimises the penalised objective, within a node's bounds."""
    value = _shrunk(g, rules.l1) / (h + rules.l2)
    return min(max(value, float(bounds[0])), float(bounds[1])) if rules.monotonic else value


@inline
def _class_score(criterion: int, weight: float, h: float, score: float) -> float:
    """Take one class into a score that is at most H, which a pure node reaches."""
    if criterion == SQUARED:
        return score + weight * weight / h
    if criterion == ERROR:
        return max(score, weight)
    if criterion == ENTROPY:
        return score + weight * (1 + math.log(max(weight, 1.0) / h))
    return score + weight - math.sqrt(weight * (h - weight))


@inline
def score_of(rules: Rules, lanes: Array, bounds: Array) -> float:
    """Return the score of a node with these totals, under any criterion and constraint."""
    g, h, score = float(lanes[0]), float(lanes[rules.width] >> rules.count_bits), 0.0
    if rules.width > 1:
        for label in range(rules.width):
            score = _class_score(rules.criterion, float(lanes[label]), h, score)
        return score
    if rules.criterion == SQUARED:
        value = leaf_value(rules, g, h, bounds)
        return 2 * (g * value - rules.l1 * abs(value)) - (h + rules.l2) * value * value
    score = _class_score(rules.criterion, (h + g) / 2, h, score)
    return _class_score(rules.criterion, (h - g) / 2, h, score)


@inline
def newton_merits(
    rules: Rules, running: Array, extra: Array, totals: Array, low: int, high: int, merits: Array
) -> float:
    """`any_merits` for one lane G, squared error and no constraint, in a loop that vectorises."""
    bits, l1, l2, top = rules.count_bits, rules.l1, rules.l2, 0
    g_all, h_all = as_float(totals[0]), as_float(totals[1] >> bits)
    g_extra, h_extra = extra[0], extra[1]
    for cut in range(low, low + (high - low + 7 & -8)):  # Whole vectors, into spare room.
        g = as_float(running[2 * cut] + g_extra)
        h = as_float((running[2 * cut + 1] + h_extra) >> bits)
        g_left, g_right = _shrunk(g, l1), _shrunk(g_all - g, l1)
        h_left, h_right = h + l2, h_all - h + l2
        divisor = h_left * h_right if cut < high else math.inf
        merit = (g_left * g_left * h_right + g_right * g_right * h_left) / divisor
        merits[cut] = merit
        top = max(top, bits_of(merit))
    return float_of(top)


@inline
def gini_merits(
    rules: Rules,
    running: Array,
    extra: Array,
    totals: Array,
    low: int,
    high: int,
    merits: Array,
    present: tuple[Array, int],
) -> float:
    """`any_merits` for more than two classes and the Gini criterion."""
    width, top = rules.width, 0.0
    h_all = float(totals[width] >> rules.count_bits)
    for cut in range(low, high):
        lanes = pointer(running, cut * (width + 1))
        squares = no_squares()
        for place in range(present[1]):
            lane = present[0][place]
            left = add_fours(load_four(lanes, lane), load_four(extra, lane))
            squares = add_squares(squares, left, load_four(totals, lane))
        h = float((lanes[width] + extra[width]) >> rules.count_bits)
        merits[cut] = half_sum(squares, 0) / h + half_sum(squares, 1) / (h_all - h)
        top = max(top, merits[cut])
    return top


@subroutine
def any_merits(
    rules: Rules,
    running: Array,
    extra: Array,
    totals: Array,
    low: int,
    high: int,
    merits: Array,
    direction: int,
    bounds: Array,
    scratch: Array,
) -> float:
    """Write the merits of the cuts from `low` up to `high`, and return the best.

    The left side of a cut has the lanes `running[cut] + extra`.
    """
    n_lanes, top = rules.width + 1, NO_MERIT
    left, right = scratch, pointer(scratch, n_lanes)
    for cut in range(low, high):
        for lane in range(n_lanes):
            is_present = rules.width == 1 or totals[lane] != 0
            left[lane] = running[cut * n_lanes + lane] + extra[lane] if is_present else 0
            right[lane] = totals[lane] - left[lane]
        merits[cut] = score_of(rules, left, bounds) + score_of(rules, right, bounds)
        if (
            direction
            and direction * (value_of(rules, right, bounds) - value_of(rules, left, bounds)) < 0
        ):
            merits[cut] = NO_MERIT
        top = max(top, merits[cut])
    return top


@inline
def value_of(rules: Rules, lanes: Array, bounds: Array) -> float:
    """Return the leaf value of a node with one lane G."""
    return leaf_value(rules, float(lanes[0]), float(lanes[1] >> rules.count_bits), bounds)
