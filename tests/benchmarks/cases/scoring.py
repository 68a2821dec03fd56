"""Predicting with fitted models, through `predict_proba`."""

from functools import cache

import numpy as np
from sklearn.metrics import log_loss

from benchmarks import harness
from benchmarks.harness import OURS, Case, Race
from benchmarks.peers import boosters
from benchmarks.tasks import synthetic


@cache
def boosted_scorers():
    import daal4py

    split = synthetic(100_000, n_test=200_000)
    makers = boosters(split, n_trees=500)
    ours, xgboost, catboost = (
        makers[name]().fit(split.X, split.y) for name in (OURS, "XGBoost", "CatBoost")
    )
    daal4py.daalinit(harness.N_THREADS)
    return split, {
        OURS: ours.predict_proba,
        "oneDAL": daal4py.mb.convert_model(xgboost.get_booster()).predict_proba,
        "XGBoost": xgboost.get_booster().inplace_predict,
        "CatBoost": lambda X: catboost.predict_proba(X, thread_count=harness.N_THREADS),
    }


def batch():
    split, scorers = boosted_scorers()
    entrants = {name: lambda f=score: f(split.X_test) for name, score in scorers.items()}
    return Race(entrants, lambda proba: log_loss(split.y_test, proba), "test log loss")


def one_by_one(n_rows=2_000):
    split, scorers = boosted_scorers()
    rows = np.split(split.X_test[:n_rows], n_rows)
    entrants = {name: lambda f=score: list(map(f, rows)) for name, score in scorers.items()}
    y = split.y_test[:n_rows]
    return Race(entrants, lambda parts: log_loss(y, np.concatenate(parts)), "test log loss")


def cases(folder):
    yield Case("scoring 500 trees of depth 6, 200k rows", batch, {"oneDAL": 3, "XGBoost": 6}, 7)
    yield Case("scoring the same, 2,000 rows one at a time", one_by_one, {"XGBoost": 20})
