"""Growing on one thread, node by node: for deep trees, and when few features are tried."""

from ensemble_core.runtime.intrinsics import pointer, pointers
from ensemble_core.runtime.jit import kernel, pasted
from ensemble_core.trees.growing.histograms import fill_tried, list_filled, list_flagged
from ensemble_core.trees.growing.nodes import (
    has_room,
    may_split,
    number_leaves,
    offer,
    plant,
    split,
)
from ensemble_core.trees.growing.rows import (
    assign_leaves,
    divide,
    divide_by_row,
    has_one_target,
    span_of,
    start_rows,
)
from ensemble_core.trees.growing.splits import NO_MERIT, beats, order_of, record, scan
from ensemble_core.trees.growing.workspace import (
    N_NODES,
    N_OPEN,
    TreeParameters,
    Workspace,
    draw_feature,
    put_back_features,
)


@kernel
def grow_by_node(arrays: Workspace, rules: TreeParameters) -> None:
    """Grow one tree from the loaded rows, which are a single shard."""
    work, shard = pointers(arrays), 0
    plant(work)
    start_rows(work, rules, shard, work.totals)
    n_searched = shard
    while True:
        for node in range(n_searched, work.counts[N_NODES]):
            if may_split(work, rules, node):
                offer(work, rules, node, _search(work, rules, node))
        if not (work.counts[N_OPEN] and has_room(work, rules)):
            break
        n_searched = work.counts[N_NODES]
        work.counts[N_OPEN] -= 1
        node = work.open_nodes[work.counts[N_OPEN]]
        if not split(work, rules, node):
            continue
        if rules.is_sparse:
            divide(work, rules, node, shard, shard - 1)  # A literal -1 would compile it again.
        else:
            divide_by_row(work, rules, node)
    number_leaves(work)
    if rules.wants_leaves:
        assign_leaves(work, rules, shard)


@pasted
def _search(work: Workspace, rules: TreeParameters, node: int) -> float:
    """Record the node's best split among the features drawn, and return its merit."""
    shard, best = 0, NO_MERIT
    span, features = span_of(work, rules, node, shard), work.features
    if not rules.has_labels and has_one_target(work, span[0], span[1], rules.count_bits):
        return best
    first, totals = 0, pointer(work.totals, node * (rules.width + 1))
    while best == NO_MERIT and first < rules.n_features:  # Draw more only if none can split.
        n_tried = min(rules.n_tried, rules.n_features - first)
        for place in range(first, first + n_tried if rules.n_tried < rules.n_features else 0):
            draw_feature(work, rules, node, place)
        is_flagged = fill_tried(work, rules, span, pointer(features, first), n_tried, totals)
        for place in range(n_tried):
            start, feature = work.tried_starts[place], features[first + place]
            n_bins, order = work.tried_starts[place + 1] - start, order_of(work, rules, shard)
            cells = pointer(work.histograms, start * (rules.width + 1))
            if is_flagged:
                n_listed = list_flagged(pointer(work.occupied, start), n_bins, order)
            else:
                n_bins = work.bin_starts[feature + 1] - work.bin_starts[feature]
                n_listed = list_filled(cells, n_bins, rules.width, order)
            merit = scan(work, rules, shard, node, feature, cells, order, n_listed, True)
            if beats(merit, best):
                best = merit
                record(work, rules, shard, node, feature, n_listed, merit)
        first += n_tried
    put_back_features(work, first)
    return best
