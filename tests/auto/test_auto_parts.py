"""The pool combiner, the Gaussian process and the learners that derive columns."""

import numpy as np
import pandas as pd
import pytest
from scipy.optimize import approx_fprime
from scipy.special import softmax
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import Matern
from sklearn.metrics import log_loss

from ensemble_combiners.pool import Pool
from ensemble_core import build
from ensemble_core.kit import Outputs
from ensemble_plugins.learners.gaussian_process import _negative_log_likelihood
from ensemble_plugins.learners.target_encoded import _sums_before


def test_the_pool_adds_up_independent_evidence_and_ignores_noise():
    rng = np.random.default_rng(0)
    scores = rng.normal(size=(3, 4_000, 3))
    truth = softmax(scores[0] + scores[1], axis=1)
    y = (np.log(truth) + rng.gumbel(size=truth.shape)).argmax(axis=1)
    outputs, pool = Outputs(softmax(scores, axis=2), 3, y=y, weight=np.ones(len(y))), Pool()
    pool.learn(outputs)
    assert log_loss(y, pool.combine(outputs)) == pytest.approx(log_loss(y, truth), rel=0.01)
    np.testing.assert_allclose(pool.weights_, [1, 1, 0], atol=0.2)


def test_the_gradient_of_the_evidence_matches_finite_differences():
    rng = np.random.default_rng(0)
    arrays = rng.normal(size=(30, 3)), rng.normal(size=(30, 2)), rng.uniform(0.5, 2, 30)
    logs = rng.normal(size=4) / 2
    numeric = approx_fprime(logs, lambda at: _negative_log_likelihood(at, *arrays)[0], 1e-6)
    np.testing.assert_allclose(
        _negative_log_likelihood(logs, *arrays)[1], numeric, rtol=1e-3, atol=1e-4
    )


def test_the_process_finds_the_column_that_matters_and_agrees_with_scikit_learn():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(150, 4))
    y = np.sin(2 * X[:, 1]) + rng.normal(0, 0.1, 150)
    model = build("gaussian_process", "regression").fit(X[:100], y[:100])
    assert model.scales_[1] > 5 * np.delete(model.scales_, 1).max()
    points, mean = model.standardiser_.points(X) * model.scales_, y[:100].mean()
    peer = GaussianProcessRegressor(Matern(3**0.5, "fixed", nu=1.5), alpha=model.noise_)
    expected = peer.fit(points[:100], y[:100] - mean).predict(points[100:]) + mean
    np.testing.assert_allclose(model.predict(X[100:]), expected, atol=1e-4)


def test_ordered_sums_match_the_obvious_loop():
    rng = np.random.default_rng(0)
    amounts, levels, turns = rng.random((60, 2)), rng.integers(-1, 4, 60), rng.integers(0, 9, 60)
    expected = [
        amounts[(levels == level) & (turns < turn)].sum(axis=0)
        for level, turn in zip(levels, turns, strict=True)
    ]
    np.testing.assert_allclose(_sums_before(amounts, levels, turns), expected, atol=1e-12)


def test_target_encoding_learns_levels_but_not_identifiers():
    rng = np.random.default_rng(0)
    effects, shops = rng.normal(size=100), rng.integers(100, size=2_000)
    X = pd.DataFrame({"shop": [f"s{s}" for s in shops], "id": [f"r{r}" for r in range(2_000)]})
    model = build({"use": "target_encoded", "learner": "linear", "random_state": 0}, "regression")
    model.fit(X, effects[shops] + rng.normal(size=2_000))
    assert np.corrcoef(model.predict(X), effects[shops])[0, 1] > 0.95
    np.testing.assert_allclose(model.predict(X.assign(id="new")), model.predict(X), atol=0.05)


def test_contrasts_let_a_stump_cut_a_ratio_in_any_units():
    rng = np.random.default_rng(0)
    X = np.exp(rng.normal(size=(1_000, 1)) + rng.normal(0, 0.2, (1_000, 2)))
    y = X[:, 0] > X[:, 1]
    model = build({"use": "contrasts", "learner": "stump"})
    assert build("stump").fit(X, y).score(X, y) < 0.65
    assert model.fit(X, y).score(X, y) > 0.93
    np.testing.assert_allclose(model.feature_importances_, [0.5, 0.5])
    labels, rescaled = model.predict(X), X * [1e-6, 1e6]
    np.testing.assert_array_equal(model.fit(rescaled, y).predict(rescaled), labels)
