import numpy as np
import pandas as pd
import pytest

from support.command_line import ensemble


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.fixture
def blend(folder):
    def run(*texts, options=()):
        names = [f"{letter}.csv" for letter in "abcd"[: len(texts)]]
        for name, text in zip(names, texts, strict=True):
            (folder / name).write_text(text)
        return ensemble("blend", *names, "--id", "id", *options)

    return run


def test_rows_are_matched_by_id_and_columns_by_class(blend):
    table = blend(
        "id,prediction,proba_no,proba_yes\n007,no,0.9,0.1\n7,yes,0.2,0.8\n",
        "yes;id;no\n0,6;7;0,4\n0,4;007;0,6\n",
        "id,proba_no\n7,0.0\n007,0.6\n",
        ",id,score\n0,7,0.4\n1,007,0.3\n",
    ).table
    assert table.columns.tolist() == ["id", "prediction", "proba_no", "proba_yes"]
    assert table["id"].tolist() == ["007", "7"]
    assert table["prediction"].tolist() == ["no", "yes"]
    assert table["proba_yes"].astype(float).tolist() == pytest.approx([0.3, 0.7])


def test_votes_on_labels(blend):
    files = "id,y\n1,2\n2,10\n", "id,y\n1.0,2.0\n2.0,3.0\n", "id,y\n1,3\n2,2\n"
    assert blend(*files).table["prediction"].tolist() == ["2", "2"]
    assert blend(*files, options=["--combiner", "majority"]).table["prediction"].tolist() == [
        "2",
        "-1",
    ]
    assert blend(*files, options=["--combiner", "median"]).table["prediction"].tolist() == [
        "2",
        "3",
    ]
    assert blend("id,y\n1,NA\n2,EU\n", "id,y\n1,NA\n2,EU\n").table["prediction"].tolist() == [
        "NA",
        "EU",
    ]


def test_a_combiner_with_parameters(blend):
    options = ["--combiner", '{use = "average", weights = [3, 1]}']
    table = blend("id,p\nx,1.5\n", "id,p\nx,5.5\n", options=options).table
    assert table.to_dict("list") == {"id": ["x"], "prediction": ["2.5"]}


def test_learning_from_the_truth_and_applying_to_other_files(folder):
    rng = np.random.default_rng(0)
    y = rng.normal(size=200)
    pd.DataFrame({"id": range(200), "other": 0, "y": y})[::-1].to_csv("truth.csv", index=False)
    pd.DataFrame({"id": range(200), "p": y + rng.normal(size=200) / 20}).to_parquet("good.parquet")
    pd.DataFrame({"id": range(200), "p": rng.normal(size=200)}).to_csv("poor.csv")
    (folder / "good_new.csv").write_text("id,p\nnew,10\n")
    (folder / "poor_new.csv").write_text("id,p\nnew,0\n")
    command = "blend good.parquet poor.csv --id id --truth truth.csv --target y --combiner stacking"
    result = ensemble(*command.split(), "--apply", "good_new.csv", "--apply", "poor_new.csv")
    assert float(result.table["prediction"][0]) == pytest.approx(10, abs=0.2)
    assert "poor.csv" in result.err
    assert "blend" in ensemble(*command.split(), "--out", "out.csv").out
    assert np.abs(pd.read_csv("out.csv")["prediction"] - y).max() < 0.3


@pytest.mark.parametrize(
    ("second", "options", "message"),
    [
        ("id,no,yes\n1,0.5,0.5\n", [], "b.csv lacks ids that a.csv has: '2'"),
        ("id,y\n1,no\n2,no\n3,no\n4,no\n", [], "a.csv lacks ids that b.csv has: '3', '4'"),
        ("id,y\n1,no\n2,no\n2,no\n", [], "b.csv: These ids are repeated: '2'"),
        ("key,y\n1,no\n2,no\n", [], "b.csv: There is no column 'id'"),
        ("id,cat,dog\n1,0.5,0.5\n2,0.5,0.5\n", [], "'b.csv' has classes that the others"),
        ("id,y\n1,2.5\n2,7.5\n", [], "'b.csv' holds numbers that are neither"),
        ("id,no,yes\n1,0.5,\n2,0.5,0.5\n", [], "b.csv: The column 'yes' is missing"),
        ("id,y\n1,no\n2,no\n", ["--combiner", "stacking"], "needs --truth"),
        ("id,y\n1,no\n2,no\n", ["--combiner", "stackin"], "Did you mean 'stacking'"),
    ],
)
def test_files_that_do_not_match_are_refused(blend, second, options, message):
    result = blend("id,no,yes\n1,0.9,0.1\n2,0.2,0.8\n", second, options=options)
    assert (result.status, result.out) == (1, "")
    assert message in result.err
