"""The parts that `ensemble new-plugin` writes, in plain NumPy, beside their built-in relatives."""

from functools import partial

from benchmarks.harness import OURS, Case
from benchmarks.tasks import synthetic
from ensemble_core import BoostingClassifier
from ensemble_core.cli.starters import loss, scheme

WITHIN_TWICE_THE_TIME = {"built-in": 0.5}


def race(learner, generated, built_in):
    makers = {
        name: partial(BoostingClassifier, learner, spec, n_estimators=100)
        for name, spec in ((OURS, generated), ("built-in", built_in))
    }
    return synthetic(100_000).race(makers, by_error=True)


def cases(folder):
    for depth in (1, 6):
        tree, size = {"use": "tree", "max_depth": depth}, f"100 trees of depth {depth}, 100k x 28"
        schemes = partial(race, tree, scheme.Starter(), "adaboost")
        yield Case(f"generated scheme, {size}", schemes, WITHIN_TWICE_THE_TIME)
        losses = partial(race, tree, {"use": "newton", "loss": loss.Starter()}, "newton")
        yield Case(f"generated loss, {size}", losses, WITHIN_TWICE_THE_TIME)
