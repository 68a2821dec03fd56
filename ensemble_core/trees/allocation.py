"""Choosing how a tree is grown, and setting aside the memory for it."""

from typing import NamedTuple, Self

import numpy as np

from ensemble_core.data.binning import Bins
from ensemble_core.data.entries import DENSE
from ensemble_core.runtime.arrays import Array, aligned
from ensemble_core.runtime.errors import InputError
from ensemble_core.runtime.threads import n_threads
from ensemble_core.trees.categories import SORT_SPACE
from ensemble_core.trees.splits import EXTRA_CELLS, ORDER_HEAD
from ensemble_core.trees.workspace import LOOKAHEAD, N_COUNTS, Work

MIN_TASK_WORK = 100_000  # Cells filled and bins searched. Below this, a thread does not pay.
MIN_PACKED_ROWS = 8_192  # With fewer, filling is too small a part of the time to give up digits.
FEATURE_COST, LEVEL_COST = 100, 8  # In numeric bins searched. Levels have to be sorted.
FILL_COST = 4  # What adding a row to a cell node by node costs, in lanes that are swept by level.
BLOCK_CELLS = 16_384
CACHE_LINE = 64
BATCH_BYTES = 8 << 20
MAX_HISTOGRAM_BYTES = 1 << 30


class Plan(NamedTuple):
    """The sizes of a grower. Nothing but `n_shards` may depend on the number of threads."""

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
    least_by_rows: int

    @classmethod
    def make(
        cls, bins: Bins, width: int, max_depth: int | None, max_leaves: int | None, n_tried: int
    ) -> Self:
        n_here, n_features = len(bins.by_row), len(bins.marks)
        n_rows = bins.home.count(n_here)
        depth = min(max_depth or n_rows, n_rows)
        n_leaves = int(min(max_leaves or n_rows, 2 ** min(depth, 32), n_rows))
        n_bins, sizes = int(bins.starts[-1]), np.diff(bins.starts)
        histogram_bytes = 8 * n_bins * (width + 1)
        max_batch = 1 if max_leaves else max(1, min(BATCH_BYTES // histogram_bytes, n_leaves // 2))
        # Nodes at the greatest depth need no histogram.
        most_open = min(n_leaves, 2 ** min(depth - 1, 32))
        n_slots = int(most_open if max_leaves else min(most_open, 2 * max_batch * depth)) + 1
        # By level, every node sweeps every bin, but subtraction saves over half of the filling.
        by_level = (
            5 * n_tried >= n_features
            and n_leaves < n_rows
            and n_leaves * n_bins * (width + 1)
            <= FILL_COST * n_rows * n_features * n_leaves.bit_length()
            and n_slots * histogram_bytes <= MAX_HISTOGRAM_BYTES
        )
        may_pack = by_level and width == 1 and n_rows >= MIN_PACKED_ROWS
        if bins.home.is_shared:  # Node by node, the workers would do little but wait.
            by_level = True
            if n_slots * histogram_bytes > MAX_HISTOGRAM_BYTES:
                raise InputError(
                    "On a cluster a tree's histograms must fit in memory, and these would take "
                    f"{n_slots * histogram_bytes / 2**30:,.0f} GiB. Lower max_depth or max_bins."
                )
        most_shards = min((n_here * n_features + n_leaves * n_bins) // MIN_TASK_WORK, n_here)
        n_shards = max(1, min(n_threads(), most_shards)) if by_level else 1
        most_levels = int(sizes[bins.is_category].max(initial=0))
        return cls(
            by_level=by_level,
            may_pack=may_pack,
            width=width,
            n_tried=int(n_tried),
            n_shards=n_shards,
            scratch_bins=int(sizes.max()) + CACHE_LINE,
            block_bins=BLOCK_CELLS // (width + 1),
            max_nodes=2 * n_leaves - 1,
            max_levels=min(2 * n_leaves * most_levels, 32 * n_rows + most_levels, 2**31 - 1),
            max_batch=max_batch,
            n_slots=n_slots,
            least_by_rows=_least_by_rows(bins, width, n_shards),
        )


def _least_by_rows(bins: Bins, width: int, n_shards: int) -> int:
    """Return the size of node from which its sums cost less than its rows to pass on."""
    if bins.home.is_shared:
        return 0
    if n_shards == 1:
        return len(bins.by_row) + 1
    return 1 + int(bins.starts[-1]) * (width + 1) // (16 if len(bins.entries.common) else 2)


def share_out(bins: Bins, n_tasks: int) -> tuple[Array, bool]:
    """Return the first feature that each task searches, and whether one has much more to do."""
    costs = np.diff(bins.starts) * np.where(bins.is_category, LEVEL_COST, 1) + FEATURE_COST
    running = np.append(0, np.cumsum(costs))
    even = np.arange(n_tasks + 1) * running[-1] / n_tasks
    shares = np.searchsorted(running[1:] - costs / 2, even)
    return shares, bool(np.diff(running[shares]).max() > 1.3 * even[1])


def allocate(bins: Bins, plan: Plan, shares: Array, monotonic: tuple[int, ...]) -> Work:
    """Return a grower's arrays. Pages that a tree does not reach are never touched."""
    n_rows, n_features = len(bins.by_row), len(bins.marks)
    n_nodes, n_lanes, n_shards = plan.max_nodes, plan.width + 1, plan.n_shards
    n_bins = int(bins.starts[-1])
    widest = np.sort(np.diff(bins.starts))[-plan.n_tried :]
    n_tried_bins = 0 if plan.by_level else int((widest + 63).sum())
    if plan.by_level:
        histograms = aligned(plan.n_slots * n_bins * n_lanes, np.int64)
    else:
        histograms = np.zeros(n_tried_bins * n_lanes, np.int64)
    n_partials = min(
        plan.max_batch, n_rows // plan.least_by_rows if plan.least_by_rows else plan.max_batch
    )
    is_sparse = not bins.by_row.shape[1]
    entries = bins.entries if plan.by_level or is_sparse else DENSE
    return Work(
        by_row=bins.by_row,
        by_column=bins.by_column,
        bin_starts=bins.starts,
        common_bin=entries.common,
        row_starts=entries.row_starts,
        entry_cells=entries.cells,
        column_starts=entries.column_starts,
        entry_rows=entries.rows,
        entry_bins=entries.bins,
        is_category=bins.is_category.view(np.uint8),
        direction=np.array(monotonic or [0] * n_features, np.int64),
        pairs=bins.home.empty((n_rows, 2), np.int64),
        words=bins.home.empty(n_rows * plan.may_pack, np.int64),
        rows=bins.home.empty(2 * n_rows + LOOKAHEAD, np.int32),
        spread_bins=np.empty(n_rows * is_sparse, bins.by_row.dtype),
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
        totals=np.empty(max(n_nodes, n_shards) * n_lanes, np.int64),
        left_totals=np.empty(n_nodes * n_lanes, np.int64),
        bounds=np.empty(2 * n_nodes),
        spans=np.empty(4 * n_nodes * n_shards, np.int64),
        slot=np.empty(n_nodes if plan.by_level else 0, np.int32),
        counts=np.zeros(N_COUNTS, np.int64),
        open_nodes=np.empty(n_nodes // 2 + 1, np.int64),
        batch=np.empty(plan.max_batch, np.int64),
        smaller=np.empty(plan.max_batch, np.int64),
        partial=np.empty(plan.max_batch, np.int64),
        set_levels=np.empty(plan.max_levels, np.int32),
        histograms=histograms,
        partials=aligned(n_partials * n_shards * n_bins * n_lanes, np.int64),
        shares=shares,
        free_slots=np.empty(plan.n_slots if plan.by_level else 0, np.int64),
        feature_merits=np.zeros(2 * plan.max_batch * n_features),
        features=np.arange(n_features),
        tried_starts=np.empty(plan.n_tried + 1, np.int64),
        occupied=np.zeros(n_tried_bins, np.uint8),
        all_bins=np.arange(plan.scratch_bins),
        packed_cells=np.zeros(
            plan.may_pack * n_shards * (plan.block_bins + plan.scratch_bins), np.int64
        ),
        order=np.empty(n_shards * (plan.scratch_bins + ORDER_HEAD), np.int64),
        lanes=np.empty(n_shards * (n_lanes + ORDER_HEAD), np.int64),
        running=np.zeros(n_shards * (plan.scratch_bins + EXTRA_CELLS) * n_lanes, np.int64),
        merits=np.empty(2 * n_shards * plan.scratch_bins),
        sort_space=np.empty(n_shards * (2 * plan.scratch_bins + SORT_SPACE), np.int64),
        is_left=np.zeros(n_shards * plan.scratch_bins, np.uint8),
    )
