"""A part as a name, a table or an instance, and reaching into each."""

import numpy as np
import pytest
from sklearn.base import clone
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV, TimeSeriesSplit
from sklearn.preprocessing import StandardScaler

from ensemble_core import BaggingClassifier, BoostingClassifier, CommitteeClassifier, build
from ensemble_core.contracts.part import named_specs
from ensemble_core.kit import InputError, resolve

TREES = {"name": "tree", "table": {"use": "tree", "min_samples_leaf": 1}, "instance": build("tree")}
each_tree = pytest.mark.parametrize("tree", TREES.values(), ids=TREES)


def boosted(learner, **parameters):
    return BoostingClassifier(learner, "adaboost", n_estimators=5, random_state=0, **parameters)


@each_tree
def test_set_params_reaches_in_and_leaves_the_callers_spec_alone(tree, rows):
    before = repr(tree)
    model = boosted(tree).set_params(learner__max_depth=1)
    assert repr(tree) == before
    assert clone(model).get_params()["learner__max_depth"] == 1
    expected = boosted("stump").fit(*rows).predict_proba(rows[0])
    np.testing.assert_array_equal(model.fit(*rows).predict_proba(rows[0]), expected)


@each_tree
def test_a_grid_search_tries_each_value(tree, rows):
    search = GridSearchCV(boosted(tree), {"learner__max_depth": [1, 4]}, cv=2, error_score="raise")
    scores = search.fit(*rows).cv_results_["mean_test_score"]
    assert scores[0] != scores[1]
    assert search.best_estimator_.estimators_[0].max_depth == [1, 4][scores.argmax()]


@pytest.mark.parametrize(
    "members",
    [{"knn": "knn", "linear": "linear"}, ["knn", "linear"], [("knn", "knn"), ("linear", "linear")]],
)
def test_members_in_any_form_are_reached_by_name(members, rows):
    model = CommitteeClassifier(members).set_params(
        members__knn__n_neighbors=3, members__linear=LogisticRegression(), members__linear__C=9
    )
    neighbours, linear = model.fit(*rows).estimators_
    assert (neighbours.n_neighbors, linear.C) == (3, 9)


def test_set_params_goes_through_defaults_and_presets():
    model = BaggingClassifier("boosting").set_params(learner__learner__max_depth=2)
    assert model.learner == {"use": "boosting", "learner": {"use": "tree", "max_depth": 2}}
    model = BaggingClassifier("random_forest").set_params(learner__sampler__fraction=0.5)
    assert model.learner["sampler"] == {"use": "bootstrap", "fraction": 0.5}


@pytest.mark.parametrize(
    ("key", "message"),
    [
        ("member", "Did you mean 'members'"),
        ("members__kn__n_neighbors", "Did you mean 'knn'"),
        ("combiner__weights", "No combiner is given"),
    ],
)
def test_set_params_refuses_what_it_cannot_reach(key, message):
    with pytest.raises(InputError, match=message):
        CommitteeClassifier(["knn"]).set_params(**{key: 1})


def test_a_name_follows_the_task():
    assert type(build("boosting", "regression")).__name__ == "BoostingRegressor"
    assert type(build("boosting")) is BoostingClassifier
    with pytest.raises(InputError, match="Did you mean 'regression'"):
        build("boosting", "regresion")


def test_repeated_members_are_numbered():
    assert list(named_specs(["knn", ("knn_2", "svm"), "knn", {"use": "knn"}])) == [
        "knn",
        "knn_2",
        "knn_3",
        "knn_4",
    ]


def test_an_instance_is_copied():
    given = LogisticRegression(C=3)
    copy = resolve("learner", given, "classification")
    assert copy is not given and copy.C == 3


@pytest.mark.parametrize(
    ("kind", "spec", "message"),
    [
        ("learner", LogisticRegression, "as a name, a .* dict or an instance"),
        ("learner", 3, "not 3"),
        ("learner", {"max_depth": 3}, 'needs the key "use"'),
        ("learner", "committee", "needs the parameter 'members'"),
        ("learner", "sklearn.Ridge", "cannot do classification"),
        ("learner", "sklearn.svm.SVC", "Did you mean 'sklearn.SVC'"),
        ("learner", StandardScaler(), "is not a learner"),
        ("learner", {"use": "sklearn.SVC", "C": "big"}, "'C' parameter of SVC"),
        ("learner", {"use": "tree", "splitter": "randm"}, "Did you mean 'random'"),
        ("learner", {"use": "tree", "max_depth": "none"}, "Did you mean 'None'"),
        ("learner", {"use": "boosting", "metric": "acuracy"}, "Did you mean 'accuracy'"),
        ("learner", {"use": "committee", "members": [[[1], 2]]}, "Give the learner as a name"),
        ("scheme", LogisticRegression(), "is not a scheme"),
    ],
)
def test_a_bad_spec_is_refused(kind, spec, message):
    with pytest.raises(InputError, match=message):
        resolve(kind, spec, "classification")


def test_scikit_learn_objects_can_stand_inside_a_table():
    inner = {"use": "sklearn.AdaBoostClassifier", "estimator": {"use": "stump"}}
    cv = {"use": "sklearn.TimeSeriesSplit", "n_splits": 3}
    assert build(inner).estimator.max_depth == 1
    splitter = build({"use": "committee", "members": [inner], "cv": cv}).cv
    assert isinstance(splitter, TimeSeriesSplit) and splitter.n_splits == 3
