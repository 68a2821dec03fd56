"""The histogram tree grower: what its settings mean, and how a tree is set going."""

import math
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

import numpy as np

from ensemble_core.data.binning import Bins
from ensemble_core.runtime import threads
from ensemble_core.runtime.arrays import Array
from ensemble_core.runtime.errors import InputError
from ensemble_core.trees.growing import workspace
from ensemble_core.trees.growing.by_level import CLAIMS, DISMISSED, TURN, grow_by_level, new_sums
from ensemble_core.trees.growing.by_node import grow_by_node
from ensemble_core.trees.growing.nodes import export
from ensemble_core.trees.growing.rows import (
    Sizes,
    Units,
    full_units,
    load_rows,
    merged,
    packed_units,
)
from ensemble_core.trees.growing.workspace import (
    N_FREE,
    GrowerPlan,
    TreeParameters,
    allocate,
    share_out,
)
from ensemble_core.trees.tree import Tree

Criterion = Literal["squared", "error", "entropy", "exponential"]
Kind = Literal["labels", "targets", "gradients"]
ONES = np.empty(0)  # As `load_rows` takes them.
MAX_ROWS = 2**31 - 64
MAX_COUNTED_ROWS = 2**26  # Beyond this, counting rows in H would leave the weights too coarse.


@dataclass(frozen=True)
class Growth:
    """How to grow a tree. The `tree` learner documents each setting."""

    max_depth: int | None = None
    max_leaf_nodes: int | None = None
    min_samples_leaf: int = 1
    min_child_weight: float = 0.0
    n_tried: int | None = None
    random_share: float = 0.0  # The chance that a tree tries one random cut per column.
    criterion: Criterion = "squared"
    l1_regularization: float = 0.0
    l2_regularization: float = 0.0
    min_gain: float = 0.0
    category_penalty: float = 1.0
    category_smoothing: float = 0.0
    monotonic: tuple[int, ...] = ()


class Spread(NamedTuple):
    """Sums over some rows, from which follows the gain that noise gives a category level."""

    squares: float  # About `mean`.
    mean: Array | float
    total_h: float
    size: float  # The sum of the weights for gradients, and of their squares otherwise.


class Load(NamedTuple):
    """What `Grower.load` saw of some rows. The spread is taken only if there are categories."""

    sizes: Sizes
    spread: Spread | None = None


class Grown(NamedTuple):
    """A new tree, the gain of its splits by feature and, if asked for, each row's leaf."""

    tree: Tree
    gains: Array
    leaves: Array


class Grower:
    """Grows one tree after another on the same bins: `load` every row, then `grow`.

    Args:
        bins: The binned table.
        growth: The settings.
        kind: What the rows hold: class positions, numeric targets, or gradients.
        n_classes: For labels, how many classes there are.
    """

    def __init__(
        self,
        bins: Bins,
        growth: Growth,
        kind: Kind,
        n_classes: int = 0,
    ) -> None:
        self._n_columns, (bins, self._columns) = len(bins.bin_edges), bins.narrowed()
        if self._columns is not None:
            growth = _for_columns(growth, self._columns, self._n_columns)
        n_rows, n_features = bins.backend.total_rows(len(bins.by_row)), len(bins.bin_edges)
        counts_rows = growth.min_samples_leaf > 1
        if n_rows > (limit := MAX_COUNTED_ROWS if counts_rows else MAX_ROWS):
            advice = " with min_samples_leaf above 1; use min_child_weight" if counts_rows else ""
            raise InputError(f"A tree takes at most {limit:,} rows{advice}.")
        self._bins, self._growth, self._kind = bins, growth, kind
        self._n_classes = max(n_classes, 2) if kind == "labels" else 0
        self._count_bits = n_rows.bit_length() if counts_rows else 0
        self._has_categories = bool(bins.is_category.any())
        self._plan = GrowerPlan.make(
            bins,
            width=n_classes + -n_classes % 4 if n_classes > 2 else 1,
            max_depth=growth.max_depth,
            max_leaves=growth.max_leaf_nodes,
            n_tried=min(growth.n_tried or n_features, n_features),
        )
        shares, self._has_uneven_shares = share_out(bins, self._plan.n_shards)
        self._work = allocate(bins, self._plan, shares, growth.monotonic)

    def load(self, rows: slice, first: Array, second: Array | float, weight: Array | None) -> Load:
        """Take some rows' labels or targets and their weights, or gradients and Hessians.

        `weight` multiplies them. Threads may load different rows at once.
        """
        pairs, first = self._work.pairs[rows], np.ascontiguousarray(first, np.float64)
        if not isinstance(second, np.ndarray):
            second = ONES if second == 1 else np.full(len(pairs), second)
        second = np.ascontiguousarray(second, np.float64)
        if first.shape != (len(pairs),) or (second is not ONES and second.shape != first.shape):
            raise InputError(f"A problem needs one value per row, but has shape {first.shape}.")
        sign, weight = -1.0, ONES if weight is None else weight
        if self._kind != "gradients":  # The problem's weights are all that H holds.
            sign = float(self._kind == "targets")
            weight = second if weight is ONES else weight if second is ONES else second * weight
            second = ONES
        sizes = Sizes(*load_rows(first, second, weight, sign, pairs))
        return Load(sizes, self._spread(first, second, weight) if self._has_categories else None)

    def _spread(self, first: Array, second: Array, weight: Array) -> Spread:
        if self._kind == "gradients":  # Unlike `@`, einsum starts no threads.
            total_h, size = (_weighted_sum(own, weight, len(first)) for own in (second, ONES))
            squares = np.einsum("i,i", first, first if weight is ONES else first * weight)
            return Spread(float(squares), 0.0, total_h, size)
        weight = np.ones(len(first)) if weight is ONES else weight
        total_h = float(weight.sum())
        if self._kind == "labels" and self._plan.width > 1:
            mean = np.bincount(first.astype(np.intp), weight, self._plan.width) / (total_h or 1)
            squares = total_h * (1 - mean @ mean)
        else:
            first = 2 * first if self._kind == "labels" else first  # Two classes are -1 and +1.
            mean = (first * weight).sum() / (total_h or 1)
            squares = ((first - mean) ** 2 * weight).sum()
        return Spread(float(squares), mean, total_h, float((weight * weight).sum()))

    def _noise(self, spreads: list[Spread]) -> tuple[float, float]:
        """Return a level's gain by chance and a typical row's H, however the rows were cut."""
        if not spreads:
            return 0.0, 0.0
        squares, means, totals, sizes = zip(*spreads, strict=True)
        total_h, size = sum(totals), sum(sizes) or 1
        if self._kind == "gradients":
            return sum(squares) / (total_h or 1), total_h / size
        weights, centres = np.array(totals), np.array(means)
        between = weights @ (centres - weights @ centres / total_h) ** 2
        n_rows = total_h**2 / size  # Rows of unequal weight are noisier than as many equal ones.
        return float((sum(squares) + between.sum()) / n_rows), float(total_h / n_rows)

    def grow(
        self, loads: list[Load], rng: np.random.Generator, *, wants_leaves: bool = False
    ) -> Grown:
        """Grow a tree on the loaded rows."""
        plan, work = self._plan, self._work
        rules = self._rules(loads, int(rng.integers(2**32)), wants_leaves)
        if wants_leaves:
            work = work._replace(leaves=self._bins.backend.empty(rules.n_rows, work.leaves.dtype))
        if plan.by_level:
            work.free_slots[:] = np.arange(plan.n_slots)[::-1]
            work.counts[N_FREE] = plan.n_slots - 1  # The root has slot 0.
            board = np.zeros(CLAIMS + plan.n_shards, np.int64)
            for seat in range(1, min(plan.n_shards, threads.n_threads())):
                threads.start(grow_by_level, work, rules, board, seat)
            try:
                while grow_by_level(work, rules, board, 0):
                    self._bins.backend.add_across_workers(new_sums(work, rules))
            except BaseException:  # Ctrl-C or a lost worker would leave the rest waiting.
                board[TURN] = DISMISSED
                raise
        else:
            grow_by_node(work, rules)
        tree, gains = export(work, rules, self._bins.upper_edges, self._n_classes)
        if self._columns is not None:
            gains = np.bincount(self._columns, gains, self._n_columns)
        return Grown(tree.on_columns(self._columns), gains, work.leaves)

    def _units(self, sizes: Sizes, n_rows: int) -> Units:
        if not (math.isfinite(sizes.top_g + sizes.top_h) and sizes.top_h > 0):
            raise InputError(f"A tree needs finite {self._kind}, and a row of positive weight.")
        has_labels, packed = self._kind == "labels", None
        if self._plan.may_pack and not self._count_bits:
            packed = packed_units(sizes, n_rows, self._growth.l2_regularization, has_labels)
        return packed or full_units(sizes, n_rows, self._count_bits, has_labels)

    def _rules(self, loads: list[Load], seed: int, wants_leaves: bool) -> TreeParameters:
        growth, plan, has_labels = self._growth, self._plan, self._kind == "labels"
        n_here, n_features = len(self._bins.by_row), len(self._bins.bin_edges)
        n_rows = self._bins.backend.total_rows(n_here)
        g_scale, h_scale, packed_bits = self._units(merged([load.sizes for load in loads]), n_rows)
        merit_scale = h_scale if has_labels else g_scale / h_scale * g_scale
        chance, row_h = self._noise([load.spread for load in loads if load.spread])
        return TreeParameters(
            n_rows=n_here,
            n_features=n_features,
            has_entries=len(self._work.common_bin) > 0,
            is_sparse=len(self._work.column_starts) > 0,
            n_shards=plan.n_shards,
            has_uneven_shares=self._has_uneven_shares,
            width=plan.width,
            scratch_bins=plan.scratch_bins,
            block_bins=plan.block_bins,
            max_nodes=plan.max_nodes,
            max_levels=plan.max_levels,
            max_batch=plan.max_batch,
            least_by_rows=plan.least_by_rows,
            max_depth=int(growth.max_depth or n_rows),
            best_first=growth.max_leaf_nodes is not None,
            n_tried=plan.n_tried,
            random_cuts=seed < growth.random_share * 2**32,
            monotonic=any(growth.monotonic),
            criterion=getattr(workspace, growth.criterion.upper()),
            has_labels=has_labels,
            needs_gain=self._kind == "gradients"
            or growth.min_gain + growth.l1_regularization + growth.l2_regularization > 0,
            wants_leaves=wants_leaves,
            pauses=self._bins.backend.is_distributed,
            count_bits=self._count_bits,
            packed_bits=packed_bits,
            min_rows=int(growth.min_samples_leaf) if self._count_bits else 0,
            seed=seed,
            g_scale=g_scale,
            h_scale=h_scale,
            min_weight=max(1, math.ceil(min(growth.min_child_weight * h_scale, 2.0**60))),
            l1=growth.l1_regularization * (h_scale if has_labels else g_scale),
            l2=min(growth.l2_regularization * h_scale, 1e100),
            min_gain=2 * growth.min_gain * merit_scale,
            level_cost=growth.category_penalty * chance * merit_scale,
            level_smoothing=growth.category_smoothing * row_h * h_scale,
        )


def _for_columns(growth: Growth, columns: Array, n_columns: int) -> Growth:
    """Return the settings for some columns, of which a node draws the same share as of all."""
    n_tried = growth.n_tried and math.ceil(growth.n_tried * len(columns) / n_columns)
    monotonic = growth.monotonic and tuple(growth.monotonic[column] for column in columns)
    return replace(growth, n_tried=n_tried, monotonic=monotonic)


def _weighted_sum(values: Array, weight: Array, n_rows: int) -> float:
    given = [own for own in (values, weight) if own is not ONES]
    return float(np.einsum(",".join("i" * len(given)) + "->", *given) if given else n_rows)
