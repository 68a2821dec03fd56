"""Intervals, sets and thresholds, from the rows that a fit holds out."""

import pickle

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit, softmax
from sklearn.metrics import f1_score, fbeta_score

from ensemble_core import build, evaluate, load
from ensemble_core.kit import InputError
from ensemble_core.validation.held_out_summary import Distribution
from ensemble_core.validation.thresholds import OUTCOMES
from support.command_line import ensemble

rng = np.random.default_rng(0)
X = pd.DataFrame(rng.normal(size=(7_000, 3)), columns=list("abc"))
OLD, NEW = slice(2_000), slice(2_000, None)
PRICE = np.exp(X["a"] + rng.normal(size=len(X)) / 3).to_numpy()
CHANCE = expit(2 * X["a"].to_numpy() - 3)
LEAVES = np.where(rng.random(len(X)) < CHANCE, "yes", "no")
MODELS = {
    "boosting": {"use": "boosting"},
    "without a refit": {"use": "boosting", "refit": False, "validation_fraction": 0.3},
    "forest": {"use": "random_forest"},
    "small forest": {"use": "random_forest", "n_estimators": 40},
    "committee": {
        "use": "committee",
        "members": ["linear", {"use": "tree", "max_depth": 6}],
        "combiner": "stacking",
    },
}


def fitted(name, task, y, **parameters):
    return build(MODELS[name] | {"random_state": 0, **parameters}, task).fit(X[OLD], y[OLD])


def covers(ends, y):
    return (ends[..., 0] <= y) & (y <= ends[..., 1])


def test_a_bound_is_the_order_statistic_that_a_new_value_exceeds_so_often():
    sample = Distribution.of(np.arange(19.0, 0, -1), np.ones(19))
    assert [sample.bound(share) for share in (0.05, 0.5, 0.95)] == pytest.approx(
        [1, 10, 19], abs=0.05
    )
    assert (sample.bound(0.04), sample.bound(0.96)) == (-np.inf, np.inf)
    large = Distribution.of(values := rng.exponential(size=100_000), np.ones(100_000))
    assert len(large.values) == len(sample.values)
    for share in (0.001, 0.05, 0.5, 0.999):
        assert np.mean(values <= large.bound(share)) == pytest.approx(share, rel=0.02)


@pytest.mark.parametrize("name", MODELS)
def test_intervals_cover_in_each_quarter_and_survive_saving(name, tmp_path):
    model = fitted(name, "regression", PRICE)
    model.save(tmp_path / "model.ensemble")
    ends = load(tmp_path / "model.ensemble").predict_interval(X[NEW])
    np.testing.assert_array_equal(ends, model.predict_interval(X[NEW]))
    quarters = np.array_split(np.argsort(model.predict(X[NEW])), 4)
    is_covered, widths = covers(ends, PRICE[NEW]), np.diff(ends)[:, 0]
    assert 0.88 < is_covered.mean() < 0.935
    assert min(is_covered[rows].mean() for rows in quarters) > 0.82
    assert widths[quarters[-1]].mean() > 2 * widths[quarters[0]].mean()
    assert (ends[ends[:, 1] > 0, 0] >= 0).all()


@pytest.mark.parametrize("loss", ["normal", {"use": "quantile", "quantile": [0.1, 0.9]}])
def test_intervals_follow_a_learned_spread(loss):
    y = np.exp(X["b"]).to_numpy() * np.random.default_rng(1).normal(size=len(X))
    ends = fitted("boosting", "regression", y, loss=loss).predict_interval(X[NEW], 0.8)
    for is_wide in (X["b"][NEW] > 0, X["b"][NEW] <= 0):
        assert covers(ends, y[NEW])[is_wide].mean() == pytest.approx(0.8, abs=0.08)


def test_each_of_several_targets_gets_an_interval():
    y = np.column_stack([PRICE, 1e4 * np.log(PRICE)])
    ends = fitted("boosting", "regression", y).predict_interval(X[NEW])
    assert covers(ends, y[NEW]).mean(axis=0) == pytest.approx([0.9, 0.9], abs=0.03)


@pytest.mark.parametrize("use", ["boosting", "random_forest"])
def test_intervals_are_for_new_groups(use):
    draws, groups = np.random.default_rng(2), np.arange(len(X)) // 5
    rows = pd.DataFrame(draws.normal(size=(1_400, 3))[groups] + X.to_numpy() / 1e3)
    y = rows[0].to_numpy() + draws.normal(size=1_400)[groups]
    model = build({"use": use, "random_state": 0}, "regression").fit(
        rows[OLD], y[OLD], groups=groups[OLD]
    )
    assert covers(model.predict_interval(rows[NEW]), y[NEW]).mean() > 0.85


@pytest.mark.parametrize("use", ["boosting", "random_forest"])
def test_intervals_are_for_later_rows(use):
    steps = np.arange(1_500)
    y = np.sin(steps / 15) + np.random.default_rng(3).normal(size=1_500) / 10
    model = build({"use": use, "time": True, "random_state": 0}, "regression").fit(
        steps[:1_200, None], y[:1_200]
    )
    assert np.diff(model.predict_interval(steps[1_200:, None])).mean() > 1


def wandering(seed, step=0.15):
    draws, days = np.random.default_rng(seed), pd.date_range("2020-01-01", periods=1_200)
    rows = pd.DataFrame({"day": days, "x": draws.normal(size=1_200)})
    return rows, (
        rows["x"] + draws.normal(size=1_200) + draws.normal(0, step, 1_200).cumsum()
    ).to_numpy()


def growth(model, rows):
    """Return how much wider an interval is on the last day than on the first new one."""
    near, far = np.diff(model.predict_interval(rows.iloc[[900, -1]].assign(x=0.0))).ravel()
    return far / near


def test_intervals_cover_later_rows_of_a_target_that_wanders():
    shares = []
    for seed in range(12):
        rows, y = wandering(seed)
        model = build({"use": "boosting", "random_state": 0}, "regression").fit(rows[:900], y[:900])
        shares.append(covers(model.predict_interval(rows[900:]), y[900:]).mean())
    assert 0.87 < np.mean(shares) < 0.97


@pytest.mark.parametrize("name", ["boosting", "forest", "committee"])
def test_intervals_widen_with_time_only_if_errors_last(name, tmp_path):
    for step, least, most in [(0.4, 1.3, 3), (0.0, 0.95, 1.15)]:
        rows, y = wandering(0, step)
        order = np.random.default_rng(0).permutation(900)
        model = build(MODELS[name] | {"time": "day", "random_state": 0}, "regression")
        model.fit(rows.iloc[order], y[order]).save(tmp_path / "model")
        assert least < growth(load(tmp_path / "model"), rows) < most


def test_intervals_stay_narrow_if_the_model_follows_the_level():
    rows, noisy = wandering(0, 0.0)
    y = noisy + np.arange(1_200) / 2
    members = [{"use": "linear", "alpha": 1e-3}]
    model = build({"use": "committee", "members": members, "cv": "auto"}, "regression")
    assert np.diff(model.fit(rows[:900], y[:900]).predict_interval(rows[900:])).mean() < 10


@pytest.mark.parametrize(
    "spec", [{"use": "boosting"}, {"use": "committee", "members": ["trend"], "cv": "auto"}]
)
def test_a_row_without_a_date_gets_an_interval_for_any_date(spec):
    rows, noisy = wandering(0, 0.0)
    y = noisy + np.arange(1_200) / 20
    model = build(spec | {"random_state": 0}, "regression").fit(rows[:900], y[:900])
    undated = rows[900:].assign(day=rows["day"][900:].mask(np.arange(300) % 20 == 0))
    assert covers(model.predict_interval(undated), y[900:])[::20].all()


def test_intervals_widen_out_of_core_and_start_again_after_conformalize(tmp_path):
    rows, y = wandering(0, 0.4)
    rows[:900].assign(y=y[:900]).to_parquet(path := tmp_path / "rows.parquet")
    model = build({"use": "boosting", "random_state": 0}, "regression").fit(path, "y")
    assert growth(model, rows) > 1.3
    assert growth(model.conformalize(rows[900:], y[900:]), rows) < 1.1


@pytest.mark.parametrize("name", ["boosting", "forest", "committee"])
def test_sets_cover_each_class_even_a_rare_one(name):
    chances = softmax(X.to_numpy() * 1.5 + [0, 0, -3], axis=1)
    y = (np.random.default_rng(4).random((len(X), 1)) > chances.cumsum(axis=1)).sum(axis=1)
    sets = pickle.loads(pickle.dumps(fitted(name, "classification", y))).predict_set(X[NEW])
    assert all(sets[y[NEW] == k, k].mean() > 0.85 for k in range(3))
    assert sets[np.arange(len(sets)), y[NEW]].mean() < 0.935


@pytest.mark.parametrize("rates", [[0.35, 0.35, 0.35], [0.1, 0.3, 0.6]])
@pytest.mark.parametrize("seed", range(1, 5))
def test_sets_cover_where_many_rows_have_one_probability(rates, seed):
    draws = np.random.default_rng(seed)
    plan = draws.integers(3, size=(len(X), 1))
    y = draws.random(len(X)) < np.take(rates, plan[:, 0])
    sets = (
        build({"use": "boosting", "random_state": seed})
        .fit(plan[OLD], y[OLD])
        .predict_set(plan[NEW])
    )
    assert min(sets[y[NEW] == k, k].mean() for k in (0, 1)) > 0.86


def test_an_interval_for_a_count_holds_the_prediction_and_a_whole_number():
    model = fitted(
        "boosting", "regression", np.random.default_rng(6).poisson(PRICE / 20), loss="poisson"
    )
    low, high = (ends := model.predict_interval(X)).T
    assert covers(ends, model.predict(X)).all() and (np.floor(high) >= low).all()


def test_the_first_class_can_be_the_positive_one(churn):
    y = np.where(LEAVES == "yes", "churned", "stayed")
    model = fitted("boosting", "classification", y)
    with pytest.warns(UserWarning, match="To detect 'churned'"):
        model.with_threshold(0.2)
    for way in ({"metric": "f1"}, {"costs": {"false_positive": 1, "false_negative": 9}}):
        first, second = model.with_threshold(positive="churned", **way), churn.with_threshold(**way)
        assert np.mean((first.predict(X) == "churned") == (second.predict(X) == "yes")) > 0.93
    scores = evaluate(first, X, y, metric="f1").loc["model"]
    assert scores["f1"] == pytest.approx(f1_score(y, first.predict(X), pos_label="churned"))
    assert scores["recall"] == pytest.approx(np.mean(first.predict(X)[y == "churned"] == "churned"))


def test_a_model_without_held_out_rows_asks_for_some():
    model = fitted("boosting", "regression", PRICE, n_estimators=30)
    with pytest.raises(InputError, match=r"conformalize\(X, y\)"):
        model.predict_interval(X)
    ends = model.conformalize(X[2_000:4_000], PRICE[2_000:4_000]).predict_interval(X[4_000:])
    assert covers(ends, PRICE[4_000:]).mean() == pytest.approx(0.9, abs=0.025)
    with pytest.raises(InputError, match="needs 199 held-out rows, and the model has 50"):
        model.conformalize(X[-50:], PRICE[-50:]).predict_interval(X, 0.99)


def test_conformalizing_on_the_training_rows_warns():
    with pytest.warns(UserWarning, match="these very rows"):
        fitted("boosting", "regression", PRICE, n_estimators=2).conformalize(X[OLD], PRICE[OLD])


def test_a_warm_start_does_not_trust_rows_that_earlier_members_learned():
    model = fitted("boosting", "regression", PRICE, warm_start=True).fit(X[OLD], PRICE[OLD])
    with pytest.raises(InputError, match="no outputs on held-out rows"):
        model.predict_interval(X)


@pytest.fixture(scope="module")
def churn():
    return fitted("boosting", "classification", LEAVES)


def test_a_threshold_changes_the_decisions_of_a_copy(churn, tmp_path):
    churn.with_threshold(0.2).save(tmp_path / "model.ensemble")
    model, proba = load(tmp_path / "model.ensemble"), churn.predict_proba(X)
    np.testing.assert_array_equal(model.predict_proba(X), proba)
    for early_exit in (False, True):
        decided = model.set_params(early_exit=early_exit).predict(X)
        np.testing.assert_array_equal(decided == "yes", proba[:, 1] >= 0.2)
    np.testing.assert_array_equal(churn.predict(X) == "yes", proba[:, 1] > 0.5)
    scores = evaluate(model, X, LEAVES, metric=["f1", "neg_brier_score"]).loc["model"]
    assert scores["f1"] == pytest.approx(f1_score(LEAVES, decided, pos_label="yes"))
    assert scores["accuracy"] == model.score(X, LEAVES)
    assert scores["brier_score"] == pytest.approx(np.mean((proba[:, 1] - (LEAVES == "yes")) ** 2))
    assert not hasattr(model.fit(X[:200], LEAVES[:200]), "threshold_")


@pytest.mark.parametrize("class_weight", [None, "balanced"])
def test_a_threshold_by_costs_is_nearly_as_cheap_as_the_true_chances(class_weight):
    model = fitted("boosting", "classification", LEAVES, class_weight=class_weight)
    calls = model.with_threshold(costs={"false_positive": 1, "false_negative": 9}).predict(X[NEW])

    def cost(is_called):
        return np.where(is_called, 1 - CHANCE[NEW], 9 * CHANCE[NEW]).mean()

    assert cost(calls == "yes") < 1.15 * cost(CHANCE[NEW] > 0.1)


def f2(y_true, y_pred):
    return fbeta_score(y_true, y_pred, beta=2, pos_label="yes")


@pytest.mark.parametrize("rows", [{}, {"X": X[NEW], "y": LEAVES[NEW]}])
@pytest.mark.parametrize(("metric", "beta"), [("f1", 1), (f2, 2)])
def test_a_threshold_by_a_metric_is_near_the_best_one(churn, metric, beta, rows):
    chances, leaves = churn.predict_proba(X[NEW])[:, 1], LEAVES[NEW] == "yes"
    chosen = churn.with_threshold(metric=metric, **rows).threshold_
    found, *tried = (
        fbeta_score(leaves, chances >= t, beta=beta) for t in (chosen, *np.arange(1, 12) / 20)
    )
    assert found > max(tried) - 0.015


def test_each_label_gets_its_own_threshold():
    y = np.column_stack([LEAVES == "yes", X["b"] + X["c"] * 0 + rng.normal(size=len(X)) > 0])
    model = fitted("boosting", "classification", y).with_threshold(metric="balanced_accuracy")
    assert model.threshold_ == pytest.approx(y.mean(axis=0), abs=0.1)
    np.testing.assert_array_equal(model.predict(X), model.predict_proba(X) >= model.threshold_)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda model: model.with_threshold(20), "from 0 to 1"),
        (lambda model: model.with_threshold(), "exactly one"),
        (lambda model: model.with_threshold(metric="roc_auc"), "no threshold changes it"),
        (lambda model: model.with_threshold(costs={"false_positives": 1}), "'false_positive'"),
        (lambda model: model.with_threshold(costs={"false_positive": 1}), "also needs"),
        (lambda model: model.with_threshold(costs=dict.fromkeys(OUTCOMES, 1)), "must cost more"),
        (lambda model: model.with_threshold(metric="neg_brier_score"), "no threshold changes it"),
        (lambda model: model.conformalize(X[:4], LEAVES[:4]), "at least 20"),
        (lambda model: model.predict_set(X, 90), "between 0 and 0.999"),
        (lambda model: model.predict_interval(X), "predict_set"),
    ],
)
def test_bad_arguments_name_their_cause(churn, call, message):
    with pytest.raises(InputError, match=message):
        call(churn)


def test_the_commands(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, rows in (("old", slice(600)), ("new", slice(600, 1_200))):
        X.assign(leaves=LEAVES)[rows].to_csv(f"{name}.csv", index=False)
    ensemble("fit", "old.csv", "--target", "leaves", "--use", "boosting", "--out", "a.ensemble")
    ensemble("threshold", "a.ensemble", "--metric", "f1", "--out", "b.ensemble")
    ensemble("conformalize", "b.ensemble", "new.csv", "--out", "b.ensemble")
    ensemble("predict", "b.ensemble", "new.csv", "--proba", "--coverage", "0.9", "--out", "p.csv")
    found, least = pd.read_csv("p.csv"), load("b.ensemble").threshold_
    assert least < 0.5 and ((found["prediction"] == "yes") == (found["proba_yes"] >= least)).all()
    assert found["in_set_yes"][LEAVES[600:1_200] == "yes"].mean() == pytest.approx(0.9, abs=0.03)
    assert "recall" in ensemble("evaluate", "b.ensemble", "new.csv").out
    assert (
        "too sure" in ensemble("conformalize", "a.ensemble", "old.csv", "--out", "c.ensemble").err
    )
    assert "None of the 3 columns" in ensemble("drift", "a.ensemble", "new.csv").out
    X.assign(a=X["a"] + 1).to_csv("moved.csv", index=False)
    assert "higher" in ensemble("drift", "a.ensemble", "moved.csv").out
