"""The scores that `fit`, `evaluate` and `compare` print."""

import numpy as np
import pandas as pd
import pytest
from sklearn import metrics

from ensemble_core import build, load, save
from support.command_line import ensemble

COMMITTEE = 'use = "committee"\ncombiner = "stacking"\nmembers = ["knn", "naive_bayes"]\n'
BAGGING = 'use = "bagging"\nlearner = { use = "knn", n_neighbors = 1 }\nn_estimators = 15\n'
ONE = 'use = "knn"\nn_neighbors = 1\n'


def row(result, name):
    """Return the numbers in one line of a printed table."""
    assert result.status == 0, result.err
    line = next(line for line in result.out.splitlines() if line.startswith(name))
    return [float(word) for word in line[len(name) :].split() if word[-1].isdigit()]


@pytest.fixture(autouse=True)
def frame(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rng = np.random.default_rng(0)
    x = rng.normal(size=400)
    signal = x + rng.normal(0, 0.5, 400)
    frame = pd.DataFrame({"x": x, "sign": (signal > 0) * 7, "noise": rng.choice(["a", "b"], 400)})
    frame = frame.assign(amount=signal, w=rng.integers(0, 3, 400))
    frame.to_csv("t.csv", index=False)
    return frame


@pytest.mark.parametrize(
    ("config", "how", "name", "column"),
    [
        (COMMITTEE, "out of fold", "ensemble", 2),
        (BAGGING, "out-of-bag rows", "model", 1),
        (ONE, "random rows", "model", 1),
    ],
)
def test_fit_scores_random_labels_at_chance(tmp_path, config, how, name, column):
    (tmp_path / "c.toml").write_text(config)
    options = ["--target", "noise", "--weight", "w", "--config", "c.toml", "--out", "m"]
    result = ensemble("fit", "t.csv", *options)
    assert how in result.out
    assert 0.3 < row(result, name)[column] < 0.7
    assert ensemble("fit", "t.csv", *options).out == result.out


def test_rows_of_a_group_are_never_scored_by_their_twins(frame):
    pd.concat([frame.assign(twin=frame.index)] * 4).to_csv("t.csv", index=False)
    options = ["--target", "noise", "--group", "twin"]
    assert row(ensemble("fit", "t.csv", *options, "--use", "knn", "--out", "m"), "model")[1] < 0.65
    assert row(ensemble("compare", "t.csv", *options, "knn"), "knn")[2] < 0.65


def test_evaluate_agrees_with_scikit_learn(frame):
    options = ["--target", "sign", "--drop", "amount,noise", "--weight", "w", "--use", "linear"]
    ensemble("fit", "t.csv", *options, "--out", "m")
    model, y, weight = load("m"), frame["sign"], {"sample_weight": frame["w"]}
    proba, labels = model.predict_proba(frame), model.predict(frame)
    result = ensemble("evaluate", "m", "t.csv")
    expected = [
        metrics.log_loss(y, proba, **weight),
        metrics.accuracy_score(y, labels, **weight),
        metrics.roc_auc_score(y, proba[:, 1], **weight),
    ]
    assert row(result, "model") == pytest.approx(expected, abs=1e-4)
    precision, recall, *_ = metrics.precision_recall_fscore_support(y, labels, **weight)
    assert row(result, "7") == pytest.approx([sum(y == 7), precision[1], recall[1]], abs=1e-4)
    frame.assign(sign=8).to_csv("other.csv", index=False)
    assert "has 8 in line 2" in ensemble("evaluate", "m", "other.csv").err


def test_evaluate_a_regressor_saved_from_python(frame):
    save(model := build("linear", "regression").fit(frame[["x"]], frame["amount"]), "m")
    assert "--target" in ensemble("evaluate", "m", "t.csv").err
    rmse = metrics.root_mean_squared_error(frame["amount"], model.predict(frame))
    result = ensemble("evaluate", "m", "t.csv", "--target", "amount")
    assert row(result, "model")[0] == pytest.approx(rmse, abs=1e-4)


@pytest.mark.parametrize("metric", [[], ["--metric", "r2"]])
def test_compare_puts_the_best_first(tmp_path, metric):
    (tmp_path / "one.toml").write_text(ONE)
    options = ["--target", "amount", "--drop", "sign", *metric]
    result = ensemble("compare", "t.csv", *options, "one.toml", "linear")
    assert [line.split()[0] for line in result.out.splitlines()[2:4]] == ["linear", "one.toml"]
    assert row(result, "linear")[0] == pytest.approx(0.8 if metric else 0.5, abs=0.05)


def test_a_foreign_members_complaint_is_one_message(tmp_path):
    (tmp_path / "c.toml").write_text('use = "sklearn.LogisticRegression"\nsolver = "magic"\n')
    result = ensemble("fit", "t.csv", "--target", "sign", "--config", "c.toml", "--out", "m")
    assert result.status == 1
    assert "magic" in result.err


def test_a_scikit_learn_name_is_fitted_to_a_table_with_text():
    result = ensemble("fit", "t.csv", "--target", "amount", "--use", "sklearn.Ridge", "--out", "m")
    assert row(result, "model")[0] < 0.7 * row(result, "no features")[0]


def test_the_demo_compares_members_and_combiners():
    result = ensemble("demo")
    for name in ("ensemble", "boosted trees", "forest", "stacking"):
        assert row(result, name)[2] > 0.93


@pytest.mark.parametrize("target", ["sign", "amount"])
def test_the_default_model_beats_no_model(frame, target):
    frame[["x", "noise", target]].to_csv("t.csv", index=False)
    assert row(ensemble("fit", "t.csv", "--target", target, "--out", "m"), "ensemble")[0] < 0.6
    result = ensemble("evaluate", "m", "t.csv")
    assert row(result, "model")[0] < 0.7 * row(result, "no features")[0]
