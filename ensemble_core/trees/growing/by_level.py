"""Growing a tree of limited size on several threads, a batch of nodes at a time.

A tree is a series of steps, each cut into one task per shard. The first thread plans the steps,
and all threads claim the tasks. A thread that is late or absent costs only time, because the
others take its tasks.

Filling and searching the histograms of a batch of nodes.

Every node keeps a histogram of all features. Only the smaller child's is filled; the larger
child's is what is then left of its parent's. Each task searches its own share of the features.
It also fills them, unless the child is large: then each task first sums its own shard's rows,
because sums cost less than rows to pass between cores.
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
from ensemble_core.trees.growing.histograms import (
    Range,
    block_from,
    fill_block,
    fill_common_bin,
    list_filled,
)
from ensemble_core.trees.growing.nodes import (
    has_room,
    may_split,
    number_leaves,
    offer,
    plant,
    split,
)
from ensemble_core.trees.growing.rows import assign_leaves, divide, span_of, start_rows
from ensemble_core.trees.growing.splits import NO_MERIT, beats, is_enough, order_of, record, scan
from ensemble_core.trees.growing.workspace import (
    N_BATCH,
    N_FREE,
    N_OPEN,
    N_PARTIALS,
    TreeParameters,
    Workspace,
    draw_feature,
    put_back_features,
)

START, DIVIDE, FILL, SEARCH, ASSIGN, END = range(6)  # Steps.
N_STEPS = 8
TURN, N_DONE, CLAIMS = 0, 8, 16  # Positions on the board, each on a cache line of its own.
DISMISSED = (1 << 60) + END  # A turn that sends every thread home.
ROOT = -1  # Stands in the batch for the root's parent.
PATIENCE = 2_000  # Spins before a waiting thread starts to offer its core to others.

NOT_DRAWN = math.inf  # In place of a merit.


@kernel
def grow_by_level(arrays: Workspace, rules: TreeParameters, board: Array, seat: int) -> bool:
    """Work on one tree until it is finished. Seat 0 leads; `board` starts as zeros.

    If the rules say so, the leader returns True whenever `new_sums` has some. Called again, it
    goes on from there.
    """
    work, posts = pointers(arrays), pointer(board, 0)
    turn = resumed = 0 if seat else posts[TURN] // N_STEPS
    step = posts[TURN] % N_STEPS if resumed else END
    while True:
        if seat == 0:
            _wait(posts, N_DONE, turn * rules.n_shards)
            if rules.pauses and turn > resumed and step in (START, FILL):
                return True
            turn, step = turn + 1, _plan(work, rules, step)
            atomic_max(posts, TURN, turn * N_STEPS + step)
        else:
            turn, step = divmod(_wait(posts, TURN, (turn + 1) * N_STEPS), N_STEPS)
        if step == END:
            return False
        for offset in range(rules.n_shards):  # Its own shard first: that is in its cache.
            shard = (seat + offset) % rules.n_shards
            if atomic_max(posts, CLAIMS + shard, turn) < turn:
                if step == SEARCH:
                    search(work, rules, shard)
                elif step == ASSIGN:
                    assign_leaves(work, rules, shard)
                elif step == DIVIDE:
                    for index in range(work.counts[N_BATCH]):
                        divide(work, rules, work.batch[index], 2 * shard, -1)
                else:
                    if step == START:  # Until the first split, later nodes lend their totals.
                        totals = pointer(work.totals, shard * (rules.width + 1))
                        start_rows(work, rules, shard, totals)
                    fill_by_rows(work, rules, shard)
                atomic_add(posts, N_DONE, 1)


def new_sums(work: Workspace, rules: TreeParameters) -> list[Array]:
    """Return what the last step summed: for each histogram, a view with a row per shard."""
    n_lanes, batch = rules.width + 1, work.batch[: work.counts[N_BATCH]]
    partials = work.partials.reshape(-1, rules.n_shards, work.bin_starts[-1] * n_lanes)
    sums = list(partials[: len(batch)])
    if batch[0] == ROOT:
        sums.append(work.totals[: rules.n_shards * n_lanes].reshape(rules.n_shards, n_lanes))
    return sums


@inline
def _wait(posts: Array, position: int, least: int) -> int:
    spins = 0
    while atomic_load(posts, position) < least:
        spins += 1
        if spins > PATIENCE:
            yield_core()
    return atomic_load(posts, position)


@inline
def _release(work: Workspace, node: int) -> None:
    work.free_slots[work.counts[N_FREE]] = work.slot[node]
    work.counts[N_FREE] += 1


@pasted
def _plan(work: Workspace, rules: TreeParameters, finished: int) -> int:
    """Do the serial work that follows a step, and return the next step."""
    if finished == END:
        plant(work)
        work.slot[0], work.batch[0], work.smaller[0], work.counts[N_BATCH] = 0, ROOT, 0, 1
        prepare_search(work, rules, 0, rules.n_rows)
        return START
    if finished == START:
        n_lanes = rules.width + 1
        for lane in range(n_lanes, rules.n_shards * n_lanes):
            work.totals[lane % n_lanes] += work.totals[lane]
    if finished in (START, FILL):
        return SEARCH
    if finished == DIVIDE:
        return FILL if _hand_on_slots(work, rules) else SEARCH
    if finished == ASSIGN:
        return END
    _open_nodes(work, rules)
    _take_batch(work, rules)
    if work.counts[N_BATCH]:
        return DIVIDE
    number_leaves(work)
    return ASSIGN if rules.wants_leaves else END


@inline
def _take_batch(work: Workspace, rules: TreeParameters) -> None:
    """Split open nodes, and put in the batch those whose children must be searched."""
    counts = work.counts
    counts[N_BATCH] = 0
    while not counts[N_BATCH] and counts[N_OPEN] and has_room(work, rules):
        stop = counts[N_OPEN]
        counts[N_OPEN] = max(0, stop - rules.max_batch)
        for place in range(counts[N_OPEN], stop):
            node = work.open_nodes[place]
            if not split(work, rules, node):
                _release(work, node)
                continue
            work.batch[counts[N_BATCH]] = node
            counts[N_BATCH] += 1


@inline
def _hand_on_slots(work: Workspace, rules: TreeParameters) -> bool:
    """Give each parent's histogram to its larger child, and a free one to its smaller.

    Return whether any is to be filled by rows.
    """
    is_any_by_rows = False
    for index in range(work.counts[N_BATCH]):
        parent = work.batch[index]
        left = int64(work.child[parent])
        sizes = size_of(work, rules, left), size_of(work, rules, left + 1)
        small = work.smaller[index] = left + (sizes[1] < sizes[0])
        work.counts[N_FREE] -= 1
        work.slot[small] = work.free_slots[work.counts[N_FREE]]
        work.slot[sibling(small)] = work.slot[parent]
        is_any_by_rows |= prepare_search(work, rules, index, min(sizes[0], sizes[1]))
    return is_any_by_rows


@pasted
def _open_nodes(work: Workspace, rules: TreeParameters) -> None:
    """Open each node just searched that has a split worth making."""
    for turn in range(2 * work.counts[N_BATCH] - (work.batch[0] == ROOT)):
        small = work.smaller[turn // 2]
        # Left before right: which is the smaller depends on where the rows live.
        entry = turn ^ (small > 0 and small % 2 == 0)
        node = sibling(small) if entry % 2 else small
        if not offer(work, rules, node, record_best(work, rules, node, entry)):
            _release(work, node)


@inline
def sibling(node: int) -> int:
    return ((node - 1) ^ 1) + 1


@inline
def size_of(work: Workspace, rules: TreeParameters, node: int) -> int:
    """Return a node's rows or, since other processes' rows are not known here, its weight."""
    if rules.pauses:
        return int64(work.totals[(node + 1) * (rules.width + 1) - 1])
    n_rows = 0
    for shard in range(rules.n_shards):
        span = span_of(work, rules, node, 2 * shard)
        n_rows += span[1] - span[0]
    return n_rows


@inline
def _histogram(work: Workspace, rules: TreeParameters, store: Array, index: int) -> Array:
    return pointer(store, int64(index) * work.bin_starts[rules.n_features] * (rules.width + 1))


@subroutine
def prepare_search(work: Workspace, rules: TreeParameters, index: int, size: int) -> bool:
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
def _partial(work: Workspace, rules: TreeParameters, index: int, shard: int) -> Array:
    return _histogram(work, rules, work.partials, work.partial[index] * rules.n_shards + shard)


@pasted
def fill_by_rows(work: Workspace, rules: TreeParameters, shard: int) -> None:
    """Sum the shard's rows of each smaller child that is large."""
    for index in range(work.counts[N_BATCH]):
        small, first = work.smaller[index], 0
        cells = _partial(work, rules, index, shard)
        while work.partial[index] >= 0 and first < rules.n_features:
            features = block_from(work, rules, first, rules.n_features)
            fill_block(work, rules, shard, small, (shard, shard + 1), features, cells)
            first = features[1]


@pasted
def _complete(
    work: Workspace, rules: TreeParameters, task: int, index: int, features: Range
) -> None:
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
def search(work: Workspace, rules: TreeParameters, task: int) -> None:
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
def _trimmed(work: Workspace, cells: Array, n_bins: int) -> tuple[Array, int]:
    """List the bins from the first that holds rows to the last. Gaps change no merit."""
    first, stop = 1, n_bins
    while first < stop and cells[2 * first + 1] == 0:
        first += 1
    while first < stop and cells[2 * stop - 1] == 0:
        stop -= 1
    return pointer(work.all_bins, first), stop - first


@subroutine
def _scan_features(
    work: Workspace,
    rules: TreeParameters,
    task: int,
    node: int,
    features: Range,
    merits: Array,
    records: bool,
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
def record_best(work: Workspace, rules: TreeParameters, node: int, entry: int) -> float:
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
