"""Intervals beside MAPIE's, and thresholds beside scikit-learn's, on real tables.

Run `python tests/benchmarks/uncertainty.py TABLE...` with Parquet files whose label is `target`.
Each peer wraps our default boosting, so only the method differs. It prints Markdown rows.
With `--in-time` first, it prints how many later rows of dated tables `auto` and boosting cover.
"""

import sys
from itertools import product
from pathlib import Path

sys.path[0] = str(Path(__file__).parents[1])

import numpy as np  # noqa: E402
import pandas as pd  # noqa: E402
from mapie.regression import CrossConformalRegressor  # noqa: E402
from sklearn.metrics import f1_score, make_scorer  # noqa: E402
from sklearn.model_selection import KFold, TunedThresholdClassifierCV  # noqa: E402

from benchmarks.tasks import real_table  # noqa: E402
from ensemble_core import BoostingClassifier, BoostingRegressor, build  # noqa: E402

SEEDS = range(3)
MAX_TEST_ROWS = 3_000  # MAPIE's memory grows with training rows times test rows.


def intervals(split, seed):
    """Return our coverage, its least in a quarter, and our width over MAPIE's at its coverage."""
    X, y = split.X_test[:MAX_TEST_ROWS], split.y_test[:MAX_TEST_ROWS]

    def covers(ends):
        return (ends[:, 0] <= y) & (y <= ends[:, 1])

    model = BoostingRegressor(random_state=seed).fit(split.X, split.y)
    is_covered = covers(model.predict_interval(X))
    quarters = np.array_split(is_covered[np.argsort(model.predict(X))], 4)
    folds = KFold(5, shuffle=True, random_state=seed)
    peer = CrossConformalRegressor(BoostingRegressor(random_state=seed), 0.9, cv=folds)
    theirs = peer.fit_conformalize(split.X, split.y).predict_interval(X)[1][:, :, 0]
    tried = [model.predict_interval(X, level) for level in np.linspace(0.8, 0.98, 37)]
    coverages, widths = zip(*((covers(e).mean(), np.diff(e).mean()) for e in tried), strict=True)
    width = np.interp(covers(theirs).mean(), coverages, widths)
    return is_covered.mean(), min(map(np.mean, quarters)), width / np.diff(theirs).mean()


def later_coverages(path):
    """Fit on the first half or three quarters, and cover a third as many rows after them."""
    X = pd.read_parquet(path)
    y = X.pop("target").to_numpy(float)
    for use, n in product(("auto", "boosting"), (len(y) // 2, len(y) * 3 // 4)):
        model = build({"use": use, "random_state": 0}, "regression").fit(X[:n], y[:n])
        later = slice(n, n + n // 3)
        low, high = model.predict_interval(X[later]).T
        yield np.mean((low <= y[later]) & (y[later] <= high))


def beside_peers(path):
    splits = [real_table(path, seed) for seed in SEEDS]
    run = intervals if splits[0].is_regression else thresholds
    return np.mean(list(map(run, splits, SEEDS)), axis=0)


def cost(y, called):
    return np.mean(called > y) + 10 * np.mean(called < y)


def thresholds(split, seed):
    """Return our F1 and scikit-learn's, then both costs if a miss costs ten false alarms."""
    is_rare = split.y.mean() < 0.5
    y, y_test = ((labels == is_rare).astype(int) for labels in (split.y, split.y_test))
    model, results = BoostingClassifier(random_state=seed).fit(split.X, y), []
    costs = {"false_positive": 1, "false_negative": 10}
    for measure, scoring, ours in (
        (f1_score, "f1", model.with_threshold(metric="f1")),
        (cost, make_scorer(cost, greater_is_better=False), model.with_threshold(costs=costs)),
    ):
        peer = TunedThresholdClassifierCV(model, scoring=scoring).fit(split.X, y)
        results += [measure(y_test, tuned.predict(split.X_test)) for tuned in (ours, peer)]
    return results


if __name__ == "__main__":
    is_in_time = sys.argv[1] == "--in-time"
    for path in map(Path, sys.argv[1 + is_in_time :]):
        means = later_coverages(path) if is_in_time else beside_peers(path)
        print(f"| `{path.stem}` | " + " | ".join(f"{x:.3f}" for x in means) + " |", flush=True)
