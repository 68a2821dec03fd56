"""No default model holds a training row, raw or preprocessed."""

import numpy as np
import pytest
from scipy import sparse
from scipy.spatial.distance import cdist

from ensemble_core import CommitteeClassifier, build, load
from ensemble_core.kit import InputError
from ensemble_plugins.learners.nearest_centres import GRID, _cluster

WIDTH = 7


def table(n_rows, task):
    """Return rows with an outlier, a class of one row and a class of six copies of a row."""
    rng = np.random.default_rng(0)
    X = rng.normal(size=(n_rows, WIDTH))
    y = np.sin(X[:, 0]) + X[:, 1] * X[:, 2]
    X[0], X[2:8] = rng.uniform(20, 30, WIDTH), X[2]
    if task == "classification":
        y = np.concatenate([[0, 2], [3] * 6, y[8:] > 0])
    return X, y


def objects_in(value, seen):
    if id(value) in seen:
        return
    seen[id(value)] = value
    yield value
    if isinstance(value, dict):
        value = list(value.values())
    elif type(value).__module__.startswith("ensemble_") and hasattr(value, "__dict__"):
        value = list(vars(value).values())
    for item in value if isinstance(value, list | tuple) else ():
        yield from objects_in(item, seen)


def n_rows_held(model, X, tmp_path):
    """Count the rows that stand in an array of the saved model, in any of its coordinates."""
    model.save(tmp_path / "model")
    found = list(objects_in(load(tmp_path / "model"), {}))
    views = [X]
    for own in found:
        if hasattr(own, "standardiser_"):
            views += [
                own.standardiser_.points(X),
                own.standardiser_.points(X) * getattr(own, "scales_", 1),
            ]
        if hasattr(own, "encoder_"):
            views += [own.encoder_.scaled(X), own.encoder_.scaled(X, squash=True)]
    arrays = [own for own in found if isinstance(own, np.ndarray) and own.dtype.kind == "f"]
    sides = [side for own in arrays for side in (np.atleast_2d(own), np.atleast_2d(own).T)]
    stored = np.vstack([side for side in sides if side.shape[1:] == (WIDTH,)])
    return (
        sum(cdist(view, stored, "chebyshev").min(axis=1) < 1e-3 for view in views)
        .astype(bool)
        .sum()
    )


@pytest.mark.parametrize("task", ["classification", "regression"])
def test_auto_holds_no_row(task, tmp_path):
    X, y = table(120, task)
    model = build({"use": "auto", "cv": 2, "refit": False, "random_state": 0}, task).fit(X, y)
    assert {"svm", "process"} <= set(model.member_names_)
    assert n_rows_held(model, X, tmp_path) == 0


@pytest.mark.parametrize(
    "name", ["linear", "naive_bayes", "mlp", "contrasts", "random_features", "nearest_centres"]
)
def test_a_default_learner_holds_no_row(name, tmp_path):
    X, y = table(200, "classification")
    model = CommitteeClassifier([name]).fit(X, y, groups=np.arange(200))
    assert n_rows_held(model, X, tmp_path) == 0


@pytest.mark.parametrize("name", ["knn", "svm", "gaussian_process"])
def test_the_search_finds_the_rows_of_a_learner_that_is_made_of_them(name, tmp_path):
    X, y = table(200, "classification")
    assert n_rows_held(CommitteeClassifier([name]).fit(X, y), X, tmp_path) > 100


def test_the_networks_knots_are_no_rows_values():
    X, y = table(900, "regression")
    model = build({"use": "mlp", "max_iter": 1}, "regression").fit(X, y)
    ramps, outlier = model.piecewise_linear_, model.standardiser_.numbers(X[:1])[0]
    assert len(ramps.columns) >= 2 * WIDTH
    assert (ramps.starts + ramps.widths < outlier[ramps.columns] - 0.5).all()


@pytest.mark.parametrize("n_rows", [5, 9, 13, 700])
@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
def test_every_row_is_in_one_group_of_five_or_more(n_rows, container):
    points = np.random.default_rng(0).normal(size=(n_rows, 12)).astype(np.float32)
    sizes = np.bincount(_cluster(container(points)))
    assert sizes.min() >= 5 and sizes.max() < 10 and sizes.sum() == n_rows


def test_a_heavy_row_is_not_its_own_centre():
    X, y = table(200, "classification")
    model = build("nearest_centres").fit(X, y, np.where(np.arange(200) == 0, 1e6, 1))
    assert cdist(model.standardiser_.points(X[:1]), model.centres_).min() > 10 * GRID


@pytest.mark.parametrize("kernel_model", ["svm", "gaussian_process"])
@pytest.mark.parametrize("task", ["classification", "regression"])
def test_random_features_answer_as_their_kernel_model(kernel_model, task):
    X = np.random.default_rng(0).normal(size=(600, 4))
    y = np.sin(2 * X[:300, 0]) + X[:300, 1] * X[:300, 2]
    y = y if task == "regression" else y > 0
    answers = []
    for spec in (
        kernel_model,
        {"use": "random_features", "learner": kernel_model, "random_state": 0},
    ):
        model = build(spec, task).fit(X[:300], y)
        answers.append(getattr(model, "predict_proba", model.predict)(X[300:]))
    share = 0.1 if kernel_model == "svm" else 0.15  # A Matérn kernel is rougher.
    assert np.abs(answers[0] - answers[1]).mean() < share * answers[0].std()


@pytest.mark.parametrize("learner", ["knn", {"use": "svm", "kernel": "poly"}])
def test_random_features_refuse_what_they_cannot_stand_in_for(learner):
    with pytest.raises(InputError, match="stands in for an 'svm'"):
        build({"use": "random_features", "learner": learner}).fit(*table(20, "classification"))
