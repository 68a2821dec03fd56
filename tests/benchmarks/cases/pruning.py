"""Pruning a forest on real tables: the 50 trees that `prune` keeps against the first 50."""

from functools import partial

import numpy as np

from benchmarks.harness import OURS, Case, Race
from benchmarks.tasks import real_table, table_paths
from ensemble_core import build

MAX_ROWS = 12_000
ROWS_TO_TEST = 2_000  # Small tables are split several times, until about this many are scored.


def pruning(path):
    splits = [real_table(path)]
    splits += [
        real_table(path, seed) for seed in range(1, min(10, ROWS_TO_TEST // len(splits[0].y_test)))
    ]
    models = {OURS: [], "first 50": [], "all 500": []}
    for seed, split in enumerate(splits):
        forest = build(
            {"use": "random_forest", "n_estimators": 500, "random_state": seed}, split.task
        )
        forest.fit(split.X[:MAX_ROWS], split.y[:MAX_ROWS])
        models[OURS].append(forest.with_combiner({"use": "prune", "keep": 50}))
        # The weights are equal, so the heaviest 50 are the first.
        models["first 50"].append(
            forest.with_combiner({"use": "prune", "keep": 50, "by": "weight"})
        )
        models["all 500"].append(forest)

    def score(own):
        pairs = zip(splits, own, strict=True)
        return np.mean([s.loss(model) if s.is_regression else s.error(model) for s, model in pairs])

    entrants = {name: partial(score, own) for name, own in models.items()}
    return Race(entrants, float, "test RMSE" if splits[0].is_regression else "test error")


def cases(folder):
    for path in table_paths(folder, least_rows=100):
        yield Case(f"pruning to 50 trees, {path.stem}", partial(pruning, path), repeats=1)
