"""Per-row work: fixed-point lanes, dividing a node's rows, and telling rows their leaves."""

from ensemble_core.runtime.arrays import Array
from ensemble_core.runtime.intrinsics import bits_of, float_of, int64, pointer
from ensemble_core.runtime.jit import inline, kernel, subroutine
from ensemble_core.trees.tree import CATEGORY, LEAF, MISSING_LEFT
from ensemble_core.trees.workspace import N_NODES, UNDIVIDED, Rules, Work

_MAGNITUDE = (1 << 63) - 1
_TINY = 1e-300


@kernel
def load_rows(
    first: Array, second: Array, weight: Array, sign: float, pairs: Array
) -> tuple[float, float]:
    """Write weighted G and H to `pairs` as the bits of floats; return their largest sizes.

    G is `sign * first`, or a label, which is not weighted, if `sign` is 0.
    """
    firsts, seconds, weights = pointer(first, 0), pointer(second, 0), pointer(weight, 0)
    lanes, top_g, top_h = pointer(pairs, 0), 0, 0
    for row in range(len(pairs)):
        g = bits_of(firsts[row] * (sign * weights[row] if sign else 1.0))
        h = bits_of(max(seconds[row] * weights[row], _TINY * (weights[row] > 0)))
        lanes[2 * row], lanes[2 * row + 1] = g, h
        top_g, top_h = max(top_g, g & _MAGNITUDE), max(top_h, h & _MAGNITUDE)
    return float_of(top_g), float_of(top_h)


@inline
def span_of(work: Work, rules: Rules, node: int, part: int) -> Array:
    """Return where a node's rows start and stop. Shard s has the parts 2s and 2s + 1."""
    return pointer(work.spans, 2 * (node * 2 * rules.n_shards + part))


@inline
def _rounded(value: float) -> int:
    return bits_of(value + 1.5 * 2.0**52) - 0x4338000000000000


@subroutine
def start_rows(work: Work, rules: Rules, shard: int, totals: Array) -> None:
    """Turn a shard's loaded rows into fixed point, total them and put them in the root."""
    start = shard * rules.n_rows // rules.n_shards
    stop = (shard + 1) * rules.n_rows // rules.n_shards
    pairs, rows = work.pairs, work.rows
    total_g = total_h = n_counted = 0
    for row in range(start, stop):
        g, counts = float_of(pairs[2 * row]), int(pairs[2 * row + 1] > 0)
        h = max(_rounded(float_of(pairs[2 * row + 1]) * rules.h_scale), counts)
        lane = _rounded(g * rules.g_scale)
        if rules.has_labels and rules.width == 1:
            lane = h if lane else -h
        h = h << rules.count_bits | min(counts, rules.count_bits)
        pairs[2 * row], pairs[2 * row + 1] = lane, h
        total_g, total_h, n_counted = total_g + lane, total_h + h, n_counted + counts
        rows[row] = row
    totals[0], totals[rules.width] = total_g, total_h
    if rules.width > 1:
        for label in range(rules.width):
            totals[label] = 0
        for row in range(start, stop):
            totals[pairs[2 * row]] += pairs[2 * row + 1] >> rules.count_bits
    middle = start + n_counted
    if middle < stop:
        front, back = start, middle
        for row in range(start, stop):
            counts = int(pairs[2 * row + 1] > 0)
            rows[back + (front - back) * counts] = row
            front, back = front + counts, back + 1 - counts
    span = span_of(work, rules, 0, 2 * shard)
    span[0], span[1], span[2], span[3] = start, middle, middle, stop


@inline
def _mark_levels(work: Work, node: int, is_left: Array, mark: int) -> None:
    is_left[0] = mark if work.flags[node] & MISSING_LEFT else 0
    for index in range(work.cut[node], work.cut[node] + work.set_size[node]):
        is_left[work.set_levels[index] + 1] = mark


@inline
def _send(
    work: Work, rules: Rules, node: int, part: int, bins: Array, stride: int, first_leaf: int
) -> None:
    """Apply a node's split to its rows: move them, or with `first_leaf`, record their leaves."""
    span = span_of(work, rules, node, part)
    start, stop = int64(span[0]), int64(span[1])
    rows, spare = work.rows, pointer(work.spare_rows, start)
    is_category = work.flags[node] & CATEGORY
    is_left = pointer(work.is_left, part // 2 * rules.scratch_bins)
    if is_category:
        _mark_levels(work, node, is_left, 1)
    # Shifting wraps the missing values' bin round, from the far left to the far right.
    shift = 0 if work.flags[node] & MISSING_LEFT else 1
    cut, middle, n_right = work.cut[node] - shift, start, 0
    for position in range(start, stop):
        row = rows[position]
        code = int64(bins[row * stride])
        goes_right = int(is_left[code] == 0 if is_category else (code - shift) & 0xFFFF > cut)
        if first_leaf >= 0:
            work.leaves[row] = first_leaf + goes_right
        else:  # Stable and branch-free: write to both sides and advance only one.
            rows[middle] = spare[n_right] = row
            middle, n_right = middle + 1 - goes_right, n_right + goes_right
    if is_category:
        _mark_levels(work, node, is_left, 0)
    if first_leaf < 0:
        for position in range(n_right):
            rows[middle + position] = spare[position]
        left = span_of(work, rules, int64(work.child[node]), part)
        right = pointer(left, 4 * rules.n_shards)
        left[0], left[1], right[0], right[1] = start, middle, middle, stop


@inline
def divide_by_row(work: Work, rules: Rules, node: int) -> None:
    """Divide a node's rows, reading the cache lines that its histograms were filled from."""
    bins = pointer(work.by_row, int64(work.feature[node]))
    _send(work, rules, node, 0, bins, rules.n_features, -1)


@subroutine
def divide(work: Work, rules: Rules, node: int, part: int, first_leaf: int) -> None:
    """Divide one part of a node's rows between its children; see `_send`."""
    _send(
        work,
        rules,
        node,
        part,
        pointer(work.by_column, work.feature[node] * rules.n_rows),
        1,
        first_leaf,
    )


@subroutine
def assign_leaves(work: Work, rules: Rules, shard: int) -> None:
    """Write the leaf of each of a shard's rows, those of weight 0 included."""
    for part in range(2 * shard, 2 * shard + 2):
        for node in range(work.counts[N_NODES]):
            flags, child = work.flags[node], int64(work.child[node])
            if flags & LEAF and not flags & UNDIVIDED:
                span = span_of(work, rules, node, part)
                for position in range(span[0], span[1]):
                    work.leaves[work.rows[position]] = child
            elif not flags & LEAF and (flags & UNDIVIDED or part % 2):
                divide(work, rules, node, part, work.child[child] if flags & UNDIVIDED else -1)


@inline
def has_one_target(work: Work, start: int, stop: int, count_bits: int) -> bool:
    """Say whether G / H is the same in all rows, up to rounding. A mixed node exits soon."""
    first = pointer(work.pairs, 2 * work.rows[start])
    g_first, h_first = float(first[0]), float(first[1] >> count_bits)
    for position in range(start + 1, stop):
        pair = pointer(work.pairs, 2 * work.rows[position])
        g, h = float(pair[0]), float(pair[1] >> count_bits)
        if abs(g * h_first - g_first * h) > abs(g) + abs(g_first) + h + h_first:
            return False
    return True
