"""What the growing kernels read and write.

Each row adds to a few int64 *lanes* of a histogram cell: `width` lanes G, then one lane H.

| problem      | width     | G                      | H              |
|--------------|-----------|------------------------|----------------|
| gradients    | 1         | minus the gradient     | the Hessian    |
| targets      | 1         | weight times target    | the weight     |
| two classes  | 1         | weight times -1 or +1  | the weight     |
| more classes | n_classes | the weight, by class   | the weight     |

Empty classes round their number up to a multiple of four, for vectors.
Lanes are fixed-point, so sums are exact and no thread count or row order changes a tree.
When leaves need a minimum number of rows, the low bits of H count the rows. Where two lanes
need few bits, a row's are *packed* into one word, which is added faster; see `precision`.
"""

from typing import NamedTuple

from ensemble_core.runtime.arrays import Array
from ensemble_core.runtime.intrinsics import float_of
from ensemble_core.runtime.jit import inline

SUM_BITS = 51  # Sums below 2**51 are exact as floats, and `as_float` can convert them.
TIE = 1e-12  # Merits closer than this, relatively, are equal: rounding must not decide.
TILE_BITS = 12
TILE_ROWS = 2**TILE_BITS - 4  # Packed words are added up for this many rows at a time.
LOOKAHEAD = 24  # Rows between a prefetch and its use.
SQUARED, ERROR, ENTROPY, EXPONENTIAL = range(4)  # Split criteria.
N_NODES, N_OPEN, N_LEVELS, N_BATCH, N_FREE, N_PARTIALS, N_COUNTS = range(7)  # In `Work.counts`.
UNDIVIDED = 8  # In `Work.flags`: both children are leaves, so the rows were not moved.


class Rules(NamedTuple):
    """The constants of one tree. Penalties are in fixed-point units."""

    n_rows: int
    n_features: int
    has_entries: bool  # Whether histograms of all features are filled from the entries.
    is_sparse: bool  # Whether the entries are all that there is.
    n_shards: int
    has_uneven_shares: bool
    width: int
    scratch_bins: int  # Room for any one feature's bins, and a gap between threads.
    block_bins: int  # How many bins are filled at a time, so that they stay in cache.
    max_nodes: int
    max_levels: int  # Room in `Work.set_levels`.
    max_batch: int
    least_by_rows: int  # The size from which a histogram is filled by rows, not by features.
    max_depth: int
    best_first: bool
    n_tried: int  # Features drawn at each node.
    random_cuts: bool
    monotonic: bool
    criterion: int
    has_labels: bool
    needs_gain: bool  # If not, an impure node is split even for no gain, as XOR requires.
    wants_leaves: bool
    pauses: bool  # For other processes' sums, after each step that fills histograms.
    count_bits: int
    packed_bits: int  # The low bits of a packed word, which hold H; 0 if lanes are not packed.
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


class Work(NamedTuple):
    """The arrays of one grower. Kernels see them all as flat pointers."""

    # The data.
    by_row: Array
    by_column: Array
    bin_starts: Array
    common_bin: Array  # This and the next five are the `Entries`.
    row_starts: Array
    entry_cells: Array
    column_starts: Array
    entry_rows: Array
    entry_bins: Array
    is_category: Array
    direction: Array  # (n_features,) of monotonic constraints: -1, 0 or +1.
    # Per row.
    pairs: Array  # (n_rows, 2): G, or the class if there are more than two; H.
    words: Array  # The same, packed.
    rows: Array  # Row numbers by shard and then by node; nodes of odd depth use a second half.
    leaves: Array
    spread_bins: Array  # One column of a sparse table, for the rows being divided.
    is_in_node: Array  # Marks the rows being summed from a sparse table.
    # Per node. The first three are as in `Tree`.
    feature: Array
    child: Array
    flags: Array
    cut: Array  # The last bin that goes left; for categories, the start in `set_levels`.
    set_size: Array
    depth: Array
    path: Array  # A hash of the turns from the root, which keys the node's random draws.
    gain: Array
    totals: Array  # (max_nodes, width + 1)
    left_totals: Array  # The same for the left child, from choosing the split until making it.
    bounds: Array  # (max_nodes, 2) on the value, from monotonic constraints.
    spans: Array  # (max_nodes, 2 * n_shards, 2) in `rows`: those that count, those of weight 0.
    slot: Array  # Which histogram is the node's.
    # Per tree.
    counts: Array
    open_nodes: Array  # Those with a split that is yet to be made.
    batch: Array  # The nodes being split in this step.
    smaller: Array  # For each of them, the child whose histogram is filled.
    partial: Array  # And its place in `partials` if it is filled by rows, or else -1.
    set_levels: Array
    histograms: Array
    partials: Array  # For each that is filled by rows, a histogram per shard.
    shares: Array  # The first feature that each shard's thread searches.
    free_slots: Array
    feature_merits: Array  # (2 * max_batch, n_features)
    features: Array  # A permutation, whose head is the features being tried.
    tried_starts: Array
    occupied: Array
    all_bins: Array  # 0, 1, 2... in place of a list of bins.
    # Scratch per shard.
    packed_cells: Array
    order: Array
    lanes: Array
    running: Array
    merits: Array
    sort_space: Array
    is_left: Array


@inline
def as_float(lane: int) -> float:
    """Convert a sum exactly. Unlike float(), it vectorises on every processor."""
    return float_of(lane + 0x4338000000000000) - 1.5 * 2.0**52


@inline
def draw(work: Work, rules: Rules, node: int, index: int, n_choices: int) -> int:
    """Return a random integer below `n_choices` that depends only on the seed and its place."""
    state, path = rules.seed, work.path[node]
    for word in (path, index, path):
        state = ((state ^ (state >> 15) ^ word) * 0x2C1B3C6D + 0x297A2D39) & 0xFFFFFFFF
    return ((state ^ (state >> 13)) * 0x45D9F3B & 0xFFFFFFFF) * n_choices >> 32


@inline
def draw_feature(work: Work, rules: Rules, node: int, place: int) -> None:
    """Move a feature that the node has not drawn yet to this place in `work.features`."""
    features, pick = work.features, place + draw(work, rules, node, place, rules.n_features - place)
    features[pick], features[place] = features[place], features[pick]


@inline
def put_back_features(work: Work, n_drawn: int) -> None:
    """Undo a node's draws, so that a tree does not depend on the order of its nodes."""
    for place in range(n_drawn):
        feature = work.features[place]
        if feature >= n_drawn:
            work.features[feature] = feature
        work.features[place] = place
