"""Growing a tree of limited size on several threads, a batch of nodes at a time.

A tree is a series of steps, each cut into one task per shard. The first thread plans the steps,
and all threads claim the tasks. A thread that is late or absent costs only time, because the
others take its tasks.
"""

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
from ensemble_core.runtime.jit import inline, kernel, pasted
from ensemble_core.trees.level_search import (
    fill_by_rows,
    prepare_search,
    record_best,
    search,
    sibling,
    size_of,
)
from ensemble_core.trees.nodes import has_room, number_leaves, offer, plant, split
from ensemble_core.trees.rows import assign_leaves, divide, start_rows
from ensemble_core.trees.workspace import (
    N_BATCH,
    N_FREE,
    N_OPEN,
    Rules,
    Work,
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


def new_sums(work: Work, rules: Rules) -> list[Array]:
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
def _release(work: Work, node: int) -> None:
    work.free_slots[work.counts[N_FREE]] = work.slot[node]
    work.counts[N_FREE] += 1


@pasted
def _plan(work: Work, rules: Rules, finished: int) -> int:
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
def _hand_on_slots(work: Work, rules: Rules) -> bool:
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
def _open_nodes(work: Work, rules: Rules) -> None:
    """Open each node just searched that has a split worth making."""
    for turn in range(2 * work.counts[N_BATCH] - (work.batch[0] == ROOT)):
        small = work.smaller[turn // 2]
        # Left before right: which is the smaller depends on where the rows live.
        entry = turn ^ (small > 0 and small % 2 == 0)
        node = sibling(small) if entry % 2 else small
        if not offer(work, rules, node, record_best(work, rules, node, entry)):
            _release(work, node)
