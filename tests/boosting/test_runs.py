"""Control of a run, hard cases for weights, robust losses, pools and doubtful labels."""

import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import make_classification, make_hastie_10_2
from sklearn.dummy import DummyClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC

from ensemble_core import BoostingClassifier, BoostingRegressor, margin_history, suspicious_rows
from ensemble_core.kit import InputError, Reweighting, resolve_metric
from support.textbook import ScriptedClassifier, in_turn, row_numbers

X, y = make_classification(1_000, 8, n_informative=5, flip_y=0, random_state=0)
pytestmark = pytest.mark.filterwarnings("error")


def adaboost(learner="stump", n_estimators=10, **settings):
    return BoostingClassifier(
        learner, "adaboost", n_estimators=n_estimators, random_state=0, **settings
    )


def flipped(labels, share):
    is_flipped = np.random.default_rng(0).random(len(labels)) < share
    return labels ^ is_flipped, is_flipped


@pytest.mark.parametrize("scheme", ["newton", "adaboost", "totally_corrective"])
def test_early_stopping_keeps_the_best_round(scheme):
    noisy, _ = flipped(y, 0.25)
    model = BoostingClassifier(scheme=scheme, n_estimators=300, patience=5, random_state=0)
    model.fit(X[:600], noisy[:600], X_val=X[600:], y_val=noisy[600:])
    assert len(model.history_) == model.n_estimators_ + 5
    assert "stopped improving" in model.stop_reason_
    curve = model.history_.filter(like="validation").squeeze()
    assert model.n_estimators_ == (curve.idxmin() if scheme == "newton" else curve.idxmax())
    plain = BoostingClassifier(scheme=scheme, n_estimators=model.n_estimators_, random_state=0)
    np.testing.assert_allclose(
        model.predict_proba(X), plain.fit(X[:600], noisy[:600]).predict_proba(X)
    )


def test_the_area_under_the_curve_agrees_with_scikit_learn():
    rng = np.random.default_rng(0)
    second, weight = (y + rng.integers(0, 4, len(y))) / 5, rng.random(len(y))
    area = resolve_metric("roc_auc", np.arange(2)).measure(y, np.c_[1 - second, second], weight)
    assert area == pytest.approx(roc_auc_score(y, second, sample_weight=weight))


def test_a_callback_sees_each_round_and_may_end_the_run():
    seen = []
    model = adaboost(callback=lambda notes: seen.append(notes) or notes["round"] == 3).fit(X, y)
    assert model.n_estimators_ == 3
    assert "callback" in model.stop_reason_
    pd.testing.assert_frame_equal(pd.DataFrame(seen).set_index("round"), model.history_)


@pytest.mark.parametrize("n_classes", [2, 3])
def test_the_history_holds_the_training_loss(n_classes):
    labels = y + (n_classes - 2) * (X[:, 0] > 0)
    model = BoostingClassifier(n_estimators=5).fit(X, labels)
    losses = [-np.log(p[np.arange(len(y)), labels]).mean() for p in model.staged_predict_proba(X)]
    np.testing.assert_allclose(model.history_.loss, losses)


@pytest.mark.parametrize("change", [{"scheme": "madaboost"}, {"n_estimators": 2}])
def test_a_warm_start_that_cannot_go_on_leaves_the_model(change):
    model = adaboost(warm_start=True).fit(X, y)
    with pytest.raises(InputError, match="warm_start"):
        model.set_params(**change).fit(X, y)
    assert len(model.estimators_) == 10


@pytest.mark.parametrize("learner", [SVC(), LogisticRegression()])
def test_members_get_weights_with_a_mean_of_one(learner):
    model = adaboost(learner, 3).fit(X, y)
    assert len(model.estimators_) > 1
    assert all(len(set(member.predict(X))) == 2 for member in model.estimators_)


def test_a_long_run_with_long_steps_stays_finite():
    model = adaboost({"use": "tree", "max_depth": 4}, 5_000, learning_rate=2.0)
    model.fit(X[:200], flipped(y, 0.1)[0][:200])
    assert np.isfinite(model.predict_proba(X)).all()
    assert np.isfinite(model.estimator_weights_).all()
    assert not model.history_.isna().any(axis=None)


@pytest.mark.parametrize(
    "scheme",
    ["adaboost", "madaboost", "arc_gv", "brownboost", "lpboost", "totally_corrective", "filtering"],
)
def test_a_perfect_member_ends_the_run_cleanly(scheme):
    labels = np.arange(40) >= 15
    model = BoostingClassifier("stump", scheme).fit(row_numbers(40), labels)
    assert model.n_estimators_ == 1
    assert np.isfinite(model.estimator_weights_).all()
    assert (model.predict_proba(row_numbers(40))[np.arange(40), 1 * labels] > 0.8).all()


def test_a_useless_first_member_leaves_the_priors():
    labels = np.arange(100) < 30
    with pytest.warns(UserWarning, match="no better than chance.*stronger learner"):
        model = adaboost(DummyClassifier(strategy="constant", constant=True)).fit(X[:100], labels)
    np.testing.assert_allclose(model.predict_proba(X[:1]), [[0.7, 0.3]], atol=1e-6)
    assert not model.set_params(early_exit=True).predict(X).any()


def test_a_useless_random_member_is_tried_again():
    class Randomised(ScriptedClassifier):
        def __init__(self, script=None, random_state=None):
            self.script, self.random_state = script, random_state

    labels, rows = np.arange(10) % 2, np.arange(10)
    first, second = (np.eye(2)[labels ^ (rows == wrong)] for wrong in (0, 1))
    model = adaboost(Randomised(in_turn(first, first, first, second))).fit(row_numbers(10), labels)
    assert len(model.estimators_) == 2
    assert "chance" in model.stop_reason_


def test_a_tiny_class_does_not_blow_up_newton_boosting():
    rng = np.random.default_rng(0)
    rows = rng.normal(size=(50_000, 4))
    labels = np.digitize(rows[:, 0] + rng.normal(0, 0.5, 50_000), [-1, -0.5, 0, 0.5, 1])
    labels[:10] = 6
    assert (
        BoostingClassifier(n_estimators=25).fit(rows, labels).history_.loss.is_monotonic_decreasing
    )


def test_many_stumps_give_informative_probabilities():
    labels = y + 2 * (X[:, 0] > 0)
    model = adaboost(n_estimators=500).fit(X, labels)
    proba = model.predict_proba(X)
    assert proba.max(axis=1).mean() > 0.5
    assert np.array_equal(proba.argmax(axis=1), model.decision_function(X).argmax(axis=1))


@pytest.mark.parametrize("scheme", ["newton", "adaboost"])
def test_rows_of_weight_zero_are_as_if_absent(scheme):
    model, is_kept = BoostingClassifier(scheme=scheme, n_estimators=5, random_state=0), X[:, 0] < 1
    expected = model.fit(X[is_kept], y[is_kept]).predict_proba(X)
    np.testing.assert_array_equal(model.fit(X, y, 1.0 * is_kept).predict_proba(X), expected)


@pytest.mark.parametrize("scale", [1e-3, 1e3])
def test_the_scale_of_the_weights_does_not_change_adaboost(scale):
    weight = np.random.default_rng(0).uniform(0.5, 2, len(y))
    plain, scaled = (adaboost("tree").fit(X, y, own) for own in (weight, scale * weight))
    np.testing.assert_allclose(scaled.decision_function(X), plain.decision_function(X))


@pytest.mark.parametrize(
    ("learner", "sampler"),
    [
        (make_pipeline(StandardScaler(), LogisticRegression()), None),
        (KNeighborsClassifier(15), None),
        ("stump", "weighted"),
    ],
)
def test_weights_reach_every_member(learner, sampler):
    first, second = adaboost(learner, 2, sampler=sampler).fit(X, y).estimators_
    was_wrong = first.predict(X) != y
    assert np.mean(second.predict(X[was_wrong]) == y[was_wrong]) > 0.2


def test_class_weights_are_keyed_by_the_users_labels():
    labels = np.array(["no", "yes"])[y]
    plain = np.mean(adaboost(LogisticRegression(), 1).fit(X, labels).predict(X) == "yes")
    weights = {"no": 1, "yes": 5}
    for model in (
        adaboost(LogisticRegression(), 1, class_weight=weights),
        adaboost(LogisticRegression(class_weight=weights), 1),
    ):
        assert np.mean(model.fit(X, labels).predict(X) == "yes") > plain + 0.05


def test_margins_keep_growing_after_the_training_error_is_zero():
    history = margin_history(adaboost({"use": "tree", "max_depth": 5}, 150).fit(X, y), X, y)
    first_clean = history.error.eq(0).idxmax()
    assert first_clean < 30
    assert history.minimum.iloc[-1] > history.minimum[first_clean] + 0.1


@pytest.mark.parametrize(
    "scheme", ["adaboost", "newton", {"use": "brownboost", "target_error": 0.2}]
)
def test_flipped_labels_are_found(scheme):
    noisy, is_flipped = flipped(y, 0.05)
    model = BoostingClassifier(scheme=scheme, n_estimators=40, random_state=0).fit(X, noisy)
    found = suspicious_rows(model, X, noisy)
    assert is_flipped[found.index].mean() >= 0.6
    assert found.given_up.any() == isinstance(scheme, dict)


def test_brownboost_chooses_a_higher_target_under_noise():
    model = BoostingClassifier(scheme="brownboost", n_estimators=40, random_state=0)
    clean, noisy = (model.fit(X, own).scheme_.target_error for own in (y, flipped(y, 0.2)[0]))
    assert clean < 0.3 < noisy


@pytest.mark.parametrize("scheme", ["gradient", "newton"])
@pytest.mark.parametrize("loss", ["l2", "l1", "huber", "tukey"])
def test_robust_losses_ignore_gross_outliers_in_any_units(scheme, loss):
    years = row_numbers(24)
    line = years[:, 0] + np.sin(7 * years[:, 0]) / 3
    calls = np.where((years[:, 0] >= 14) & (years[:, 0] < 19), 10 * line, line)
    model = BoostingRegressor("linear", {"use": scheme, "loss": loss}, n_estimators=100)
    predicted = model.fit(years, calls).predict(years)
    assert (np.abs(predicted - line).mean() < 6) == (loss != "l2")
    np.testing.assert_allclose(
        model.fit(years, 2.0**-30 * calls).predict(years) * 2**30, predicted, atol=1e-3
    )


def test_a_quantile_is_met():
    target = X[:, 0] + np.random.default_rng(0).normal(size=len(X))
    scheme = {"use": "gradient", "loss": {"use": "quantile", "quantile": 0.9}}
    predicted = BoostingRegressor("stump", scheme, n_estimators=60).fit(X, target).predict(X)
    assert np.mean(target <= predicted) == pytest.approx(0.9, abs=0.02)


def test_poisson_refuses_negative_targets():
    with pytest.raises(InputError, match="at least 0"):
        BoostingRegressor(scheme={"use": "newton", "loss": "poisson"}).fit(X, X[:, 0])


def test_a_line_search_keeps_a_monotonic_constraint():
    rows = row_numbers(200)
    tree = {"use": "tree", "monotonic_cst": [1]}
    model = BoostingRegressor(tree, {"use": "gradient", "loss": "l1"}, n_estimators=40)
    predicted = model.fit(rows, rows[:, 0] + 60 * np.sin(rows[:, 0] / 9)).predict(rows)
    assert (np.diff(predicted) >= 0).all()
    assert np.ptp(predicted) > 50


@pytest.mark.parametrize(
    "scheme",
    [
        {"use": "filterboost", "sample_size": 100},
        {"use": "filtering", "sample_size": 300, "depth": 1},
        {"use": "filtering", "sample_size": 300, "depth": 2},
    ],
)
def test_a_pool_is_read_once(scheme):
    rows, labels = make_hastie_10_2(40_000, random_state=0)
    model = BoostingClassifier(scheme=scheme, n_estimators=500, random_state=0)
    model.fit(rows[:30_000], labels[:30_000])
    read = model.history_.rows_read
    assert (read.diff().dropna() > 0).all()
    assert read.max() <= 30_000
    accuracies = [np.mean(own == labels[30_000:]) for own in model.staged_predict(rows[30_000:])]
    assert accuracies[-1] > accuracies[0] + 0.02


def test_a_dry_pool_leaves_the_first_member():
    scheme = {"use": "filtering", "sample_size": 30, "depth": 1}
    labels = (np.arange(300) >= 150) ^ (np.arange(300) == 7)
    with pytest.warns(UserWarning, match="ran dry"):
        model = BoostingClassifier("stump", scheme, random_state=1).fit(row_numbers(300), labels)
    assert len(model.estimators_) == 1


def test_a_scheme_must_declare_that_it_gathers_rows():
    class Undeclared(Reweighting):
        def pose(self, run):
            run.gather(lambda rows: rows.y)

    with pytest.raises(InputError, match="needs_all_rows"):
        BoostingClassifier(scheme=Undeclared()).fit(X, y)


def test_classes_that_are_easily_told_apart_end_the_run_soon():
    X = np.random.default_rng(0).normal(size=(150, 3))
    X[:75] += 8
    model = BoostingClassifier(refit=False, random_state=0).fit(X, np.arange(150) < 75)
    curve = model.history_["validation_log_loss"]
    assert curve.iloc[-1] < curve.iloc[-2] < 0.02  # It was still falling.
    assert len(curve) < 400
