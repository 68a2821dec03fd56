"""Saving a model, loading it and predicting one row."""

import pickle
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from benchmarks.harness import OURS, Case, Race
from ensemble_core import BaggingClassifier, BoostingRegressor, load


def race(model, row):
    def through(write, read):
        with TemporaryDirectory() as folder:
            write(path := Path(folder, "model"))
            read(path).predict(row)
            return path.stat().st_size / 1e6

    entrants = {
        OURS: lambda: through(model.save, load),
        "pickle": lambda: through(
            lambda path: path.write_bytes(pickle.dumps(model)),
            lambda path: pickle.loads(path.read_bytes()),
        ),
    }
    return Race(entrants, float, "file size, MB")


def noisy(n_rows):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(n_rows, 20))
    return X, X[:, 0] * X[:, 1] + rng.normal(0, 2, n_rows)


def many_trees():
    X, y = noisy(2_000)
    tree = {"use": "tree", "max_depth": 4}
    model = BoostingRegressor(tree, n_estimators=10_000, learning_rate=0.01, random_state=0)
    return race(model.fit(X, y), X[:1])


def large_trees():
    X, y = noisy(150_000)
    model = BaggingClassifier({"use": "tree", "max_features": 4}, random_state=0)
    return race(model.fit(X, y > 0), X[:1])


def cases(folder):
    yield Case("model file: 10,000 trees of depth 4", many_trees, repeats=2)
    yield Case("model file: 100 trees of 50,000 nodes", large_trees, repeats=2)
