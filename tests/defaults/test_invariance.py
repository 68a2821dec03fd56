"""The sweep: changes to a table that must not matter."""

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

from ensemble_core import build
from support.awkward import loss_of, outputs
from support.command_line import ensemble

pytestmark = pytest.mark.sweep

N_ROWS = 400
RECIPES = {
    "boosting": {"use": "boosting"},
    "adaboost": {"use": "boosting", "scheme": "adaboost"},
    "random_forest": {"use": "random_forest"},
    "cascade": {"use": "cascade"},
    "stacking": {"use": "committee", "members": ["linear", "boosting"], "combiner": "stacking"},
    "auto": {"use": "auto"},
}
FOR_NUMBERS = ["boosting", "random_forest", "stacking", "auto"]
every_recipe = pytest.mark.parametrize(
    ("name", "task"),
    [(name, "classification") for name in RECIPES] + [(name, "regression") for name in FOR_NUMBERS],
)


def table(task, n_rows=N_ROWS, seed=0):
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(rng.normal(size=(n_rows, 4)).round(3), columns=list("abcd"))
    y = (X["a"] + X["b"].abs() + rng.normal(size=n_rows) / 2).round(3).to_numpy()
    return X, y if task == "regression" else (y > 1).astype(int)


def fit(name, task, X, y, seed=0, **options):
    return build(RECIPES[name] | {"random_state": seed, "n_jobs": 1}, task).fit(X, y, **options)


def as_polars(X):
    return pytest.importorskip("polars").from_pandas(X)


CONTAINERS = {
    "years as names": lambda X: X.set_axis([2019, 2020, 2021, 2022], axis=1),
    "array": lambda X: X.to_numpy(),
    "lists": lambda X: X.to_numpy().tolist(),
    "nullable": lambda X: X.astype("Float64"),
    "text": lambda X: X.astype(str),
    "polars": as_polars,
}


@every_recipe
@pytest.mark.parametrize("container", CONTAINERS)
def test_names_and_containers_leave_predictions_identical(name, task, container):
    (X, y), new, changed = table(task), table(task, seed=1)[0], CONTAINERS[container]
    expected = outputs(fit(name, task, X, y), new)
    np.testing.assert_allclose(
        outputs(fit(name, task, changed(X), y), changed(new)), expected, 1e-9
    )


@pytest.mark.parametrize("name", ["boosting", "adaboost", "random_forest"])
def test_a_sparse_matrix_leaves_the_predictions_of_trees_identical(name):
    (X, y), task = table("classification"), "classification"
    X = X.clip(lower=0).to_numpy()
    found = outputs(fit(name, task, sparse.csr_matrix(X), y), X)
    np.testing.assert_allclose(found, outputs(fit(name, task, X, y), X), 1e-9)


@pytest.mark.parametrize("name", RECIPES)
@pytest.mark.parametrize("labels", [("no", "yes"), (1, 2), (False, True), (-1.0, 1.0)], ids=str)
def test_the_type_of_the_labels_leaves_predictions_identical(name, labels):
    (X, y), task = table("classification"), "classification"
    found = fit(name, task, X, np.array(labels)[y])
    np.testing.assert_allclose(found.predict_proba(X), fit(name, task, X, y).predict_proba(X), 1e-9)
    assert found.classes_.tolist() == list(labels)


@pytest.mark.parametrize("name", ["boosting", "random_forest", "auto"])
@pytest.mark.parametrize("suffix", ["tsv", "parquet", "xlsx"])
def test_the_format_of_the_file_leaves_predictions_identical(tmp_path, name, suffix):
    X, y = table("classification")
    frame = X.assign(town=np.resize(["Oslo", "Rome", "Bern"], len(X)), y=np.array(["n", "y"])[y])
    frame.to_csv(tmp_path / "t.csv", index=False)
    other = tmp_path / f"t.{suffix}"
    if suffix == "tsv":
        frame.to_csv(other, sep="\t", index=False)
    else:
        (frame.to_parquet if suffix == "parquet" else frame.to_excel)(other, index=False)

    def predictions(path):
        ensemble("fit", path, "--target", "y", "--use", name, "--out", tmp_path / "m")
        return ensemble("predict", tmp_path / "m", path, "--proba").table

    pd.testing.assert_frame_equal(predictions(other), predictions(tmp_path / "t.csv"))


def reordered_rows(X, y):
    order = np.argsort(y, kind="stable")
    return (X.iloc[order], y[order], None), (X, y, None)


def repeated_rows(X, y):
    counts = np.resize([1, 2], len(y))
    rows = np.repeat(np.arange(len(y)), counts)
    return (X.iloc[rows], y[rows], None), (X, y, counts)


CHANGES = {
    "columns reversed": lambda X, y: ((X.iloc[:, ::-1], y, None), (X, y, None)),
    "rows sorted by the target": reordered_rows,
    "rows twice for a weight of two": repeated_rows,
}


@every_recipe
@pytest.mark.parametrize("change", CHANGES)
def test_order_and_repetition_leave_the_loss_within_the_noise_between_seeds(name, task, change):
    new, truth = table(task, 4_000, seed=1)

    def losses(X, y, weight):
        models = (fit(name, task, X, y, seed, sample_weight=weight) for seed in range(4))
        return np.array([loss_of(model, truth, outputs(model, new)) for model in models])

    changed, plain = (losses(*rows) for rows in CHANGES[change](*table(task)))
    noise = np.sqrt((changed.var(ddof=1) + plain.var(ddof=1)) / 2)
    assert abs(changed.mean() - plain.mean()) < max(3 * noise, 0.02 * plain.mean())
