"""A parameter of another booster gives an error that shows ours."""

import re

import numpy as np
import pytest
from sklearn.base import clone

from ensemble_core import BaggingRegressor, BoostingClassifier, BoostingRegressor, build
from ensemble_core.kit import InputError

X = np.random.default_rng(0).normal(size=(60, 3))
y = (X[:, 0] > 0).astype(int)
THEIRS = [
    ("num_leaves", 7, 'learner={"use": "tree", "max_leaf_nodes": 7}'),
    ("max_depth", 4, 'learner={"use": "tree", "max_depth": 4}'),
    ("max_depth", -1, 'learner={"use": "tree", "max_depth": None}'),
    ("reg_lambda", 2.0, 'learner={"use": "tree", "l2_regularization": 2.0}'),
    ("subsample", 0.8, 'sampler={"use": "subsample", "fraction": 0.8}'),
    ("colsample_bytree", 0.5, 'sampler={"use": "subspace", "fraction": 0.5}'),
    ("objective", "binary:logistic", 'loss="log_loss"'),
    ("scale_pos_weight", 3, "class_weight={1: 3}"),
    ("iterations", 20, "n_estimators=20"),
]


@pytest.mark.parametrize(("name", "value", "ours"), THEIRS)
def test_the_error_shows_a_spelling_that_works(name, value, ours):
    for attempt in (
        lambda: BoostingClassifier(**{name: value}),
        lambda: BoostingClassifier().set_params(**{name: value}),
        lambda: build({"use": "boosting", name: value}),
    ):
        with pytest.raises(InputError, match=re.escape(ours)):
            attempt()
    model = BoostingClassifier(**{"n_estimators": 30} | eval(f"dict({ours})")).fit(X, y)
    assert model.score(X, y) > 0.7


def test_an_argument_of_their_fit_and_a_forest():
    with pytest.raises(TypeError, match=r"BoostingRegressor.fit .* X_val=X_val, y_val=y_val"):
        BoostingRegressor().fit(X, y, eval_set=[(X, y)])
    with pytest.raises(TypeError, match='"max_depth": 3'):
        BaggingRegressor(max_depth=3)


def test_a_misspelt_keyword_gets_a_suggestion_and_cloning_still_works():
    with pytest.raises(TypeError, match="Did you mean 'patience'"):
        BoostingRegressor(patients=3)
    assert clone(BoostingRegressor(patience=3)).patience == 3


def test_a_whole_script_is_answered_at_once_with_one_learner_and_one_sampler():
    theirs = {"num_leaves": 7, "max_depth": 3, "subsample": 0.8, "colsample_bytree": 0.7}
    with pytest.raises(TypeError) as caught:
        BoostingClassifier(**theirs, is_unbalance=False, n_estimators=30)
    learner, sampler, unbalance = str(caught.value).splitlines()
    assert learner.endswith('learner={"use": "tree", "max_leaf_nodes": 7, "max_depth": 3}.')
    assert sampler.endswith('sampler={"use": "subspace", "fraction": 0.7, "rows": 0.8}.')
    assert unbalance.endswith("Leave it out.")


@pytest.mark.parametrize(
    ("parameters", "advice"),
    [
        ({"learner": {"use": "tree", "num_leaves": 7}}, "Write max_leaf_nodes=7"),
        ({"learner": {"use": "tree", "max_depth": -1}}, "may also be None"),
        ({"metric": "rmse"}, "Did you mean 'neg_root_mean_squared_error'"),
    ],
)
def test_their_names_and_values_further_in(parameters, advice):
    with pytest.raises(InputError, match=advice):
        BoostingRegressor(**parameters).fit(X, y)


@pytest.mark.parametrize(
    ("foreign", "ours"), [("absolute_error", "l1"), ("reg:quantileerror", "quantile")]
)
def test_another_librarys_name_for_a_loss_points_to_ours(foreign, ours):
    with pytest.raises(InputError, match=f"Did you mean '{ours}'"):
        build({"use": "boosting", "loss": foreign}, "regression")
