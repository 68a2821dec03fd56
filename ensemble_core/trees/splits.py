"""Finding a feature's best split in its histogram, and writing it into the node."""

from ensemble_core.runtime.arrays import Array
from ensemble_core.runtime.intrinsics import pointer
from ensemble_core.runtime.jit import inline, subroutine
from ensemble_core.runtime.vectors import add_fours, four_zeros, load_four, store_four
from ensemble_core.trees.categories import SORT_SPACE, order_levels, sort_keys
from ensemble_core.trees.merits import NO_MERIT, any_merits, gini_merits, newton_merits
from ensemble_core.trees.tree import CATEGORY, LEAF, MISSING_LEFT
from ensemble_core.trees.workspace import N_LEVELS, SQUARED, TIE, Rules, Work, draw

EXTRA_CELLS = 4  # Before the running sums: the missing rows' lanes, zeros, and two for scratch.
ORDER_HEAD = 8  # Before the list of bins: the range of cuts scanned in each direction.


@inline
def order_of(work: Work, rules: Rules, shard: int) -> Array:
    """Return a shard's list of bins, which `record` expects `scan` to have been given."""
    return pointer(work.order, shard * (rules.scratch_bins + ORDER_HEAD) + ORDER_HEAD)


@inline
def _ranges_of(work: Work, rules: Rules, shard: int) -> Array:
    return pointer(work.order, shard * (rules.scratch_bins + ORDER_HEAD))


@inline
def _running_of(work: Work, rules: Rules, shard: int) -> Array:
    return pointer(work.running, shard * (rules.scratch_bins + EXTRA_CELLS) * (rules.width + 1))


@inline
def _keys_of(work: Work, rules: Rules, shard: int) -> Array:
    return pointer(work.sort_space, shard * (2 * rules.scratch_bins + SORT_SPACE))


@inline
def is_enough(rules: Rules, h: int, n_leaves: int) -> bool:
    """Say whether a lane H has the weight and the rows for this many leaves."""
    has_rows = h & ((1 << rules.count_bits) - 1) >= n_leaves * rules.min_rows
    return has_rows & (h >> rules.count_bits >= n_leaves * rules.min_weight)


@inline
def _list_lanes(work: Work, rules: Rules, shard: int, totals: Array) -> tuple[Array, int]:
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
    work: Work, rules: Rules, node: int, feature: int, order: Array, n_listed: int
) -> int:
    return int(order[0] + draw(work, rules, node, ~feature, order[n_listed - 1] - order[0]))


@inline
def _chance_gain(work: Work, rules: Rules, feature: int, n_listed: int) -> float:
    """Return what to deduct so that a column cannot win just by having many levels."""
    return rules.level_cost * max(n_listed - 2, 0) if work.is_category[feature] else 0.0


@inline
def scan(
    work: Work,
    rules: Rules,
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
    work: Work, rules: Rules, shard: int, node: int, feature: int, n_listed: int, merit: float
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
    work: Work, rules: Rules, shard: int, node: int, cut: int, n_listed: int, swap: bool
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
