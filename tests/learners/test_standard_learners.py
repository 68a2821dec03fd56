"""What the learners with standard preprocessing all promise."""

import tracemalloc
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import make_friedman2
from sklearn.utils.estimator_checks import check_estimator

from ensemble_core import build
from ensemble_core.kit import Dataset, InputError, ValidationPlan
from ensemble_plugins.learners.preprocessing.rows import merge_duplicates

CASES = [
    (name, task)
    for name in ("linear", "naive_bayes", "knn", "svm", "mlp", "random_features", "nearest_centres")
    for task in ("classification", "regression")
    if task == "classification" or name not in ("naive_bayes", "nearest_centres")
]
every_learner = pytest.mark.parametrize(("name", "task"), CASES)
# Scikit-learn warns of the cast when its own check passes an infinite label.
pytestmark = pytest.mark.filterwarnings("error", "ignore:invalid value encountered in cast")


def make(name, task):
    options = {"random_state": 0, "max_iter": 15, "hidden_layer_sizes": 32} if name == "mlp" else {}
    if name == "random_features":
        options = {"random_state": 0, "n_components": 128}
    return build({"use": name, **options}, task)


def messy(task, n_rows=400, seed=0):
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(
        {
            "signal": rng.normal(size=n_rows),
            "heavy": rng.standard_cauchy(n_rows),
            "gaps": np.where(rng.random(n_rows) < 0.2, np.nan, rng.normal(size=n_rows)),
            "colour": rng.choice(["red", "green", "blue", None], n_rows),
            "town": rng.integers(50, size=n_rows).astype(str),
            "constant": 7.0,
            "empty": np.nan,
        }
    )
    X.loc[:2, "heavy"] = [np.inf, -np.inf, 1e200]
    y = (2 * X["signal"] + 2 * (X["colour"] == "red")).to_numpy()
    return X, y if task == "regression" else np.array(["a", "b", "c"])[np.digitize(y, [-1, 1.5])]


def output(model, X):
    return model.predict_proba(X) if hasattr(model, "classes_") else model.predict(X)


@every_learner
def test_passes_the_estimator_checks(name, task):
    check_estimator(make(name, task), on_skip=None)


@every_learner
def test_learns_from_a_messy_table(name, task):
    X_new, y_new = messy(task, seed=1)
    X_new.loc[5, ["colour", "gaps", "empty"]] = "unseen", np.inf, 3.0
    assert make(name, task).fit(*messy(task)).score(X_new, y_new) > 0.7


@every_learner
def test_units_do_not_matter(name, task):
    X, y = messy(task)
    other = X.assign(signal=X["signal"] * 1e9 + 3e9, gaps=X["gaps"] * 1e-12)
    factor = 1e-15 if task == "regression" else 1
    expected = output(make(name, task).fit(X, y), X)
    model = make(name, task).fit(other, y * factor if task == "regression" else y)
    np.testing.assert_allclose(output(model, other) / factor, expected, atol=1e-5)


@every_learner
def test_integer_weights_equal_repeated_rows(name, task):
    X, y = messy(task)
    counts = np.random.default_rng(0).integers(4, size=len(y))
    rows = np.repeat(np.arange(len(y)), counts)
    repeated = make(name, task).fit(X.iloc[rows], y[rows])
    weighted = make(name, task).fit_prepared(Dataset.check(X, y, task).scaled(counts))
    np.testing.assert_allclose(output(weighted, X), output(repeated, X), atol=1e-7)


@every_learner
@pytest.mark.parametrize("spread", [5, 100])
def test_follows_weights_of_many_magnitudes(name, task, spread):
    X, y = messy(task)
    weight = np.exp(spread * np.random.default_rng(0).normal(size=len(y)))
    assert np.isfinite(output(make(name, task).fit(X, y, weight / weight.mean()), X)).all()
    # Each row comes twice, and the copy with the right target has nearly all the weight.
    both = np.concatenate([y, np.roll(y, 1)])
    weight = np.repeat([2, 10.0**-spread], len(y))
    assert make(name, task).fit(pd.concat([X, X]), both, weight).score(X, y) > 0.7


@pytest.mark.parametrize("name", ["linear", "naive_bayes", "knn", "svm", "mlp"])
@pytest.mark.parametrize("present", [[0, 2], [1]])
def test_absent_classes_get_probability_zero(name, present):
    data = Dataset.check(*messy("classification"), "classification")
    model = make(name, "classification").fit_prepared(data.scaled(np.isin(data.y, present)))
    proba = model.predict_prepared(data.table)
    assert np.flatnonzero(proba.any(axis=0)).tolist() == present
    np.testing.assert_allclose(proba.sum(axis=1), 1)


@every_learner
def test_constant_columns_give_the_prior(name, task):
    X, y = np.ones((60, 2)), np.repeat([0, 1], [15, 45])
    answer = output(make(name, task).fit(X, y), X[:1]).ravel()[-1]
    assert 0.6 < answer <= 1


@every_learner
def test_many_levels_and_rows_take_little_memory(name, task):
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"id": np.arange(3000).astype(str), "x": rng.normal(size=3000)})
    y, many = (X["x"] > 0).astype(int), X.sample(12_000, replace=True, random_state=0)
    make(name, task).fit(X[:99], y[:99]).predict(X[:9])  # Imports and compiles.
    tracemalloc.start()
    make(name, task).fit(X, y).predict(many)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 30e6  # A dense one-hot matrix would take 72 MB to fit, and 288 MB to predict.


@pytest.mark.parametrize("name", ["svm", "mlp"])
def test_inner_validation_keeps_groups_whole(name, monkeypatch):
    sides, hold_back = [], ValidationPlan.hold_back

    def spy(plan, *arguments):
        split = hold_back(plan, *arguments)
        sides.extend(set(plan.data.groups[rows]) for rows in split)
        return split

    monkeypatch.setattr(ValidationPlan, "hold_back", spy)
    data = Dataset.check(*messy("classification"), "classification", groups=np.arange(400) // 10)
    make(name, "classification").fit_prepared(data)
    assert sides[1] and not sides[0] & sides[1]


def test_the_network_learns_from_the_latest_rows_too():
    from ensemble_core.data.dataset import Timeline

    X = np.random.default_rng(0).normal(size=(500, 2))
    X[:, 1] = np.arange(500) >= 450
    data = Dataset.check(X, 3 * X[:, 0] + 5 * X[:, 1], "regression")
    model = make("mlp", "regression").fit_prepared(replace(data, timeline=Timeline(np.arange(500))))
    assert np.diff(model.predict([[0, 0], [0, 1]])) > 3


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ({"use": "mlp", "hidden_layer_sizes": 10**9}, "hidden_layer_sizes"),
        ({"use": "svm", "kernel": "poly", "degree": 10**9}, "degree"),
        ({"use": "svm", "kernel": "poly", "coef0": np.nan}, "coef0"),
        ({"use": "svm", "kernel": "poly", "coef0": 1e100}, "overflows"),
        ({"use": "svm", "kernel": "poly", "gamma": 1e13}, "overflows"),
    ],
)
def test_absurd_parameters_are_refused_by_name(spec, message):
    with pytest.raises(InputError, match=message):
        build(spec).fit(*messy("classification"))


def test_merging_repeats_keeps_other_targets_and_groups_apart():
    X = np.array([[1, np.nan]] * 4 + [[0, 5]])
    data = Dataset.check(X, [0, 0, 1, 0, 0], "classification", [1, 2, 4, 8, 16])
    assert sorted(merge_duplicates(data).weight) == [4, 11, 16]
    grouped = replace(data, groups=np.array([0, 0, 0, 1, 1]))
    assert sorted(merge_duplicates(grouped).weight) == [3, 4, 8, 16]


def test_the_network_learns_sharp_steps():
    X = np.random.default_rng(0).uniform(size=(12_000, 2))
    y = np.floor(X[:, 0] * 8) % 2
    assert (
        make("mlp", "classification").fit(X[:10_000], y[:10_000]).score(X[10_000:], y[10_000:])
        > 0.93
    )


def test_svm_does_not_reseed_libsvm_while_another_member_draws_from_it(monkeypatch):
    from sklearn.svm import SVR

    from ensemble_core.ensembles.adapter import seeds

    fit, n_guarded = SVR.fit, []

    def counting_fit(*arguments):
        n_guarded.append(seeds._generator._n_inside)
        return fit(*arguments)

    monkeypatch.setattr(SVR, "fit", counting_fit)
    build("svm", "regression").fit([[1], [2], [3]], [1, 4, 1])
    assert n_guarded == [1]


def test_random_features_keep_the_precision_of_a_process_with_little_noise():
    X, y = make_friedman2(500, noise=5, random_state=0)

    def error(spec):
        model = build(spec, "regression").fit(X[:300], y[:300])
        return np.std(model.predict(X[300:]) - y[300:])

    stand_in = {"use": "random_features", "learner": "gaussian_process", "random_state": 0}
    assert error(stand_in) < 1.6 * error("gaussian_process")
