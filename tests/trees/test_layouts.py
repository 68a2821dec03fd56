"""The compact and the quick ways to hold trees and tables give what the plain ones do."""

import pickle
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from ensemble_core import build, load
from ensemble_core.kit import Dataset, InputError
from ensemble_core.trees.tree import SharedLeafTree

pytestmark = pytest.mark.large

rng = np.random.default_rng(0)
X = rng.normal(size=(3_000, 4))
CLASSES = (4 * X[:, 0] + X[:, 1] + rng.normal(size=len(X))).round().clip(-10, 10).astype(int)


def forest(**parameters):
    spec = {"use": "random_forest", "n_estimators": 12, "min_samples_leaf": 2, "random_state": 0}
    return build(spec | parameters).fit(X[:2_000], CLASSES[:2_000])


@pytest.mark.parametrize("combiner", ["soft", "plurality"])
def test_shared_leaves_change_nothing(combiner, monkeypatch, tmp_path):
    shared = forest(combiner=combiner)
    monkeypatch.setattr("ensemble_plugins.learners.tree.MANY_CLASSES", 1_000)
    plain = forest(combiner=combiner)
    one, other = (model.estimators_[0] for model in (shared, plain))
    assert isinstance(one.tree_, SharedLeafTree) and not isinstance(other.tree_, SharedLeafTree)
    assert len(one.tree_.distinct) < one.tree_.n_leaves
    assert_array_equal(one.tree_.values, other.tree_.values)
    assert_array_equal(one.predict_proba(X), other.predict_proba(X))
    shared.save(tmp_path / "model")
    for model in (shared, load(tmp_path / "model"), pickle.loads(pickle.dumps(shared))):
        assert_array_equal(model.predict_proba(X), plain.predict_proba(X))
    assert_allclose(shared.explain(X[:2]).values, plain.explain(X[:2]).values)


def test_a_shared_leaf_outside_the_values_is_refused():
    tree = forest(n_estimators=1).estimators_[0].tree_
    with pytest.raises(InputError, match="inconsistent"):
        replace(tree, rows=tree.rows + 1).check()


def test_a_forest_keeps_one_copy_of_the_bins():
    data = Dataset.check(X, CLASSES, "classification")
    build({"use": "random_forest", "n_estimators": 2}).fit_prepared(data)
    assert "by_column" not in vars(data.table.bins(255))


FRAMES = {
    "by column": lambda frame: frame.copy(),
    "by row": lambda frame: pd.DataFrame(X, columns=frame.columns, copy=False),
    "a slice": lambda frame: frame.copy()[500:],
    "every other row": lambda frame: frame.copy()[::2],
    "backwards": lambda frame: frame.copy()[::-1],
    "columns backwards": lambda frame: frame.copy().iloc[:, ::-1],
    "float32": lambda frame: frame.astype("float32"),
    "integers": lambda frame: (9 * frame).astype("int16"),
    "mixed": lambda frame: frame.assign(
        a=(frame["a"] > 0).map({True: "x", False: None}), b=frame["b"].astype("Float32")
    ),
}


@pytest.mark.parametrize("use", ["boosting", "random_forest"])
@pytest.mark.parametrize("name", FRAMES)
def test_a_batch_gives_what_its_parts_do(name, use):
    frame = FRAMES[name](pd.DataFrame(X, columns=list("abcd")))
    spec = {"use": use, "n_estimators": 150, "learner": {"use": "tree", "max_depth": 3}}
    spec = spec if use == "boosting" else {"use": use, "n_estimators": 40}
    model = build(spec, "regression").fit(frame[:400], frame["c"][:400] * frame["d"][:400])
    parts = [model.predict(frame[start : start + 500]) for start in range(0, len(frame), 500)]
    assert_array_equal(model.predict(frame), np.concatenate(parts))


@pytest.mark.parametrize(
    "parameters", [{}, {"scheme": "adaboost"}, {"multiclass": "one_vs_rest"}, {"calibrate": True}]
)
def test_one_row_gives_what_a_batch_does(parameters):
    model = build({"use": "boosting", "n_estimators": 8, **parameters})
    model.fit(X[:600], CLASSES[:600].clip(-1, 1))
    assert_allclose(model.predict_proba(X[:1]), model.predict_proba(X[:5])[:1], rtol=1e-12)
