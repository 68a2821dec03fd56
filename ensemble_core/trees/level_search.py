"""Filling and searching the histograms of a batch of nodes.

Every node keeps a histogram of all features. Only the smaller child's is filled; the larger
child's is what is then left of its parent's. Each task searches its own share of the features.
It also fills them, unless the child is large: then each task first sums its own shard's rows,
because sums cost less than rows to pass between cores.
"""

import math

from ensemble_core.runtime.arrays import Array
from ensemble_core.runtime.intrinsics import int64, pointer
from ensemble_core.runtime.jit import inline, pasted, subroutine
from ensemble_core.trees.histograms import (
    Range,
    block_from,
    fill_block,
    fill_common_bin,
    list_filled,
)
from ensemble_core.trees.merits import NO_MERIT
from ensemble_core.trees.nodes import may_split
from ensemble_core.trees.rows import span_of
from ensemble_core.trees.splits import beats, is_enough, order_of, record, scan
from ensemble_core.trees.workspace import (
    N_BATCH,
    N_PARTIALS,
    Rules,
    Work,
    draw_feature,
    put_back_features,
)

NOT_DRAWN = math.inf  # In place of a merit.


@inline
def sibling(node: int) -> int:
    return ((node - 1) ^ 1) + 1


@inline
def size_of(work: Work, rules: Rules, node: int) -> int:
    """Return a node's rows or, since other processes' rows are not known here, its weight."""
    if rules.pauses:
        return int64(work.totals[(node + 1) * (rules.width + 1) - 1])
    n_rows = 0
    for shard in range(rules.n_shards):
        span = span_of(work, rules, node, 2 * shard)
        n_rows += span[1] - span[0]
    return n_rows


@inline
def _histogram(work: Work, rules: Rules, store: Array, index: int) -> Array:
    return pointer(store, int64(index) * work.bin_starts[rules.n_features] * (rules.width + 1))


@subroutine
def prepare_search(work: Work, rules: Rules, index: int, size: int) -> bool:
    """Draw the features of a pair in the batch. Return whether it is to be filled by rows."""
    small, n_features = work.smaller[index], rules.n_features
    for side in range((2 if small else 1) if rules.n_tried < n_features else 0):
        merits = pointer(work.feature_merits, (2 * index + side) * n_features)
        for feature in range(n_features):
            merits[feature] = NOT_DRAWN
        for place in range(rules.n_tried):
            draw_feature(work, rules, sibling(small) if side else small, place)
            merits[work.features[place]] = NO_MERIT
        put_back_features(work, rules.n_tried)
    is_by_rows = bool(size >= rules.least_by_rows)
    n_taken = work.counts[N_PARTIALS] if index else 0
    work.partial[index], work.counts[N_PARTIALS] = (
        n_taken if is_by_rows else -1,
        n_taken + is_by_rows,
    )
    return is_by_rows


@inline
def _partial(work: Work, rules: Rules, index: int, shard: int) -> Array:
    return _histogram(work, rules, work.partials, work.partial[index] * rules.n_shards + shard)


@pasted
def fill_by_rows(work: Work, rules: Rules, shard: int) -> None:
    """Sum the shard's rows of each smaller child that is large."""
    for index in range(work.counts[N_BATCH]):
        small, first = work.smaller[index], 0
        cells = _partial(work, rules, index, shard)
        while work.partial[index] >= 0 and first < rules.n_features:
            features = block_from(work, rules, first, rules.n_features)
            fill_block(work, rules, shard, small, (shard, shard + 1), features, cells)
            first = features[1]


@pasted
def _complete(work: Work, rules: Rules, task: int, index: int, features: Range) -> None:
    """Finish a block of the histograms of a pair in the batch."""
    small, n_lanes = work.smaller[index], rules.width + 1
    cells = _histogram(work, rules, work.histograms, work.slot[small])
    start, stop = work.bin_starts[features[0]] * n_lanes, work.bin_starts[features[1]] * n_lanes
    if work.partial[index] >= 0:
        for shard in range(rules.n_shards):
            partial = _partial(work, rules, index, shard)
            for cell in range(start, stop):
                cells[cell] = partial[cell] + (cells[cell] if shard else 0)
    else:
        # A literal 0 has another type, for which numba would compile `fill_block` again.
        fill_block(work, rules, task, small, (task * 0, rules.n_shards), features, cells)
    if small:
        rest = _histogram(work, rules, work.histograms, work.slot[sibling(small)])
        for cell in range(start, stop):
            rest[cell] -= cells[cell]


@pasted
def search(work: Work, rules: Rules, task: int) -> None:
    """Complete the batch's histograms and scan them, for this task's share of the features."""
    for index in range(work.counts[N_BATCH]):
        # Keeping to one share keeps its cells in one core's cache, but uneven ones must rotate.
        share = (task + index * rules.has_uneven_shares) % rules.n_shards
        small, first = work.smaller[index], work.shares[share]
        while first < work.shares[share + 1]:
            features = block_from(work, rules, first, work.shares[share + 1])
            _complete(work, rules, task, index, features)
            for side in range(2 if small else 1):
                merits = pointer(work.feature_merits, (2 * index + side) * rules.n_features)
                node = sibling(small) if side else small
                _scan_features(work, rules, task, node, features, merits, False)
            first = features[1]


@inline
def _trimmed(work: Work, cells: Array, n_bins: int) -> tuple[Array, int]:
    """List the bins from the first that holds rows to the last. Gaps change no merit."""
    first, stop = 1, n_bins
    while first < stop and cells[2 * first + 1] == 0:
        first += 1
    while first < stop and cells[2 * stop - 1] == 0:
        stop -= 1
    return pointer(work.all_bins, first), stop - first


@subroutine
def _scan_features(
    work: Work, rules: Rules, task: int, node: int, features: Range, merits: Array, records: bool
) -> None:
    """Write the merits of those features that were drawn."""
    n_lanes, is_open, size = (
        rules.width + 1,
        may_split(work, rules, node),
        size_of(work, rules, node),
    )
    histogram = _histogram(work, rules, work.histograms, work.slot[node])
    for feature in range(features[0], features[1]):
        if merits[feature] == NOT_DRAWN:
            continue
        cells = pointer(histogram, work.bin_starts[feature] * n_lanes)
        n_bins, merits[feature] = work.bin_starts[feature + 1] - work.bin_starts[feature], NO_MERIT
        if not is_open:
            continue
        if rules.has_entries:
            common, totals = work.common_bin[feature], pointer(work.totals, node * n_lanes)
            if not is_enough(rules, fill_common_bin(rules, cells, n_bins, common, totals), 1):
                continue
        order = order_of(work, rules, task)
        has_gaps = size < n_bins or rules.has_entries or rules.width > 1
        if records or has_gaps or work.is_category[feature]:
            n_listed = list_filled(cells, n_bins, rules.width, order)
        else:
            order, n_listed = _trimmed(work, cells, n_bins)
        merits[feature] = scan(work, rules, task, node, feature, cells, order, n_listed, False)
        if records:
            record(work, rules, task, node, feature, n_listed, merits[feature])


@pasted
def record_best(work: Work, rules: Rules, node: int, entry: int) -> float:
    """Scan the best feature of a node again to record its split, and return the merit."""
    n_features, task = rules.n_features, 0
    merits, best, chosen, n_drawn = pointer(work.feature_merits, entry * n_features), NO_MERIT, 0, 0
    for place in range(n_features):
        if rules.n_tried < n_features:
            if place % rules.n_tried == 0 and best != NO_MERIT:
                break
            draw_feature(work, rules, node, place)
            n_drawn += 1
        feature = work.features[place]
        if merits[feature] <= best:
            continue
        if merits[feature] == NOT_DRAWN:  # None of those drawn at first can split the node.
            merits[feature] = NO_MERIT
            _scan_features(work, rules, task, node, (feature, feature + 1), merits, False)
        if beats(merits[feature], best):
            best, chosen = merits[feature], feature
    put_back_features(work, n_drawn)
    if best != NO_MERIT:
        _scan_features(work, rules, task, node, (chosen, chosen + 1), merits, True)
    return best
