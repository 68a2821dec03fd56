"""Fitting from files and batches, with the rows in memory-mapped files."""

import errno
import gc
import os
import tempfile
import tracemalloc
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from ensemble_core import BaggingClassifier, BoostingClassifier, load
from ensemble_core.data import backends, batches
from ensemble_core.data.batches import Batch
from ensemble_core.data.table_statistics import TableStatistics, merge_statistics
from ensemble_core.kit import InputError
from support.command_line import ensemble
from support.scaling import (
    RECIPES,
    TARGETS,
    FromTheMedian,
    assert_same_model,
    booster,
    features,
    table,
)

FRAME = table()
X = features(FRAME)


@pytest.fixture(autouse=True)
def small_batches(monkeypatch):
    monkeypatch.setattr(batches, "BATCH_CELLS", 3_000)


@pytest.fixture
def leftovers(tmp_path, monkeypatch):
    """Return a function that lists the scratch files which exist, are open or are mapped."""
    (folder := tmp_path / "scratch").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(folder))

    def find():
        names = list(folder.iterdir())
        if (process := Path("/proc/self")).exists():
            names += [os.path.realpath(link) for link in (process / "fd").iterdir()]
            names += (process / "maps").read_text().splitlines()
        return [name for name in names if str(folder) in str(name)]

    return find


def pieces(target, size=700):
    for start in range(0, len(X), size):
        yield X[start : start + size], FRAME[target][start : start + size]


def only(target):
    return FRAME.drop(columns=set(TARGETS) - {target})


@pytest.mark.parametrize("recipe", RECIPES)
def test_batches_give_the_model_that_memory_gives(recipe):
    target, parameters = RECIPES[recipe]
    found = booster(target, **parameters).fit(pieces(target))
    assert_same_model(found, booster(target, **parameters).fit(X, FRAME[target]), X, tolerance=0)


@pytest.mark.parametrize("source", ["t.parquet", "folder", "t.csv", "t.tsv.gz"])
def test_files_give_the_model_that_memory_gives(source, tmp_path):
    frame, path = only("two").assign(w=np.arange(len(X)) % 3), tmp_path / source
    if source == "folder":
        path.mkdir()
        for number in range(12):
            frame[number * 250 : (number + 1) * 250].to_parquet(path / f"part.{number}.parquet")
        frame[:0].to_parquet(path / "part.12.parquet")
    elif source == "t.parquet":
        frame.rename_axis("row").to_parquet(path, index=True)
    else:
        frame.to_csv(path, sep="\t" if "tsv" in source else ",", index=False)
    found = booster("two", sampler="subsample").fit(path, "two", sample_weight="w")
    expected = booster("two", sampler="subsample").fit(X, frame["two"], frame["w"])
    assert_same_model(found, expected, X)
    found.save(tmp_path / "m.ensemble")
    assert_same_model(load(tmp_path / "m.ensemble"), expected, X)


def test_a_dask_frame_without_a_client_is_read_in_turn():
    rows = pytest.importorskip("dask.dataframe").from_pandas(only("two"), npartitions=5)
    assert_same_model(booster("two").fit(rows, "two"), booster("two").fit(X, FRAME["two"]), X)


def test_subfolders_named_after_a_value_give_a_column(tmp_path):
    only("two").to_parquet(tmp_path / "t", partition_cols=["town"])
    schema = booster("two").fit(tmp_path / "t", "two").schema_
    assert schema.levels[schema.names.index("town")].tolist() == list("abcde")


def test_a_scheme_that_gathers_rows_still_works():
    parameters = {"scheme": FromTheMedian(), "sampler": "weighted"}
    found = booster("amount", **parameters).fit(pieces("amount"))
    assert_same_model(found, booster("amount", **parameters).fit(X, FRAME["amount"]), X)


def test_auto_stops_early_on_rows_that_it_did_not_learn_from():
    noise = np.random.default_rng(0).integers(2, size=len(X))
    model = BoostingClassifier(patience=5, random_state=0).fit([(X, noise)])
    assert model.n_estimators_ < 10
    assert model.history_["validation_log_loss"].min() > 0.68


def test_groups_are_held_back_whole():
    rng = np.random.default_rng(0)
    group = rng.integers(200, size=3_000)
    frame = pd.DataFrame({"x": group, "group": group, "y": rng.integers(2, size=200)[group]})
    model = BoostingClassifier(patience=5, random_state=0)
    leaky = model.fit([frame], "y").history_["validation_log_loss"].min()
    whole = model.fit([frame], "y", groups="group").history_["validation_log_loss"].min()
    assert leaky < 0.3 < 0.6 < whole


def test_given_validation_rows_stop_it_as_in_memory():
    other = table(500, seed=1)
    rows = {"X_val": features(other), "y_val": other["two"]}
    model = booster("two", n_estimators=60, learning_rate=1.0, patience=3)
    found = model.fit(pieces("two"), **rows).history_
    assert len(found) < 60
    pd.testing.assert_frame_equal(found, model.fit(X, FRAME["two"], **rows).history_)


@pytest.mark.parametrize("is_weighted", [False, True])
def test_edges_of_a_long_sorted_stream_cut_it_evenly(is_weighted):
    values = np.sort(np.random.default_rng(0).lognormal(size=400_000))
    weight = values if is_weighted else np.ones(len(values))
    parts = [
        Batch(values[rows, None], values[rows], weight[rows] if is_weighted else None)
        for rows in np.array_split(np.arange(len(values)), 50)
    ]
    (edges,) = (
        merge_statistics(TableStatistics.of(part, "regression", 255) for part in parts)
        .summary()
        .bin_edges
    )
    shares = np.bincount(np.searchsorted(edges, values), weight) / weight.sum()
    assert len(shares) == 255
    assert np.abs(shares * 255 - 1).max() < 0.25


def test_memory_does_not_grow_with_the_rows(monkeypatch):
    monkeypatch.setattr(batches, "BATCH_CELLS", 1 << 17)

    def peak(n_batches):
        rows = np.random.default_rng(0).normal(size=(1 << 16, 2))
        model = booster("two", scheme="adaboost", sampler="subsample", n_estimators=2, n_jobs=1)
        tracemalloc.start()
        try:
            model.fit((rows, rows.sum(axis=1) > 0) for _ in range(n_batches))
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    peak(1)
    assert peak(20) - peak(4) < 2 * (16 << 16)  # Bytes for each further row.


def test_scratch_files_last_only_as_long_as_the_fit(leftovers):
    during = []
    gc.disable()
    try:
        model = booster("two", callback=lambda notes: during.append(leftovers()))
        model.set_params(n_estimators="auto", patience=1).fit(pieces("two"))
        assert not leftovers()
    finally:
        gc.enable()
    assert all(during) or not Path("/proc/self").exists()


def test_a_failed_fit_leaves_no_file_and_the_earlier_model(leftovers):
    model = booster("two").fit(X, FRAME["two"])
    before = model.predict_proba(X)
    with pytest.raises(ZeroDivisionError) as caught:  # A notebook too keeps the traceback.
        model.set_params(callback=lambda notes: 1 / 0).fit(pieces("two"))
    assert caught.tb and not leftovers()
    np.testing.assert_array_equal(model.predict_proba(X), before)


@pytest.mark.parametrize("writer", ["pickle.dump", "os.posix_fallocate"])
def test_a_full_disk_is_explained(writer, leftovers, monkeypatch):
    def fail(*arguments):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(writer, fail, raising=False)
    with pytest.raises(InputError, match=r"scratch.*No space left.*TMPDIR"):
        booster("two").fit(pieces("two"))
    assert not leftovers()


def test_room_is_claimed_without_fallocate_too(monkeypatch):
    monkeypatch.delattr(os, "posix_fallocate", raising=False)
    backend = backends.MappedBackend()
    first, second = backend.empty(5, np.int64), backend.empty(5, np.int64)
    first[:], second[:], address = 1, 2, first.ctypes.data
    assert (first.sum(), second.sum()) == (5, 10)
    view = first[1:]
    del first
    assert backend.empty(5, np.int64).ctypes.data != address
    del view
    assert backend.empty(5, np.int64).ctypes.data == address


Y = FRAME["two"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("nowhere.parquet", "y"), "no file or folder 'nowhere.parquet'"),
        ((iter([]),), "at least one row"),
        (([only("two")], "twoo"), "no column 'twoo'. Did you mean 'two'"),
        (([only("two")],), "requires y"),
        (([X], Y), "y must be the name of a column"),
        ((iter([1, 2]),), "A batch must be a table"),
        (([(X, Y), (X.drop(columns="x"), Y)],), "Only some of the rows have the columns 'x'"),
        (([(X, Y), (X.assign(x="a"), Y)],), "'x' has 'a' in row 0, but otherwise holds num"),
        (([(X, Y), (X, Y == "no")],), "mixes kinds"),
        (([(X, Y), (X, Y, X["count"])],), "Only some of the batches have weights"),
        (([(X, Y), (X, Y.mask(Y == "no"))],), "batch that starts at row 3,000.*missing"),
        (([(X, Y.str[:0])],), "one class"),
    ],
)
def test_bad_batches_are_refused(arguments, message):
    with pytest.raises(InputError, match=message):
        booster("two").fit(*arguments)


@pytest.mark.parametrize(
    "model",
    [
        booster("two", learner="linear"),
        booster("two", learner={"use": "tree", "bin_weights": "hessian"}),
        BaggingClassifier(),
    ],
)
def test_what_needs_the_table_says_so_before_reading_it(model):
    stream = pieces("two")
    with pytest.raises(InputError, match="in memory"):
        model.fit(stream)
    assert len(list(stream)) == 5


@pytest.mark.parametrize("target", TARGETS)
def test_the_command_line_fits_out_of_core(target, tmp_path, monkeypatch):
    frame = only(target).round({"x": 3, "amount": 3}).assign(id=np.arange(len(X)))
    frame.to_csv(data := tmp_path / "t.csv", sep=";", decimal=",", index=False)
    options = ["--target", target, "--use", "boosting", "--set", "n_estimators=5"]
    assert ensemble("fit", data, *options, "--out", whole := tmp_path / "whole").status == 0
    monkeypatch.setattr("ensemble_core.files.delimited.BLOCK_CHARACTERS", 20_000)
    result = ensemble("fit", data, *options, "--out", parts := tmp_path / "parts", "--out-of-core")
    assert "all 3,000 rows" in result.err
    assert ensemble("predict", parts, data).out == ensemble("predict", whole, data).out


def test_small_weights_are_lifted_as_they_are_in_memory():
    frame = only("two").assign(w=(np.arange(len(X)) % 3) / len(X))
    found = booster("two").fit(iter([frame[:700], frame[700:]]), "two", sample_weight="w")
    assert_same_model(found, booster("two").fit(X, frame["two"], frame["w"]), X)
