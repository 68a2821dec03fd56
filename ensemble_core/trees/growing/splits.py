"""Finding a feature's best split in its histogram, and writing it into the node.

What a split is worth. A merit is the sum of its two sides' scores; higher is better.

Putting a node's category levels in an order along which the best cut can be found.
"""

import math

from ensemble_core.runtime.arrays import Array
from ensemble_core.runtime.intrinsics import (
    add_fours,
    add_squares,
    bits_of,
    float_of,
    four_zeros,
    half_sum,
    load_four,
    no_squares,
    pointer,
    store_four,
)
from ensemble_core.runtime.jit import inline, subroutine
from ensemble_core.trees.growing.workspace import (
    ENTROPY,
    ERROR,
    EXTRA_CELLS,
    N_LEVELS,
    ORDER_HEAD,
    SORT_SPACE,
    SQUARED,
    TIE,
    TreeParameters,
    Workspace,
    as_float,
    draw,
)
from ensemble_core.trees.tree import CATEGORY, LEAF, MISSING_LEFT

NO_MERIT = -math.inf

_FEW = 40  # Up to here, insertion sort beats radix sort.
_BIN_BITS = 16


@inline
def order_of(work: Workspace, rules: TreeParameters, shard: int) -> Array:
    """Return a shard's list of bins, which `record` expects `scan` to have been given."""
    return pointer(work.order, shard * (rules.scratch_bins + ORDER_HEAD) + ORDER_HEAD)


@inline
def _ranges_of(work: Workspace, rules: TreeParameters, shard: int) -> Array:
    return pointer(work.order, shard * (rules.scratch_bins + ORDER_HEAD))


@inline
def _running_of(work: Workspace, rules: TreeParameters, shard: int) -> Array:
    return pointer(work.running, shard * (rules.scratch_bins + EXTRA_CELLS) * (rules.width + 1))


@inline
def _keys_of(work: Workspace, rules: TreeParameters, shard: int) -> Array:
    return pointer(work.sort_space, shard * (2 * rules.scratch_bins + SORT_SPACE))


@inline
def is_enough(rules: TreeParameters, h: int, n_leaves: int) -> bool:
    """Say whether a lane H has the weight and the rows for this many leaves."""
    has_rows = h & ((1 << rules.count_bits) - 1) >= n_leaves * rules.min_rows
    return has_rows & (h >> rules.count_bits >= n_leaves * rules.min_weight)


@inline
def _list_lanes(
    work: Workspace, rules: TreeParameters, shard: int, totals: Array
) -> tuple[Array, int]:
    """List the groups of four lanes that hold the node's classes. Deep in a tree, few are left."""
    lanes, n_present = pointer(work.lanes, shard * (rules.width + 1 + ORDER_HEAD)), 0
    for lane in range(0, rules.width - 1, 4):
        lanes[n_present] = lane
        n_present += int(totals[lane] | totals[lane + 1] | totals[lane + 2] | totals[lane + 3] != 0)
    return lanes, n_present


@inline
def _accumulate(
    cells: Array,
    order: Array,
    n_listed: int,
    width: int,
    present: tuple[Array, int],
    sums: Array,
    consume: bool,
) -> None:
    """Copy the missing rows' lanes to `sums`, then write the listed bins' running sums.

    The lanes of absent classes are left as they were.
    """
    n_lanes = width + 1
    running = pointer(sums, EXTRA_CELLS * n_lanes)
    if width == 1:
        sums[0], sums[1], g, h = cells[0], cells[1], 0, 0
        for index in range(n_listed):
            cell = pointer(cells, 2 * order[index])
            g, h = g + cell[0], h + cell[1]
            running[2 * index], running[2 * index + 1] = g, h
            if consume:
                cell[0] = cell[1] = 0
        if consume:
            cells[0] = cells[1] = 0
        return
    for place in range(present[1]):
        lane, four = present[0][place], four_zeros()
        store_four(sums, lane, load_four(cells, lane))
        if consume:
            store_four(cells, lane, four)
        for index in range(n_listed):
            four = add_fours(four, load_four(cells, order[index] * n_lanes + lane))
            store_four(running, index * n_lanes + lane, four)
            if consume:
                store_four(cells, order[index] * n_lanes + lane, four_zeros())
    sums[width], h = cells[width], 0
    if consume:
        cells[width] = 0
    for index in range(n_listed):
        h += cells[order[index] * n_lanes + width]
        running[index * n_lanes + width] = h
        if consume:
            cells[order[index] * n_lanes + width] = 0


@inline
def _random_bin(
    work: Workspace, rules: TreeParameters, node: int, feature: int, order: Array, n_listed: int
) -> int:
    return int(order[0] + draw(work, rules, node, ~feature, order[n_listed - 1] - order[0]))


@inline
def _chance_gain(work: Workspace, rules: TreeParameters, feature: int, n_listed: int) -> float:
    """Return what to deduct so that a column cannot win just by having many levels."""
    return rules.level_cost * max(n_listed - 2, 0) if work.is_category[feature] else 0.0


@inline
def scan(
    work: Workspace,
    rules: TreeParameters,
    shard: int,
    node: int,
    feature: int,
    cells: Array,
    order: Array,
    n_listed: int,
    consume: bool,
) -> float:
    """Return the best merit of one feature, leaving in scratch what `record` needs.

    Cut i puts the bins up to `order[i]` on the left. With `consume`, the cells are zeroed.
    """
    width, n_lanes = rules.width, rules.width + 1
    ranges = _ranges_of(work, rules, shard)
    sums, totals = _running_of(work, rules, shard), pointer(work.totals, node * n_lanes)
    running, is_category = pointer(sums, EXTRA_CELLS * n_lanes), work.is_category[feature]
    if is_category:
        order_levels(rules, cells, totals, order, n_listed, _keys_of(work, rules, shard))
    present = _list_lanes(work, rules, shard, totals)
    _accumulate(cells, order, n_listed, width, present, sums, consume)
    if is_category and work.counts[N_LEVELS] + n_listed > rules.max_levels:
        return NO_MERIT

    first, last = 0, n_listed
    if rules.random_cuts and n_listed > 1:
        if is_category:
            first = draw(work, rules, node, ~feature, n_listed - 1)
        else:
            chosen = _random_bin(work, rules, node, feature, order, n_listed)
            while order[first + 1] <= chosen:
                first += 1
        last = first + 1

    top = NO_MERIT
    ranges[0] = ranges[1] = 0
    for side in range(0 if sums[width] else 1, 2):  # The missing rows go left, then right.
        extra = pointer(sums, side * n_lanes)
        # H rises from cut to cut, so the cuts that leave enough on both sides are a range.
        low, high = first, last
        while low < high and not is_enough(rules, running[low * n_lanes + width] + extra[width], 1):
            low += 1
        h_rest = totals[width] - extra[width]
        while low < high and not is_enough(rules, h_rest - running[high * n_lanes - 1], 1):
            high -= 1
        ranges[2 * side], ranges[2 * side + 1] = low, high
        if low == high:
            continue
        merits = pointer(work.merits, (2 * shard + side) * rules.scratch_bins)
        if rules.criterion != SQUARED or rules.monotonic:
            bounds, scratch = pointer(work.bounds, 2 * node), pointer(sums, 2 * n_lanes)
            direction = work.direction[feature]
            best = any_merits(
                rules, running, extra, totals, low, high, merits, direction, bounds, scratch
            )
        elif width == 1:
            best = newton_merits(rules, running, extra, totals, low, high, merits)
        else:
            best = gini_merits(rules, running, extra, totals, low, high, merits, present)
        top = max(top, best)
    return top - _chance_gain(work, rules, feature, n_listed)


@inline
def beats(merit: float, best: float) -> bool:
    """Say whether a merit is better by more than rounding."""
    return merit - TIE * abs(merit) > best


@inline
def record(
    work: Workspace,
    rules: TreeParameters,
    shard: int,
    node: int,
    feature: int,
    n_listed: int,
    merit: float,
) -> None:
    """Make the first cut that has the merit just found by `scan` the node's split."""
    width, n_lanes = rules.width, rules.width + 1
    order, ranges = order_of(work, rules, shard), _ranges_of(work, rules, shard)
    chance = _chance_gain(work, rules, feature, n_listed)
    wanted = merit + chance - TIE * (abs(merit) + chance)
    side = cut = 0
    for side in range(2):
        merits = pointer(work.merits, (2 * shard + side) * rules.scratch_bins)
        cut, high = ranges[2 * side], ranges[2 * side + 1]
        while cut < high and merits[cut] < wanted:
            cut += 1
        if cut < high:
            break
    sums, left = _running_of(work, rules, shard), pointer(work.left_totals, node * n_lanes)
    for lane in range(n_lanes):
        share = sums[(EXTRA_CELLS + cut) * n_lanes + lane] + sums[side * n_lanes + lane]
        left[lane] = share if width == 1 or work.totals[node * n_lanes + lane] else 0
    h_all = work.totals[node * n_lanes + width] >> rules.count_bits
    is_left_heavier = 2 * (left[width] >> rules.count_bits) >= h_all
    missing_left = side == 0 if sums[width] else is_left_heavier
    work.feature[node], work.flags[node] = feature, LEAF | MISSING_LEFT * missing_left
    if work.is_category[feature]:
        _record_levels(work, rules, shard, node, cut, n_listed, is_left_heavier)
    elif cut == n_listed - 1:  # Present against missing.
        work.cut[node] = work.bin_starts[feature + 1] - work.bin_starts[feature] - 1
    elif rules.random_cuts:
        work.cut[node] = _random_bin(work, rules, node, feature, order, n_listed)
    else:
        work.cut[node] = (order[cut] + order[cut + 1] - 1) >> 1


@subroutine
def _record_levels(
    work: Workspace,
    rules: TreeParameters,
    shard: int,
    node: int,
    cut: int,
    n_listed: int,
    swap: bool,
) -> None:
    """List the lighter side's levels as the left; those that the node lacks then go right."""
    n_lanes = rules.width + 1
    start, stop = (cut + 1, n_listed) if swap else (0, cut + 1)
    if swap:
        work.flags[node] ^= MISSING_LEFT
        for lane in range(node * n_lanes, (node + 1) * n_lanes):
            work.left_totals[lane] = work.totals[lane] - work.left_totals[lane]
    order, keys = order_of(work, rules, shard), _keys_of(work, rules, shard)
    for index in range(start, stop):
        keys[index - start] = order[index] - 1
    sort_keys(keys, stop - start, 0, 16)
    work.flags[node] |= CATEGORY
    work.cut[node], work.set_size[node] = work.counts[N_LEVELS], stop - start
    for index in range(stop - start):
        work.set_levels[work.cut[node] + index] = keys[index]


@inline
def _shrunk(g: float, l1: float) -> float:
    return g - min(max(g, -l1), l1)


@inline
def leaf_value(rules: TreeParameters, g: float, h: float, bounds: Array) -> float:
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
def score_of(rules: TreeParameters, lanes: Array, bounds: Array) -> float:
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
    rules: TreeParameters,
    running: Array,
    extra: Array,
    totals: Array,
    low: int,
    high: int,
    merits: Array,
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
    rules: TreeParameters,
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
    rules: TreeParameters,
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
def value_of(rules: TreeParameters, lanes: Array, bounds: Array) -> float:
    """Return the leaf value of a node with one lane G."""
    return leaf_value(rules, float(lanes[0]), float(lanes[1] >> rules.count_bits), bounds)


@subroutine
def sort_keys(keys: Array, n_keys: int, low_bit: int, high_bit: int) -> None:
    """Sort non-negative keys by some of their bits, an even number of bytes' worth.

    The keys must already be in order by their lower bits, and be followed by scratch space.
    """
    if n_keys <= _FEW:
        for index in range(1, n_keys):
            key, place = keys[index], index
            while place > 0 and keys[place - 1] > key:
                keys[place] = keys[place - 1]
                place -= 1
            keys[place] = key
        return
    source, target, places = keys, pointer(keys, n_keys), pointer(keys, 2 * n_keys)
    for shift in range(low_bit, high_bit, 8):
        for byte in range(256):
            places[byte] = 0
        for index in range(n_keys):
            places[source[index] >> shift & 255] += 1
        start = 0
        for byte in range(256):
            places[byte], start = start, start + places[byte]
        for index in range(n_keys):
            byte = source[index] >> shift & 255
            target[places[byte]] = source[index]
            places[byte] += 1
        source, target = target, source


@subroutine
def order_levels(
    rules: TreeParameters, cells: Array, totals: Array, order: Array, n_listed: int, keys: Array
) -> None:
    """Sort the listed bins by their smoothed G / H, in the lane of the node's largest class."""
    width, lane = rules.width, 0
    for label in range(width):
        lane = label if totals[label] > totals[lane] else lane
    mean = totals[lane] / (totals[width] >> rules.count_bits)
    for index in range(n_listed):
        lanes = pointer(cells, order[index] * (width + 1))
        h = float(lanes[width] >> rules.count_bits)
        bits = bits_of((lanes[lane] - mean * h) / (h + rules.level_smoothing)) >> 32
        rank = ~bits if bits < 0 else bits + (1 << 31)  # Unsigned, and ordered as the floats.
        keys[index] = rank << _BIN_BITS | order[index]
    sort_keys(keys, n_listed, _BIN_BITS, _BIN_BITS + 32)
    for index in range(n_listed):
        order[index] = keys[index] & ((1 << _BIN_BITS) - 1)
