"""Growing a tree of limited size on several threads, a batch of nodes at a time.

A tree is grown in steps, and each step has one task per shard of the rows. Thread 0 plans the
steps, and all threads claim tasks through an array of synchronisation flags. A thread that is
late does no harm, because the others take its tasks.

Every open node keeps a histogram of all features. After a split, only the smaller child's is
filled from the rows; the larger child's is the parent's minus that. Each task fills and searches
its share of the features. A large child is filled by rows instead: each task first sums the rows
of its shard, because histograms are then cheaper than rows to pass between cores.
"""

import math

from ensemble_core.runtime.arrays import Array
from ensemble_core.runtime.intrinsics import (
    atomic_add,
    atomic_load,
    atomic_max,
    int64,
    pointer,
    pointers,
    yield_core,
)
from ensemble_core.runtime.jit import inline, kernel, pasted, subroutine
from ensemble_core.trees.growing.fixed_point import start_rows
from ensemble_core.trees.growing.histograms import (
    Range,
    fill_common_bin,
    fill_histogram_block,
    list_filled_bins,
    next_feature_block,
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
from ensemble_core.trees.growing.partition import assign_leaves, partition_rows
from ensemble_core.trees.growing.scores import NO_SCORE, is_enough, most_direct_bins, score_directly
from ensemble_core.trees.growing.splits import bin_order, is_better, record_split, scan_feature
from ensemble_core.trees.growing.workspace import (
    N_BATCH,
    N_FREE,
    N_OPEN,
    N_PARTIALS,
    TreeParameters,
    Workspace,
    draw_feature,
    put_back_features,
    row_span,
)

# The kinds of step. START converts the rows and fills the root's histogram. Then, for each batch,
# PARTITION moves the rows to the children, FILL sums any large children by rows, and SEARCH
# completes and scans the histograms. ASSIGN records the leaf of each row.
START, PARTITION, FILL, SEARCH, ASSIGN, END = range(6)
N_STEP_KINDS = 8
# Positions in the synchronisation flags, each on a separate cache line. CURRENT_STEP holds
# `step_number * N_STEP_KINDS + kind`, N_DONE counts finished tasks, and from CLAIMS on each shard
# has the number of the last step in which its task was claimed.
LINE_WORDS = 8
CURRENT_STEP, N_DONE, CLAIMS = 0, LINE_WORDS, 2 * LINE_WORDS
EXIT_SIGNAL = (1 << 60) + END  # A value of CURRENT_STEP that tells the helper threads to exit.
ROOT = -1  # Stands in the batch for the root's parent.
SPINS_BEFORE_YIELD = 2_000  # After this many, a waiting thread offers its core to others.

NOT_DRAWN = math.inf  # Replaces the score of a feature that a node did not draw.


@kernel
def grow_by_level(
    arrays: Workspace, params: TreeParameters, sync_flags: Array, thread: int
) -> bool:
    """Work on one tree until it is finished. All threads call this with the same zeroed flags.

    On a cluster, thread 0 returns True whenever `pending_sums` must be added up across the
    workers. Calling it again resumes the tree.
    """
    work, sync = pointers(arrays), pointer(sync_flags, 0)
    step_number = resumed = 0 if thread else sync[CURRENT_STEP] // N_STEP_KINDS
    step = sync[CURRENT_STEP] % N_STEP_KINDS if resumed else END
    while True:
        if thread == 0:
            _wait_until(sync, N_DONE, step_number * params.n_shards)
            if params.is_distributed and step_number > resumed and step in (START, FILL):
                return True
            step_number, step = step_number + 1, _plan_next_step(work, params, step)
            atomic_max(sync, CURRENT_STEP, step_number * N_STEP_KINDS + step)
        else:
            step_number, step = divmod(
                _wait_until(sync, CURRENT_STEP, (step_number + 1) * N_STEP_KINDS), N_STEP_KINDS
            )
        if step == END:
            return False
        for offset in range(params.n_shards):  # Start with the shard that is in this cache.
            shard = (thread + offset) % params.n_shards
            if _claim(sync, CLAIMS + LINE_WORDS * shard, step_number):
                if step == SEARCH:
                    _search_batch(work, params, shard)
                elif step == ASSIGN:
                    assign_leaves(work, params, shard)
                elif step == PARTITION:
                    for index in range(work.counts[N_BATCH]):
                        partition_rows(work, params, work.batch[index], 2 * shard, -1)
                else:
                    if step == START:  # Until the first split, unused nodes hold shard totals.
                        totals = pointer(work.totals, shard * (params.width + 1))
                        start_rows(work, params, shard, totals)
                    _fill_by_rows(work, params, shard)
                atomic_add(sync, N_DONE, 1)


def pending_sums(work: Workspace, params: TreeParameters) -> list[Array]:
    """Return the histograms that the last step filled, as views with one row per shard."""
    n_channels, batch = params.width + 1, work.batch[: work.counts[N_BATCH]]
    partials = work.partials.reshape(-1, params.n_shards, work.bin_starts[-1] * n_channels)
    sums = list(partials[: len(batch)])
    if batch[0] == ROOT:
        sums.append(
            work.totals[: params.n_shards * n_channels].reshape(params.n_shards, n_channels)
        )
    return sums


@inline
def _claim(sync: Array, position: int, step_number: int) -> bool:
    # Reading first leaves the cache line shared, where every thread would take it in turn.
    is_free = atomic_load(sync, position) < step_number
    return is_free and atomic_max(sync, position, step_number) < step_number


@inline
def _wait_until(sync: Array, position: int, least: int) -> int:
    spins = 0
    while atomic_load(sync, position) < least:
        spins += 1
        if spins > SPINS_BEFORE_YIELD:
            yield_core()
    return atomic_load(sync, position)


@inline
def _free_slot(work: Workspace, node: int) -> None:
    work.free_slots[work.counts[N_FREE]] = work.slot[node]
    work.counts[N_FREE] += 1


@pasted
def _plan_next_step(work: Workspace, params: TreeParameters, finished: int) -> int:
    """Do the serial work that follows a step, and return the next step."""
    if finished == END:
        start_tree(work, params)
        work.slot[0], work.batch[0], work.smaller[0], work.counts[N_BATCH] = 0, ROOT, 0, 1
        _prepare_search(work, params, 0, params.n_rows)
        return START
    if finished == START:
        n_channels = params.width + 1
        for channel in range(n_channels, params.n_shards * n_channels):
            work.totals[channel % n_channels] += work.totals[channel]
    if finished in (START, FILL):
        return SEARCH
    if finished == PARTITION:
        return FILL if _assign_slots(work, params) else SEARCH
    if finished == ASSIGN:
        return END
    _open_nodes(work, params)
    _take_batch(work, params)
    if work.counts[N_BATCH]:
        return PARTITION
    number_leaves(work)
    return ASSIGN if params.wants_leaves else END


@inline
def _take_batch(work: Workspace, params: TreeParameters) -> None:
    """Split open nodes, and put in the batch those whose children must be searched."""
    counts = work.counts
    counts[N_BATCH] = 0
    while not counts[N_BATCH] and counts[N_OPEN] and has_room(work, params):
        stop = counts[N_OPEN]
        counts[N_OPEN] = max(0, stop - params.max_batch)
        for place in range(counts[N_OPEN], stop):
            node = work.open_nodes[place]
            if not split_node(work, params, node):
                _free_slot(work, node)
                continue
            work.batch[counts[N_BATCH]] = node
            counts[N_BATCH] += 1


@inline
def _assign_slots(work: Workspace, params: TreeParameters) -> bool:
    """Give each parent's histogram to its larger child, and a free one to its smaller.

    Return whether any is to be filled by rows.
    """
    is_any_by_rows = False
    for index in range(work.counts[N_BATCH]):
        parent = work.batch[index]
        left = int64(work.child[parent])
        sizes = _node_size(work, params, left), _node_size(work, params, left + 1)
        small = work.smaller[index] = left + (sizes[1] < sizes[0])
        work.counts[N_FREE] -= 1
        work.slot[small] = work.free_slots[work.counts[N_FREE]]
        work.slot[_sibling(small)] = work.slot[parent]
        is_any_by_rows |= _prepare_search(work, params, index, min(sizes[0], sizes[1]))
    return is_any_by_rows


@pasted
def _open_nodes(work: Workspace, params: TreeParameters) -> None:
    """Record the best split of each node that was just searched, and queue it if it gains."""
    for index in range(2 * work.counts[N_BATCH] - (work.batch[0] == ROOT)):
        small = work.smaller[index // 2]
        # Always take the left child first, because on a cluster "smaller" is by weight.
        entry = index ^ (small > 0 and small % 2 == 0)
        node = _sibling(small) if entry % 2 else small
        if not queue_split(work, params, node, _record_best_split(work, params, node, entry)):
            _free_slot(work, node)


@inline
def _sibling(node: int) -> int:
    return ((node - 1) ^ 1) + 1


@inline
def _node_size(work: Workspace, params: TreeParameters, node: int) -> int:
    """Return a node's number of rows. On a cluster only its weight is known, so return that."""
    if params.is_distributed:
        return int64(work.totals[(node + 1) * (params.width + 1) - 1])
    n_rows = 0
    for shard in range(params.n_shards):
        span = row_span(work, params, node, 2 * shard)
        n_rows += span[1] - span[0]
    return n_rows


@inline
def _histogram(work: Workspace, params: TreeParameters, store: Array, index: int) -> Array:
    return pointer(store, int64(index) * work.bin_starts[params.n_features] * (params.width + 1))


@subroutine
def _prepare_search(work: Workspace, params: TreeParameters, index: int, size: int) -> bool:
    """Draw the features for two siblings in the batch. Return whether to fill by rows."""
    small, n_features = work.smaller[index], params.n_features
    for side in range((2 if small else 1) if params.n_tried < n_features else 0):
        scores = pointer(work.feature_scores, (2 * index + side) * n_features)
        for feature in range(n_features):
            scores[feature] = NOT_DRAWN
        for place in range(params.n_tried):
            draw_feature(work, params, _sibling(small) if side else small, place)
            scores[work.features[place]] = NO_SCORE
        put_back_features(work, params.n_tried)
    is_by_rows = bool(size >= params.min_size_by_rows)
    n_taken = work.counts[N_PARTIALS] if index else 0
    work.partial[index], work.counts[N_PARTIALS] = (
        n_taken if is_by_rows else -1,
        n_taken + is_by_rows,
    )
    return is_by_rows


@inline
def _partial_histogram(work: Workspace, params: TreeParameters, index: int, shard: int) -> Array:
    return _histogram(work, params, work.partials, work.partial[index] * params.n_shards + shard)


@pasted
def _fill_by_rows(work: Workspace, params: TreeParameters, shard: int) -> None:
    """Add the rows of one shard to a partial histogram of each child that is filled by rows."""
    for index in range(work.counts[N_BATCH]):
        small, first = work.smaller[index], 0
        cells = _partial_histogram(work, params, index, shard)
        while work.partial[index] >= 0 and first < params.n_features:
            features = next_feature_block(work, params, first, params.n_features)
            fill_histogram_block(work, params, shard, small, (shard, shard + 1), features, cells)
            first = features[1]


@pasted
def _complete_histograms(
    work: Workspace, params: TreeParameters, task: int, index: int, features: Range
) -> None:
    """Fill a block of the smaller child's histogram, and subtract it to get the sibling's."""
    small, n_channels = work.smaller[index], params.width + 1
    cells = _histogram(work, params, work.histograms, work.slot[small])
    start, stop = (
        work.bin_starts[features[0]] * n_channels,
        work.bin_starts[features[1]] * n_channels,
    )
    if work.partial[index] >= 0:
        for shard in range(params.n_shards):
            partial = _partial_histogram(work, params, index, shard)
            for cell in range(start, stop):
                cells[cell] = partial[cell] + (cells[cell] if shard else 0)
    else:
        # A literal 0 has another type, for which numba would compile `fill_histogram_block` again.
        fill_histogram_block(
            work, params, task, small, (task * 0, params.n_shards), features, cells
        )
    if small:
        rest = _histogram(work, params, work.histograms, work.slot[_sibling(small)])
        for cell in range(start, stop):
            rest[cell] -= cells[cell]


@pasted
def _search_batch(work: Workspace, params: TreeParameters, task: int) -> None:
    """Complete the batch's histograms and scan them, for this task's share of the features."""
    for index in range(work.counts[N_BATCH]):
        # Keeping to one share keeps its cells in one core's cache, but uneven ones must rotate.
        share = (task + index * params.has_uneven_shares) % params.n_shards
        small, first = work.smaller[index], work.shares[share]
        while first < work.shares[share + 1]:
            features = next_feature_block(work, params, first, work.shares[share + 1])
            _complete_histograms(work, params, task, index, features)
            for side in range(2 if small else 1):
                scores = pointer(work.feature_scores, (2 * index + side) * params.n_features)
                node = _sibling(small) if side else small
                _scan_features(work, params, task, node, features, scores, False)
            first = features[1]


@inline
def _trim_empty_bins(work: Workspace, cells: Array, n_bins: int, width: int) -> tuple[Array, int]:
    """List the bins from the first that holds rows to the last. Empty bins between do no harm."""
    first, stop = 1, n_bins
    while first < stop and cells[(width + 1) * first + width] == 0:
        first += 1
    while first < stop and cells[(width + 1) * stop - 1] == 0:
        stop -= 1
    return pointer(work.all_bins, first), stop - first


@subroutine
def _scan_features(
    work: Workspace,
    params: TreeParameters,
    task: int,
    node: int,
    features: Range,
    scores: Array,
    records: bool,
) -> None:
    """Write the best score of each drawn feature. With `records`, also record its split."""
    n_channels, is_open, size = (
        params.width + 1,
        may_split(work, params, node),
        _node_size(work, params, node),
    )
    histogram = _histogram(work, params, work.histograms, work.slot[node])
    totals = pointer(work.totals, node * n_channels)
    direct_bins = 0 if records else most_direct_bins(params)
    for feature in range(features[0], features[1]):
        if scores[feature] == NOT_DRAWN:
            continue
        cells = pointer(histogram, work.bin_starts[feature] * n_channels)
        n_bins, scores[feature] = work.bin_starts[feature + 1] - work.bin_starts[feature], NO_SCORE
        if not (is_open and is_allowed(work, params, node, feature)):
            continue
        others = totals[params.width]
        if params.has_entries:
            others = fill_common_bin(params, cells, n_bins, work.common_bin[feature], totals)
        if not is_enough(params, others, 1):
            continue
        if n_bins <= direct_bins and not (cells[1] or work.is_category[feature]):
            scores[feature] = score_directly(params, cells, n_bins, totals)
            continue
        order = bin_order(work, params, task)
        has_gaps = size < n_bins or params.has_entries or (params.has_labels and params.width > 1)
        if records or has_gaps or work.is_category[feature]:
            n_listed = list_filled_bins(cells, n_bins, params.width, order)
        else:
            order, n_listed = _trim_empty_bins(work, cells, n_bins, params.width)
        scores[feature] = scan_feature(
            work, params, task, node, feature, cells, order, n_listed, False
        )
        if records:
            record_split(work, params, task, node, feature, n_listed, scores[feature])


@pasted
def _record_best_split(work: Workspace, params: TreeParameters, node: int, entry: int) -> float:
    """Scan the best feature of a node again to record its split, and return the score."""
    n_features, task = params.n_features, 0
    scores, best, chosen, n_drawn = pointer(work.feature_scores, entry * n_features), NO_SCORE, 0, 0
    for place in range(n_features):
        if params.n_tried < n_features:
            if place % params.n_tried == 0 and best != NO_SCORE:
                break
            draw_feature(work, params, node, place)
            n_drawn += 1
        feature = work.features[place]
        if scores[feature] <= best:
            continue
        if scores[feature] == NOT_DRAWN:  # None of those drawn at first can split the node.
            scores[feature] = NO_SCORE
            _scan_features(work, params, task, node, (feature, feature + 1), scores, False)
        if is_better(scores[feature], best):
            best, chosen = scores[feature], feature
    put_back_features(work, n_drawn)
    if best != NO_SCORE:
        _scan_features(work, params, task, node, (chosen, chosen + 1), scores, True)
    return best
