"""Choosing how a tree is grown, and setting aside the memory for it."""

from typing import NamedTuple, Self

import numpy as np

from ensemble_core.data.binning import Bins
from ensemble_core.data.sparse_bins import DENSE
from ensemble_core.runtime.arrays import aligned
from ensemble_core.runtime.errors import InputError
from ensemble_core.runtime.threads import n_threads
from ensemble_core.trees.categories import SORT_SPACE
from ensemble_core.trees.splits import EXTRA_CELLS, ORDER_HEAD
from ensemble_core.trees.workspace import LOOKAHEAD, N_COUNTS, Work

MIN_SHARD_CELLS = 60_000  # Rows times columns. Below this, a thread costs more than it saves.
MIN_SHARD_ROWS = 2_000  # Below this, merging a shard's histograms costs more than filling them.
CACHE_LINE = 64
BATCH_BYTES = 8 << 20
MAX_HISTOGRAM_BYTES = 1 << 30


class Plan(NamedTuple):
    """The sizes of a grower. Nothing but `n_shards` may depend on the number of threads."""

    by_level: bool
    width: int
    n_tried: int
    n_shards: int
    scratch_bins: int
    max_nodes: int
    max_levels: int
    max_batch: int
    n_slots: int

    @classmethod
    def make(
        cls, bins: Bins, width: int, max_depth: int | None, max_leaves: int | None, n_tried: int
    ) -> Self:
        n_here, n_features = bins.by_row.shape
        n_rows = bins.home.count(n_here)
        depth = min(max_depth or n_rows, n_rows)
        n_leaves = int(min(max_leaves or n_rows, 2 ** min(depth, 32), n_rows))
        n_bins, sizes = int(bins.starts[-1]), np.diff(bins.starts)
        histogram_bytes = 8 * n_bins * (width + 1)
        max_batch = 1 if max_leaves else max(1, min(BATCH_BYTES // histogram_bytes, n_leaves // 2))
        n_slots = int(n_leaves if max_leaves else min(n_leaves, 2 * max_batch * depth)) + 1
        # By level, every node sweeps every bin, but subtraction saves over half of the filling.
        by_level = (
            2 * n_tried >= n_features
            and n_leaves < n_rows
            and n_leaves * n_bins * (width + 1) <= 2 * n_rows * n_features * n_leaves.bit_length()
            and n_slots * histogram_bytes <= MAX_HISTOGRAM_BYTES
        )
        if bins.home.is_shared:  # Node by node, the workers would do little but wait.
            by_level = True
            if n_slots * histogram_bytes > MAX_HISTOGRAM_BYTES:
                raise InputError(
                    "On a cluster a tree's histograms must fit in memory, and these would take "
                    f"{n_slots * histogram_bytes / 2**30:,.0f} GiB. Lower max_depth or max_bins."
                )
        most_shards = min(n_here * n_features // MIN_SHARD_CELLS, n_here // MIN_SHARD_ROWS)
        most_levels = int(sizes[bins.is_category].max(initial=0))
        return cls(
            by_level=by_level,
            width=width,
            n_tried=int(n_tried),
            n_shards=max(1, min(n_threads(), most_shards)) if by_level else 1,
            scratch_bins=int(sizes.max()) + CACHE_LINE,
            max_nodes=2 * n_leaves - 1,
            max_levels=min(2 * n_leaves * most_levels, 32 * n_rows + most_levels, 2**31 - 1),
            max_batch=max_batch,
            n_slots=n_slots,
        )


def allocate(bins: Bins, plan: Plan, monotonic: tuple[int, ...]) -> Work:
    """Return a grower's arrays. Pages that a tree does not reach are never touched."""
    n_rows, n_features = bins.by_row.shape
    n_nodes, n_lanes, n_shards = plan.max_nodes, plan.width + 1, plan.n_shards
    n_bins = int(bins.starts[-1])
    widest = np.sort(np.diff(bins.starts))[-plan.n_tried :]
    n_tried_bins = 0 if plan.by_level else int((widest + 63).sum())
    if plan.by_level:
        histograms = aligned(plan.n_slots * n_bins * n_lanes, np.int64)
    else:
        histograms = np.zeros(n_tried_bins * n_lanes, np.int64)
    entries = bins.entries if plan.by_level else DENSE
    return Work(
        by_row=bins.by_row,
        by_column=bins.by_column,
        bin_starts=bins.starts,
        common_bin=entries.common,
        entry_starts=entries.starts,
        entry_cells=entries.cells,
        is_category=bins.is_category.view(np.uint8),
        direction=np.array(monotonic or [0] * n_features, np.int64),
        pairs=bins.home.empty((n_rows, 2), np.int64),
        rows=bins.home.empty(n_rows + LOOKAHEAD, np.int32),
        spare_rows=bins.home.empty(n_rows, np.int32),
        leaves=np.empty(0, np.int32),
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
        spans=np.empty(4 * n_nodes * n_shards, np.int32),
        slot=np.empty(n_nodes if plan.by_level else 0, np.int32),
        counts=np.zeros(N_COUNTS, np.int64),
        open_nodes=np.empty(n_nodes // 2 + 1, np.int64),
        batch=np.empty(plan.max_batch, np.int64),
        smaller=np.empty(plan.max_batch, np.int64),
        set_levels=np.empty(plan.max_levels, np.int32),
        histograms=histograms,
        partials=aligned((n_shards > 1) * n_shards * plan.max_batch * n_bins * n_lanes, np.int64),
        shares=np.searchsorted(bins.starts, np.linspace(0, n_bins, n_shards + 1)),
        free_slots=np.empty(plan.n_slots if plan.by_level else 0, np.int64),
        feature_merits=np.empty(2 * plan.max_batch * n_features),
        features=np.arange(n_features),
        tried_starts=np.empty(plan.n_tried + 1, np.int64),
        occupied=np.zeros(n_tried_bins, np.uint8),
        order=np.empty(n_shards * (plan.scratch_bins + ORDER_HEAD), np.int64),
        lanes=np.empty(n_shards * (n_lanes + ORDER_HEAD), np.int64),
        running=np.zeros(n_shards * (plan.scratch_bins + EXTRA_CELLS) * n_lanes, np.int64),
        merits=np.empty(2 * n_shards * plan.scratch_bins),
        sort_space=np.empty(n_shards * (2 * plan.scratch_bins + SORT_SPACE), np.int64),
        is_left=np.zeros(n_shards * plan.scratch_bins, np.uint8),
    )
