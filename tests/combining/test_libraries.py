"""Members from XGBoost, LightGBM and CatBoost; skipped where those are not installed."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn import config_context
from sklearn.base import clone
from sklearn.ensemble import VotingClassifier
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import StandardScaler
from threadpoolctl import threadpool_limits

from ensemble_core import (
    BaggingClassifier,
    BaggingRegressor,
    CommitteeClassifier,
    build,
    load,
    save,
)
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


def instance(library, **parameters):
    module = pytest.importorskip(library)
    if library == "catboost":
        return module.CatBoostClassifier(verbose=0, allow_writing_files=False, **parameters)
    if library == "lightgbm":
        return module.LGBMClassifier(verbose=-1, **parameters)
    return module.XGBClassifier(**parameters)


def by_name(library, task="classification", **parameters):
    pytest.importorskip(library)
    return build({"use": library, **parameters}, task=task)


def noisy(n_rows=400, shift=0.0):
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.normal(size=(n_rows, 3)), columns=["a [<]", "b", "c"])
    return X, (X.b + rng.normal(size=n_rows) > shift).to_numpy(int)


def n_rounds(model):
    """Return how many rounds of a library's model count."""
    if hasattr(model, "tree_count_"):
        return model.tree_count_
    return model.best_iteration_ if hasattr(model, "booster_") else model.best_iteration + 1


@pytest.mark.parametrize("labels", [(1, 2), ("no", "yes")])
@pytest.mark.parametrize(
    ("library", "name", "is_list"),
    [
        ("lightgbm", "class_weight", False),
        ("catboost", "class_weights", False),
        ("catboost", "class_weights", True),
    ],
)
def test_class_weights_are_keyed_by_the_users_labels(library, name, is_list, labels):
    X, y = noisy()
    weights = [20, 1] if is_list else {labels[0]: 20}
    model = by_name(library, n_estimators=10, random_state=0, **{name: weights})
    model.fit(X, np.array(labels)[y])
    expected = by_name(library, n_estimators=10, random_state=0).fit(X, y, np.where(y, 1, 20))
    assert (model.predict(X) == labels[0]).mean() > 0.7
    assert_allclose(model.predict_proba(X), expected.predict_proba(X), atol=0.02)


@pytest.mark.parametrize("make", [instance, by_name])
@pytest.mark.parametrize(
    ("library", "name"), [("lightgbm", "class_weight"), ("catboost", "class_weights")]
)
def test_class_weights_may_name_a_class_that_a_sample_lacks(make, library, name):
    X, y = noisy(60)
    y = np.where(np.arange(60) == 0, "rare", np.array(["no", "yes"])[y])
    member = make(library, n_estimators=5, **{name: {"no": 1, "rare": 1, "yes": 500}})
    model = BaggingClassifier(member, n_estimators=6, random_state=0).fit(X.to_numpy(), y)
    assert (model.predict(X.to_numpy()) == "yes").mean() > 0.9


@pytest.mark.parametrize("make", [instance, by_name])
@pytest.mark.parametrize(
    ("library", "weighting"),
    [
        ("lightgbm", {"class_weight": "balanced"}),
        ("lightgbm", {}),
        ("xgboost", {"scale_pos_weight": 20}),
        ("xgboost", {}),
        ("catboost", {}),
    ],
)
def test_validation_rows_are_weighted_as_training_rows_are(make, library, weighting):
    X, y = noisy(3000, shift=2.3)
    settings = {"n_estimators": 150, "early_stopping_rounds": 5, "learning_rate": 0.2}
    member = make(library, max_depth=5, **settings, **weighting)
    model = CommitteeClassifier([member], random_state=0, n_jobs=1)
    model.fit(X.to_numpy(), y + 1, sample_weight=None if weighting else np.where(y, 20, 1))
    fitted = model.estimators_[0]
    # Without weights, the loss on those rows falls for as long as the trees unlearn them.
    assert n_rounds(getattr(fitted, "model_", getattr(fitted, "estimator_", fitted))) < 25


@pytest.mark.parametrize(
    ("library", "stopping"),
    [
        ("lightgbm", {"early_stopping_round": 3}),
        ("lightgbm", {"options": {"n_iter_no_change": 3}}),
        ("catboost", {"od_wait": 3}),
        ("catboost", {"od_type": "Iter"}),
    ],
)
def test_early_stopping_goes_by_any_of_its_names(library, stopping):
    model = by_name(library, n_estimators=200, learning_rate=0.5, random_state=0, **stopping)
    assert 0 < n_rounds(model.fit(*noisy()).model_) < 30


@pytest.mark.parametrize("make", [instance, by_name, lambda *a, **k: piped(instance(*a, **k))])
def test_early_stopping_keeps_groups_whole(spec, make):
    rng = np.random.default_rng(0)
    groups = np.arange(1500) // 10
    X = rng.normal(size=(150, 5))[groups] + 1e-3 * rng.normal(size=(1500, 5))
    member = make(spec["use"], n_estimators=60, early_stopping_rounds=3, learning_rate=0.3)
    model = CommitteeClassifier([member], random_state=0, n_jobs=1)
    fitted = model.fit(X, rng.integers(2, size=150)[groups], groups=groups).estimators_[0]
    fitted = fitted[-1] if isinstance(fitted, Pipeline) else getattr(fitted, "model_", fitted)
    assert n_rounds(fitted) < 20


def piped(estimator):
    return make_pipeline(StandardScaler(), estimator)


@pytest.mark.parametrize("quiet", [{"silent": True}, {"logging_level": "Silent"}, {"verbose": 0}])
def test_catboost_takes_its_own_names_for_the_seed_and_for_silence(quiet, capfd):
    model = by_name("catboost", n_estimators=3, random_seed=7, **quiet).fit(*noisy())
    assert model.model_.random_seed_ == 7
    assert capfd.readouterr().out == ""


@pytest.mark.parametrize("seed", [{}, {"random_seed": 3}, {"random_state": 3}])
@pytest.mark.parametrize("make", [instance, by_name, lambda *a, **k: piped(instance(*a, **k))])
def test_each_bagged_catboost_has_its_own_seed(make, seed):
    model = BaggingClassifier(make("catboost", n_estimators=2, **seed), n_estimators=3)
    members = model.fit(*noisy(60)).estimators_
    own = [m[-1] if isinstance(m, Pipeline) else getattr(m, "model_", m) for m in members]
    assert len({member.random_seed_ for member in own}) == 3


@pytest.mark.parametrize("around", [None, "contrasts", "subspace"])
@pytest.mark.parametrize("wanted", [{"b": -1}, [0, -1, 0]])
def test_monotone_constraints_hold(spec, wanted, around):
    X, _ = noisy()
    learner = spec | {"monotone_constraints": wanted}
    model = {
        None: learner,
        "contrasts": {"use": "contrasts", "learner": learner},
        "subspace": {"use": "bagging", "learner": learner, "sampler": around, "n_estimators": 4},
    }[around]
    model = build(model, task="regression").fit(X, X.b + X.c)
    assert (model.predict(X.assign(b=X.b + 1)) <= model.predict(X) + 1e-9).all()


@pytest.mark.parametrize(
    ("library", "name"), [("catboost", "cat_features"), ("lightgbm", "categorical_feature")]
)
def test_a_column_of_numbers_may_be_named_as_categories(library, name, tmp_path):
    X, _ = noisy(800)
    X["code"] = np.arange(800) % 8
    model = by_name(library, "regression", n_estimators=30, max_depth=1, learning_rate=0.5)
    model.parameters[name] = ["code"]
    save(model.fit(X, X.code % 2), tmp_path / "model")
    assert load(tmp_path / "model").score(X, X.code % 2) > 0.95


@pytest.mark.parametrize("library", ["xgboost", "lightgbm"])
def test_interaction_constraints_by_name(library):
    X, _ = noisy()
    model = by_name(library, "regression", n_estimators=9, interaction_constraints=[["b"], ["c"]])
    model.fit(X[["b", "c"]], X.b * X.c)
    corners = model.predict(pd.DataFrame({"b": [1, 1, -1, -1], "c": [1, -1, 1, -1]}))
    assert corners @ [1, -1, -1, 1] == pytest.approx(0, abs=1e-5)


def test_infinity_is_a_large_value(spec):
    X, y = noisy()
    model = build(spec).fit(X.assign(b=X.b.where(X.b < X.b.max(), np.inf)), y)
    far, infinite = (model.predict_proba(X.assign(b=value)) for value in (1e6, np.inf))
    assert_allclose(infinite[:, 1].mean(), far[:, 1].mean(), atol=0.05)
    assert model.score(X, y) > 0.7


@pytest.mark.parametrize("holder", [piped, lambda own: VotingClassifier([("own", own)])])
@pytest.mark.parametrize("n_jobs", [1, 2])
def test_a_library_inside_another_estimator_keeps_to_its_threads(spec, holder, n_jobs):
    X, y = noisy(60)
    model = CommitteeClassifier([holder(instance(spec["use"], n_estimators=2))], n_jobs=n_jobs)
    with threadpool_limits(1 if n_jobs == 2 else None):
        fitted = model.fit(X.to_numpy(), y).estimators_[0]
    given = (fitted[-1] if isinstance(fitted, Pipeline) else fitted.estimators_[0]).get_params()
    assert given.get("n_jobs", given.get("thread_count")) == 1


@pytest.mark.parametrize("is_routed", [False, True])
def test_weights_reach_a_library_inside_a_search(spec, is_routed):
    X, y = noisy()
    member = GridSearchCV(piped(instance(spec["use"], n_estimators=5, max_depth=2)), {}, cv=2)
    with config_context(enable_metadata_routing=is_routed):
        model = CommitteeClassifier([member]).fit(X, y, sample_weight=np.where(y, 100, 1))
        assert model.predict(X).mean() > 0.85
