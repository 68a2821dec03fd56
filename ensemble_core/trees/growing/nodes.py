"""The growing tree: which nodes may split, which split next, and their children.

A node is flagged LEAF until its split is made.

Turning a grower's finished nodes into a `Tree`.
"""

import math
from operator import attrgetter
from typing import NamedTuple

import numpy as np

from ensemble_core.runtime.arrays import Array
from ensemble_core.runtime.intrinsics import pointer, pointers
from ensemble_core.runtime.jit import inline, kernel, subroutine
from ensemble_core.trees.growing.splits import NO_MERIT, is_enough, score_of, value_of
from ensemble_core.trees.growing.workspace import (
    N_LEVELS,
    N_NODES,
    N_OPEN,
    TIE,
    UNDIVIDED,
    TreeParameters,
    Workspace,
)
from ensemble_core.trees.tree import CATEGORY, LEAF, MISSING_LEFT, Tree


@inline
def plant(work: Workspace) -> None:
    """Start a tree that is only its root."""
    work.counts[N_NODES], work.counts[N_OPEN], work.counts[N_LEVELS] = 1, 0, 0
    work.flags[0], work.depth[0], work.path[0] = LEAF, 0, 0
    work.bounds[0], work.bounds[1] = -math.inf, math.inf


@inline
def has_room(work: Workspace, rules: TreeParameters) -> bool:
    return bool(work.counts[N_NODES] + 2 <= rules.max_nodes)


@inline
def may_split(work: Workspace, rules: TreeParameters, node: int) -> bool:
    """Say whether a node is worth searching, judging by its totals alone."""
    totals = pointer(work.totals, node * (rules.width + 1))
    h, is_pure = totals[rules.width], False
    for lane in range(rules.width if rules.has_labels else 0):
        is_pure |= abs(totals[lane]) == h >> rules.count_bits
    is_shallow = work.depth[node] < rules.max_depth
    return bool(is_shallow & is_enough(rules, h, 2) & has_room(work, rules) & (not is_pure))


@inline
def offer(work: Workspace, rules: TreeParameters, node: int, merit: float) -> bool:
    """Open a node whose recorded split has this merit, if that gains enough."""
    totals, bounds = pointer(work.totals, node * (rules.width + 1)), pointer(work.bounds, 2 * node)
    if merit == NO_MERIT:
        return False
    gain = merit - score_of(rules, totals, bounds)
    if rules.needs_gain and gain <= rules.min_gain + TIE * abs(merit):
        return False
    work.gain[node] = gain
    if work.flags[node] & CATEGORY:
        work.counts[N_LEVELS] += work.set_size[node]
    # The open nodes are a stack, kept sorted by gain when the best must go first.
    place = work.counts[N_OPEN]
    while rules.best_first and place and work.gain[work.open_nodes[place - 1]] >= gain:
        work.open_nodes[place] = work.open_nodes[place - 1]
        place -= 1
    work.open_nodes[place] = node
    work.counts[N_OPEN] += 1
    return True


@inline
def split(work: Workspace, rules: TreeParameters, node: int) -> bool:
    """Give an open node its children. Return whether either of them may split in turn."""
    n_lanes, left = rules.width + 1, work.counts[N_NODES]
    work.counts[N_NODES] += 2
    work.child[node] = left
    work.flags[node] ^= LEAF
    for lane in range(n_lanes):
        share = work.left_totals[node * n_lanes + lane]
        work.totals[left * n_lanes + lane] = share
        work.totals[(left + 1) * n_lanes + lane] = work.totals[node * n_lanes + lane] - share
    work.depth[left] = work.depth[left + 1] = work.depth[node] + 1
    work.path[left] = (work.path[node] * 0x2545F491 + 1) & 0xFFFFFFFF
    work.path[left + 1] = work.path[left] ^ 0x5BD1E995
    if rules.monotonic:
        _bound_children(work, rules, node, left)
    goes_on = may_split(work, rules, left) | may_split(work, rules, left + 1)
    mark = 0 if goes_on else UNDIVIDED
    work.flags[node] |= mark
    work.flags[left] = work.flags[left + 1] = LEAF | mark
    return goes_on


@subroutine
def _bound_children(work: Workspace, rules: TreeParameters, node: int, left: int) -> None:
    """Keep all values under the two children on their own side of the children's mean."""
    own, theirs = pointer(work.bounds, 2 * node), pointer(work.bounds, 2 * left)
    theirs[0], theirs[1], theirs[2], theirs[3] = own[0], own[1], own[0], own[1]
    direction, totals = work.direction[work.feature[node]], pointer(work.totals, 2 * left)
    middle = (value_of(rules, totals, own) + value_of(rules, pointer(totals, 2), own)) / 2
    if direction > 0:
        theirs[1] = theirs[2] = middle
    elif direction < 0:
        theirs[0] = theirs[3] = middle


@inline
def number_leaves(work: Workspace) -> None:
    """Number the leaves in the order of the nodes, so that siblings are neighbours."""
    n_leaves = 0
    for node in range(work.counts[N_NODES]):
        is_leaf = int(work.flags[node] & LEAF > 0)
        work.child[node] = n_leaves if is_leaf else work.child[node]
        n_leaves += is_leaf


class _Nodes(NamedTuple):
    """What the kernel needs of `Workspace`. Every array passed adds to the cost of a call."""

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


def export(
    work: Workspace, rules: TreeParameters, upper_edges: Array, n_classes: int
) -> tuple[Tree, Array]:
    """Return the tree, with class shares or values at its leaves, and the gain by feature."""
    n_nodes, n_levels = int(work.counts[N_NODES]), int(work.counts[N_LEVELS])
    n_leaves = n_nodes // 2 + 1
    values = np.empty((n_leaves, n_classes or 1))
    threshold, gains = np.empty(n_nodes), np.zeros(rules.n_features)
    set_starts, set_levels = np.zeros(n_leaves, np.int32), np.empty(n_levels, np.int32)
    results = threshold, set_starts, set_levels, values, gains
    n_sets = _export(_Nodes(*_nodes_of(work)), n_nodes, rules, upper_edges, *results)
    tree = Tree(
        feature=work.feature[:n_nodes].copy(),
        threshold=threshold,
        child=work.child[:n_nodes].copy(),
        flags=work.flags[:n_nodes].copy(),
        set_starts=set_starts[: n_sets + 1].copy(),
        set_levels=set_levels[: set_starts[n_sets]],
        values=values if rules.has_labels else values[:, 0],
    )
    return tree, gains


@kernel
def _export(
    arrays: _Nodes,
    n_nodes: int,
    rules: TreeParameters,
    upper_edges: Array,
    threshold: Array,
    set_starts: Array,
    set_levels: Array,
    values: Array,
    gains: Array,
) -> int:
    work, width, n_sets = pointers(arrays), rules.width, 0
    unit = 1.0 if rules.has_labels else rules.h_scale / rules.g_scale
    for node in range(n_nodes):
        if work.flags[node] & LEAF:
            work.feature[node], work.flags[node], threshold[node] = 0, LEAF, 0.0
            totals = pointer(work.totals, node * (width + 1))
            leaf = pointer(values, work.child[node] * values.shape[1])
            if width > 1:
                for label in range(values.shape[1]):
                    leaf[label] = totals[label] / (totals[width] >> rules.count_bits)
                continue
            leaf[0] = unit * value_of(rules, totals, pointer(work.bounds, 2 * node))
            if rules.has_labels:
                leaf[0], leaf[1] = (1 - leaf[0]) / 2, (1 + leaf[0]) / 2
            continue
        work.flags[node] &= MISSING_LEFT | CATEGORY
        gains[work.feature[node]] += max(work.gain[node], 0.0) * unit * unit / rules.h_scale
        if work.flags[node] & CATEGORY:
            threshold[node] = n_sets
            for index in range(work.set_size[node]):
                set_levels[set_starts[n_sets] + index] = work.set_levels[work.cut[node] + index]
            set_starts[n_sets + 1] = set_starts[n_sets] + work.set_size[node]
            n_sets += 1
        else:
            threshold[node] = upper_edges[work.bin_starts[work.feature[node]] + work.cut[node]]
    return n_sets
