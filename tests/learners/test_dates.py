"""The learners `calendar` and `trend`, and what `auto` makes of dates."""

import numpy as np
import pandas as pd
import pytest

from ensemble_core import BoostingRegressor, CommitteeRegressor, build, load
from ensemble_core.kit import InputError
from ensemble_plugins.learners.dates import civil_date, covered_days

QUICK = {"use": "boosting", "n_estimators": 60, "learning_rate": 0.3, "random_state": 0}


def fitted(use, X, y, **parameters):
    return build({"use": use, "learner": QUICK, **parameters}, "regression").fit(X, y)


def rmse(model, X, y):
    return np.sqrt(np.mean((model.predict(X) - np.asarray(y)) ** 2))


def test_the_arithmetic_agrees_with_pandas():
    days = np.arange(-80_000, 80_000, 7)
    dates = pd.to_datetime(days, unit="D")
    year, month, day_of_year, day_of_month = civil_date(days + 0.75)
    np.testing.assert_array_equal(year + (month >= 10), dates.year)
    np.testing.assert_array_equal((month + 2) % 12 + 1, dates.month)
    np.testing.assert_array_equal(day_of_month + 1, dates.day)
    assert set(day_of_year[(dates.month == 12) & (dates.day == 25)]) == {299}


def test_placeholders_do_not_stretch_the_span():
    assert covered_days(np.array([*range(100, 400), -25_000, 2_900_000, np.nan])) == (100, 300)


@pytest.mark.parametrize(
    ("step", "n_rows", "target"),
    [
        ("D", 200, lambda t: t.day_of_week == 5),
        ("D", 600, lambda t: t.day == 1),
        ("D", 1_500, lambda t: t.month == 12),
        ("h", 1_000, lambda t: (t.hour == 8) & (t.day_of_week < 5)),
    ],
)
def test_a_cycle_carries_over_to_later_rows(step, n_rows, target):
    times = pd.date_range("2020-01-01", periods=n_rows, freq=step)
    X, y, n = pd.DataFrame({"when": times}), target(times).astype(float), n_rows * 3 // 4
    assert rmse(fitted("calendar", X[:n], y[:n]), X[n:], y[n:]) < 0.25 * y.std()


def test_a_new_january_follows_december_and_a_new_july_repeats_the_last():
    X = pd.DataFrame({"day": pd.date_range("2023-07-01", "2023-12-31")})
    model = fitted("calendar", X, X["day"].dt.month * 1.0)
    later = pd.DataFrame({"day": ["2024-01-15", "2024-07-15"]})
    assert model.predict(later) == pytest.approx([12, 7], abs=0.3)


def test_the_gap_between_dates_is_a_column_and_importances_name_the_dates():
    rng = np.random.default_rng(0)
    ordered = pd.Timestamp("2015-01-01") + pd.to_timedelta(rng.integers(3_000, size=600), "D")
    gap = rng.integers(10, size=600)
    X = pd.DataFrame({"noise": rng.random(600), "ordered": ordered})
    X["sent"] = ordered + pd.to_timedelta(gap, "D")
    X.loc[::50, "noise"] = np.nan
    model = fitted("calendar", X[:400], gap[:400])
    assert rmse(model, X[400:], gap[400:]) < 0.15 * gap.std()
    assert model.feature_importances_ == pytest.approx([0, 0.5, 0.5], abs=0.03)
    assert np.isfinite(model.predict(X[:5].assign(sent=pd.NaT))).all()


def test_a_trend_goes_on_from_its_last_slope_but_not_for_ever():
    days = np.arange(1_200)
    X = pd.DataFrame({"day": pd.date_range("2020-01-01", periods=1_200)})
    y = np.abs(days - 400) * 0.5 + 20 * (days % 7 == 0)
    model = fitted("trend", X[:1_000], y[:1_000], learner={"use": "calendar", "learner": QUICK})
    assert rmse(model, X[1_000:], y[1_000:]) < 1
    assert model.predict(pd.DataFrame({"day": ["2200-01-01"]})) < 2_000


def test_an_exposure_reaches_the_boosting_inside():
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"day": pd.date_range("2024-01-01", periods=400), "years": rng.random(400)})
    y = rng.poisson(X["years"] * np.where(X["day"].dt.day_of_week == 0, 30, 5))
    member = {"use": "calendar", "learner": QUICK}
    model = CommitteeRegressor([member], loss="poisson", exposure="years").fit(X, y)
    np.testing.assert_allclose(model.predict(X.assign(years=2 * X["years"])), 2 * model.predict(X))
    with pytest.raises(InputError, match="'years'"):
        model.predict(X.assign(years=-1.0))


def test_a_committee_leaves_out_a_wrapper_that_has_nothing_to_add():
    X, member = np.random.default_rng(0).random((50, 2)), {"use": "calendar", "learner": QUICK}
    assert type(CommitteeRegressor([member]).fit(X, X[:, 0]).estimators_[0]) is BoostingRegressor


def test_auto_forecasts_a_growing_series_and_is_saved_explained_and_exported(tmp_path):
    days = pd.date_range("2022-01-01", periods=400)
    noise = np.random.default_rng(0).normal(size=400)
    X, y = pd.DataFrame({"day": days}), np.arange(400) * 0.2 + 10 * (days.day_of_week == 6) + noise
    model = build({"use": "auto", "cv": 2, "time": "day", "random_state": 0}, "regression")
    assert rmse(model.fit(X[:300], y[:300]), X[300:], y[300:]) < 2
    model.save(tmp_path / "model")
    np.testing.assert_array_equal(load(tmp_path / "model").predict(X), model.predict(X))
    assert list(model.explain(X[-2:]).to_frame()) == ["day"]
    runtime = pytest.importorskip("onnxruntime")
    model.to_onnx(tmp_path / "model.onnx")
    seconds = ((days - pd.Timestamp(0)) / pd.Timedelta("1s")).to_numpy()[:, None]
    (found,) = runtime.InferenceSession(tmp_path / "model.onnx").run(None, {"day": seconds})
    np.testing.assert_allclose(found.ravel(), model.predict(X), atol=1e-4)


@pytest.mark.parametrize(("loss", "most"), [("l1", 3), ("poisson", 30)])
def test_auto_with_a_loss_follows_a_trend(loss, most):
    X, y = pd.DataFrame({"day": pd.date_range("2023", periods=460)}), 100 + np.arange(460) / 2
    y += np.random.default_rng(0).normal(size=460)
    model = build({"use": "auto", "loss": loss, "cv": 2, "random_state": 0}, "regression")
    # The last training value, repeated, has an error of 17.6.
    assert rmse(model.fit(X[:400], y[:400]), X[400:], y[400:]) < most


@pytest.mark.parametrize("seed", range(3))
def test_a_trend_and_most_of_a_yearly_cycle_do_not_run_wild(seed):
    X = pd.DataFrame({"hour": pd.date_range("2024-01-01", periods=2_190, freq="4h")})
    weather = pd.Series(np.random.default_rng(seed).normal(size=len(X))).rolling(90, 1).mean()
    model = fitted("calendar", X[90:1_750], weather[90:1_750], learner="linear", repeats="auto")
    assert np.abs(model.predict(X[1_750:])).max() < 3 * weather[90:].std()


def test_a_year_of_seasons_is_not_taken_for_a_trend():
    X = pd.DataFrame({"day": pd.date_range("2024-01-01", periods=700)})
    y = 20 * np.sin(2 * np.pi * np.arange(700) / 365) + np.random.default_rng(0).normal(size=700)
    assert rmse(build("trend", "regression").fit(X[:400], y[:400]), X[400:], y[400:]) < 5
