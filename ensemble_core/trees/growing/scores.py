"""The scores of nodes and of cuts, under each criterion.

A cut's score is the sum of the scores of the two children, and higher is better. Its gain is its
score minus that of the parent.
"""

import math

from ensemble_core.runtime.arrays import Array
from ensemble_core.runtime.intrinsics import (
    add_fours,
    add_squares,
    bits_of,
    float_of,
    half_sum,
    load_four,
    no_squares,
    pointer,
)
from ensemble_core.runtime.jit import inline, subroutine
from ensemble_core.trees.growing.workspace import (
    ENTROPY,
    ERROR,
    SQUARED,
    TreeParameters,
    as_float,
)

NO_SCORE = -math.inf
_TWO_VALUES, _MAX_DIRECT_BINS = 3, 12  # These counts include the bin of missing values.


@inline
def is_enough(params: TreeParameters, h: int, n_leaves: int) -> bool:
    """Return whether a value of H has enough weight and enough rows for this many leaves."""
    has_rows = h & ((1 << params.count_bits) - 1) >= n_leaves * params.min_rows
    return has_rows & (h >> params.count_bits >= n_leaves * params.min_weight)


@inline
def _soft_threshold(g: float, l1: float) -> float:
    return g - min(max(g, -l1), l1)


@inline
def _leaf_value(params: TreeParameters, g: float, h: float, bounds: Array) -> float:
    """Return the value that minimises the penalised objective, within a node's bounds."""
    value = _soft_threshold(g, params.l1) / (h + params.l2)
    return min(max(value, float(bounds[0])), float(bounds[1])) if params.monotonic else value


@inline
def _class_score(criterion: int, weight: float, h: float, score: float) -> float:
    """Add one class's term to a node's score. The score is at most H, which a pure node has."""
    if criterion == SQUARED:
        return score + weight * weight / h
    if criterion == ERROR:
        return max(score, weight)
    if criterion == ENTROPY:
        return score + weight * (1 + math.log(max(weight, 1.0) / h))
    return score + weight - math.sqrt(weight * (h - weight))


@inline
def node_score(params: TreeParameters, channels: Array, bounds: Array) -> float:
    """Return the score of a node with these totals, under any criterion and constraint."""
    g, h, score = float(channels[0]), float(channels[params.width] >> params.count_bits), 0.0
    if params.has_vectors:
        for channel in range(params.width):
            score += float(channels[channel]) ** 2
        return score / (h + params.l2)
    if params.width > 1:
        for label in range(params.width):
            score = _class_score(params.criterion, float(channels[label]), h, score)
        return score
    if params.criterion == SQUARED:
        value = _leaf_value(params, g, h, bounds)
        return 2 * (g * value - params.l1 * abs(value)) - (h + params.l2) * value * value
    score = _class_score(params.criterion, (h + g) / 2, h, score)
    return _class_score(params.criterion, (h - g) / 2, h, score)


@inline
def _newton_score(
    params: TreeParameters, g: float, h: float, g_all: float, h_all: float, is_valid: bool
) -> float:
    """Return the score of a cut with G and H on its left, or 0 if the cut is not valid."""
    g_left, g_right = _soft_threshold(g, params.l1), _soft_threshold(g_all - g, params.l1)
    h_left, h_right = h + params.l2, h_all - h + params.l2
    divisor = h_left * h_right if is_valid else math.inf
    return (g_left * g_left * h_right + g_right * g_right * h_left) / divisor


@inline
def most_direct_bins(params: TreeParameters) -> int:
    """Return how many bins a feature may have for `score_directly`."""
    if params.width > 1 or params.criterion != SQUARED or params.monotonic:
        return 0
    return _TWO_VALUES if params.random_cuts else _MAX_DIRECT_BINS


@inline
def score_directly(params: TreeParameters, cells: Array, n_bins: int, totals: Array) -> float:
    """Return what `scan_feature` would, for a few bins of numbers of which none is missing.

    Flags and counts are common, and listing their bins would take longer than scoring them.
    """
    bits, top, g, h = params.count_bits, NO_SCORE, 0, 0
    g_all, h_all = float(totals[0]), float(totals[1] >> bits)
    for bin_ in range(1, n_bins - 1):
        g, h = g + cells[2 * bin_], h + cells[2 * bin_ + 1]
        is_valid = is_enough(params, h, 1) & is_enough(params, totals[1] - h, 1)
        score = _newton_score(params, float(g), float(h >> bits), g_all, h_all, is_valid)
        top = max(top, score if is_valid else NO_SCORE)
    return top


@inline
def newton_scores(
    params: TreeParameters,
    running: Array,
    extra: Array,
    totals: Array,
    low: int,
    high: int,
    scores: Array,
) -> float:
    """A vectorised `general_scores` for width 1, squared error and no monotonic constraint."""
    bits, top = params.count_bits, 0
    g_all, h_all = as_float(totals[0]), as_float(totals[1] >> bits)
    g_extra, h_extra = extra[0], extra[1]
    for cut in range(low, low + (high - low + 7 & -8)):  # Rounded up to whole SIMD vectors.
        g = as_float(running[2 * cut] + g_extra)
        h = as_float((running[2 * cut + 1] + h_extra) >> bits)
        scores[cut] = score = _newton_score(params, g, h, g_all, h_all, cut < high)
        top = max(top, bits_of(score))
    return float_of(top)


@inline
def gini_scores(
    params: TreeParameters,
    running: Array,
    extra: Array,
    totals: Array,
    low: int,
    high: int,
    scores: Array,
    present: tuple[Array, int],
) -> float:
    """A vectorised `general_scores` for the Gini criterion with more than two classes."""
    width, top = params.width, 0.0
    h_all = float(totals[width] >> params.count_bits)
    for cut in range(low, high):
        channels = pointer(running, cut * (width + 1))
        squares = no_squares()
        for place in range(present[1]):
            channel = present[0][place]
            left = add_fours(load_four(channels, channel), load_four(extra, channel))
            squares = add_squares(squares, left, load_four(totals, channel))
        h = float((channels[width] + extra[width]) >> params.count_bits)
        scores[cut] = half_sum(squares, 0) / h + half_sum(squares, 1) / (h_all - h)
        top = max(top, scores[cut])
    return top


@inline
def _vector_scores_of_width(
    params: TreeParameters,
    running: Array,
    extra: Array,
    totals: Array,
    cuts: tuple[int, int],
    scores: Array,
    width: int,
) -> float:
    bits, l2, top = params.count_bits, params.l2, 0
    h_all = as_float(totals[width] >> bits)
    for cut in range(cuts[0], cuts[1]):
        channels, left, right = pointer(running, cut * (width + 1)), 0.0, 0.0
        for channel in range(width):
            g = as_float(channels[channel] + extra[channel])
            rest = as_float(totals[channel]) - g
            left, right = left + g * g, right + rest * rest
        h = as_float((channels[width] + extra[width]) >> bits)
        h_left, h_right = h + l2, h_all - h + l2
        scores[cut] = score = (left * h_right + right * h_left) / (h_left * h_right)
        top = max(top, bits_of(score))
    return float_of(top)


@subroutine
def vector_scores(
    params: TreeParameters,
    running: Array,
    extra: Array,
    totals: Array,
    cuts: tuple[int, int],
    scores: Array,
) -> float:
    """Like `general_scores`, for vectors. With a literal width, the loop vectorises."""
    if params.width == 3:
        return _vector_scores_of_width(params, running, extra, totals, cuts, scores, 3)
    if params.width == 7:
        return _vector_scores_of_width(params, running, extra, totals, cuts, scores, 7)
    return _vector_scores_of_width(params, running, extra, totals, cuts, scores, params.width)


@subroutine
def general_scores(
    params: TreeParameters,
    running: Array,
    extra: Array,
    totals: Array,
    low: int,
    high: int,
    scores: Array,
    direction: int,
    bounds: Array,
    scratch: Array,
) -> float:
    """Write the scores of the cuts from `low` up to `high`, and return the best.

    The left side of a cut has the channels `running[cut] + extra`.
    """
    n_channels, top = params.width + 1, NO_SCORE
    left, right = scratch, pointer(scratch, n_channels)
    for cut in range(low, high):
        for channel in range(n_channels):
            is_present = params.width == 1 or totals[channel] != 0
            left[channel] = (
                running[cut * n_channels + channel] + extra[channel] if is_present else 0
            )
            right[channel] = totals[channel] - left[channel]
        scores[cut] = node_score(params, left, bounds) + node_score(params, right, bounds)
        if (
            direction
            and direction * (node_value(params, right, bounds) - node_value(params, left, bounds))
            < 0
        ):
            scores[cut] = NO_SCORE
        top = max(top, scores[cut])
    return top


@inline
def node_value(params: TreeParameters, channels: Array, bounds: Array) -> float:
    """Return the value that a node of width 1 would have as a leaf."""
    return _leaf_value(params, float(channels[0]), float(channels[1] >> params.count_bits), bounds)
