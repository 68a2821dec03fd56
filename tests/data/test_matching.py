"""Columns are matched by name and rows by index, in whatever container they come."""

import warnings

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from numpy.testing import assert_array_equal

from ensemble_core import BaggingRegressor, BoostingRegressor, build, load
from ensemble_core.data.dataset import Dataset
from ensemble_core.data.schema import Schema
from ensemble_core.runtime.errors import InputError
from support.command_line import ensemble

RNG = np.random.default_rng(0)
VALUES = RNG.normal(size=(120, 3))
TARGET = VALUES[:, 0]
X = pd.DataFrame(VALUES, RNG.permutation(120) + 1000, ["a", "b", "c"])
Y = X["a"]


def booster():
    return BoostingRegressor(n_estimators=10, random_state=0, n_jobs=1)


@pytest.mark.parametrize("in_batches", [False, True])
@pytest.mark.parametrize(
    "names",
    [
        [2019, 2020, 2021],
        [0, 1, 2],
        [2, 0, 1],
        [0.5, 1.5, 2.5],
        [1, "b", ("c", 2)],
        pd.MultiIndex.from_tuples([("pay", 1), ("pay", 2), ("tax", 1)]),
        pd.date_range("2024", periods=3),
    ],
)
def test_names_of_any_type_are_matched(names, in_batches, tmp_path):
    frame = pd.DataFrame(VALUES, columns=names)
    model = booster().fit([(frame, TARGET)]) if in_batches else booster().fit(frame, TARGET)
    model.save(tmp_path / "m")
    expected = booster().fit(VALUES, TARGET).predict(VALUES)
    for rows in (frame.iloc[:, ::-1], VALUES):
        assert_array_equal(load(tmp_path / "m").predict(rows), expected)
    with pytest.raises(InputError, match="lacks columns"):
        model.predict(frame.iloc[:, 1:])


def test_columns_that_are_only_numbered_also_go_by_position():
    numbered, years = pd.DataFrame(VALUES), pd.DataFrame(VALUES, columns=[2019, 2020, 2021])
    expected = booster().fit(VALUES, TARGET).predict(VALUES)
    joined = numbered.set_axis([0, 1, 0], axis=1)
    for first, later in ((numbered, X), (years, numbered), (VALUES, years), (joined, joined)):
        model = booster().fit(first, TARGET)
        assert_array_equal(model.predict(later), expected)
        assert not hasattr(model, "feature_names_in_")


def test_a_file_is_matched_to_names_that_are_numbers(tmp_path):
    years = pd.DataFrame(VALUES, columns=[2019, 2020, 2021])
    (model := booster().fit(years, TARGET)).save(tmp_path / "m")
    years.iloc[:, ::-1].to_csv(tmp_path / "t.csv", index=False)
    table = ensemble("predict", tmp_path / "m", tmp_path / "t.csv").table
    assert_array_equal(table["prediction"].astype(float), model.predict(years))


def test_a_column_is_found_by_name_or_position():
    def find(names, wanted):
        return Schema.infer(pd.DataFrame(VALUES, columns=names)).positions(wanted, "It").tolist()

    assert find([2019, 2020, 2021], [2021, "2019"]) == find(["a", "b", "c"], ["c", 0]) == [2, 0]
    assert find([2019, 2020, 2021], [2]) == find([1, 2, 3], [3]) == find([1, 2, 3], ["3"]) == [2]
    assert find(pd.MultiIndex.from_product([["x"], [1, 2, 3]]), [("x", 2), ["x", 1]]) == [1, 0]
    with pytest.raises(InputError, match="both a column's name and a position"):
        find([1, 2, 3], [1])
    with pytest.raises(InputError, match="It wants the column 2022"):
        find([2019, 2020, 2021], [2022])


def test_rows_are_matched_by_index():
    weight, groups = X["b"].abs(), X["c"].round()
    data = Dataset.check(X, Y.sort_index(), "regression", weight.sort_values(), groups[::-1])
    assert_array_equal(data.y, Y)
    assert_array_equal(data.weight, weight)
    assert_array_equal(data.groups, pd.factorize(groups, sort=True)[0])
    held = data.held_out(X, Y[::-1], "it", weight[::-1])
    assert_array_equal([held.y, held.weight], [Y, weight])
    assert_array_equal(Dataset.check(VALUES, Y, "regression", weight[::-1]).weight, weight)
    model = booster().fit(X, Y)
    assert model.score(X, Y[::-1], weight.sort_index()) == model.score(X, Y, weight) > 0.5


def test_unrelated_indexes_go_by_position():
    for rows, y in ((X.reset_index(drop=True), Y), (X, Y.reset_index(drop=True)), (X[:-1], Y[1:])):
        assert_array_equal(Dataset.check(rows, y, "regression").y, y)


@pytest.mark.parametrize("labels", [RNG.permutation(120), np.arange(120) % 60])
def test_an_order_that_could_be_meant_either_way_is_refused(labels):
    with pytest.raises(InputError, match="same index labels in different orders"):
        booster().fit(X.set_axis(np.sort(labels)), Y.set_axis(labels))


@pytest.mark.parametrize("model", [booster(), BaggingRegressor(n_estimators=3, random_state=0)])
def test_a_dask_frame_is_matched_by_index(model):
    dd = pytest.importorskip("dask.dataframe")
    rows = dd.from_pandas(X, npartitions=3)  # Sorts them.
    expected = model.fit(X.sort_index(), Y.sort_index()).predict(X)
    for y in (Y, dd.from_pandas(Y, npartitions=3), Y.sort_index().reset_index(drop=True)):
        assert_array_equal(model.fit(rows, y).predict(X), expected)


def test_a_dask_frame_is_scored_by_index():
    dd, model = pytest.importorskip("dask.dataframe"), booster().fit(X, Y)
    for rows, y in ((dd.from_pandas(X, 3), Y), (X, dd.from_pandas(Y, 3))):
        assert model.score(rows, y) == pytest.approx(model.score(X, Y))


def test_dask_labels_in_other_partitions_are_refused():
    dd = pytest.importorskip("dask.dataframe")
    with pytest.raises(InputError, match="not in the same partitions"):
        booster().fit(dd.from_pandas(X, 3), dd.from_pandas(Y, 3, sort=False))


@pytest.mark.parametrize("dtype", [float, np.float32, int])
def test_masked_is_missing(dtype):
    masked = np.ma.masked_equal(np.array([[1, -99], [2, 3]], dtype), -99)
    for rows in (masked, list(masked)):
        matrix = Dataset.check(rows, [0, 1], "regression").table.matrix
        assert_array_equal(matrix, [[1, np.nan], [2, 3]])
    for name, parts in (("y is missing", [masked[0]]), ("sample_weight", [[0, 1], masked[0]])):
        with pytest.raises(InputError, match=name):
            booster().fit(masked, *parts)


PEOPLE = pd.DataFrame({"age": np.arange(60), "town": ["Oslo", "Bern", None] * 20})


def from_polars(change):
    polars = pytest.importorskip("polars")
    return change(polars, polars.from_pandas(PEOPLE))


@pytest.mark.parametrize(
    "container",
    [
        lambda: PEOPLE.to_dict("records"),
        lambda: [row.dropna().to_dict() for _, row in PEOPLE.iterrows()],
        lambda: pa.table(
            {
                "age": range(60),
                "town": pa.array(PEOPLE["town"].replace({np.nan: None}).tolist(), pa.string_view()),
            }
        ),
        lambda: from_polars(lambda polars, frame: frame.lazy()),
        lambda: from_polars(lambda polars, frame: frame.cast({"age": polars.Int128})),
        lambda: from_polars(
            lambda polars, frame: frame.cast({"town": polars.Categorical}).to_arrow(
                compat_level=polars.CompatLevel.newest()
            )
        ),
    ],
)
def test_other_containers(container):
    y = PEOPLE["age"] + 50 * (PEOPLE["town"] == "Oslo")
    expected = (model := booster().fit(PEOPLE, y)).predict(PEOPLE)
    assert_array_equal(model.predict(container()), expected)
    assert_array_equal(booster().fit(container(), y).predict(PEOPLE), expected)


@pytest.fixture(scope="module")
def towns():
    frame = PEOPLE.assign(rare=[1.0] + [np.nan] * 59)
    frame = pd.concat([frame, frame], ignore_index=True).assign(name=[f"n{n}" for n in range(120)])
    return build("bagging", "regression", overrides=["n_estimators=3"]).fit(
        frame, frame["age"]
    ), frame


def test_one_warning_names_the_columns_that_were_lost(towns, tmp_path):
    model, frame = towns
    changed = frame.assign(age=np.nan, town=frame["town"].str[:2])
    with pytest.warns(UserWarning) as caught:
        model.predict(changed)
    (message,) = (str(warning.message) for warning in caught)
    assert "count as missing, in 'town'." in message and "is missing in 'age'." in message
    model.save(tmp_path / "m")
    changed.to_csv(tmp_path / "t.csv", index=False)
    assert ensemble("predict", tmp_path / "m", tmp_path / "t.csv").err == f"Warning: {message}\n"


def test_what_training_had_too_gives_no_warning(towns):
    model, frame = towns
    with warnings.catch_warnings(action="error"):
        model.predict(frame[1:50].assign(name="new"))
        model.predict(frame[:1].assign(age=np.nan, town="Rome"))
        model.predict(frame.assign(town=["Rome", "Oslo", "Bern"] * 40))
