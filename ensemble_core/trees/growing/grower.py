"""The histogram tree grower: it takes in the rows, and calls one kernel for each tree."""

import math
from dataclasses import dataclass, replace
from typing import Any, Literal, NamedTuple

import numpy as np

from ensemble_core.data.binning import Bins
from ensemble_core.runtime import threads
from ensemble_core.runtime.arrays import Array
from ensemble_core.runtime.errors import InputError
from ensemble_core.trees.growing.by_level import (
    CLAIMS,
    CURRENT_STEP,
    EXIT_SIGNAL,
    LINE_WORDS,
    grow_by_level,
    pending_sums,
)
from ensemble_core.trees.growing.by_node import grow_by_node
from ensemble_core.trees.growing.fixed_point import (
    FixedPointUnits,
    Magnitudes,
    full_units,
    load_rows,
    merge_magnitudes,
    packed_units,
)
from ensemble_core.trees.growing.interactions import encode_sets
from ensemble_core.trees.growing.nodes import export_tree
from ensemble_core.trees.growing.vector_leaves import (
    Mixture,
    OutputSizes,
    VectorRows,
    mix_outputs,
    vector_units,
)
from ensemble_core.trees.growing.workspace import (
    CRITERIA,
    N_FREE,
    GrowerPlan,
    TreeParameters,
    Workspace,
    allocate_workspace,
    split_features_among_tasks,
)
from ensemble_core.trees.tree import Tree

Criterion = Literal["squared", "error", "entropy", "exponential"]
TargetKind = Literal["labels", "targets", "gradients"]
ONES = np.empty(0)  # `load_rows` reads an empty array as all ones.
MAX_ROWS = 2**31 - 64
MAX_COUNTED_ROWS = 2**26  # Beyond this, counting rows in H would leave the weights too coarse.


@dataclass(frozen=True)
class Growth:
    """The settings of a `Grower`. The `tree` learner explains them for users.

    Parameters
    ----------
    max_depth, max_leaf_nodes : int, optional
        Limits on the size of a tree. With `max_leaf_nodes`, the best split is made first.
    min_samples_leaf : int, default=1
        The fewest rows in a leaf.
    min_child_weight : float, default=0.0
        The least total weight or Hessian in a leaf.
    n_tried : int, optional
        How many features each node draws. The default is all of them.
    random_share : float, default=0.0
        The probability that a tree tries only one random cut per feature, as extra trees do.
    criterion : {"squared", "error", "entropy", "exponential"}, default="squared"
        How splits are scored. For labels, "squared" is the Gini criterion.
    l1_regularization, l2_regularization : float, default=0.0
        Penalties on the leaf values.
    min_gain : float, default=0.0
        The least decrease in the objective for which a node is split.
    category_penalty : float, default=1.0
        How much of the gain that noise gives each level is deducted from a categorical split.
    category_smoothing : float, default=0.0
        How many rows at the node's mean are added to each level before the levels are sorted.
    monotonic : tuple of int, default=()
        A constraint of -1, 0 or +1 for each feature. It needs a tree with one output.
    interactions : tuple of tuples of int, or int, default=()
        Sets of features, of which one must hold all the features on a path from the root. Or the
        greatest number of distinct features on a path.
    sketch_size : int, optional
        If a tree has more outputs than this, splits are chosen for this many random sums of them.

    Examples
    --------
    >>> from ensemble_core.kit import Growth
    >>> Growth(max_depth=3).criterion
    'squared'
    """

    max_depth: int | None = None
    max_leaf_nodes: int | None = None
    min_samples_leaf: int = 1
    min_child_weight: float = 0.0
    n_tried: int | None = None
    random_share: float = 0.0
    criterion: Criterion = "squared"
    l1_regularization: float = 0.0
    l2_regularization: float = 0.0
    min_gain: float = 0.0
    category_penalty: float = 1.0
    category_smoothing: float = 0.0
    monotonic: tuple[int, ...] = ()
    interactions: tuple[tuple[int, ...], ...] | int = ()
    sketch_size: int | None = None


class NoiseSums(NamedTuple):
    """Sums over some rows, used to estimate the gain that a category level gets from noise."""

    squares: float  # The sum of squared deviations from `mean`.
    mean: Array | float
    total_h: float
    size: float  # The sum of the weights for gradients, and of their squares otherwise.


class LoadedRows(NamedTuple):
    """The statistics that `Grower.load` collects and `Grower.grow` needs."""

    magnitudes: Any  # `Magnitudes`, or `OutputSizes` for vector leaves.
    noise: tuple[NoiseSums, ...] = ()  # For each output, if the table has categorical features.


class GrownTree(NamedTuple):
    """A new tree, the total gain of each feature and, if requested, the leaf of each row."""

    tree: Tree
    gains: Array
    leaves: Array


class Grower:
    """Grows one tree after another on the same bins. For each tree, `load` all rows and `grow`.

    Parameters
    ----------
    bins : Bins
        The binned table, from `Table.bins`.
    growth : Growth
        The settings.
    kind : {"labels", "targets", "gradients"}
        What will be loaded: class indices, numeric targets, or gradients and Hessians.
    n_classes : int, default=0
        The number of classes, if `kind` is "labels".
    n_outputs : int, optional
        For targets or gradients of shape (n_rows, n_outputs). Each leaf then has as many values.

    References
    ----------
    T. Chen and C. Guestrin, "XGBoost: A Scalable Tree Boosting System", 2016.

    Examples
    --------
    >>> import numpy as np
    >>> from ensemble_core.kit import Dataset, Grower, Growth
    >>> data = Dataset.check([[0.0], [1.0], [2.0], [3.0]], [1, 1, 5, 5], "regression")
    >>> grower = Grower(data.table.bins(255), Growth(max_depth=1), "targets")
    >>> loaded = grower.load(slice(None), data.y, 1.0, None)
    >>> grower.grow([loaded], np.random.default_rng(0)).tree.values
    array([1., 5.])
    """

    def __init__(
        self,
        bins: Bins,
        growth: Growth,
        kind: TargetKind,
        n_classes: int = 0,
        n_outputs: int | None = None,
    ) -> None:
        self._n_columns, (bins, self._columns) = len(bins.bin_edges), bins.narrowed()
        if self._columns is not None:
            growth = _restrict_to_columns(growth, self._columns, self._n_columns)
        n_rows, n_features = bins.backend.total_rows(len(bins.by_row)), len(bins.bin_edges)
        counts_rows = growth.min_samples_leaf > 1
        if n_rows > (limit := MAX_COUNTED_ROWS if counts_rows else MAX_ROWS):
            advice = " with min_samples_leaf above 1; use min_child_weight" if counts_rows else ""
            raise InputError(f"A tree takes at most {limit:,} rows{advice}.")
        self._bins, self._growth, self._kind, self._n_rows = bins, growth, kind, n_rows
        self._n_classes = max(n_classes, 2) if kind == "labels" else 0
        self._count_bits = n_rows.bit_length() if counts_rows else 0
        self._has_categories = bool(bins.is_category.any())
        width = n_classes + -n_classes % 4 if n_classes > 2 else 1
        self._n_outputs, self._vectors = n_outputs, None
        if n_outputs is not None:
            if any(growth.monotonic):
                raise InputError("monotonic_cst cannot apply to a tree that has several outputs.")
            self._vectors = VectorRows(bins.backend, n_rows, 1.0 if kind == "targets" else -1.0)
            width = min(n_outputs, growth.sketch_size or n_outputs) | 3
        self._plan = GrowerPlan.make(
            bins,
            width=width,
            max_depth=growth.max_depth,
            max_leaves=growth.max_leaf_nodes,
            n_tried=min(growth.n_tried or n_features, n_features),
        )
        shares, self._has_uneven_shares = split_features_among_tasks(bins, self._plan.n_shards)
        sets = encode_sets(growth.interactions, n_features)
        self._work = allocate_workspace(bins, self._plan, shares, growth.monotonic, sets)

    def load(
        self, rows: slice, first: Array, second: Array | float, weight: Array | None
    ) -> LoadedRows:
        """Take in some rows for the next tree. Several threads may load different rows at once.

        `first` and `second` are the gradients and Hessians, or the labels or targets and their
        weights. `weight` is a further factor for each row, such as the sample weight. Arrays with
        several outputs are best stored by column, and must not change until the tree is grown.
        """
        if self._vectors is not None:
            return self._load_vectors(self._vectors, rows, first, second, weight)
        pairs, first = self._work.pairs[rows], np.ascontiguousarray(first, np.float64)
        if not isinstance(second, np.ndarray):
            second = ONES if second == 1 else np.full(len(pairs), second)
        second = np.ascontiguousarray(second, np.float64)
        if first.shape != (len(pairs),) or (second is not ONES and second.shape != first.shape):
            raise InputError(f"A problem needs one value per row, but has shape {first.shape}.")
        sign, weight = -1.0, ONES if weight is None else weight
        if self._kind != "gradients":  # Without Hessians, H is just the weight.
            sign = float(self._kind == "targets")
            weight = second if weight is ONES else weight if second is ONES else second * weight
            second = ONES
        magnitudes = Magnitudes(*load_rows(first, second, weight, sign, pairs))
        if not self._has_categories:
            return LoadedRows(magnitudes)
        return LoadedRows(magnitudes, (self._noise_sums(first, second, weight),))

    def _load_vectors(
        self,
        vectors: VectorRows,
        rows: slice,
        first: Array,
        second: Array | float,
        weight: Array | None,
    ) -> LoadedRows:
        span = range(len(self._work.pairs))[rows]
        shape = len(span), self._n_outputs
        if first.shape != shape or np.shape(second) not in ((), shape[:1], shape):
            raise InputError(
                f"A problem needs values of shape {shape}, but has {first.shape} and "
                f"{np.shape(second)}."
            )
        second = np.full(len(span), second) if np.ndim(second) == 0 else np.asarray(second)
        if self._kind != "gradients":  # The second array is a weight, and H is just the weight.
            weight, second = second if weight is None else second * weight, np.ones(len(span))
        g, h, weight = (
            np.require(values, np.float64, ["C", "W"])
            for values in (first.T, np.atleast_2d(second.T), ONES if weight is None else weight)
        )
        sizes = vectors.load(span.start, g, h, weight)
        outputs = range(len(g) if self._has_categories else 0)
        return LoadedRows(
            sizes, tuple(self._noise_sums(g[k], h[k % len(h)], weight) for k in outputs)
        )

    def _noise_sums(self, first: Array, second: Array, weight: Array) -> NoiseSums:
        if self._kind == "gradients":  # Unlike `@`, einsum starts no threads.
            total_h, size = (_weighted_sum(values, weight, len(first)) for values in (second, ONES))
            squares = np.einsum("i,i", first, first if weight is ONES else first * weight)
            return NoiseSums(float(squares), 0.0, total_h, size)
        weight = np.ones(len(first)) if weight is ONES else weight
        total_h = float(weight.sum())
        mean: Any
        if self._kind == "labels" and self._plan.width > 1:
            mean = np.bincount(first.astype(np.intp), weight, self._plan.width) / (total_h or 1)
            squares = total_h * (1 - mean @ mean)
        else:
            first = 2 * first if self._kind == "labels" else first  # Two classes are -1 and +1.
            mean = (first * weight).sum() / (total_h or 1)
            squares = ((first - mean) ** 2 * weight).sum()
        return NoiseSums(float(squares), mean, total_h, float((weight * weight).sum()))

    def _estimate_noise(
        self, loads: list[LoadedRows], mixture: Mixture | None, factor: float
    ) -> tuple[float, float]:
        """Return the gain that a category level gets by chance, and the H of a typical row."""
        if not self._has_categories:
            return 0.0, 0.0
        by_output = zip(*(load.noise for load in loads), strict=True)
        if mixture is None:
            gain, typical_h = self._noise_of_output(next(by_output))
            return factor * gain, factor * typical_h
        gains, row_h = np.transpose([self._noise_of_output(sums) for sums in by_output])
        # Levels are sorted by one channel, so only that one's noise grows with their number.
        ratios = mixture.h_factors * len(mixture.h_factors)
        by_channel = np.bincount(mixture.channels, gains * mixture.g_factors**2 / ratios)
        return factor * float(by_channel.max()), factor * float((row_h * ratios).mean())

    def _noise_of_output(self, noise_sums: tuple[NoiseSums, ...]) -> tuple[float, float]:
        squares, means, totals, sizes = zip(*noise_sums, strict=True)
        total_h, size = sum(totals), sum(sizes) or 1
        if self._kind == "gradients":
            return sum(squares) / (total_h or 1), total_h / size
        weights, centres = np.array(totals), np.array(means)
        between = weights @ (centres - weights @ centres / total_h) ** 2
        n_rows = total_h**2 / size  # Rows of unequal weight are noisier than as many equal ones.
        return float((sum(squares) + between.sum()) / n_rows), float(total_h / n_rows)

    def grow(
        self,
        loads: list[LoadedRows],
        rng: np.random.Generator,
        *,
        wants_leaves: bool = False,
        importance: Array | None = None,
        noise_factor: float = 1.0,
    ) -> GrownTree:
        """Grow a tree, given the results of `load` for all rows.

        With several outputs, the gain in each is multiplied by its `importance`. The penalty and
        the smoothing of categories are multiplied by `noise_factor`.
        """
        seed, parts = int(rng.integers(2**32)), [load.magnitudes for load in loads]
        if self._vectors is None:
            magnitudes = merge_magnitudes(parts)
            self._require_finite(magnitudes.top_g, magnitudes.top_h)
            noise = self._estimate_noise(loads, None, noise_factor)
            return self._grow(self._parameters(self._units(magnitudes), noise, seed, wants_leaves))
        growth, sizes = self._growth, OutputSizes.merged(parts)
        l1, l2 = growth.l1_regularization, growth.l2_regularization
        self._require_finite(sizes.top_g.max(), sizes.top_h.max())
        mixture = mix_outputs(sizes, importance, growth.sketch_size or len(sizes.top_g), l2, rng)
        units = vector_units(sizes, mixture, self._n_rows, self._count_bits, self._plan.may_pack)
        if len(self._work.common_bin):  # Entries are added unpacked, but in the same units.
            units = units._replace(packed_bits=0)
        noise = self._estimate_noise(loads, mixture, noise_factor)
        params = self._parameters(units, noise, seed, True)
        self._vectors.write_channels(mixture, params, self._work)
        tree, gains, leaves = self._grow(params)
        values = self._vectors.leaf_values(sizes, leaves, len(tree.values), l1, l2)
        return GrownTree(tree.with_values(values), gains, leaves)

    def _grow(self, params: TreeParameters) -> GrownTree:
        work = self._work
        if params.wants_leaves:
            leaves = self._bins.backend.empty(params.n_rows, work.leaves.dtype)
            work = work._replace(leaves=leaves, by_column=self._bins.by_column)
        if self._plan.by_level:
            self._grow_on_threads(work, params)
        else:
            grow_by_node(work, params)
        tree, gains = export_tree(work, params, self._bins.upper_edges, self._n_classes)
        if self._columns is not None:
            gains = np.bincount(self._columns, gains, self._n_columns)
        return GrownTree(tree.on_columns(self._columns), gains, work.leaves)

    def _grow_on_threads(self, work: Workspace, params: TreeParameters) -> None:
        plan = self._plan
        work.free_slots[:] = np.arange(plan.n_slots)[::-1]
        work.counts[N_FREE] = plan.n_slots - 1  # The root has slot 0.
        sync_flags = np.zeros(CLAIMS + LINE_WORDS * plan.n_shards, np.int64)
        for thread in range(1, min(plan.n_shards, threads.n_threads())):
            threads.start(grow_by_level, work, params, sync_flags, thread)
        try:
            # On a cluster, the kernel returns whenever the workers must add up their histograms.
            while grow_by_level(work, params, sync_flags, 0):
                self._bins.backend.add_across_workers(pending_sums(work, params))
        except BaseException:  # After Ctrl-C or a lost worker, the helpers would wait forever.
            sync_flags[CURRENT_STEP] = EXIT_SIGNAL
            raise

    def _require_finite(self, top_g: float, top_h: float) -> None:
        if not (math.isfinite(top_g + top_h) and top_h > 0):
            raise InputError(f"A tree needs finite {self._kind}, and a row of positive weight.")

    def _units(self, magnitudes: Magnitudes) -> FixedPointUnits:
        n_rows, has_labels, packed = self._n_rows, self._kind == "labels", None
        if self._plan.may_pack and not self._count_bits:
            packed = packed_units(magnitudes, n_rows, self._growth.l2_regularization, has_labels)
        return packed or full_units(
            magnitudes.top_g, magnitudes.top_h, n_rows, self._count_bits, has_labels
        )

    def _parameters(
        self, units: FixedPointUnits, noise: tuple[float, float], seed: int, wants_leaves: bool
    ) -> TreeParameters:
        """Convert the settings into the fixed-point units that suit the loaded rows."""
        growth, plan, has_labels = self._growth, self._plan, self._kind == "labels"
        n_local_rows, n_features = len(self._bins.by_row), len(self._bins.bin_edges)
        g_scale, h_scale, packed_bits = units
        score_scale = h_scale if has_labels else g_scale / h_scale * g_scale
        chance_gain, row_h = noise
        return TreeParameters(
            n_rows=n_local_rows,
            n_features=n_features,
            has_entries=len(self._work.common_bin) > 0,
            is_sparse=len(self._work.column_starts) > 0,
            has_byte_bins=self._work.by_row.itemsize == 1 and self._work.by_row.size > 0,
            n_shards=plan.n_shards,
            has_uneven_shares=self._has_uneven_shares,
            width=plan.width,
            scratch_bins=plan.scratch_bins,
            block_bins=plan.block_bins,
            max_nodes=plan.max_nodes,
            max_levels=plan.max_levels,
            max_batch=plan.max_batch,
            min_size_by_rows=plan.min_size_by_rows,
            max_depth=int(growth.max_depth or self._n_rows),
            best_first=growth.max_leaf_nodes is not None,
            n_tried=plan.n_tried,
            random_cuts=seed < growth.random_share * 2**32,
            monotonic=any(growth.monotonic),
            criterion=CRITERIA[growth.criterion],
            has_labels=has_labels,
            has_vectors=plan.has_vectors,
            limits_features=isinstance(growth.interactions, int),
            branch_words=self._work.feature_sets.shape[1],
            needs_gain=self._kind == "gradients"
            or growth.min_gain + growth.l1_regularization + growth.l2_regularization > 0,
            wants_leaves=wants_leaves,
            is_distributed=self._bins.backend.is_distributed,
            count_bits=self._count_bits,
            packed_bits=packed_bits,
            min_rows=int(growth.min_samples_leaf) if self._count_bits else 0,
            seed=seed,
            g_scale=g_scale,
            h_scale=h_scale,
            min_weight=max(1, math.ceil(min(growth.min_child_weight * h_scale, 2.0**60))),
            l1=growth.l1_regularization * (h_scale if has_labels else g_scale),
            l2=min(growth.l2_regularization * h_scale, 1e100),
            min_gain=2 * growth.min_gain * score_scale,
            level_cost=growth.category_penalty * chance_gain * score_scale,
            level_smoothing=growth.category_smoothing * row_h * h_scale,
        )


def _restrict_to_columns(growth: Growth, columns: Array, n_columns: int) -> Growth:
    """Adapt the settings to some of the columns, so that a node draws the same share of them."""
    n_tried = growth.n_tried and math.ceil(growth.n_tried * len(columns) / n_columns)
    monotonic = growth.monotonic and tuple(growth.monotonic[column] for column in columns)
    if not isinstance(sets := growth.interactions, int):
        sets = tuple(tuple(np.flatnonzero(np.isin(columns, features))) for features in sets)
    return replace(growth, n_tried=n_tried, monotonic=monotonic, interactions=sets)


def _weighted_sum(values: Array, weight: Array, n_rows: int) -> float:
    if values is ONES:
        values, weight = weight, values
    if weight is ONES:
        return float(n_rows if values is ONES else np.add.reduce(values))
    return float(np.einsum("i,i", values, weight))
