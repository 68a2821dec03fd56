"""Votes, stacks, bags, comparing combiners, and pruning."""

from functools import partial

import numpy as np
from sklearn import ensemble
from sklearn.base import clone
from sklearn.calibration import CalibratedClassifierCV
from sklearn.linear_model import LinearRegression, LogisticRegression, RidgeClassifier
from sklearn.metrics import log_loss
from sklearn.naive_bayes import GaussianNB
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

from benchmarks import harness
from benchmarks.harness import OURS, Case, Race
from benchmarks.tasks import synthetic
from ensemble_core import (
    BaggingClassifier,
    BoostingRegressor,
    CommitteeClassifier,
    CommitteeRegressor,
    Predictions,
    build,
)


def sklearn_trees(n_trees, depth):
    tree = partial(DecisionTreeClassifier, max_depth=depth, max_features=0.5)
    return [(str(seed), tree(random_state=seed)) for seed in range(n_trees)]


def native_trees(n_trees, depth):
    tree = {"use": "tree", "max_depth": depth, "max_features": 0.5}
    return [(str(seed), tree | {"random_state": seed}) for seed in range(n_trees)]


def mixed_members():
    return [("linear", LogisticRegression()), ("bayes", GaussianNB()), *sklearn_trees(2, 8)]


def regressors():
    trees = [(str(depth), DecisionTreeRegressor(max_depth=depth)) for depth in (3, 6)]
    return [("linear", LinearRegression()), *trees]


def predicting(split, models):
    entrants = {name: partial(model.predict, split.X_test) for name, model in models.items()}
    return Race(entrants, lambda labels: np.mean(labels != split.y_test), "test error")


def hard_vote(trees):
    split = synthetic(10_000, n_test=1_000_000)
    models = {
        OURS: CommitteeClassifier(trees(10, 4), "plurality"),
        "scikit-learn": ensemble.VotingClassifier(sklearn_trees(10, 4), n_jobs=harness.N_THREADS),
    }
    return predicting(split, {name: m.fit(split.X, split.y) for name, m in models.items()})


def overhead(combiner):
    """A ratio of 0.91 would mean that combining adds a tenth to the members' own time."""
    split = synthetic(10_000, n_test=300_000)
    members = [LogisticRegression(), GaussianNB()] * 5
    model = CommitteeClassifier(members, combiner, n_jobs=1).fit(split.X, split.y)
    method = "predict" if model.combiner_.needs == "label" else "predict_proba"

    def members_alone():
        from threadpoolctl import threadpool_limits

        with threadpool_limits(1):
            for member in model.estimators_:
                getattr(member, method)(split.X_test)

    entrants = {OURS: partial(model.predict, split.X_test), "members alone": members_alone}
    return Race(
        entrants, lambda y: np.nan if y is None else np.mean(y != split.y_test), "test error"
    )


def noisy_outputs(n_members, n_rows):
    rng = np.random.default_rng(0)
    signal = rng.normal(size=n_rows) * 2
    y = (signal + rng.logistic(size=n_rows) > 0).astype(int)
    outputs = {}
    for member in range(n_members):
        score = signal * rng.uniform(0.5, 1.5) + rng.normal(size=n_rows) * rng.uniform(1, 3)
        outputs[str(member)] = 1 / (1 + np.exp(-score))
    return Predictions(outputs, y)


def comparing():
    """The peer only cross-validates one combiner, a logistic stack; we compare them all."""
    from sklearn.model_selection import cross_val_score

    held_out = noisy_outputs(10, 100_000)
    X = np.column_stack([held_out[name][:, 1] for name in held_out.names])
    entrants = {
        OURS: lambda: held_out.compare_combiners()["log_loss"].min(),
        "scikit-learn, one combiner": lambda: (
            -cross_val_score(LogisticRegression(), X, held_out.y, scoring="neg_log_loss").mean()
        ),
    }
    return Race(entrants, float, "best log loss")


def greedy():
    held_out = noisy_outputs(200, 50_000)
    proba, y, rows = [held_out[name] for name in held_out.names], held_out.y, np.arange(50_000)

    def plain_loop():
        total, counts, best = np.zeros_like(proba[0]), np.zeros(200), (np.inf, None)
        for step in range(1, 51):
            losses = [-np.log(((total + own) / step)[rows, y]).mean() for own in proba]
            chosen = np.argmin(losses)
            total += proba[chosen]
            counts[chosen] += 1
            if losses[chosen] < best[0]:
                best = losses[chosen], counts / step
        return best[1]

    entrants = {
        OURS: lambda: held_out.with_combiner("greedy").combiner.weights_,
        "NumPy": plain_loop,
    }
    return Race(entrants, lambda weights: log_loss(y, np.tensordot(weights, proba, 1)), "log loss")


def pruned_forest():
    split = synthetic(20_000)
    forest = build({"use": "random_forest", "n_estimators": 500, "random_state": 0})
    pruned = forest.fit(split.X, split.y).with_combiner({"use": "prune", "keep": 50})
    return predicting(split, {OURS: pruned, "all 500 trees": forest})


def fitting(ours, theirs, n_classes=2):
    theirs.set_params(n_jobs=harness.N_THREADS)
    return synthetic(20_000, n_classes=n_classes).race(
        {OURS: partial(clone, ours), "scikit-learn": partial(clone, theirs)}
    )


def out_of_bag(n_rows, n_classes):
    split = synthetic(n_rows, n_classes=n_classes, n_test=1)
    shared = {"n_estimators": 50, "max_depth": 12, "oob_score": True, "n_jobs": harness.N_THREADS}
    models = {
        OURS: build({"use": "random_forest", **shared}),
        "scikit-learn": ensemble.RandomForestClassifier(**shared),
    }
    entrants = {name: lambda m=m: clone(m).fit(split.X, split.y) for name, m in models.items()}
    return Race(entrants, lambda model: 1 - model.oob_score_, "out-of-bag error")


def median():
    tree = {"use": "tree", "max_depth": 3}
    return synthetic(2_000, n_classes=0).race_to_predict(
        {
            OURS: partial(BoostingRegressor, tree, "adaboost_r2", n_estimators=200),
            "scikit-learn": partial(ensemble.AdaBoostRegressor, n_estimators=200),
        }
    )


def cases(folder):
    for kind, trees in (("native", native_trees), ("scikit-learn", sklearn_trees)):
        name = f"hard vote of 10 {kind} trees of depth 4, 1M x 28"
        yield Case(name, partial(hard_vote, trees), {"scikit-learn": 50})
    for combiner in ("plurality", "soft", "stacking"):
        name = f"combining by {combiner}, 10 light members, 300k x 28"
        yield Case(name, partial(overhead, combiner), {"members alone": 0.91}, repeats=5)
    yield Case("comparing all combiners, 10 members, 100k rows", comparing, repeats=2)
    yield Case("greedy, 200 members, 50k rows", greedy, {"NumPy": 10})
    yield Case(
        "pruned forest, 50 of 500 trees, scoring 100k x 28", pruned_forest, {"all 500 trees": 9}
    )
    tree = DecisionTreeClassifier(max_depth=8, max_features=0.5)
    for name, ours, theirs, target in [
        (
            "bagging 20 scikit-learn trees",
            BaggingClassifier(tree, n_estimators=20),
            ensemble.BaggingClassifier(tree, 20),
            1,
        ),
        (
            "voting with 4 scikit-learn members",
            CommitteeClassifier(mixed_members(), "soft"),
            ensemble.VotingClassifier(mixed_members(), voting="soft"),
            1,
        ),
        (
            "stacking 4 scikit-learn members",
            CommitteeClassifier(mixed_members(), "stacking", cv=5),
            ensemble.StackingClassifier(mixed_members()),
            1,
        ),
        (
            "stacking 5 native trees",
            CommitteeClassifier(native_trees(5, 8), "stacking", cv=5),
            ensemble.StackingClassifier(sklearn_trees(5, 8)),
            5,
        ),
        (
            "extra trees, 50 of them",
            build({"use": "extra_trees", "n_estimators": 50}),
            ensemble.ExtraTreesClassifier(50),
            2,
        ),
        (
            "random patches, 20 native trees",
            BaggingClassifier(sampler={"use": "subspace", "rows": 0.5}, n_estimators=20),
            ensemble.BaggingClassifier(
                None, 20, max_samples=0.5, max_features=0.5, bootstrap=False
            ),
            2,
        ),
    ]:
        yield Case(f"{name}, 20k x 28", partial(fitting, ours, theirs), {"scikit-learn": target})
    for name, n_classes, ours, theirs in [
        (
            "stacking 3 scikit-learn regressors",
            0,
            CommitteeRegressor(regressors(), "stacking", cv=5),
            ensemble.StackingRegressor(regressors(), LinearRegression(positive=True)),
        ),
        (
            "stacking 4 scikit-learn members, 26 classes",
            26,
            CommitteeClassifier(mixed_members(), "stacking", cv=5),
            ensemble.StackingClassifier(mixed_members()),
        ),
        (
            "calibrating a scikit-learn member, 26 classes",
            26,
            CommitteeClassifier([RidgeClassifier()], "soft", cv=5),
            CalibratedClassifierCV(RidgeClassifier(), ensemble=False),
        ),
    ]:
        race = partial(fitting, ours, theirs, n_classes)
        yield Case(f"{name}, 20k x 28", race, {"scikit-learn": 1}, repeats=2)
    for n_rows, n_classes in [(50_000, 2), (10_000, 100)]:
        name = f"forest with an out-of-bag score, {n_classes} classes, {n_rows // 1000}k x 28"
        yield Case(name, partial(out_of_bag, n_rows, n_classes), {"scikit-learn": 2}, repeats=2)
    yield Case("weighted median of 200 trees, scoring 100k x 28", median, {"scikit-learn": 2})
