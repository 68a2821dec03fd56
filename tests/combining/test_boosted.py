"""Combiners and samplers in boosting."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.metrics import log_loss

from ensemble_core import BoostingClassifier, BoostingRegressor, load
from ensemble_core.kit import InputError, Problem, Scheme

SMALL_TREE = {"use": "tree", "max_depth": 3}


def adaboost(**parameters):
    defaults = {"n_estimators": 20, "random_state": 0, "validation_fraction": 0.3}
    return BoostingClassifier(SMALL_TREE, "adaboost", **defaults | parameters)


class Medians(Scheme):
    """Members that each predict the target, with a combiner of the scheme's own."""

    tasks, has_voters, combiner = ("regression",), True, "median"

    def pose(self, run):
        return [Problem(lambda rows: (rows.y, 1.0))]


@pytest.mark.parametrize(
    "combiner",
    ["majority", "plurality", "weighted", "soft", "stacking", "greedy", "hedge", "prune"],
)
def test_voters_take_any_combiner(classes, combiner, tmp_path):
    X, y = classes
    model = adaboost(combiner=combiner).fit(X, y)
    assert model.score(X, y) > 0.55
    assert len(model.estimator_weights_) == len(model.estimators_)
    assert_array_equal(model.decision_function(X).argmax(1), model.predict_proba(X).argmax(1))
    model.save(tmp_path / "model")
    for twin in (load(tmp_path / "model"), pickle.loads(pickle.dumps(model))):
        assert_array_equal(twin.predict(X), model.predict(X))


def test_a_plain_vote_counts_the_members(classes):
    X, y = classes
    plain = adaboost().fit(X, y)
    model = plain.with_combiner("majority")
    votes = np.array([member.predict(X) for member in model.estimators_])
    shares = (votes[..., None] == model.classes_).mean(axis=0)
    assert_allclose(model.predict_proba(X), shares)
    assert_array_equal(model.rejected(X), shares.max(axis=1) <= 0.5)
    assert_array_equal(list(model.staged_predict(X))[-1], model.predict(X))
    assert_allclose(model.with_combiner(None).predict_proba(X), plain.predict_proba(X))
    assert not plain.rejected(X).any()


def test_a_combiner_learns_from_rows_that_no_member_saw():
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(2000, 3)), rng.integers(0, 2, 2000)
    model = adaboost(combiner="stacking").set_params(learner__max_depth=12).fit(X, y)
    assert (len(model.oof_), len(model.estimators_)) == (600, 20)
    table = model.compare_combiners().query("kind == 'combiner'")
    assert (table["accuracy"] / table["coverage"]).between(0.43, 0.57).all()
    with pytest.raises(InputError, match="no member was trained on"):
        adaboost().fit(X, y).with_combiner("stacking")


@pytest.mark.parametrize("by", ["weight", "margin", "kappa", "error", "loss"])
def test_pruning_voters_keeps_the_schemes_probabilities(classes, by):
    X, y = classes
    model = adaboost().fit(X[:200], y[:200])
    whole, few = (
        model.with_combiner({"use": "prune", "by": by, "keep": keep}, X[200:], y[200:])
        for keep in (20, 5)
    )
    assert_allclose(whole.predict_proba(X), model.predict_proba(X))
    assert (len(few.estimators_), len(model.estimators_)) == (5, 20)
    assert few.score(X, y) > 0.55


def test_increments_can_be_truncated_and_refitted(classes, numbers):
    X, y = classes
    model = BoostingClassifier(SMALL_TREE, n_estimators=30, learning_rate=0.05).fit(
        X[:200], y[:200]
    )
    short = model.with_combiner({"use": "prune", "keep": 5})
    assert_allclose(short.predict_proba(X), list(model.staged_predict_proba(X))[4])
    refitted = model.with_combiner(
        {"use": "prune", "keep": 5, "refit": True}, X[200:250], y[200:250]
    )
    assert log_loss(y[250:], refitted.predict_proba(X[250:])) < log_loss(
        y[250:], short.predict_proba(X[250:])
    )
    scores = [
        BoostingRegressor(
            SMALL_TREE,
            combiner={"use": "prune", "keep": 8, "refit": refit},
            n_estimators=9,
            random_state=0,
        )
        .fit(*numbers)
        .score(*numbers)
        for refit in (False, True)
    ]
    assert scores[1] > scores[0] + 0.05


@pytest.mark.parametrize("combiner", ["majority", "stacking", {"use": "prune", "by": "kappa"}])
def test_increments_refuse_other_combiners(classes, combiner):
    with pytest.raises(InputError, match="correct one another"):
        BoostingClassifier(combiner=combiner).check_parts("classification")
    with pytest.raises(InputError, match="correct one another"):
        BoostingClassifier(n_estimators=2).fit(*classes).with_combiner(combiner, *classes)


def test_stages_and_early_stopping_go_through_the_schemes_combiner(numbers):
    X, y = numbers
    model = BoostingRegressor("tree", Medians(), "bootstrap", n_estimators=9, random_state=0)
    model.fit(X[:150], y[:150], X_val=X[150:], y_val=y[150:])
    outputs = np.array([member.predict(X[150:]) for member in model.estimators_])
    assert_allclose(model.predict(X[150:]), np.quantile(outputs, 0.5, axis=0, method="lower"))
    errors = [((stage - y[150:]) ** 2).mean() for stage in model.staged_predict(X[150:])]
    recorded = list(model.history_["validation_mean_squared_error"])
    assert_allclose(errors, recorded[: len(errors)])


@pytest.mark.parametrize("scheme", ["adaboost", "newton"])
@pytest.mark.parametrize("sampler", ["bootstrap", "subsample", "subspace", "balanced", "weighted"])
@pytest.mark.parametrize("groups", [None, np.arange(300) // 3])
def test_every_sampler_boosts(classes, scheme, sampler, groups):
    model = BoostingClassifier(SMALL_TREE, scheme, sampler, n_estimators=15, random_state=0)
    assert model.fit(*classes, groups=groups).score(*classes) > 0.65
