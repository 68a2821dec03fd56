"""Tables and comparisons for fits out of core and on a cluster."""

import numpy as np
import pandas as pd

from ensemble_core import BoostingClassifier, BoostingRegressor
from ensemble_core.kit import Gradients, Scheme

TARGETS = ["two", "three", "amount"]
# Each is fitted to one of the targets. They cover the ways in which sums travel.
RECIPES = {
    "newton": ("two", {}),
    "classes": ("three", {"class_weight": "balanced"}),
    "regression": ("amount", {"learner": {"use": "tree", "max_leaf_nodes": 7}}),
    "adaboost": ("three", {"scheme": "adaboost"}),
    "line search": ("amount", {"scheme": {"use": "gradient", "loss": "l2"}}),
    "counted rows": ("two", {"learner": {"use": "tree", "max_depth": 4, "min_samples_leaf": 40}}),
    "rows drawn": ("two", {"sampler": "subsample"}),
    "columns drawn": ("amount", {"sampler": "subspace"}),
}


class FromTheMedian(Scheme):
    """Needs more than sums."""

    needs_all_rows = True
    hints = {"max_depth": 3}

    def start(self, run):
        return np.median(run.gather(lambda rows: rows.y))

    def pose(self, run):
        return [Gradients(lambda rows: (rows.score - rows.y, 1.0))]


def table(n_rows=3_000, seed=0):
    """Return features, a weight and three targets. Some values occur only in the later rows."""
    rng = np.random.default_rng(seed)
    is_late = np.arange(n_rows) > n_rows * 0.7
    frame = pd.DataFrame({"x": rng.normal(size=n_rows), "count": rng.integers(30, size=n_rows)})
    frame["town"] = np.where(
        is_late, rng.choice(list("cde"), n_rows), rng.choice(list("abc"), n_rows)
    )
    frame["sparse"] = np.where(is_late, rng.integers(9, size=n_rows), np.nan)
    frame["day"] = pd.Timestamp("2020-01-01") + pd.to_timedelta(rng.integers(99, size=n_rows), "D")
    signal = np.sin(2 * frame["x"]) + frame["count"] / 20 + frame["town"].isin(["a", "e"])
    frame["amount"] = signal + rng.normal(size=n_rows) / 2
    frame["two"] = np.where(frame["amount"] > 1, "yes", "no")
    frame["three"] = np.digitize(frame["amount"], [0.5, 2]).clip(0, 1 + is_late)
    return frame


def features(frame):
    return frame.drop(columns=TARGETS)


def booster(target, **parameters):
    recipe = BoostingRegressor if target == "amount" else BoostingClassifier
    return recipe(**{"n_estimators": 6, "random_state": 0} | parameters)


def outputs(model, X):
    return model.predict_proba(X) if hasattr(model, "classes_") else model.predict(X)


def assert_same_model(found, expected, X, tolerance=1e-9):
    """Float sums over other shards round differently; nothing else may differ."""
    assert found.n_estimators_ == expected.n_estimators_
    for ours, theirs in zip(found.estimators_, expected.estimators_, strict=True):
        assert sorted(ours.tree_.feature) == sorted(theirs.tree_.feature)
    np.testing.assert_allclose(outputs(found, X), outputs(expected, X), tolerance, tolerance)
