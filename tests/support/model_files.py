"""Tables, and ways to look into and alter a model file, for the tests of saving."""

import io
import json
from zipfile import ZIP_DEFLATED, ZipFile

import numpy as np
import pandas as pd

from ensemble_core import load, save
from ensemble_core.storage.archive import HEADER, checksum


def mixed_table(n_rows=160, n_classes=3, seed=0):
    """Return numbers, gaps and categories with text labels, or for 0 classes a positive target."""
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(
        {
            "size": rng.normal(size=n_rows),
            "age": np.where(rng.random(n_rows) < 0.1, np.nan, rng.uniform(0, 90, n_rows)),
            "colour": pd.Categorical(rng.choice(["red", "grün", "blue", "NA"], n_rows)),
        }
    )
    signal = (X["size"] + (X["colour"] == "red") + rng.normal(0, 0.3, n_rows)).to_numpy()
    if not n_classes:
        return X, np.exp(signal / 2)
    cuts = np.quantile(signal, np.arange(1, n_classes) / n_classes)
    return X, np.array(["low", "médium", "top"], object)[np.digitize(signal, cuts)]


def answers(model, X):
    """Return everything that a model says about some rows."""
    methods = ("predict", "predict_proba", "decision_function", "rejected")
    return {name: getattr(model, name)(X) for name in methods if hasattr(model, name)}


def round_trip(model, X, folder):
    """Return the model after saving and loading, which must not have changed any answer."""
    save(model, path := folder / "model.ensemble")
    for name, content in unzipped(path).items():
        json.loads(content) if name.endswith(".json") else np.load(io.BytesIO(content))
    loaded = load(path)
    assert type(loaded) is type(model)
    for rows in (X, X[:1]):
        np.testing.assert_equal(answers(loaded, rows), answers(model, rows))
    return loaded


def unzipped(path):
    with ZipFile(path) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def zipped(entries, *, seal=True, **header):
    """Return a zip of entries; with `seal`, its checksum is made to fit them, as a forger would."""
    contents = {name: content for name, content in entries.items() if name != HEADER}
    header = json.loads(entries[HEADER]) | header | ({"sha256": checksum(contents)} if seal else {})
    with ZipFile(buffer := io.BytesIO(), "w", ZIP_DEFLATED, compresslevel=1) as archive:
        for name, content in {HEADER: json.dumps(header), **contents}.items():
            archive.writestr(name, content)
    return buffer.getvalue()


def edit_document(path, edit, **header):
    """Apply `edit` to the JSON document of a file, in place."""
    entries = unzipped(path)
    edit(document := json.loads(entries["model.json"]))
    path.write_bytes(zipped(entries | {"model.json": json.dumps(document).encode()}, **header))
