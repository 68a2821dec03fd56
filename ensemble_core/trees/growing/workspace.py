"""The parameters and arrays that the growing kernels share, and how they are sized.

A histogram has one cell for each bin. A cell is a few int64 sums, called channels: `width`
channels G, followed by one channel H. Each row adds the following to them.

| problem      | width     | G                      | H              |
|--------------|-----------|------------------------|----------------|
| gradients    | 1         | minus the gradient     | the Hessian    |
| targets      | 1         | weight times target    | the weight     |
| two classes  | 1         | weight times -1 or +1  | the weight     |
| more classes | n_classes | the weight, by class   | the weight     |
| vectors      | n_outputs | see `vector_leaves`    | the same       |

To suit SIMD, the width is rounded up to a multiple of four for classes, and to one less than a
multiple of four for vectors.

The sums are in fixed point. They are therefore exact, and neither the number of threads nor the
order of the rows can change a tree. If leaves need a minimum number of rows, the low bits of H
count the rows.
"""

from typing import NamedTuple, Self

import numpy as np

from ensemble_core.data.binning import DENSE, Bins
from ensemble_core.runtime.arrays import Array, aligned_empty
from ensemble_core.runtime.errors import InputError
from ensemble_core.runtime.intrinsics import (
    N_LANES,
    float_of,
    pointer,
)
from ensemble_core.runtime.jit import inline
from ensemble_core.runtime.threads import n_threads

SUM_BITS = 51  # Sums below 2**51 are exact as floats, and `as_float` can convert them.
TIE_TOLERANCE = 1e-12  # Scores this close, relatively, are equal, so rounding never decides.
TILE_BITS = 12
PACKED_TILE_ROWS = 2**TILE_BITS - 4  # Packed words are added up for this many rows at a time.
LOOKAHEAD = 24  # Rows between a prefetch and its use.
SQUARED, ERROR, ENTROPY, EXPONENTIAL = range(4)
CRITERIA = {"squared": SQUARED, "error": ERROR, "entropy": ENTROPY, "exponential": EXPONENTIAL}
N_NODES, N_OPEN, N_LEVELS, N_BATCH, N_FREE, N_PARTIALS, N_COUNTS = range(
    7
)  # In `Workspace.counts`.
NOT_PARTITIONED = 8  # In `Workspace.flags`: both children are leaves, so the rows were not moved.

MIN_TASK_WORK = 200_000  # The fewest cells to fill and bins to search that justify a thread.
MIN_PACKED_ROWS = 8_192  # With fewer rows, packing saves too little time to give up precision.
FEATURE_COST, LEVEL_COST = 100, 8  # Relative to searching one numeric bin. Levels need sorting.
FILL_COST = 4  # The cost of adding a row to a cell, relative to scanning one channel of a bin.
BLOCK_CELLS = 16_384
PACKED_VECTOR_WIDTHS = 3, 7  # Wider vectors are never packed.
CACHE_LINE = 64
BATCH_BYTES = 8 << 20
MAX_HISTOGRAM_BYTES = 1 << 30

EXTRA_CELLS = 4  # Before the running sums: the missing rows' channels, zeros, and two for scratch.
ORDER_HEAD = 8  # Before the list of bins: the range of cuts scanned in each direction.

SORT_SPACE = 256  # The radix sort needs this much room, plus twice the number of keys.


class TreeParameters(NamedTuple):
    """The constants of one tree. Penalties are in fixed-point units."""

    n_rows: int
    n_features: int
    has_entries: bool  # Whether histograms are filled from `Entries` instead of from all cells.
    is_sparse: bool  # Whether the table is stored only as `Entries`.
    has_byte_bins: bool  # Whether `Workspace.by_column` has a byte for every cell.
    n_shards: int
    has_uneven_shares: bool  # Whether one task's features take much longer to search.
    width: int
    scratch_bins: int  # Room for any one feature's bins, and a gap between threads.
    block_bins: int  # How many bins are filled at a time, so that they stay in cache.
    max_nodes: int
    max_levels: int  # Room in `Workspace.set_levels`.
    max_batch: int
    min_size_by_rows: int  # The size from which a histogram is filled by rows, not by features.
    max_depth: int
    best_first: bool
    n_tried: int  # Features drawn at each node.
    random_cuts: bool
    monotonic: bool
    criterion: int
    has_labels: bool
    has_vectors: bool  # Whether the leaves have several outputs, each with a gradient or target.
    limits_features: bool  # Whether a path may have any `branch_words` features, or those of a set.
    branch_words: int  # The size of a node's entry in `Workspace.branches`; 0 if it has none.
    needs_gain: bool  # If not, an impure node is split even for no gain, as XOR requires.
    wants_leaves: bool
    is_distributed: bool  # If so, the kernel returns after each step that fills histograms.
    count_bits: int  # The low bits of H that count rows.
    packed_bits: int  # The low bits of a packed word, which hold H; 0 if channels are not packed.
    min_rows: int
    seed: int
    g_scale: float
    h_scale: float
    min_weight: int
    l1: float
    l2: float
    min_gain: float
    level_cost: float  # The gain that one more category level yields by chance.
    level_smoothing: float


class Workspace(NamedTuple):
    """The arrays of one grower. Kernels see them all as flat pointers."""

    # The data.
    by_row: Array
    by_column: Array  # By node, it is empty unless the rows' leaves are wanted.
    bin_starts: Array
    common_bin: Array  # This and the next five are the `Entries`.
    row_starts: Array
    entry_cells: Array
    column_starts: Array
    entry_rows: Array
    entry_bins: Array
    is_category: Array
    direction: Array  # (n_features,) of monotonic constraints: -1, 0 or +1.
    feature_sets: Array  # (n_features, branch_words): a bit for each interaction set that has it.
    # Per row.
    pairs: Array  # (n_rows, 2): G, or the class if there are more than two; H. Or a whole cell.
    words: Array  # G and H packed into one word; see `fixed_point`.
    rows: Array  # Row numbers by shard and then by node; nodes of odd depth use a second half.
    leaves: Array
    dense_column: Array  # One column of a sparse table, for the rows being partitioned.
    is_in_node: Array  # Flags the rows being summed from a sparse table.
    # Per node. The first three are as in `Tree`.
    feature: Array
    child: Array
    flags: Array
    cut: Array  # The last bin that goes left; for categories, the start in `set_levels`.
    set_size: Array
    depth: Array
    path: Array  # A hash of the path from the root, which seeds the node's random draws.
    gain: Array
    totals: Array  # (max_nodes, width + 1)
    left_totals: Array  # The same for the left child, from choosing the split until making it.
    bounds: Array  # (max_nodes, 2) on the value, from monotonic constraints.
    branches: Array  # (max_nodes, branch_words); see `interactions`.
    spans: Array  # (max_nodes, 2 * n_shards, 2) ranges in `rows`; see `row_span`.
    slot: Array  # The index of the node's histogram in `histograms`.
    # Per tree.
    counts: Array  # Indexed by N_NODES, N_OPEN and so on.
    open_nodes: Array  # The nodes whose split has been chosen but not yet made.
    batch: Array  # The nodes being split in this step.
    smaller: Array  # For each of them, the child whose histogram is filled.
    partial: Array  # That child's index in `partials` if it is filled by rows, or else -1.
    set_levels: Array
    histograms: Array
    partials: Array  # One histogram per shard for each child that is filled by rows.
    shares: Array  # The first feature that each shard's thread searches.
    free_slots: Array
    feature_scores: Array  # (2 * max_batch, n_features)
    features: Array  # A permutation, whose head is the features being tried.
    tried_starts: Array  # Where each tried feature's cells start, when growing by node.
    occupied: Array  # Flags which of those cells hold rows.
    all_bins: Array  # 0, 1, 2... in place of a list of bins.
    # Scratch per shard.
    packed_cells: Array
    order: Array
    channels: Array
    running: Array
    scores: Array
    sort_space: Array
    is_left: Array
    lanes: Array


@inline
def as_float(channel: int) -> float:
    """Convert a sum to a float exactly. Unlike float(), this vectorises on every processor."""
    return float_of(channel + 0x4338000000000000) - 1.5 * 2.0**52


@inline
def draw(work: Workspace, params: TreeParameters, node: int, index: int, n_choices: int) -> int:
    """Return a random integer below `n_choices`, determined by the seed, node and index alone."""
    state, path = params.seed, work.path[node]
    for word in (path, index, path):
        state = ((state ^ (state >> 15) ^ word) * 0x2C1B3C6D + 0x297A2D39) & 0xFFFFFFFF
    return ((state ^ (state >> 13)) * 0x45D9F3B & 0xFFFFFFFF) * n_choices >> 32


@inline
def draw_feature(work: Workspace, params: TreeParameters, node: int, place: int) -> None:
    """Move a feature that the node has not drawn yet to this place in `work.features`."""
    features, pick = (
        work.features,
        place + draw(work, params, node, place, params.n_features - place),
    )
    features[pick], features[place] = features[place], features[pick]


@inline
def put_back_features(work: Workspace, n_drawn: int) -> None:
    """Undo a node's draws, so that a tree does not depend on the order of its nodes."""
    for place in range(n_drawn):
        feature = work.features[place]
        if feature >= n_drawn:
            work.features[feature] = feature
        work.features[place] = place


class GrowerPlan(NamedTuple):
    """Which kernel grows the trees, and the sizes of its arrays.

    Only `n_shards` and `min_size_by_rows` may depend on the number of threads.
    """

    by_level: bool
    may_pack: bool
    width: int
    n_tried: int
    n_shards: int
    scratch_bins: int
    block_bins: int
    max_nodes: int
    max_levels: int
    max_batch: int
    n_slots: int
    min_size_by_rows: int

    @property
    def has_vectors(self) -> bool:
        return self.width % 4 == 3

    @classmethod
    def make(
        cls, bins: Bins, width: int, max_depth: int | None, max_leaves: int | None, n_tried: int
    ) -> Self:
        n_local_rows, n_features = len(bins.by_row), len(bins.bin_edges)
        n_rows = bins.backend.total_rows(n_local_rows)
        depth = min(max_depth or n_rows, n_rows)
        n_leaves = int(min(max_leaves or n_rows, 2 ** min(depth, 32), n_rows))
        n_bins, sizes = int(bins.starts[-1]), np.diff(bins.starts)
        histogram_bytes = 8 * n_bins * (width + 1)
        max_batch = 1 if max_leaves else max(1, min(BATCH_BYTES // histogram_bytes, n_leaves // 2))
        # Nodes at the greatest depth need no histogram.
        max_open = min(n_leaves, 2 ** min(depth - 1, 32))
        n_slots = int(max_open if max_leaves else min(max_open, 2 * max_batch * depth)) + 1
        # Growing by level scans every bin at every node, but subtracting histograms saves more
        # than half of the filling. It wins if nodes are large and try most of the features.
        by_level = (
            5 * n_tried >= n_features
            and n_leaves < n_rows
            and n_leaves * n_bins * (width + 1)
            <= FILL_COST * n_rows * n_features * n_leaves.bit_length()
            and n_slots * histogram_bytes <= MAX_HISTOGRAM_BYTES
        )
        may_pack = by_level and width in (1, *PACKED_VECTOR_WIDTHS) and n_rows >= MIN_PACKED_ROWS
        if bins.backend.is_distributed:  # Node by node, the workers would do little but wait.
            by_level = True
            if n_slots * histogram_bytes > MAX_HISTOGRAM_BYTES:
                raise InputError(
                    "On a cluster a tree's histograms must fit in memory, and these would take "
                    f"{n_slots * histogram_bytes / 2**30:,.0f} GiB. Lower max_depth or max_bins."
                )
        max_shards = min(
            (n_local_rows * n_features + n_leaves * n_bins) // MIN_TASK_WORK, n_local_rows
        )
        n_shards = max(1, min(n_threads(), max_shards)) if by_level else 1
        max_column_levels = int(sizes[bins.is_category].max(initial=0))
        return cls(
            by_level=by_level,
            may_pack=may_pack,
            width=width,
            n_tried=int(n_tried),
            n_shards=n_shards,
            scratch_bins=int(sizes.max()) + CACHE_LINE,
            block_bins=BLOCK_CELLS * (2 if width in PACKED_VECTOR_WIDTHS else 1) // (width + 1),
            max_nodes=2 * n_leaves - 1,
            max_levels=min(
                2 * n_leaves * max_column_levels, 32 * n_rows + max_column_levels, 2**31 - 1
            ),
            max_batch=max_batch,
            n_slots=n_slots,
            min_size_by_rows=_min_size_by_rows(bins, width, n_shards),
        )


def _min_size_by_rows(bins: Bins, width: int, n_shards: int) -> int:
    """Return the smallest node that threads should share out by rows.

    Below this size, merging their histograms costs too much, and they share out the features.
    """
    if bins.backend.is_distributed:
        return 0
    if n_shards == 1:
        return len(bins.by_row) + 1
    return 1 + int(bins.starts[-1]) * (width + 1) // (16 if len(bins.entries.common) else 2)


def split_features_among_tasks(bins: Bins, n_tasks: int) -> tuple[Array, bool]:
    """Return the first feature that each task searches, and whether the shares are uneven."""
    costs = np.diff(bins.starts) * np.where(bins.is_category, LEVEL_COST, 1) + FEATURE_COST
    running = np.append(0, np.cumsum(costs))
    even = np.arange(n_tasks + 1) * running[-1] / n_tasks
    shares = np.searchsorted(running[1:] - costs / 2, even)
    return shares, bool(np.diff(running[shares]).max() > 1.3 * even[1])


def allocate_workspace(
    bins: Bins, plan: GrowerPlan, shares: Array, monotonic: tuple[int, ...], feature_sets: Array
) -> Workspace:
    """Allocate for the largest possible tree. Pages that are never touched cost no memory."""
    n_rows, n_features = len(bins.by_row), len(bins.bin_edges)
    n_nodes, n_channels, n_shards = plan.max_nodes, plan.width + 1, plan.n_shards
    n_bins = int(bins.starts[-1])
    widest = np.sort(np.diff(bins.starts))[-plan.n_tried :]
    n_tried_bins = 0 if plan.by_level else int((widest + 63).sum())
    if plan.by_level:
        histograms = aligned_empty(plan.n_slots * n_bins * n_channels, np.int64)
    else:
        histograms = aligned_empty(n_tried_bins * n_channels, np.int64)
        histograms[:] = 0
    n_partials = min(
        plan.max_batch, n_rows // plan.min_size_by_rows if plan.min_size_by_rows else plan.max_batch
    )
    is_sparse = not bins.by_row.shape[1]
    entries = bins.entries if plan.by_level or is_sparse else DENSE
    n_words = plan.may_pack * n_channels // 2
    packed_cells = aligned_empty(
        n_words * n_shards * (plan.block_bins + plan.scratch_bins), np.int64
    )
    packed_cells[:] = 0
    return Workspace(
        by_row=bins.by_row,
        by_column=bins.by_column if plan.by_level else bins.by_row[:0],
        bin_starts=bins.starts,
        common_bin=entries.common,
        row_starts=entries.row_starts,
        entry_cells=entries.cells,
        column_starts=entries.column_starts,
        entry_rows=entries.rows,
        entry_bins=entries.bins,
        is_category=bins.is_category.view(np.uint8),
        direction=np.array(monotonic or [0] * n_features, np.int64),
        feature_sets=feature_sets,
        pairs=bins.backend.empty((n_rows, n_channels if plan.has_vectors else 2), np.int64),
        words=bins.backend.empty(n_rows * (plan.may_pack and not plan.has_vectors), np.int64),
        rows=bins.backend.empty(2 * n_rows + LOOKAHEAD, np.int32),
        dense_column=np.empty(n_rows * is_sparse, bins.by_row.dtype),
        is_in_node=np.zeros(n_rows * is_sparse, np.uint8),
        leaves=np.empty(0, np.uint16 if n_nodes < 2**17 else np.int32),
        feature=np.empty(n_nodes, np.int32),
        child=np.empty(n_nodes, np.int32),
        flags=np.empty(n_nodes, np.uint8),
        cut=np.empty(n_nodes, np.int32),
        set_size=np.empty(n_nodes, np.int32),
        depth=np.empty(n_nodes, np.int32),
        path=np.empty(n_nodes, np.int64),
        gain=np.empty(n_nodes),
        totals=np.empty(max(n_nodes, n_shards) * n_channels, np.int64),
        left_totals=np.empty(n_nodes * n_channels, np.int64),
        bounds=np.empty(2 * n_nodes),
        branches=np.empty(n_nodes * feature_sets.shape[1], np.int64),
        spans=np.empty(4 * n_nodes * n_shards, np.int64),
        slot=np.empty(n_nodes if plan.by_level else 0, np.int32),
        counts=np.zeros(N_COUNTS, np.int64),
        open_nodes=np.empty(n_nodes // 2 + 1, np.int64),
        batch=np.empty(plan.max_batch, np.int64),
        smaller=np.empty(plan.max_batch, np.int64),
        partial=np.empty(plan.max_batch, np.int64),
        set_levels=np.empty(plan.max_levels, np.int32),
        histograms=histograms,
        partials=aligned_empty(n_partials * n_shards * n_bins * n_channels, np.int64),
        shares=shares,
        free_slots=np.empty(plan.n_slots if plan.by_level else 0, np.int64),
        feature_scores=np.zeros(2 * plan.max_batch * n_features),
        features=np.arange(n_features),
        tried_starts=np.empty(plan.n_tried + 1, np.int64),
        occupied=np.zeros(n_tried_bins, np.uint8),
        all_bins=np.arange(plan.scratch_bins),
        packed_cells=packed_cells,
        order=np.empty(n_shards * (plan.scratch_bins + ORDER_HEAD), np.int64),
        channels=np.empty(n_shards * (n_channels + ORDER_HEAD), np.int64),
        running=np.zeros(n_shards * (plan.scratch_bins + EXTRA_CELLS) * n_channels, np.int64),
        scores=np.empty(2 * n_shards * plan.scratch_bins),
        sort_space=np.empty(n_shards * (2 * plan.scratch_bins + SORT_SPACE), np.int64),
        lanes=aligned_empty(n_shards * N_LANES, np.uint8),
        is_left=np.zeros(n_shards * plan.scratch_bins, np.uint8),
    )


@inline
def row_span(work: Workspace, params: TreeParameters, node: int, part: int) -> Array:
    """Return the start and stop of a node's rows in one part of `work.rows`.

    Shard s has two parts: 2s has its rows of positive weight, and 2s + 1 those of weight 0.
    """
    return pointer(work.spans, 2 * (node * 2 * params.n_shards + part))


@inline
def shard_rows(params: TreeParameters, shard: int) -> tuple[int, int]:
    return shard * params.n_rows // params.n_shards, (shard + 1) * params.n_rows // params.n_shards
