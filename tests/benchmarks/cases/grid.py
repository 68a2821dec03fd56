"""Boosted trees and forests, fitting and predicting, across shapes and kinds of input."""

from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd
from scipy import sparse

from benchmarks.harness import Case
from benchmarks.peers import boosters, forests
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


def as_words(X):
    """Spread the values over 20,000 columns, a few common and most rare, as words are."""
    rng = np.random.default_rng(0)
    columns = np.digitize(X[:, :8], np.linspace(-2.5, 2.5, 19)) + 20 * np.arange(8)
    rare = 160 + (19_840 * rng.random((len(X), 40)) ** 3).astype(int)
    columns = np.hstack([columns, rare])
    rows = np.arange(len(X)).repeat(columns.shape[1])
    values = np.ones(columns.size, np.float32)
    return sparse.csr_matrix((values, (rows, columns.ravel())), (len(X), 20_000))


def prepared(shape, change):
    split = synthetic(**{"n_test": 20_000} | shape)
    return changed(split, change) if change else split


def boosting(split, n_trees):
    return boosters(split, n_trees)


def bagging(split, n_trees):
    return forests(split, max(n_trees // 4, 8))


def fit(makers, n_trees, shape, change):
    split = prepared(shape, change)
    return split.race(makers(split, n_trees), by_error=makers is bagging)


def predict(makers, n_trees, shape, change):
    split = prepared(shape, change)
    return split.race_to_predict(makers(split, n_trees))


CELLS = [
    ("200 x 28", 100, {"n_rows": 200, "n_test": 200}, None),
    ("2k x 28", 100, {"n_rows": 2_000, "n_test": 2_000}, None),
    ("10k x 28", 100, {"n_rows": 10_000}, None),
    ("200k x 5", 100, {"n_rows": 200_000, "n_columns": 5, "n_test": 200_000}, None),
    ("20k x 400", 20, {"n_rows": 20_000, "n_columns": 400}, None),
    ("10k x 5,000", 5, {"n_rows": 10_000, "n_columns": 5_000, "n_test": 10_000}, None),
    ("30k x 28, 10 classes", 20, {"n_rows": 30_000, "n_classes": 10}, None),
    ("30k x 100, 100 classes", 2, {"n_rows": 30_000, "n_columns": 100, "n_classes": 100}, None),
    ("60k x 28, regression", 100, {"n_rows": 60_000, "n_classes": 0}, None),
    ("60k x 28, 15% missing", 100, {"n_rows": 60_000}, with_holes),
    ("60k x 28, float64 DataFrame", 100, {"n_rows": 60_000}, as_frame),
    ("60k x 28, 6 categorical", 100, {"n_rows": 60_000}, with_categories),
    ("40k x 500, 2% filled", 20, {"n_rows": 40_000, "n_columns": 500}, thinned),
    ("30k x 20,000, 0.2% filled", 20, {"n_rows": 30_000}, as_words),
]
JOBS = {
    "Newton fit": partial(fit, boosting),
    "Newton predict": partial(predict, boosting),
    "forest fit": partial(fit, bagging),
    "forest predict": partial(predict, bagging),
}


def cases(folder):
    for job, race in JOBS.items():
        for name, n_trees, shape, change in CELLS:
            target = {"fastest": 2 if shape["n_rows"] >= 10_000 else 1}
            yield Case(f"grid: {job}, {name}", partial(race, n_trees, shape, change), target)
    for name, n_rows in (("1M", 1_000_000), ("10M", 10_000_000)):
        race = partial(fit, boosting, 20, {"n_rows": n_rows, "n_columns": 20}, None)
        yield Case(f"tall: Newton fit, {name} x 20", race, {"fastest": 2})
