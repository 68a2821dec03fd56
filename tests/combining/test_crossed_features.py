"""Features that each work alone, used together."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import KFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

from ensemble_core import (
    BaggingClassifier,
    BaggingRegressor,
    BoostingClassifier,
    BoostingRegressor,
    CommitteeClassifier,
)
from ensemble_core.kit import InputError

RNG = np.random.default_rng(0)
X = pd.DataFrame(RNG.normal(size=(300, 4)), columns=list("abcd"))
VALUES = (X["a"] + X["b"] + RNG.normal(size=300)).to_numpy()
LABELS = np.where(VALUES > 0, "yes", "no")
ENCODING = make_pipeline(OneHotEncoder(handle_unknown="ignore"), LogisticRegression())


@pytest.mark.parametrize(
    "model",
    [
        BoostingClassifier(ENCODING, "adaboost", n_estimators=2),
        BaggingClassifier(ENCODING, n_estimators=2),
        CommitteeClassifier([ENCODING, "tree"]),
    ],
)
def test_numbers_that_arrive_as_text_reach_foreign_members_as_numbers(model):
    codes = X.round().astype(int)
    as_text = codes.astype(str)
    assert_allclose(model.fit(codes, LABELS).predict_proba(as_text), model.predict_proba(codes))
    assert as_text.equals(codes.astype(str))
    with pytest.raises(InputError, match="Column 'b' held numbers"):
        model.predict(codes.assign(b="many"))


@pytest.mark.parametrize("recipe", [BaggingRegressor, BoostingRegressor])
@pytest.mark.parametrize("directions", [{"b": 1}, [0, 1, 0, 0]])
def test_monotonic_constraints_follow_sampled_columns(recipe, directions):
    learner = {"use": "tree", "monotonic_cst": directions}
    model = recipe(learner, sampler="subspace", n_estimators=20, random_state=0).fit(X, VALUES)
    curves = np.array([model.predict(X.assign(b=b)) for b in np.linspace(-2, 2, 20)])
    assert (np.diff(curves, axis=0) >= -1e-12).all()
    assert (curves[-1] > curves[0]).all()


def test_adaboost_r2_is_as_good_far_from_zero():
    def score(offset):
        model = BoostingRegressor(scheme="adaboost_r2", n_estimators=1)
        return model.fit(X, VALUES + offset).score(X, VALUES + offset)

    assert score(1e8) == pytest.approx(score(0), abs=0.01)


@pytest.mark.parametrize("scheme", ["madaboost", "adaboost_mh"])
def test_a_member_against_the_rest_cannot_weight_labels(scheme):
    learner = LogisticRegression(class_weight={0: 1, 1: 5})
    with pytest.raises(InputError, match="Give class_weight to the ensemble"):
        BoostingClassifier(learner, scheme, n_estimators=2).fit(X, np.arange(300) % 3)


def test_optimal_weights_of_members_that_are_always_wrong_are_equal():
    model = CommitteeClassifier(["tree", "linear"], {"use": "soft", "weights": "optimal"})
    assert_allclose(model.fit(X, LABELS, groups=LABELS).estimator_weights_, 0.5)


def test_an_out_of_bag_score_without_rows_is_refused():
    with pytest.raises(InputError, match="Too few rows or groups"):
        BaggingRegressor(combiner="stacking", n_estimators=3, oob_score=True).fit(X[:3], VALUES[:3])


def test_a_generator_of_splits_is_refused():
    with pytest.raises(InputError, match=r"list\(cv\)"):
        CommitteeClassifier(["tree"], cv=KFold().split(X)).fit(X, LABELS)
