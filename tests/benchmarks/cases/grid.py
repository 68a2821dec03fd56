"""Newton boosting across shapes and kinds of input."""

from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd
from scipy import sparse

from benchmarks.harness import Case
from benchmarks.peers import boosters
from benchmarks.tasks import synthetic


def changed(split, change):
    return replace(split, X=change(split.X), X_test=change(split.X_test))


def with_holes(X):
    return np.where(np.random.default_rng(0).random(X.shape) < 0.15, np.nan, X)


def as_frame(X):
    return pd.DataFrame(X.astype(np.float64)).add_prefix("x")


def with_categories(X):
    frame = as_frame(X)
    for name, n_levels in zip(frame, [4, 12, 30, 60, 120, 240], strict=False):
        codes = np.digitize(frame[name], np.linspace(-2.5, 2.5, n_levels - 1))
        shuffled = np.random.default_rng(n_levels).permutation(n_levels)[codes]
        frame[name] = pd.Categorical(shuffled, categories=range(n_levels))
    return frame


def thinned(X):
    return sparse.csr_matrix(np.where(np.abs(X) > 2.3, X, 0))  # About 2% remain.


def race(n_trees, shape, change):
    split = synthetic(**{"n_test": 20_000} | shape)
    split = changed(split, change) if change else split
    makers = boosters(split, n_trees)
    if sparse.issparse(split.X):
        del makers["HistGradientBoosting"]  # It refuses sparse input.
    return split.race(makers)


CELLS = [
    ("200 x 28", 100, {"n_rows": 200}, None),
    ("2k x 28", 100, {"n_rows": 2_000}, None),
    ("10k x 28", 100, {"n_rows": 10_000}, None),
    ("200k x 5", 100, {"n_rows": 200_000, "n_columns": 5}, None),
    ("20k x 400", 20, {"n_rows": 20_000, "n_columns": 400}, None),
    ("10k x 5,000", 5, {"n_rows": 10_000, "n_columns": 5_000, "n_test": 5_000}, None),
    ("10M x 20", 20, {"n_rows": 10_000_000, "n_columns": 20}, None),
    ("30k x 28, 10 classes", 20, {"n_rows": 30_000, "n_classes": 10}, None),
    ("30k x 100, 100 classes", 2, {"n_rows": 30_000, "n_columns": 100, "n_classes": 100}, None),
    ("60k x 28, regression", 100, {"n_rows": 60_000, "n_classes": 0}, None),
    ("60k x 28, 15% missing", 100, {"n_rows": 60_000}, with_holes),
    ("60k x 28, float64 DataFrame", 100, {"n_rows": 60_000}, as_frame),
    ("60k x 28, 6 of them categories", 100, {"n_rows": 60_000}, with_categories),
    ("40k x 500, sparse", 20, {"n_rows": 40_000, "n_columns": 500}, thinned),
]


def cases(folder):
    for name, n_trees, shape, change in CELLS:
        target = {"fastest": 2 if shape["n_rows"] >= 10_000 else 1}
        yield Case(f"grid: {name}, {n_trees} rounds", partial(race, n_trees, shape, change), target)
