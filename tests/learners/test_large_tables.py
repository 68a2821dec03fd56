"""Sparse tables, and the paths that only large ones take, against the plain ones."""

import pickle
import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.spatial.distance import cdist
from sklearn.datasets import make_classification
from sklearn.linear_model import Ridge
from sklearn.svm import SVR

from ensemble_core import build, load
from ensemble_core.runtime.threads import thread_limit
from ensemble_plugins.learners import matrices
from ensemble_plugins.learners.knn import NeighbourSearch
from ensemble_plugins.learners.preprocessing.scaling import MAX_SCALED, fit_scaling, scale_dense

NETWORK = {"use": "mlp", "hidden_layer_sizes": 8, "random_state": 0}
PROCESS = {"use": "gaussian_process", "tuning_samples": 50, "max_samples": 200}
LEARNERS = ["linear", "naive_bayes", "knn", "svm", NETWORK, PROCESS]


def words(n_rows, n_columns, seed=0):
    """Return 12 entries a row, unsorted and some repeated. The first 16 columns tell the class."""
    rng = np.random.default_rng(seed)
    columns, y = rng.integers(16, n_columns, size=(n_rows, 12)), rng.integers(2, size=n_rows)
    columns[:, 4:11] = 8 * y[:, None] + rng.integers(9, size=(n_rows, 7))
    values = rng.uniform(0.9, 1.1, columns.size)
    arrays = values, columns.ravel(), 12 * np.arange(n_rows + 1)
    return sparse.csr_matrix(arrays, (n_rows, n_columns)), y


@pytest.mark.parametrize("learner", LEARNERS)
@pytest.mark.parametrize("n_columns", [20, 600])
def test_a_sparse_table_gives_the_model_of_its_dense_copy(learner, n_columns):
    (X, y), (X_new, y_new) = words(300, n_columns), words(100, n_columns, seed=1)
    X.data[:3] = X_new.data[:3] = np.nan, np.inf, 0
    given = X.copy()
    models = [build(learner).fit(table, y) for table in (X, X.toarray())]
    assert_array_equal(X.indices, given.indices)
    for model in models:
        assert_allclose(model.predict_proba(X_new), model.predict_proba(X_new.toarray()), atol=1e-5)
        assert model.score(X_new, y_new) > 0.7
    if learner is not NETWORK or n_columns < matrices.WIDE:  # Its inputs are then not centred.
        assert_allclose(*(model.predict_proba(X_new) for model in models), atol=2e-3)


@pytest.mark.parametrize(
    "learner",
    [
        *LEARNERS[:4],
        NETWORK | {"max_iter": 3},
        {"use": "bagging", "learner": "linear", "n_estimators": 2},
        {"use": "boosting", "learner": "linear", "scheme": "adaboost", "n_estimators": 2},
        {"use": "committee", "members": ["linear", "naive_bayes"], "combiner": "stacking"},
        {"use": "xgboost", "n_estimators": 3},
        {"use": "lightgbm", "n_estimators": 3},
        {"use": "catboost", "n_estimators": 3, "depth": 2},
    ],
)
def test_a_wide_sparse_table_is_never_made_dense(learner, tmp_path):
    if isinstance(learner, dict) and learner["use"] in ("xgboost", "lightgbm", "catboost"):
        pytest.importorskip(learner["use"])
    model, (X, y) = build({"use": "committee", "members": [learner]}), words(1_500, 40_000)
    model.fit(*words(50, 600)).predict(words(9, 600)[0])  # Imports and compiles.
    tracemalloc.start()
    proba = model.fit(X, y).predict_proba(X)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 30e6  # The dense copy takes 480 MB, and a block of it 33 MB.
    assert np.mean(proba.argmax(axis=1) == y) > 0.9
    model.save(tmp_path / "model")
    for twin in (load(tmp_path / "model"), pickle.loads(pickle.dumps(model))):
        assert_allclose(twin.predict_proba(X[:9].toarray()), proba[:9], atol=1e-6)


def test_zeros_are_no_outliers_in_a_table_that_is_mostly_zeros():
    X, _ = words(2_000, 200)
    X = X.toarray()
    assert np.abs(scale_dense(X, fit_scaling(X)[0], 0.0)).max() < 10


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_scaling_matches_the_obvious_code(dtype):
    X = np.random.default_rng(0).standard_cauchy((700, 9)).round(1).astype(dtype)
    X[:4, 2] = np.nan, np.inf, -np.inf, 1e30
    distinct = [np.unique(column[np.isfinite(column)]).astype(float) for column in X.T]
    cuts = [int(np.ceil(0.1 * (len(own) - 1))) for own in distinct]
    marks = [own[[cut, -1 - cut, 0, -1]] for own, cut in zip(distinct, cuts, strict=True)]
    low, high, lowest, highest = np.transpose(marks)
    for matrix in (X, sparse.csr_array(X)):
        spans, has_gaps = fit_scaling(matrix)
        assert_allclose(spans, [(low + high) / 2, (high - low) / 2.56, lowest, highest], atol=1e-12)
        assert np.flatnonzero(has_gaps).tolist() == [2]
    expected = ((X.clip(lowest, highest) - spans[0]) / spans[1]).clip(-MAX_SCALED, MAX_SCALED)
    assert_allclose(scale_dense(X, spans, np.nan), expected)


@pytest.mark.parametrize("learner", LEARNERS)
def test_blocks_and_threads_change_nothing(learner, monkeypatch):
    X, y = make_classification(600, 8, n_informative=5, n_classes=3, random_state=0)
    whole = build(learner).fit(X, y).predict_proba(X)
    monkeypatch.setattr(matrices, "CELLS_PER_BLOCK", 1)
    outputs = []
    for n_threads in (1, 3):
        with thread_limit(n_threads):
            outputs.append(build(learner).fit(X, y).predict_proba(X))
    assert_array_equal(*outputs)
    assert_allclose(outputs[0], whole, atol=1e-3)


@pytest.mark.parametrize("task", ["classification", "regression"])
def test_single_precision_copes_with_repeated_columns_and_no_penalty(task):
    rng = np.random.default_rng(0)
    X = rng.lognormal(size=(30_000, 6)).astype(np.float32)[:, [*range(6), *range(6)]]
    y = X[:, 0] - X[:, 1] + rng.normal(size=len(X))
    y, options = (y, {"alpha": 0}) if task == "regression" else (y > 0, {"C": 1e12})
    single, double = (
        build({"use": "linear", **options}, task).fit(table, y) for table in (X, X.astype(float))
    )
    method = "predict" if task == "regression" else "predict_proba"
    assert_allclose(getattr(single, method)(X), getattr(double, method)(X), atol=1e-3)


@pytest.mark.parametrize(
    ("width", "layout"), [(2, np.asarray), (20, np.asarray), (20, sparse.csr_array)]
)
def test_the_tree_and_brute_force_find_the_nearest(width, layout):
    points = np.random.default_rng(0).normal(size=(4_000, width)).astype(np.float32)
    queries = points[-30:] + np.float32(0.1)
    nearest, distances = NeighbourSearch(layout(points)).nearest(layout(queries), 5)
    assert_array_equal(nearest, cdist(queries, points).argsort()[:, :5])
    assert_allclose(distances, np.sort(cdist(queries, points))[:, :5], rtol=1e-3)


@pytest.mark.parametrize("layout", [np.asarray, sparse.csr_array])
def test_the_earliest_of_equally_near_points_wins_in_any_batch(layout):
    points = (np.random.default_rng(0).random((900, 12)) < 0.3) * np.float32(0.7)
    distances = cdist(points[:300] > 0, points > 0)
    expected, search = distances.argsort(kind="stable")[:, :5], NeighbourSearch(layout(points))
    nearest, found = search.nearest(layout(points[:300]), 5)
    assert_array_equal(nearest, expected)
    assert_array_equal(search.nearest(layout(points[7:8]), 5)[0], expected[7:8])
    assert_allclose(found, 0.7 * np.sort(distances)[:, :5], rtol=1e-6)


def test_a_weighted_machine_predicts_as_libsvm_does():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(500, 4))
    y, weight = np.sin(X[:, 0] * X[:, 1]) + rng.normal(0, 0.2, len(X)), rng.uniform(0.5, 2, len(X))
    model = build({"use": "svm", "C": 3}, "regression").fit(X, y, weight)
    points, mean, scale = model.standardiser_.points(X), model.target_mean_, model.target_scale_
    peer = SVR(C=3, gamma=model.gamma_).fit(points, (y - mean) / scale, weight)
    assert_allclose(model.predict(X), peer.predict(points) * scale + mean, atol=0.005)


def test_many_correlated_columns_are_fitted_in_few_steps():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(1_500, 450)).cumsum(axis=1)
    y = X[:, ::50] @ rng.normal(size=9) / 30 + rng.normal(size=len(X))
    assert build("linear").fit(X, y > 0).n_iter_ < 50
    model = build("linear", "regression").fit(X, y)
    design = model.encoder_.numbers(X)
    assert_allclose(model.predict(X), Ridge().fit(design, y).predict(design), atol=1e-4)


def test_single_precision_copes_with_hundreds_of_equal_columns():
    x = np.random.default_rng(0).normal(size=(3_000, 1)).astype(np.float32)
    X = x * np.linspace(1, 2, 390, dtype=np.float32)
    model = build({"use": "linear", "alpha": 0}, "regression").fit(X, 3 * x[:, 0])
    assert_allclose(model.predict(X), 3 * x[:, 0], atol=1e-3)


@pytest.mark.parametrize("learner", LEARNERS)
@pytest.mark.parametrize("n_used", [0, 20])
def test_a_wide_sparse_table_with_nearly_all_columns_empty(learner, n_used):
    X, y = words(700, 20)
    X = sparse.hstack([X[:, :n_used], sparse.csr_matrix((700, 5_000))], "csr")
    assert build(learner).fit(X, y).score(X, y) > (0.9 if n_used else 0.4)


def test_a_machine_without_support_vectors_predicts_the_midrange():
    model = build({"use": "svm", "epsilon": 9}, "regression").fit([[0], [1], [2]], [1, 2, 7])
    assert_allclose(model.predict([[5]]), 4, rtol=1e-6)
