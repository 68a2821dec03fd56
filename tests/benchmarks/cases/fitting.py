"""Fitting boosted trees and forests, binning included."""

from functools import partial

from benchmarks.harness import OURS, Case
from benchmarks.peers import boosters, forests
from benchmarks.tasks import real_table, synthetic, table_paths
from ensemble_core import BoostingClassifier

QUANTISED = "LightGBM, quantised"


def newton(make_split):
    split = make_split()
    return split.race(boosters(split))


def newton_beside_quantised():
    split = synthetic(1_000_000)
    makers = boosters(split)
    makers[QUANTISED] = lambda: makers["LightGBM"]().set_params(use_quantized_grad=True)
    return split.race({name: makers[name] for name in (OURS, QUANTISED)})


def adaboost():
    from sklearn.ensemble import AdaBoostClassifier

    makers = {
        OURS: lambda: BoostingClassifier("stump", "adaboost", n_estimators=100),
        "scikit-learn": lambda: AdaBoostClassifier(n_estimators=100),
    }
    return synthetic(100_000).race(makers, by_error=True)


def forest(make_split):
    split = make_split()
    return split.race(forests(split), by_error=True)


def cases(folder):
    for size, n_rows, target in (("100k", 100_000, 2.5), ("1M", 1_000_000, 4)):
        race = partial(newton, partial(synthetic, n_rows))
        yield Case(f"Newton, 100 trees of depth 6, {size} x 28", race, {"fastest": target})
    yield Case(
        "Newton, 1M x 28, beside quantised gradients", newton_beside_quantised, {QUANTISED: 3}
    )
    yield Case("AdaBoost, 100 stumps, 100k x 28", adaboost, {"scikit-learn": 100})
    race = partial(forest, partial(synthetic, 100_000))
    yield Case("forest, 100 full trees, 100k x 28", race, {"oneDAL": 4, "scikit-learn": 15})
    for path in table_paths(folder, least_rows=10_000):
        yield Case(
            f"Newton, {path.stem}", partial(newton, partial(real_table, path)), {"fastest": 2}
        )
        yield Case(f"forest, {path.stem}", partial(forest, lambda p=path: real_table(p).as_codes()))
