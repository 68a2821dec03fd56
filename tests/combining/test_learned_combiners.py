"""Combiners that learn: their defaults against the best member, and following a metric."""

import numpy as np
import pytest
from scipy.special import softmax
from sklearn.metrics import make_scorer, mean_pinball_loss
from sklearn.naive_bayes import GaussianNB
from sklearn.svm import LinearSVC

from ensemble_core import CommitteeClassifier, load
from ensemble_core.ensembles.combining import choose_combiner
from ensemble_core.kit import InputError, Outputs, Roster, resolve_metric

OPTIMAL = {"use": "average", "weights": "optimal"}


def learned(spec, values, y, metric=None):
    """Return a function that combines outputs, having learned from these."""
    n_classes, names = values.shape[2] if values.ndim == 3 else 0, [*map(str, range(len(values)))]
    classes, kind = (np.arange(n_classes), "proba") if n_classes else (None, "value")
    roster = Roster(names, [kind] * len(names), classes, np.ones(len(names)))
    combiner = choose_combiner(spec, roster)
    assert metric is None or combiner.follows_metric
    combiner.learn(Outputs(values, n_classes, y=y, weight=np.ones(len(y)), metric=metric))
    kept = slice(None) if combiner.kept_ is None else combiner.kept_
    return lambda new: combiner.combine(Outputs(new[kept], n_classes))


def one_good_member(n_rows, n_classes, rng):
    """Return the outputs of the true model, an overconfident one and a useless one."""
    signal, noise, junk = rng.normal(size=(3, n_rows, n_classes or 1))
    if not n_classes:
        members = np.array([3 * signal, 3 * signal + 2 * noise, junk])[..., 0] + 100
        return members, members[0] + rng.normal(size=n_rows)
    scores = np.array([3 * signal, 20 * (signal + noise / 2), junk])
    return softmax(scores, axis=2), (scores[0] + rng.gumbel(size=signal.shape)).argmax(axis=1)


@pytest.mark.parametrize("combiner", ["stacking", "greedy", "hedge", "optimal"])
@pytest.mark.parametrize("n_classes", [0, 2, 10])
@pytest.mark.parametrize(("n_rows", "slack"), [(60, 1.08), (3_000, 1.01)])
def test_a_default_does_not_lose_to_its_best_member(combiner, n_classes, n_rows, slack):
    rng, ratios = np.random.default_rng(0), []
    spec = combiner if combiner != "optimal" else "pool" if n_classes else OPTIMAL
    loss = resolve_metric(None, np.arange(n_classes) if n_classes else None)
    for _ in range(5):
        combine = learned(spec, *one_good_member(n_rows, n_classes, rng))
        new, y = one_good_member(5_000, n_classes, rng)
        ratios.append(loss(y, combine(new)) / loss(y, new[0]))
    assert np.mean(ratios) < slack


def test_stacking_corrects_members_that_all_lean_one_way():
    rng = np.random.default_rng(0)
    scores = np.column_stack([np.full(8_000, 3.0), rng.normal(size=8_000)])
    y = (scores + rng.gumbel(size=scores.shape)).argmax(axis=1)
    balanced, loss = softmax(scores * [0, 1], axis=1)[None], resolve_metric(None, np.arange(2))
    found = learned("stacking", balanced, y)(balanced)
    assert loss(y, found) < 1.01 * loss(y, softmax(scores, axis=1))


def test_a_stack_of_members_without_probabilities_is_calibrated_and_saved(tmp_path):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(3_000, 3))
    y, loss = (2 * X + rng.gumbel(size=X.shape)).argmax(axis=1), resolve_metric(None, np.arange(3))
    model = CommitteeClassifier([LinearSVC(), GaussianNB()], "stacking", cv=3).fit(X, y)
    model.save(tmp_path / "model")
    proba = load(tmp_path / "model").predict_proba(X)
    np.testing.assert_array_equal(proba, model.predict_proba(X))
    assert loss(y, proba) < 1.02 * loss(y, softmax(2 * X, axis=1))


@pytest.mark.parametrize("combiner", [OPTIMAL, "stacking", "greedy", {"use": "prune", "keep": 1}])
@pytest.mark.parametrize(
    ("metric", "best"),
    [
        ("neg_mean_absolute_error", np.log(2)),
        (make_scorer(mean_pinball_loss, alpha=0.9, greater_is_better=False), np.log(10)),
    ],
)
def test_regressors_are_joined_for_the_metric(combiner, metric, best):
    rng, metric = np.random.default_rng(0), resolve_metric(metric, None)
    scale = rng.uniform(1, 3, 4_000)
    y, values = scale * rng.exponential(size=4_000), np.outer([np.log(2), 1, np.log(10)], scale)
    found, plain = (learned(combiner, values, y, own)(values) for own in (metric, None))
    assert metric(y, found) < 1.001 * metric(y, best * scale) < 0.98 * metric(y, plain)


@pytest.mark.parametrize("combiner", [OPTIMAL, "greedy", {"use": "prune", "keep": 1}])
def test_a_member_that_the_metric_cannot_score_is_passed_over(combiner):
    rng, metric = np.random.default_rng(0), resolve_metric("neg_mean_poisson_deviance", None)
    rate = np.exp(2 * rng.normal(size=2_000))
    y, values = rng.poisson(rate), np.array([rate - 0.5, 1.3 * rate])
    assert learned(combiner, values, y)(values).min() < 0
    assert metric(y, learned(combiner, values, y, metric)(values)) <= metric(y, values[1])


@pytest.mark.parametrize(
    "combiner",
    [
        "pool",
        "stacking",
        "greedy",
        {"use": "prune", "keep": 1},
        {"use": "soft", "weights": "optimal"},
    ],
)
@pytest.mark.parametrize("name", ["accuracy", "roc_auc"])
def test_classifiers_are_joined_for_the_metric(combiner, name):
    # One member is nearly always right but hardly commits; the other is calibrated.
    rng, metric = np.random.default_rng(0), resolve_metric(name, np.arange(2))
    y, noise = rng.integers(2, size=3_000), rng.normal(size=(2, 3_000))
    odds = np.array([1e-3 * (4 * y - 2 + noise[0]), 2 * (2 * y - 1 + noise[1])])
    values = softmax(odds[..., None] * [0, 1], axis=2)
    found, plain = (learned(combiner, values, y, own)(values) for own in (metric, None))
    assert metric(y, found) < metric(y, values[0]) + 0.005 < metric(y, plain)


def test_a_combiners_own_metric_comes_first():
    y, values = np.array([0.0, 0, 0, 8]), np.array([[0.0] * 4, [2.0] * 4])
    spec = {"use": "greedy", "metric": "neg_mean_squared_error"}
    inherited = resolve_metric("neg_mean_absolute_error", None)
    assert learned(spec, values, y, inherited)(values).tolist() == [2] * 4


def test_the_pool_does_not_chase_noise_in_the_metric():
    values, y = one_good_member(200, 2, np.random.default_rng(0))
    found = learned("pool", values, y, resolve_metric("accuracy", np.arange(2)))(values)
    np.testing.assert_array_equal(found, learned("pool", values, y)(values))


def test_an_endless_greedy_search_is_refused():
    with pytest.raises(InputError, match="n_steps"):
        learned({"use": "greedy", "n_steps": 10**9}, np.zeros((1, 2)), np.zeros(2))
