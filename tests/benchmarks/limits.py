"""How near the two hot kernels are to this machine's limits, and how much of a fit is serial."""

import sys
import time
from multiprocessing import get_context
from pathlib import Path

import numpy as np

sys.path[0] = str(Path(__file__).parents[1])

from benchmarks.peers import boosters  # noqa: E402
from benchmarks.tasks import synthetic  # noqa: E402
from ensemble_core.runtime.intrinsics import (  # noqa: E402
    N_LANES,
    int64,
    load_lanes,
    pointer,
    spread_lanes,
    store_lanes,
    where_above,
)
from ensemble_core.runtime.jit import kernel  # noqa: E402
from ensemble_core.trees.tree import LEAF  # noqa: E402

N_REPEATS = 2_000


def seconds(work, n_runs=5):
    work()
    times = []
    for _ in range(n_runs):
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return min(times)


@kernel
def _only_add(bins, cells):
    """The least that a histogram does: add a word to a cell, with all in the nearest cache."""
    for _ in range(N_REPEATS):
        for row in range(len(bins)):
            own = pointer(bins, 8 * row)
            for column in range(8):
                pointer(cells, 256 * column)[int64(own[column])] += row


@kernel
def _only_compare(columns, limits, result):
    """The least that a split does to lanes: load, compare and choose."""
    chosen, other = spread_lanes(limits[0]), spread_lanes(limits[1])
    for _ in range(N_REPEATS):
        for split in range(len(limits)):
            codes = load_lanes(pointer(columns, split * N_LANES))
            chosen = where_above(codes, spread_lanes(limits[split]), other, chosen)
    store_lanes(pointer(result, 0), 0, chosen)


def cell_updates(model, X):
    """Count the rows of each root and each smaller child that is searched, times the columns."""
    n_rows = 0
    for member in model.estimators_:
        tree = member.as_tree()
        in_leaf = np.bincount(member.apply(X), minlength=len(tree.values))
        sizes, depths = np.zeros((2, len(tree.flags)), int)
        inner = np.flatnonzero(tree.flags & LEAF == 0)
        for node in inner:
            depths[tree.child[node] + np.arange(2)] = depths[node] + 1
        for node in reversed(range(len(sizes))):
            child = tree.child[node]
            sizes[node] = in_leaf[child] if tree.flags[node] & LEAF else sum(sizes[child:][:2])
        left = tree.child[inner[depths[inner] < member.max_depth - 1]]
        n_rows += len(X) + np.minimum(sizes[left], sizes[left + 1]).sum()
    return n_rows * X.shape[1]


def fit_cost(split, n_jobs):
    model = boosters(split, n_trees=100)["ours"]().set_params(n_jobs=n_jobs)
    return seconds(lambda: model.fit(split.X, split.y), 3), model


def half_a_fit(_):
    return fit_cost(synthetic(500_000), 1)[0]


def main():
    rng = np.random.default_rng(0)
    bins, cells = rng.integers(256, size=(1024, 8), dtype=np.uint8), np.zeros(2048, np.int64)
    least = seconds(lambda: _only_add(bins, cells)) / (N_REPEATS * bins.size)
    split, narrow = synthetic(1_000_000), synthetic(1_000_000, n_columns=8)
    (alone, model), (paired, _) = fit_cost(split, 1), fit_cost(split, 2)
    n_updates, (narrow_time, narrow_model) = cell_updates(model, split.X), fit_cost(narrow, 1)
    added = (alone - narrow_time) / (n_updates - cell_updates(narrow_model, narrow.X))
    print(f"ns for a histogram update: at least {least * 1e9:.2f}", end="; ")
    print(f"in a fit {added * 1e9:.2f}; with all else in the fit {alone / n_updates * 1e9:.2f}")

    columns, limits = (
        rng.integers(256, size=(64, N_LANES), dtype=np.uint8),
        np.arange(64, dtype="u4"),
    )
    least = seconds(lambda: _only_compare(columns, limits, np.empty(N_LANES, np.uint8)))
    model.set_params(n_estimators=500).fit(split.X[:100_000], split.y[:100_000])
    n_tests = sum(len(member.as_tree().values) - 1 for member in model.estimators_) * len(split.X)
    scoring = seconds(lambda: model.predict_proba(split.X)) / n_tests
    print(
        f"ps for a split and a row: at least {least / (N_REPEATS * columns.size) * 1e12:.1f}",
        end="; ",
    )
    print(f"in predict_proba {scoring * 1e12:.1f}")
    # Two separate fits share memory and caches as two threads do, but never wait for each other.
    with get_context("spawn").Pool(2) as pool:
        beside = np.mean(pool.map(half_a_fit, range(2)))
    print(f"s for a fit: 1 thread {alone:.2f}, 2 threads {paired:.2f}", end="; ")
    print(f"half of the rows, beside another such process {beside:.2f}")
    print(f"serial share by Amdahl's law {2 * paired / alone - 1:.1%}", end="; ")
    print(f"less what separate processes also lose {paired / beside - 1:.1%}")


if __name__ == "__main__":
    main()
