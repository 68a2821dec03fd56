"""Growing a tree on one thread, node by node. This suits deep trees that try few features."""

from ensemble_core.runtime.intrinsics import (
    pointer,
    pointers,
)
from ensemble_core.runtime.jit import inline, kernel, pasted
from ensemble_core.trees.growing.fixed_point import start_rows
from ensemble_core.trees.growing.histograms import (
    fill_tried_histograms,
    list_filled_bins,
    list_flagged_bins,
)
from ensemble_core.trees.growing.interactions import is_allowed
from ensemble_core.trees.growing.nodes import (
    has_room,
    may_split,
    number_leaves,
    queue_split,
    split_node,
    start_tree,
)
from ensemble_core.trees.growing.partition import (
    assign_leaves,
    partition_rows,
    partition_rows_in_cache,
)
from ensemble_core.trees.growing.scores import NO_SCORE
from ensemble_core.trees.growing.splits import bin_order, is_better, record_split, scan_feature
from ensemble_core.trees.growing.workspace import (
    N_NODES,
    N_OPEN,
    TreeParameters,
    Workspace,
    draw_feature,
    put_back_features,
    row_span,
)


@kernel
def grow_by_node(arrays: Workspace, params: TreeParameters) -> None:
    """Grow one tree from the loaded rows, which are a single shard."""
    work, shard = pointers(arrays), 0
    start_tree(work, params)
    start_rows(work, params, shard, work.totals)
    n_searched = shard
    while True:
        for node in range(n_searched, work.counts[N_NODES]):
            if may_split(work, params, node):
                queue_split(work, params, node, _find_split(work, params, node))
        if not (work.counts[N_OPEN] and has_room(work, params)):
            break
        n_searched = work.counts[N_NODES]
        work.counts[N_OPEN] -= 1
        node = work.open_nodes[work.counts[N_OPEN]]
        if not split_node(work, params, node):
            continue
        if params.is_sparse:
            partition_rows(
                work, params, node, shard, shard - 1
            )  # A literal -1 would compile it again.
        else:
            partition_rows_in_cache(work, params, node)
    number_leaves(work)
    if params.wants_leaves:
        assign_leaves(work, params, shard)


@pasted
def _find_split(work: Workspace, params: TreeParameters, node: int) -> float:
    """Record the node's best split among the features drawn, and return its score."""
    shard, best = 0, NO_SCORE
    span, features = row_span(work, params, node, shard), work.features
    if not params.has_labels and _has_one_target(work, params, span[0], span[1]):
        return best
    first, totals = 0, pointer(work.totals, node * (params.width + 1))
    while best == NO_SCORE and first < params.n_features:  # Draw more only if none can split.
        n_tried = min(params.n_tried, params.n_features - first)
        for place in range(first, first + n_tried if params.n_tried < params.n_features else 0):
            draw_feature(work, params, node, place)
        is_flagged = fill_tried_histograms(
            work, params, span, pointer(features, first), n_tried, totals
        )
        for place in range(n_tried):
            start, feature = work.tried_starts[place], features[first + place]
            n_bins, order = work.tried_starts[place + 1] - start, bin_order(work, params, shard)
            cells = pointer(work.histograms, start * (params.width + 1))
            if is_flagged:
                n_listed = list_flagged_bins(pointer(work.occupied, start), n_bins, order)
            else:
                n_bins = work.bin_starts[feature + 1] - work.bin_starts[feature]
                n_listed = list_filled_bins(cells, n_bins, params.width, order)
            score = scan_feature(work, params, shard, node, feature, cells, order, n_listed, True)
            if is_better(score, best) and is_allowed(work, params, node, feature):
                best = score
                record_split(work, params, shard, node, feature, n_listed, score)
        first += n_tried
    put_back_features(work, first)
    return best


@inline
def _has_one_target(work: Workspace, params: TreeParameters, start: int, stop: int) -> bool:
    """Return whether G / H is the same in all rows, up to rounding."""
    width, bits = params.width, params.count_bits
    first = pointer(work.pairs, (width + 1) * work.rows[start])
    for channel in range(width):
        g_first, h_first = float(first[channel]), float(first[width] >> bits)
        for position in range(start + 1, stop):
            row = pointer(work.pairs, (width + 1) * work.rows[position])
            g, h = float(row[channel]), float(row[width] >> bits)
            if abs(g * h_first - g_first * h) > abs(g) + abs(g_first) + h + h_first:
                return False
    return True
