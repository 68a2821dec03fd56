"""Turning a grower's finished nodes into a `Tree`."""

from operator import attrgetter
from typing import NamedTuple

import numpy as np

from ensemble_core.runtime.arrays import Array
from ensemble_core.runtime.intrinsics import pointer, pointers
from ensemble_core.runtime.jit import kernel
from ensemble_core.trees.merits import value_of
from ensemble_core.trees.tree import CATEGORY, LEAF, MISSING_LEFT, Tree
from ensemble_core.trees.workspace import N_LEVELS, N_NODES, Rules, Work


class _Nodes(NamedTuple):
    """What the kernel needs of `Work`. Every array passed adds to the cost of a call."""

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


def export(work: Work, rules: Rules, upper_edges: Array, n_classes: int) -> tuple[Tree, Array]:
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
    rules: Rules,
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
