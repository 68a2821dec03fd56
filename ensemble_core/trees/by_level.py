"""Growing a tree of limited size on several threads, a batch of nodes at a time.

Every node keeps a histogram of all features. Only the smaller child's is filled; the larger
child's is what is then left of its parent's. A tree is a series of steps, each cut into one
task per shard. The first thread plans the steps, and all threads claim the tasks. A thread
that is late or absent costs only time, because the others take its tasks.
"""

from ensemble_core.runtime.arrays import Array
from ensemble_core.runtime.intrinsics import (
    atomic_add,
    atomic_load,
    atomic_max,
    int64,
    pointer,
    pointers,
    prefetch,
    yield_core,
)
from ensemble_core.runtime.jit import inline, kernel, subroutine
from ensemble_core.trees.histograms import fill_all, fill_common_bin, list_filled
from ensemble_core.trees.merits import NO_MERIT
from ensemble_core.trees.nodes import has_room, may_split, number_leaves, offer, plant, split
from ensemble_core.trees.rows import assign_leaves, divide, span_of, start_rows
from ensemble_core.trees.splits import beats, order_of, record, scan
from ensemble_core.trees.workspace import (
    N_BATCH,
    N_FREE,
    N_OPEN,
    Rules,
    Work,
    draw_feature,
    put_back_features,
)

START, DIVIDE, FILL, SEARCH, ASSIGN, END = range(6)  # Steps.
N_STEPS = 8
TURN, N_DONE, CLAIMS = 0, 8, 16  # Positions on the board, each on a cache line of its own.
DISMISSED = (1 << 60) + END  # A turn that sends every thread home.
ROOT = -1  # Stands in the batch for the root's parent.
PATIENCE = 2_000  # Spins before a waiting thread starts to offer its core to others.


@kernel
def grow_by_level(arrays: Work, rules: Rules, board: Array, seat: int) -> bool:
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
                    _search(work, rules, shard)
                elif step == ASSIGN:
                    assign_leaves(work, rules, shard)
                elif step == DIVIDE:
                    for index in range(work.counts[N_BATCH]):
                        divide(work, rules, work.batch[index], 2 * shard, -1)
                else:
                    _fill(work, rules, shard)
                atomic_add(posts, N_DONE, 1)


def new_sums(work: Work, rules: Rules) -> list[Array]:
    """Return what the last step summed: for each histogram, a view with a row per shard."""
    n_lanes, batch = rules.width + 1, work.batch[: work.counts[N_BATCH]]
    n_cells = work.bin_starts[-1] * n_lanes
    if rules.n_shards > 1:
        partials = work.partials.reshape(rules.n_shards, rules.max_batch, n_cells)
        sums = [partials[:, index] for index in range(len(batch))]
    else:
        slots = work.histograms.reshape(-1, 1, n_cells)
        sums = [slots[work.slot[node]] for node in work.smaller[: len(batch)]]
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
def _histogram(work: Work, rules: Rules, store: Array, index: int) -> Array:
    return pointer(store, index * work.bin_starts[rules.n_features] * (rules.width + 1))


@inline
def _size(work: Work, rules: Rules, node: int) -> int:
    """Return a node's rows or, since other processes' rows are not known here, its weight."""
    if rules.pauses:
        return int64(work.totals[(node + 1) * (rules.width + 1) - 1])
    n_rows = 0
    for shard in range(rules.n_shards):
        span = span_of(work, rules, node, 2 * shard)
        n_rows += span[1] - span[0]
    return n_rows


@inline
def _sibling(node: int) -> int:
    return ((node - 1) ^ 1) + 1


@inline
def _release(work: Work, node: int) -> None:
    work.free_slots[work.counts[N_FREE]] = work.slot[node]
    work.counts[N_FREE] += 1


@inline
def _plan(work: Work, rules: Rules, finished: int) -> int:
    """Do the serial work that follows a step, and return the next step."""
    if finished == END:
        plant(work)
        work.slot[0], work.batch[0], work.smaller[0], work.counts[N_BATCH] = 0, ROOT, 0, 1
        return START
    if finished == START:
        n_lanes = rules.width + 1
        for lane in range(n_lanes, rules.n_shards * n_lanes):
            work.totals[lane % n_lanes] += work.totals[lane]
    if finished in (START, FILL):
        return SEARCH
    if finished == DIVIDE:
        _hand_on_slots(work, rules)
        return FILL
    if finished == ASSIGN:
        return END
    _choose_splits(work, rules)
    _take_batch(work, rules)
    if work.counts[N_BATCH]:
        return DIVIDE
    number_leaves(work)
    return ASSIGN if rules.wants_leaves else END


@inline
def _take_batch(work: Work, rules: Rules) -> None:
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
def _hand_on_slots(work: Work, rules: Rules) -> None:
    """Give each parent's histogram to its larger child, and a free one to its smaller."""
    for index in range(work.counts[N_BATCH]):
        parent = work.batch[index]
        left = int64(work.child[parent])
        small = work.smaller[index] = left + (
            _size(work, rules, left + 1) < _size(work, rules, left)
        )
        work.counts[N_FREE] -= 1
        work.slot[small] = work.free_slots[work.counts[N_FREE]]
        work.slot[_sibling(small)] = work.slot[parent]


@inline
def _fill(work: Work, rules: Rules, shard: int) -> None:
    """Sum the shard's rows of each smaller child."""
    if work.batch[0] == ROOT:  # Until the first split, the nodes after the root lend their totals.
        start_rows(work, rules, shard, pointer(work.totals, shard * (rules.width + 1)))
    for index in range(work.counts[N_BATCH]):
        small = work.smaller[index]
        cells = _histogram(work, rules, work.histograms, int64(work.slot[small]))
        if rules.n_shards > 1:
            cells = _histogram(work, rules, work.partials, shard * rules.max_batch + index)
        fill_all(work, rules, span_of(work, rules, small, 2 * shard), cells, small == 0)


@inline
def _search(work: Work, rules: Rules, shard: int) -> None:
    """Complete the batch's histograms and scan them, for this task's share of the features."""
    n_features, n_lanes = rules.n_features, rules.width + 1
    for index in range(work.counts[N_BATCH]):
        small = work.smaller[index]
        cells = _histogram(work, rules, work.histograms, int64(work.slot[small]))
        for feature in range(work.shares[shard], work.shares[shard + 1]):
            start, stop = work.bin_starts[feature] * n_lanes, work.bin_starts[feature + 1] * n_lanes
            merged = _histogram(work, rules, work.partials, index)
            for other in range(1, rules.n_shards):
                partial = _histogram(work, rules, work.partials, other * rules.max_batch + index)
                for cell in range(start, stop):
                    cells[cell] = merged[cell] + partial[cell]
                merged = cells
            if rules.is_sparse:
                own, totals = pointer(cells, start), pointer(work.totals, small * n_lanes)
                n_bins = work.bin_starts[feature + 1] - work.bin_starts[feature]
                fill_common_bin(own, n_bins, work.common_bin[feature], totals, rules.width)
            if small:
                rest = _histogram(work, rules, work.histograms, int64(work.slot[_sibling(small)]))
                for cell in range(start, stop):
                    rest[cell] -= cells[cell]
            for side in range(2 if small else 1):
                _fetch_partials(work, rules, index, stop + side * (stop - start) // 2, stop - start)
                node = _sibling(small) if side else small
                merit = _scan_feature(work, rules, shard, node, feature, False)
                work.feature_merits[(2 * index + side) * n_features + feature] = merit


@inline
def _fetch_partials(work: Work, rules: Rules, index: int, start: int, n_cells: int) -> None:
    """Have half of the next feature's cells come from other cores while this one is scanned."""
    for shard in range(rules.n_shards if rules.n_shards > 1 else 0):
        partial = _histogram(work, rules, work.partials, shard * rules.max_batch + index)
        for cell in range(start, start + n_cells // 2, 8):
            prefetch(partial, cell)


@subroutine
def _scan_feature(
    work: Work, rules: Rules, shard: int, node: int, feature: int, is_chosen: bool
) -> float:
    if not may_split(work, rules, node):
        return NO_MERIT
    start, stop = work.bin_starts[feature], work.bin_starts[feature + 1]
    histogram = _histogram(work, rules, work.histograms, int64(work.slot[node]))
    cells = pointer(histogram, start * (rules.width + 1))
    n_listed = list_filled(cells, stop - start, rules.width, order_of(work, rules, shard))
    merit = scan(work, rules, shard, node, feature, cells, n_listed, False)
    if is_chosen:
        record(work, rules, shard, node, feature, n_listed, merit)
    return merit


@inline
def _choose_splits(work: Work, rules: Rules) -> None:
    """Open each node just searched with its best feature, which is scanned again to record it."""
    n_features, features = rules.n_features, work.features
    for turn in range(2 * work.counts[N_BATCH] - (work.batch[0] == ROOT)):
        small = work.smaller[turn // 2]
        # Left before right: which is the smaller depends on where the rows live.
        entry = turn ^ (small > 0 and small % 2 == 0)
        node = _sibling(small) if entry % 2 else small
        merits, best, chosen = pointer(work.feature_merits, entry * n_features), NO_MERIT, 0
        for place in range(n_features):
            if rules.n_tried < n_features:
                if place % rules.n_tried == 0 and best != NO_MERIT:
                    break
                draw_feature(work, rules, node, place)
            if beats(merits[features[place]], best):
                best, chosen = merits[features[place]], features[place]
        put_back_features(work, n_features)
        if best != NO_MERIT:
            _scan_feature(work, rules, 0, node, chosen, True)
        if not offer(work, rules, node, best):
            _release(work, node)
