"""Finding the best split of a feature in its histogram, and recording it in the node."""

from ensemble_core.runtime.arrays import Array
from ensemble_core.runtime.intrinsics import (
    add_fours,
    four_zeros,
    load_four,
    pointer,
    store_four,
)
from ensemble_core.runtime.jit import inline, subroutine
from ensemble_core.trees.growing.level_order import order_levels, sort_keys
from ensemble_core.trees.growing.scores import (
    NO_SCORE,
    general_scores,
    gini_scores,
    is_enough,
    newton_scores,
    vector_scores,
)
from ensemble_core.trees.growing.workspace import (
    EXTRA_CELLS,
    N_LEVELS,
    ORDER_HEAD,
    SORT_SPACE,
    SQUARED,
    TIE_TOLERANCE,
    TreeParameters,
    Workspace,
    draw,
)
from ensemble_core.trees.tree import CATEGORY, LEAF, MISSING_LEFT


@inline
def bin_order(work: Workspace, params: TreeParameters, shard: int) -> Array:
    """Return a shard's scratch list of bins. `record_split` reads the bins from this list."""
    return pointer(work.order, shard * (params.scratch_bins + ORDER_HEAD) + ORDER_HEAD)


@inline
def _cut_ranges(work: Workspace, params: TreeParameters, shard: int) -> Array:
    return pointer(work.order, shard * (params.scratch_bins + ORDER_HEAD))


@inline
def _running_sums(work: Workspace, params: TreeParameters, shard: int) -> Array:
    return pointer(work.running, shard * (params.scratch_bins + EXTRA_CELLS) * (params.width + 1))


@inline
def _sort_scratch(work: Workspace, params: TreeParameters, shard: int) -> Array:
    return pointer(work.sort_space, shard * (2 * params.scratch_bins + SORT_SPACE))


@inline
def _list_class_groups(
    work: Workspace, params: TreeParameters, shard: int, totals: Array
) -> tuple[Array, int]:
    """List the groups of four classes that occur in a node. Deep in a tree, few are left.

    For vectors, every group is listed.
    """
    channels, n_present = pointer(work.channels, shard * (params.width + 1 + ORDER_HEAD)), 0
    for channel in range(0, params.width - 1, 4):
        channels[n_present] = channel
        either = totals[channel] | totals[channel + 1] | totals[channel + 2] | totals[channel + 3]
        n_present += int(params.has_vectors | (either != 0))
    return channels, n_present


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
    """Copy the missing bin's cell to `sums`, then write the running sums of the listed bins.

    The channels of classes that do not occur are skipped.
    """
    n_channels = width + 1
    running = pointer(sums, EXTRA_CELLS * n_channels)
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
        channel, four = present[0][place], four_zeros()
        store_four(sums, channel, load_four(cells, channel))
        if consume:
            store_four(cells, channel, four)
        for index in range(n_listed):
            four = add_fours(four, load_four(cells, order[index] * n_channels + channel))
            store_four(running, index * n_channels + channel, four)
            if consume:
                store_four(cells, order[index] * n_channels + channel, four_zeros())
    if n_channels % 4 == 0:  # H was in the last group.
        return
    sums[width], h = cells[width], 0
    if consume:
        cells[width] = 0
    for index in range(n_listed):
        h += cells[order[index] * n_channels + width]
        running[index * n_channels + width] = h
        if consume:
            cells[order[index] * n_channels + width] = 0


@inline
def _random_bin(
    work: Workspace, params: TreeParameters, node: int, feature: int, order: Array, n_listed: int
) -> int:
    return int(order[0] + draw(work, params, node, ~feature, order[n_listed - 1] - order[0]))


@inline
def _chance_gain(work: Workspace, params: TreeParameters, feature: int, n_listed: int) -> float:
    """Return the penalty that stops a categorical feature from winning by having many levels."""
    return params.level_cost * max(n_listed - 2, 0) if work.is_category[feature] else 0.0


@inline
def scan_feature(
    work: Workspace,
    params: TreeParameters,
    shard: int,
    node: int,
    feature: int,
    cells: Array,
    order: Array,
    n_listed: int,
    consume: bool,
) -> float:
    """Return the best score of one feature, leaving in scratch what `record_split` needs.

    Cut i puts the bins up to `order[i]` on the left. With `consume`, the cells are zeroed.
    """
    width, n_channels = params.width, params.width + 1
    ranges = _cut_ranges(work, params, shard)
    sums, totals = _running_sums(work, params, shard), pointer(work.totals, node * n_channels)
    running, is_category = pointer(sums, EXTRA_CELLS * n_channels), work.is_category[feature]
    if is_category:
        order_levels(params, cells, totals, order, n_listed, _sort_scratch(work, params, shard))
    present = _list_class_groups(work, params, shard, totals)
    _accumulate(cells, order, n_listed, width, present, sums, consume)
    if is_category and work.counts[N_LEVELS] + n_listed > params.max_levels:
        return NO_SCORE

    first, last = 0, n_listed
    if params.random_cuts and n_listed > 1:
        if is_category:
            first = draw(work, params, node, ~feature, n_listed - 1)
        else:
            chosen = _random_bin(work, params, node, feature, order, n_listed)
            while order[first + 1] <= chosen:
                first += 1
        last = first + 1

    top = NO_SCORE
    ranges[0] = ranges[1] = 0
    for side in range(0 if sums[width] else 1, 2):  # The missing rows go left, then right.
        extra = pointer(sums, side * n_channels)
        # H rises from cut to cut, so the cuts that leave enough on both sides are a range.
        low, high = first, last
        while low < high and not is_enough(
            params, running[low * n_channels + width] + extra[width], 1
        ):
            low += 1
        h_rest = totals[width] - extra[width]
        while low < high and not is_enough(params, h_rest - running[high * n_channels - 1], 1):
            high -= 1
        ranges[2 * side], ranges[2 * side + 1] = low, high
        if low == high:
            continue
        scores = pointer(work.scores, (2 * shard + side) * params.scratch_bins)
        if params.criterion != SQUARED or params.monotonic:
            bounds, scratch = pointer(work.bounds, 2 * node), pointer(sums, 2 * n_channels)
            direction = work.direction[feature]
            best = general_scores(
                params, running, extra, totals, low, high, scores, direction, bounds, scratch
            )
        elif width == 1:
            best = newton_scores(params, running, extra, totals, low, high, scores)
        elif params.has_vectors:
            best = vector_scores(params, running, extra, totals, (low, high), scores)
        else:
            best = gini_scores(params, running, extra, totals, low, high, scores, present)
        top = max(top, best)
    return top - _chance_gain(work, params, feature, n_listed)


@inline
def is_better(score: float, best: float) -> bool:
    """Return whether a score beats the best so far by more than rounding error."""
    return score - TIE_TOLERANCE * abs(score) > best


@inline
def record_split(
    work: Workspace,
    params: TreeParameters,
    shard: int,
    node: int,
    feature: int,
    n_listed: int,
    score: float,
) -> None:
    """Store in the node the first cut that reaches the score which `scan_feature` just found."""
    width, n_channels = params.width, params.width + 1
    order, ranges = bin_order(work, params, shard), _cut_ranges(work, params, shard)
    chance = _chance_gain(work, params, feature, n_listed)
    wanted = score + chance - TIE_TOLERANCE * (abs(score) + chance)
    side = cut = 0
    for side in range(2):
        scores = pointer(work.scores, (2 * shard + side) * params.scratch_bins)
        cut, high = ranges[2 * side], ranges[2 * side + 1]
        while cut < high and scores[cut] < wanted:
            cut += 1
        if cut < high:
            break
    sums, left = _running_sums(work, params, shard), pointer(work.left_totals, node * n_channels)
    for channel in range(n_channels):
        share = sums[(EXTRA_CELLS + cut) * n_channels + channel] + sums[side * n_channels + channel]
        is_absent = params.has_labels and width > 1 and not work.totals[node * n_channels + channel]
        left[channel] = 0 if is_absent else share
    h_all = work.totals[node * n_channels + width] >> params.count_bits
    is_left_heavier = 2 * (left[width] >> params.count_bits) >= h_all
    missing_left = side == 0 if sums[width] else is_left_heavier
    work.feature[node], work.flags[node] = feature, LEAF | MISSING_LEFT * missing_left
    if work.is_category[feature]:
        _record_levels(work, params, shard, node, cut, n_listed, is_left_heavier)
    elif cut == n_listed - 1:  # This cut separates the missing values from all others.
        work.cut[node] = work.bin_starts[feature + 1] - work.bin_starts[feature] - 1
    elif params.random_cuts:
        work.cut[node] = _random_bin(work, params, node, feature, order, n_listed)
    else:
        work.cut[node] = (order[cut] + order[cut + 1] - 1) >> 1


@subroutine
def _record_levels(
    work: Workspace,
    params: TreeParameters,
    shard: int,
    node: int,
    cut: int,
    n_listed: int,
    swap: bool,
) -> None:
    """Store the levels of the lighter side as the left set, so unseen levels go to the heavier."""
    n_channels = params.width + 1
    start, stop = (cut + 1, n_listed) if swap else (0, cut + 1)
    if swap:
        work.flags[node] ^= MISSING_LEFT
        for channel in range(node * n_channels, (node + 1) * n_channels):
            work.left_totals[channel] = work.totals[channel] - work.left_totals[channel]
    order, keys = bin_order(work, params, shard), _sort_scratch(work, params, shard)
    for index in range(start, stop):
        keys[index - start] = order[index] - 1
    sort_keys(keys, stop - start, 0, 16)
    work.flags[node] |= CATEGORY
    work.cut[node], work.set_size[node] = work.counts[N_LEVELS], stop - start
    for index in range(stop - start):
        work.set_levels[work.cut[node] + index] = keys[index]
