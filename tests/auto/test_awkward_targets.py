"""`auto` and the learners that judge their own fit, against a constant on awkward targets."""

import numpy as np
import pytest

from ensemble_core import build
from ensemble_core.kit import resolve_metric

N_TEST = 5_000
# The number of rows, and the target given a signal.
TARGETS = {
    "rare class": (1_200, lambda f, rng: 2 * f + rng.logistic(size=len(f)) > 6.5),
    "few rows of classes": (50, lambda f, rng: 3 * f + rng.logistic(size=len(f)) > 0),
    "few rows of numbers": (50, lambda f, rng: 2 * f + rng.normal(size=len(f))),
    "heavy tails": (300, lambda f, rng: 3 * f + rng.standard_t(2.5, len(f))),
    "noise of classes": (50, lambda f, rng: rng.random(len(f)) < 0.5),
    "noise of many classes": (200, lambda f, rng: rng.integers(8, size=len(f))),
    "noise of numbers": (50, lambda f, rng: rng.normal(size=len(f))),
    "noise of fillers": (300, lambda f, rng: np.where(rng.random(len(f)) < 0.02, 99_999, f)),
}


def loss_over_a_constants(name, target, seed=0):
    (n_rows, draw), rng = TARGETS[target], np.random.default_rng(seed)
    X = rng.normal(size=(n_rows + N_TEST, 4))
    y, new_y = np.split(draw(X[:, 0], rng), [n_rows])
    task = "regression" if y.dtype.kind == "f" else "classification"
    options = {"auto": {"cv": 3, "random_state": 0}, "mlp": {"random_state": 0}}.get(name, {})
    model = build({"use": name, **options}, task).fit(X[:n_rows], y)
    if task == "regression":
        return np.std(model.predict(X[n_rows:]) - new_y, mean=0) / np.std(new_y, mean=y.mean())
    loss, new_y = resolve_metric(None, model.classes_), new_y.astype(int)
    priors = np.tile(np.bincount(y) / n_rows, (N_TEST, 1))
    return loss(new_y, model.predict_proba(X[n_rows:])) / loss(new_y, priors)


@pytest.mark.parametrize("name", ["auto", "mlp"])
@pytest.mark.parametrize("target", TARGETS)
def test_it_beats_a_constant_or_on_noise_nearly_ties(name, target):
    # One network is at the mercy of a handful of rows, so it is judged over several tables.
    ratios = [
        loss_over_a_constants(name, target, seed) for seed in range(4 if name == "mlp" else 1)
    ]
    assert np.mean(ratios) < (1.08 if target.startswith("noise") else 0.97)


@pytest.mark.parametrize("target", ["noise of classes", "noise of many classes"])
def test_nearest_centres_nearly_tie_on_noise(target):
    assert loss_over_a_constants("nearest_centres", target) < 1.08
