"""Summary rows and repeated ids in a training file, and adding a file type."""

import numpy as np
import pandas as pd
import pyarrow.json
import pytest
from numpy.testing import assert_array_equal

from ensemble_core.files import delimited, reader
from ensemble_core.files.base import FileReader
from ensemble_core.files.options import ColumnRoles, ReadOptions
from ensemble_core.files.training import TrainingFile, read_training

N_ROWS = 150
RNG = np.random.default_rng(0)
TARGETS = {
    "amounts": RNG.gamma(2, 50, N_ROWS).round(2),
    "flags": np.append(RNG.integers(2, size=N_ROWS - 3), [1, 0, 1]),
}
X = RNG.normal(size=N_ROWS).round(3)


@pytest.fixture(params=["in memory", "in blocks"])
def read(request, tmp_path, monkeypatch):
    """Return a function from a file's text and roles to its task, features, target and groups."""
    in_memory = request.param == "in memory"
    if not in_memory:  # The first block is a little over 100 lines, and later ones two or three.
        monkeypatch.setattr(delimited, "BLOCK_CHARACTERS", 30)
        monkeypatch.setattr(delimited, "MIN_BLOCK_LINES", 0)

    def read(text, **roles):
        (path := tmp_path / "t.csv").write_text(text)
        file = TrainingFile(path, ColumnRoles("y", **roles), ReadOptions(), in_memory=in_memory)
        X, y, _, groups = zip(*file.batches(), strict=True)
        groups = None if groups[0] is None else np.concatenate(groups)
        return file.task, pd.concat(X), np.concatenate(y), groups

    return read


def table(names, y):
    return pd.DataFrame({"name": names, "x": X, "y": y}).to_csv(index=False)


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize(
    "summaries",
    [
        {"Total": "sum", "Average": "mean"},
        {"Average": "mean", "Total": "sum"},
        {"Summe": "sum", "Mittelwert": "mean", "Anzahl": "count", "Kleinster": "min"},
        {"Nombre": "count", "Moyenne": "mean", "Somme": "sum", "Plus grand": "max"},
        {"": "sum", " ": "mean"},
    ],
    ids=lambda summaries: " ".join(summaries),
)
def test_summary_rows_are_skipped_and_reported(read, target, summaries, caplog):
    caplog.set_level("INFO")
    y = pd.Series(TARGETS[target])
    clean = table([f"n{row}" for row in range(N_ROWS)], y)
    rows = "".join(f"{label},,{round(y.agg(how), 2)}\n" for label, how in summaries.items())
    task, features, found, _ = read(clean + rows)
    assert task == ("regression" if target == "amounts" else "classification")
    assert list(features.columns) == ["x"]
    assert_array_equal(found, y)
    assert f"Skipped line {N_ROWS + 2}, {N_ROWS + 3}" in caplog.text


def test_names_that_look_like_labels_stay_data(read):
    names, y = [f"n{row}" for row in range(N_ROWS)], TARGETS["amounts"]
    names[-4], names[-1] = "Total", "Max"
    assert_array_equal(read(table(names, y))[2], y)
    names[-4] = "other"
    assert_array_equal(read(table(names, y) + f"Total,,{y.sum()}\n")[2], y)


@pytest.mark.parametrize("ids", [np.arange(N_ROWS) // 3, np.arange(N_ROWS) % 120])
def test_a_repeated_id_is_also_the_group(read, ids, caplog):
    caplog.set_level("INFO")
    groups = read(table(ids, TARGETS["flags"]), id="name")[3]
    assert_array_equal(pd.factorize(groups)[0], ids)
    assert "The id 'name' repeats" in caplog.text


def test_rows_without_an_id_are_not_one_group(read):
    distinct = ["", "", *range(2, N_ROWS)]
    assert read(table(distinct, TARGETS["flags"]), id="name")[3] is None
    groups = read(table([*distinct[:-1], 2], TARGETS["flags"]), id="name")[3]
    assert len(set(groups)) == N_ROWS - 1


def test_a_given_group_or_a_single_id_leaves_the_id_alone(read):
    assert read(table(["same"] * N_ROWS, TARGETS["flags"]), id="name")[3] is None
    frame = pd.DataFrame({"name": np.arange(N_ROWS) // 3, "shop": np.arange(N_ROWS) % 7, "x": X})
    text = frame.assign(y=TARGETS["flags"]).to_csv(index=False)
    assert len(set(read(text, id="name", group="shop")[3])) == 7


def test_a_new_file_type_is_one_class_and_one_entry(tmp_path, monkeypatch):
    class JsonLinesReader(FileReader):
        def __init__(self, source):
            super().__init__(source)
            self.table = pyarrow.json.read_json(source.path)
            self.names = self.table.column_names

        def blocks(self, positions, exact):
            columns = {name: self.table.column(i) for name, i in positions.items()}
            yield columns, 1 + np.arange(len(self.table))

    monkeypatch.setitem(reader.READERS, ".jsonl", JsonLinesReader)
    frame = pd.DataFrame({"x": X, "y": TARGETS["flags"]})
    frame.to_json(path := tmp_path / "t.jsonl", orient="records", lines=True)
    data = read_training(path, ColumnRoles("y"), ReadOptions()).data
    assert_array_equal(data.table.matrix[:, 0], X)
    assert_array_equal(data.labels, TARGETS["flags"])
