"""`ensemble fit` and `ensemble predict`, as a user runs them."""

import io
import json
import sys
from importlib.metadata import version

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from openpyxl import load_workbook

from ensemble_core import build, load, save
from ensemble_core.contracts.learner import Learner
from ensemble_core.files import delimited
from support.command_line import ensemble


@pytest.fixture(scope="module")
def customers():
    rng = np.random.default_rng(0)
    spend = rng.normal(size=240).round(3)
    return pd.DataFrame(
        {
            "key": [f"{number:04}" for number in range(240)],
            "spend": spend,
            "label": np.where(spend + rng.normal(0, 0.3, 240) > 0, "NA", "007"),
            "town": rng.choice(["Oslo", "Bern", None], 240),
            "joined": pd.date_range("2024-01-01", periods=240).strftime("%d/%m/%Y"),
        }
    )


@pytest.fixture(scope="module")
def fitted(customers, tmp_path_factory):
    folder = tmp_path_factory.mktemp("fitted")
    customers.to_csv(data := folder / "customers.csv", index=False)
    options = ["--target", "label", "--id", "key", "--use", "linear"]
    result = ensemble("fit", data, *options, "--out", model := folder / "m.ensemble")
    assert result.status == 0, result.err
    return model, data, result


def test_fit_states_the_task_and_prints_scores(fitted):
    *_, result = fitted
    assert "classification of 'label'" in result.err
    scores = next(line for line in result.out.splitlines() if line.startswith("model"))
    assert 0.8 < float(scores.split()[2]) < 1


def test_predictions_carry_ids_and_labels_as_they_were(fitted, customers):
    model, data, _ = fitted
    table = ensemble("predict", model, data, "--proba").table
    assert table.columns.tolist() == ["key", "prediction", "proba_007", "proba_NA"]
    assert table["key"].tolist() == customers["key"].tolist()
    X = customers.assign(joined=pd.to_datetime(customers["joined"], dayfirst=True))
    assert table["prediction"].tolist() == load(model).predict(X).tolist()
    on_all_rows = build("linear").fit(X[["spend", "town", "joined"]], X["label"])
    assert_allclose(table.iloc[:, 2:].astype(float), on_all_rows.predict_proba(X), atol=1e-9)


@pytest.mark.parametrize(
    "write",
    [
        lambda frame: frame.iloc[:, ::-1].assign(extra=1).to_csv(index=False),
        lambda frame: frame.rename(columns=str.upper).to_csv(index=False),
        lambda frame: "Export\n" + frame.to_csv(index=False, sep=";", decimal=","),
        lambda frame: frame.to_csv(index=False, header=False),
        lambda frame: frame.drop(columns="label").to_csv(index=False, header=False),
    ],
)
@pytest.mark.parametrize("n_rows", [1, 5])
def test_other_layouts_on_standard_input(fitted, customers, write, n_rows, monkeypatch):
    model, data, _ = fitted
    # These days could be months too; only the training file shows that they are not.
    text = write(customers[1 : 1 + n_rows])
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(text.encode())))
    got, expected = (ensemble("predict", model, file, "--proba").table for file in ("-", data))
    expected = expected[1 : 1 + n_rows]
    assert_allclose(got["proba_NA"].astype(float), expected["proba_NA"].astype(float))


def test_output_formats_keep_text_as_text(fitted, tmp_path):
    model, data, _ = fitted
    expected = ensemble("predict", model, data).table.to_numpy().tolist()
    for name in ("p.tsv", "p.parquet", "p.xlsx"):
        assert ensemble("predict", model, data, "--out", tmp_path / name) == (0, "", "")
    tabs = pd.read_csv(tmp_path / "p.tsv", sep="\t", dtype=str, keep_default_na=False)
    assert tabs.to_numpy().tolist() == expected
    assert pd.read_parquet(tmp_path / "p.parquet").to_numpy().tolist() == expected
    cells = list(load_workbook(tmp_path / "p.xlsx").active.iter_rows(min_row=2))
    assert [[cell.value for cell in row] for row in cells] == expected
    assert {cell.data_type for row in cells for cell in row} == {"s"}


def test_predict_streams_and_a_late_fault_leaves_the_old_file(fitted, tmp_path, monkeypatch):
    model, data, _ = fitted
    whole = ensemble("predict", model, data).out
    monkeypatch.setattr(delimited, "BLOCK_CHARACTERS", 100)
    monkeypatch.setattr(delimited, "MIN_BLOCK_LINES", 0)
    assert ensemble("predict", model, data).out == whole
    (bad := tmp_path / "bad.csv").write_text(data.read_text() + "9,much,NA,Oslo,01/01/2024\n")
    streamed = ensemble("predict", model, bad)
    assert "'much' in line 242" in streamed.err
    assert whole.startswith(streamed.out)
    assert streamed.out.count("\n") > 200
    (out := tmp_path / "out.csv").write_text("old")
    assert ensemble("predict", model, bad, "--out", out).status == 1
    assert out.read_text() == "old"
    assert sorted(tmp_path.iterdir()) == [bad, out]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("fit DATA --target lable --out m", "Did you mean 'label'"),
        ("fit nothing.csv --target label --out m", "nothing.csv: There is no such file"),
        ("fit DATA --target label --out m --use lineer", "Did you mean 'linear'"),
        ("fit DATA --target label --out m --config nothing.toml", "nothing.toml"),
        ("fit DATA --target label --out m --use linear --config c.toml", "not both"),
        ("fit DATA --target label --out nowhere/m", "Cannot write nowhere/m"),
        ("fit DATA --target label --out .", "folder"),
        ("fit DATA --target label --out DATA", "also an input"),
        ("fit DATA --target label --out m --weight spend", "'spend' has -0.132 in line 3"),
        ("fit DATA --target label --out m --group town", "'town' is missing"),
        ("fit DATA --target town --out m --task regression", "'Oslo' in line"),
        ("fit DATA --target key --out m", "too many to be classes"),
        ("fit DATA --target label --out m --encoding klingon", "klingon"),
        ("predict DATA DATA", "not a model file"),
        ("predict nothing DATA", "nothing"),
        ("predict MODEL DATA --id kee", "Did you mean 'key'"),
        ("predict MODEL few.csv", "missing: 'town', 'joined'"),
    ],
)
def test_bad_input_gets_one_message_before_training(
    fitted, tmp_path, monkeypatch, arguments, message
):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(Learner, "fit_prepared", lambda *_: pytest.fail("Training began."))
    (few := tmp_path / "few.csv").write_text("spend\n1\n")
    paths = {"MODEL": fitted[0], "DATA": fitted[1]}
    status, out, err = ensemble(*(paths.get(word, word) for word in arguments.split()))
    assert (status, out) == (1, "")
    assert message in err.splitlines()[-1]
    assert err.count("Error") == 1
    assert list(tmp_path.iterdir()) == [few]


def test_a_model_fitted_on_an_array_takes_columns_in_order(tmp_path):
    X = np.random.default_rng(0).normal(size=(30, 2))
    save(model := build("linear", "regression").fit(X, X[:, 0]), tmp_path / "m")
    np.savetxt(tmp_path / "x.txt", X)
    table = ensemble("predict", tmp_path / "m", tmp_path / "x.txt").table
    assert_allclose(table["prediction"].astype(float), model.predict(X))
    assert "no classes" in ensemble("predict", tmp_path / "m", tmp_path / "x.txt", "--proba").err


def test_plugins_lists_kind_origin_and_parameters():
    parts = {(p["kind"], p["name"]): p for p in json.loads(ensemble("plugins", "--json").out)}
    assert parts["learner", "knn"]["origin"] == "ensemble-parts"
    assert "n_neighbors" in parts["learner", "knn"]["parameters"]
    listing = ensemble("plugins").out
    assert all(name in listing for _, name in parts)


@pytest.mark.parametrize(
    ("text", "expected"),
    [("x;n\n1.250 kg;1\n", 1250), ("x;n\n1,250;1\n", 1.25), ("x,n\n1.250,1\n", 1.25)],
)
def test_the_training_file_settles_how_one_row_is_read(tmp_path, text, expected):
    lines = "".join(f"{n},5 kg;1;{n},5\n" for n in range(0, 2000, 10))
    (data := tmp_path / "t.csv").write_text("x;n;y\n" + lines)
    (config := tmp_path / "c.toml").write_text('use = "linear"\nalpha = 1e-9\n')
    ensemble("fit", data, "--target", "y", "--config", config, "--out", model := tmp_path / "m")
    data.write_text(text)
    prediction = float(ensemble("predict", model, data).table["prediction"][0])
    assert prediction == pytest.approx(expected, abs=0.01)
    data.write_text("x;n\n12 lb;1\n")
    assert "a number in kg is needed" in ensemble("predict", model, data).err


def test_parquet_keeps_its_types(tmp_path):
    frame = pd.DataFrame(
        {
            "key": pd.array([2**60 + 1, None] * 20, dtype="Int64"),
            "constant": 1.0,
            "day": pd.date_range("2024-01-01", periods=40, tz="EST"),
            "paid": pd.array([True, None, False, True] * 10),
            "label": [True, False] * 20,
        }
    )
    frame.to_parquet(data := tmp_path / "t.parquet")
    options = ["--target", "label", "--id", "key", "--use", "linear"]
    ensemble("fit", data, *options, "--out", model := tmp_path / "m")
    table = ensemble("predict", model, data, "--proba").table
    assert table["key"][:2].tolist() == [str(2**60 + 1), ""]
    assert set(table["prediction"]) == {"True", "False"}
    frame.to_csv(text := tmp_path / "t.csv", index=False)
    assert ensemble("predict", model, text, "--proba").table.equals(table)
    assert ensemble("evaluate", model, text) == ensemble("evaluate", model, data)


def test_a_category_that_the_model_knows_is_never_taken_for_missing(tmp_path):
    X = pd.DataFrame({"word": ["?", "null", None, "other"] * 10, "n": 1})
    save(model := build("linear", "regression").fit(X, [1, 2, 3, 4] * 10), tmp_path / "m")
    X.to_csv(tmp_path / "x.csv", index=False)
    table = ensemble("predict", tmp_path / "m", tmp_path / "x.csv").table
    assert_allclose(table["prediction"].astype(float), model.predict(X))


def test_the_version():
    result = ensemble("--version")
    assert (result.status, result.out) == (0, f"ensemble-parts {version('ensemble-parts')}\n")
