import numpy as np
import pandas as pd
import pytest
from sklearn.tree import DecisionTreeRegressor

from ensemble_core import CascadeClassifier, load
from ensemble_core.kit import InputError


def rare(n_rows, seed):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n_rows, 5))
    distance = ((X[:, :3] - 1) ** 2).sum(axis=1)
    X[rng.random(X.shape) < 0.02] = np.nan
    return X, np.where(distance < np.quantile(distance, 0.03), "fraud", "honest")


(X, y), (X_test, y_test) = rare(20_000, 0), rare(50_000, 1)


@pytest.mark.parametrize("learner", ["stump", "tree", DecisionTreeRegressor(max_depth=2)])
def test_the_rates_of_the_stages_multiply(learner):
    model = CascadeClassifier(learner, n_stages=4, detection_rate=0.97, random_state=0)
    stages = model.fit(X, y, X_val=X_test, y_val=y_test).stages_
    assert model.positive_ == "fraud"
    assert len(stages) > 2
    assert (stages.detection_rate >= 0.97).all()
    assert (stages.false_positive_rate[:-1] <= 0.5).all()
    is_found = model.predict(X_test) == "fraud"
    assert is_found[y_test == "fraud"].mean() == pytest.approx(stages.detection_rate.prod())
    assert is_found[y_test != "fraud"].mean() == pytest.approx(stages.false_positive_rate.prod())
    assert np.array_equal(is_found, model.stages_passed(X_test) == len(stages))


def test_the_kernel_agrees_with_scoring_stage_by_stage(tmp_path):
    model = CascadeClassifier(n_stages=4, max_negatives=2_000, random_state=0).fit(X, y)
    model.save(tmp_path / "model")
    slow = load(tmp_path / "model")
    vars(slow.model_)["_predictor"] = None
    np.testing.assert_allclose(
        model.decision_function(X_test), slow.decision_function(X_test), atol=1e-9
    )
    assert np.array_equal(model.predict(X_test), slow.predict(X_test))


def test_a_further_stage_never_accepts_a_rejected_row():
    short, long = (CascadeClassifier(n_stages=n, random_state=0).fit(X, y) for n in (2, 3))
    before, after = (model.predict(X_test) == "fraud" for model in (short, long))
    assert not (after & ~before).any()
    assert after.sum() < before.sum()


def test_it_stops_at_its_goal_and_takes_categories():
    frame = pd.DataFrame(X).assign(sign=np.where(X[:, 0] > 0, "up", "down")).drop(columns=0)
    model = CascadeClassifier(goal=0.3, random_state=0).fit(frame.rename(columns=str), y)
    overall = model.stages_.false_positive_rate.cumprod()
    assert overall.iloc[-1] <= 0.3 < [1, *overall][-2]
    assert np.mean(model.predict(frame.rename(columns=str))[y == "fraud"] == "fraud") > 0.95


@pytest.mark.parametrize(
    ("settings", "labels", "message"),
    [
        ({}, np.arange(len(y)) % 3, "two classes"),
        ({"positive": "frau"}, y, "Did you mean 'fraud'"),
        ({"scheme": "lpboost"}, y, "gentleboost"),
    ],
)
def test_what_cannot_work_is_refused(settings, labels, message):
    with pytest.raises(InputError, match=message):
        CascadeClassifier(**settings).fit(X, labels)


def test_a_heavier_positive_class_is_missed_less():
    model = CascadeClassifier(n_stages=2, detection_rate=0.9, class_weight={"fraud": 200})
    assert model.fit(X, y).positive_ == "fraud"
    assert (model.stages_.detection_rate > 0.999).all()
