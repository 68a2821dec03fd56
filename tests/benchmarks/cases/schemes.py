"""The boosting schemes beside one another and beside their peers, and the cascade."""

from functools import partial

import numpy as np
import pandas as pd

from benchmarks import harness
from benchmarks.harness import OURS, Case, Race
from benchmarks.peers import boosters
from benchmarks.tasks import Split, synthetic
from ensemble_core import BoostingClassifier, CascadeClassifier

N_STUMPS = 200
# With a target this low, BrownBoost's time outlasts the rounds.
TWO_CLASS = {"brownboost": {"use": "brownboost", "target_error": 0.1}} | {
    name: name
    for name in [
        "gradient",
        "l2boost",
        "adaboost",
        "adaboost_m1",
        "adaboost_mh",
        "real_adaboost",
        "gentleboost",
        "logitboost",
        "madaboost",
        "filterboost",
        "arc_gv",
    ]
}


def boosted(learner, scheme, n_rounds):
    return lambda: BoostingClassifier(
        learner, scheme, n_estimators=n_rounds, n_jobs=harness.N_THREADS, random_state=0
    )


def beside_newton():
    """A ratio is a scheme's time over Newton's, so here the smaller is the better."""
    makers = {name: boosted("stump", spec, N_STUMPS) for name, spec in TWO_CLASS.items()}
    makers = {OURS: boosted("stump", "newton", N_STUMPS)} | makers
    return synthetic(100_000).race(makers, by_error=True)


def stumps():
    split = synthetic(100_000)
    peers = boosters(split, n_trees=100, depth=1, rate=1.0)
    makers = {name: peers[name] for name in ("XGBoost", "LightGBM")}
    return split.race({OURS: boosted("stump", "adaboost", 100)} | makers, by_error=True)


def programs():
    tree = {"use": "tree", "max_depth": 3}
    makers = {
        OURS: boosted(tree, {"use": "lpboost", "nu": 0.5}, 100),
        "totally_corrective": boosted(tree, "totally_corrective", 100),
    }
    return synthetic(20_000).race(makers, by_error=True)


def letter(path):
    from sklearn.ensemble import AdaBoostClassifier
    from sklearn.tree import DecisionTreeClassifier

    X = pd.read_parquet(path)
    X, y = X.drop(columns="target").to_numpy(np.float32), X["target"].cat.codes.to_numpy()
    deep = {"max_depth": 20, "min_samples_leaf": 2}
    makers = {
        OURS: boosted({"use": "tree", **deep}, "adaboost", 100),
        "scikit-learn": lambda: AdaBoostClassifier(
            DecisionTreeClassifier(**deep), n_estimators=100, random_state=0
        ),
    }
    return Split(X[:16_000], X[16_000:], y[:16_000], y[16_000:]).race(makers, by_error=True)


def rare_positives(n_rows, seed):
    """Draw 28 columns. The 1% of positives lie in a shell around a point, seen through noise."""
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((n_rows, 28), dtype=np.float32)
    distance = ((X[:, :10] - 0.8) ** 2).sum(axis=1) + 0.3 * rng.standard_normal(n_rows)
    return X, distance < np.quantile(distance, 0.01)


def cascade(learner):
    """Each single model has its threshold set for the cascade's recall.

    One is the shortest of the same learner and scheme that lets as few negatives through. The
    other is what `BoostingClassifier()` makes.
    """
    (X, y), (X_test, y_test) = rare_positives(100_000, 0), rare_positives(500_000, 1)
    jobs = {"n_jobs": harness.N_THREADS, "random_state": 0}
    ours = CascadeClassifier(learner, **jobs).fit(X, y)
    X_trial, y_trial = X_test[:100_000], y_test[:100_000]
    found = ours.predict(X_trial)
    recall, false_rate = found[y_trial].mean(), found[~y_trial].mean()

    def detector(model):
        threshold = np.quantile(
            model.decision_function(X_trial[y_trial]), 1 - recall, method="lower"
        )
        return lambda rows=X_test: model.decision_function(rows) >= threshold

    single = BoostingClassifier(learner, "gentleboost", n_estimators=8, warm_start=True, **jobs)
    while detector(single.fit(X, y))(X_trial)[~y_trial].mean() > false_rate:
        if single.n_estimators > 1_000:
            break
        single.n_estimators += single.n_estimators // 4
    default = BoostingClassifier(**jobs).fit(X, y)
    entrants = {
        OURS: lambda: ours.predict(X_test),
        f"shortest match, {single.n_estimators_} members": detector(single),
        f"default Newton, {default.n_estimators_} trees": detector(default),
    }
    name = f"false positives at a recall of {recall:.2f}; {len(ours.estimators_)} members"
    return Race(entrants, lambda found: found[~y_test].mean(), name)


def cases(folder):
    yield Case(f"schemes over Newton, {N_STUMPS} stumps, 100k x 28", beside_newton)
    yield Case("AdaBoost beside boosters, 100 stumps, 100k x 28", stumps, {"fastest": 2})
    yield Case("programs: lpboost, 100 trees of depth 3, 20k x 28", programs, repeats=1)
    for learner in ("stump", "tree"):
        name = f"cascade of {learner}s, scoring 500k x 28 with 1% positives"
        yield Case(name, partial(cascade, learner), {"fastest": 5}, repeats=5)
    if folder and (path := folder / "letter.parquet").exists():
        yield Case("AdaBoost, 100 deep trees, letter", partial(letter, path), {"scikit-learn": 10})
