"""Newton boosting with the settings that users change most often."""

from functools import partial

import numpy as np

from benchmarks.harness import OURS, Case, Race
from benchmarks.peers import boosters
from benchmarks.tasks import synthetic

N_ROWS = 80_000
HIST = "HistGradientBoosting"


def by_leaves(n_leaves):
    return {
        OURS: {"learner__max_depth": None, "learner__max_leaf_nodes": n_leaves},
        "LightGBM": {"max_depth": -1, "num_leaves": n_leaves},
        "XGBoost": {"max_depth": 0, "max_leaves": n_leaves, "grow_policy": "lossguide"},
        HIST: {"max_depth": None, "max_leaf_nodes": n_leaves},
    }


def by_depth(depth):
    return {
        OURS: {"learner__max_depth": depth},
        "LightGBM": {"max_depth": depth, "num_leaves": 2**depth},
        "XGBoost": {"max_depth": depth},
        HIST: {"max_depth": depth},
    }


RISING = [0] * 8 + [1] * 12 + [0] * 8
CLASSIFIERS = {
    "31 leaves": by_leaves(31),
    "255 leaves": by_leaves(255),
    "depth 3": by_depth(3),
    "depth 10": by_depth(10),
    "half of the rows": {
        OURS: {"sampler": {"use": "subsample", "fraction": 0.5}},
        "LightGBM": {"subsample": 0.5, "subsample_freq": 1},
        "XGBoost": {"subsample": 0.5},
    },
    "half of the columns a tree": {
        OURS: {"sampler": {"use": "subspace", "fraction": 0.5}},
        "LightGBM": {"colsample_bytree": 0.5},
        "XGBoost": {"colsample_bytree": 0.5},
    },
    "a quarter of the columns a node": {
        OURS: {"learner__max_features": 0.25},
        "LightGBM": {"feature_fraction_bynode": 0.25},
        "XGBoost": {"colsample_bynode": 0.25},
        HIST: {"max_features": 0.25},
    },
    "monotonic": {
        OURS: {"learner__monotonic_cst": RISING},
        "LightGBM": {"monotone_constraints": RISING},
        "XGBoost": {"monotone_constraints": tuple(RISING)},
        HIST: {"monotonic_cst": RISING},
    },
    "1,023 bins": {
        OURS: {"learner__max_bins": 1023},
        "LightGBM": {"max_bin": 1023},
        "XGBoost": {"max_bin": 1023},
    },
}
REGRESSORS = {
    "absolute error": {
        OURS: {"scheme": {"use": "newton", "loss": "l1"}},
        "LightGBM": {"objective": "l1"},
        "XGBoost": {"objective": "reg:absoluteerror"},
        HIST: {"loss": "absolute_error"},
    },
}


def with_settings(settings, n_classes):
    split = synthetic(N_ROWS, n_classes=n_classes, n_test=20_000)
    makers = boosters(split, n_trees=50)
    return split.race(
        {name: lambda n=name: makers[n]().set_params(**settings[n]) for name in settings}
    )


def with_arguments(arguments_for):
    split = synthetic(N_ROWS, n_test=20_000)
    makers = boosters(split, n_trees=50)
    entrants = {
        name: lambda n=name, given=given: makers[n]().fit(split.X, split.y, **given)
        for name, given in arguments_for(split).items()
    }
    return Race(entrants, split.loss, "test log loss")


def weights(split):
    given = {"sample_weight": np.random.default_rng(0).uniform(0.5, 1.5, N_ROWS)}
    return dict.fromkeys([OURS, "LightGBM", "XGBoost", HIST], given)


def validation(split):
    rows = split.X_test, split.y_test
    return {
        OURS: {"X_val": rows[0], "y_val": rows[1]},
        "LightGBM": {"eval_set": [rows]},
        "XGBoost": {"eval_set": [rows], "verbose": False},
    }


def cases(folder):
    races = {name: partial(with_settings, own, 2) for name, own in CLASSIFIERS.items()}
    races |= {name: partial(with_settings, own, 0) for name, own in REGRESSORS.items()}
    races["sample weights"] = partial(with_arguments, weights)
    races["20k validation rows"] = partial(with_arguments, validation)
    for name, race in races.items():
        yield Case(f"settings: {name}", race, {"fastest": 2})
