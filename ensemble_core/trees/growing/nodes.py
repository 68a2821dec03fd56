"""The nodes of a growing tree: which may split, which split next, and the finished `Tree`.

A node is *open* from when its split is chosen until it is made. It is flagged LEAF until then.
"""

import math
from operator import attrgetter
from typing import NamedTuple

import numpy as np

from ensemble_core.runtime.arrays import Array
from ensemble_core.runtime.intrinsics import pointer, pointers
from ensemble_core.runtime.jit import inline, kernel, subroutine
from ensemble_core.trees.growing.interactions import extend_branch, start_branch
from ensemble_core.trees.growing.scores import NO_SCORE, is_enough, node_score, node_value
from ensemble_core.trees.growing.workspace import (
    N_LEVELS,
    N_NODES,
    N_OPEN,
    NOT_PARTITIONED,
    TIE_TOLERANCE,
    TreeParameters,
    Workspace,
)
from ensemble_core.trees.tree import CATEGORY, LEAF, MISSING_LEFT, Tree


@inline
def start_tree(work: Workspace, params: TreeParameters) -> None:
    """Reset the workspace to a tree with only a root."""
    work.counts[N_NODES], work.counts[N_OPEN], work.counts[N_LEVELS] = 1, 0, 0
    work.flags[0], work.depth[0], work.path[0] = LEAF, 0, 0
    work.bounds[0], work.bounds[1] = -math.inf, math.inf
    start_branch(work, params)


@inline
def has_room(work: Workspace, params: TreeParameters) -> bool:
    return bool(work.counts[N_NODES] + 2 <= params.max_nodes)


@inline
def may_split(work: Workspace, params: TreeParameters, node: int) -> bool:
    """Return whether a node's depth and totals allow a split at all."""
    totals = pointer(work.totals, node * (params.width + 1))
    h, is_pure = totals[params.width], False
    for channel in range(params.width if params.has_labels else 0):
        is_pure |= abs(totals[channel]) == h >> params.count_bits
    is_shallow = work.depth[node] < params.max_depth
    return bool(is_shallow & is_enough(params, h, 2) & has_room(work, params) & (not is_pure))


@inline
def queue_split(work: Workspace, params: TreeParameters, node: int, score: float) -> bool:
    """Open a node whose recorded split has this score, unless it gains too little."""
    totals, bounds = pointer(work.totals, node * (params.width + 1)), pointer(work.bounds, 2 * node)
    if score == NO_SCORE:
        return False
    gain = score - node_score(params, totals, bounds)
    if params.needs_gain and gain <= params.min_gain + TIE_TOLERANCE * abs(score):
        return False
    work.gain[node] = gain
    if work.flags[node] & CATEGORY:
        work.counts[N_LEVELS] += work.set_size[node]
    # The open nodes are a stack, kept sorted by gain when the best must go first.
    place = work.counts[N_OPEN]
    while params.best_first and place and work.gain[work.open_nodes[place - 1]] >= gain:
        work.open_nodes[place] = work.open_nodes[place - 1]
        place -= 1
    work.open_nodes[place] = node
    work.counts[N_OPEN] += 1
    return True


@inline
def split_node(work: Workspace, params: TreeParameters, node: int) -> bool:
    """Give an open node its children. Return whether either of them may split in turn."""
    n_channels, left = params.width + 1, work.counts[N_NODES]
    work.counts[N_NODES] += 2
    work.child[node] = left
    work.flags[node] ^= LEAF
    for channel in range(n_channels):
        left_total = work.left_totals[node * n_channels + channel]
        work.totals[left * n_channels + channel] = left_total
        work.totals[(left + 1) * n_channels + channel] = (
            work.totals[node * n_channels + channel] - left_total
        )
    work.depth[left] = work.depth[left + 1] = work.depth[node] + 1
    work.path[left] = (work.path[node] * 0x2545F491 + 1) & 0xFFFFFFFF
    work.path[left + 1] = work.path[left] ^ 0x5BD1E995
    extend_branch(work, params, node, left)
    if params.monotonic:
        _bound_children(work, params, node, left)
    continues = may_split(work, params, left) | may_split(work, params, left + 1)
    flag = 0 if continues else NOT_PARTITIONED
    work.flags[node] |= flag
    work.flags[left] = work.flags[left + 1] = LEAF | flag
    return continues


@subroutine
def _bound_children(work: Workspace, params: TreeParameters, node: int, left: int) -> None:
    """Enforce a monotonic constraint: bound each child's subtree by the mean of the children."""
    parent, children = pointer(work.bounds, 2 * node), pointer(work.bounds, 2 * left)
    children[0], children[1], children[2], children[3] = parent[0], parent[1], parent[0], parent[1]
    direction, totals = work.direction[work.feature[node]], pointer(work.totals, 2 * left)
    middle = (
        node_value(params, totals, parent) + node_value(params, pointer(totals, 2), parent)
    ) / 2
    if direction > 0:
        children[1] = children[2] = middle
    elif direction < 0:
        children[0] = children[3] = middle


@inline
def number_leaves(work: Workspace) -> None:
    """Number the leaves in the order of the nodes, so that siblings are neighbours."""
    n_leaves = 0
    for node in range(work.counts[N_NODES]):
        is_leaf = int(work.flags[node] & LEAF > 0)
        work.child[node] = n_leaves if is_leaf else work.child[node]
        n_leaves += is_leaf


class _Nodes(NamedTuple):
    """The part of `Workspace` that `_export` reads. Each array passed makes a call slower."""

    bin_starts: Array
    feature: Array
    child: Array
    flags: Array
    cut: Array
    set_size: Array
    gain: Array
    totals: Array
    bounds: Array
    set_levels: Array


_nodes_of = attrgetter(*_Nodes._fields)


def export_tree(
    work: Workspace, params: TreeParameters, upper_edges: Array, n_classes: int
) -> tuple[Tree, Array]:
    """Return the tree, with class shares or values at its leaves, and the gain by feature."""
    n_nodes, n_levels = int(work.counts[N_NODES]), int(work.counts[N_LEVELS])
    n_leaves = n_nodes // 2 + 1
    values, shares = np.empty((n_leaves, n_classes or 1)), np.empty(n_leaves, np.float32)
    threshold, gains = np.empty(n_nodes), np.zeros(params.n_features)
    set_starts, set_levels = np.zeros(n_leaves, np.int32), np.empty(n_levels, np.int32)
    results = threshold, set_starts, set_levels, values, shares, gains
    n_sets = _export(_Nodes(*_nodes_of(work)), n_nodes, params, upper_edges, *results)
    tree = Tree(
        feature=work.feature[:n_nodes].copy(),
        threshold=threshold,
        child=work.child[:n_nodes].copy(),
        flags=work.flags[:n_nodes].copy(),
        set_starts=set_starts[: n_sets + 1].copy(),
        set_levels=set_levels[: set_starts[n_sets]],
        values=values if params.has_labels else values[:, 0],
        leaf_shares=shares,
    )
    return tree, gains


@kernel
def _export(
    arrays: _Nodes,
    n_nodes: int,
    params: TreeParameters,
    upper_edges: Array,
    threshold: Array,
    set_starts: Array,
    set_levels: Array,
    values: Array,
    shares: Array,
    gains: Array,
) -> int:
    work, width, n_sets = pointers(arrays), params.width, 0
    unit = 1.0 if params.has_labels else params.h_scale / params.g_scale
    root_weight = max(work.totals[width] >> params.count_bits, 1)
    for node in range(n_nodes):
        if work.flags[node] & LEAF:
            work.feature[node], work.flags[node], threshold[node] = 0, LEAF, 0.0
            totals = pointer(work.totals, node * (width + 1))
            leaf = pointer(values, work.child[node] * values.shape[1])
            shares[work.child[node]] = (totals[width] >> params.count_bits) / root_weight
            if params.has_vectors:  # `VectorRows` supplies their values.
                continue
            if width > 1:
                for label in range(values.shape[1]):
                    leaf[label] = totals[label] / (totals[width] >> params.count_bits)
                continue
            leaf[0] = unit * node_value(params, totals, pointer(work.bounds, 2 * node))
            if params.has_labels:
                leaf[0], leaf[1] = (1 - leaf[0]) / 2, (1 + leaf[0]) / 2
            continue
        work.flags[node] &= MISSING_LEFT | CATEGORY
        gains[work.feature[node]] += max(work.gain[node], 0.0) * unit * unit / params.h_scale
        if work.flags[node] & CATEGORY:
            threshold[node] = n_sets
            for index in range(work.set_size[node]):
                set_levels[set_starts[n_sets] + index] = work.set_levels[work.cut[node] + index]
            set_starts[n_sets + 1] = set_starts[n_sets] + work.set_size[node]
            n_sets += 1
        else:
            threshold[node] = upper_edges[work.bin_starts[work.feature[node]] + work.cut[node]]
    return n_sets
