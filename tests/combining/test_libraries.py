"""Members from XGBoost, LightGBM and CatBoost; skipped where those are not installed."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.base import clone
from sklearn.pipeline import make_pipeline

from ensemble_core import BaggingClassifier, BaggingRegressor, CommitteeClassifier, build, load
from ensemble_core.kit import InputError


@pytest.fixture(params=["xgboost", "lightgbm", "catboost"])
def spec(request):
    pytest.importorskip(request.param)
    return {"use": request.param, "n_estimators": 20, "max_depth": 3}


@pytest.fixture
def awkward(classes):
    """Text labels, a class of one row, a text column and missing values."""
    X, y = classes
    X["hint [<]"] = np.where(np.arange(len(y)) % 5, y, None)
    X.loc[::9, "u"] = np.nan
    y[0] = "A"
    return X, y


@pytest.mark.filterwarnings("ignore:The least populated")
def test_by_name_in_a_stack(spec, awkward, tmp_path):
    X, y = awkward
    model = clone(CommitteeClassifier([spec, "linear"], "stacking", cv=3)).fit(X, y)
    assert model.held_out_scores().loc[spec["use"], "accuracy"] > 0.8
    assert set(model.estimators_[0].predict(X)) <= set(y)
    assert model.feature_importances_[6] > 0.15
    model.save(tmp_path / "model")
    for twin in (load(tmp_path / "model"), pickle.loads(pickle.dumps(model))):
        assert_allclose(twin.predict_proba(X), model.predict_proba(X))


def test_by_name_in_bagging_with_early_stopping(spec, numbers):
    learner = spec | {"early_stopping_rounds": 3, "learning_rate": 0.3}
    assert BaggingRegressor(learner, n_estimators=2).fit(*numbers).score(*numbers) > 0.5


def test_a_misspelt_parameter_is_refused(spec):
    with pytest.raises(InputError, match="Did you mean 'learning_rate'"):
        build(spec | {"learning_rat": 0.1})


@pytest.mark.filterwarnings("ignore:The least populated")
def test_instances_with_a_class_missing_from_a_fold(spec, awkward, tmp_path):
    library = pytest.importorskip(spec["use"])
    member = {
        "xgboost": lambda: library.XGBClassifier(n_estimators=10),
        "lightgbm": lambda: library.LGBMClassifier(n_estimators=10, verbose=-1),
        "catboost": lambda: library.CatBoostClassifier(10, verbose=0, allow_writing_files=False),
    }[spec["use"]]()
    X, y = awkward[0].iloc[:, :6], awkward[1]
    model = CommitteeClassifier([member], "stacking", cv=3).fit(X, y)
    assert model.score(X, y) > 0.7
    assert set(np.ravel(model.estimators_[0].predict(X))) <= set(y)
    model.save(tmp_path / "model")
    assert_allclose(load(tmp_path / "model").predict_proba(X), model.predict_proba(X))


def test_catboost_with_a_list_of_categories_can_be_cloned_and_tuned(classes):
    X, y = classes
    X["hint"] = y
    member = pytest.importorskip("catboost").CatBoostClassifier(
        10, cat_features=["hint"], verbose=0, allow_writing_files=False
    )
    bag = clone(BaggingClassifier(member, n_estimators=2)).set_params(learner__depth=2)
    committee = clone(CommitteeClassifier({"bag": bag, "piped": make_pipeline(member)}))
    assert committee.fit(X, y).score(X, y) > 0.9
    assert not member.is_fitted()
