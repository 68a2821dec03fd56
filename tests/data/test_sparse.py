"""A sparse matrix is made dense a block at a time, with the result of the dense one."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

from ensemble_core import build
from ensemble_core.data import table
from ensemble_core.data.dataset import Dataset
from ensemble_core.runtime.errors import InputError

X = sparse.csr_array(np.maximum(np.random.default_rng(0).normal(-1, size=(200, 30)), 0))
Y = X.sum(axis=1)


@pytest.fixture
def no_room_for_all(monkeypatch):
    monkeypatch.setattr(table, "SPARSE_BLOCK_CELLS", 1000)
    monkeypatch.setattr(table, "MAX_DENSE_BYTES", 200 * 30 * 4)


def test_bins_equal_those_of_the_dense_matrix(no_room_for_all):
    got, expected = (Dataset.check(x, Y, "regression").table.bins(255) for x in (X, X.toarray()))
    assert_array_equal(got.by_row, expected.by_row)
    assert_array_equal(got.by_column, expected.by_column)
    assert_array_equal(got.upper_edges, expected.upper_edges)


def test_prediction_goes_by_blocks(no_room_for_all):
    model = build("tree", "regression").fit(X.toarray(), Y)
    assert_allclose(model.predict(X), model.predict(X.toarray()))


def test_what_cannot_be_made_dense_is_refused_at_once():
    huge = sparse.eye_array(200_000, format="csr")
    with pytest.raises(InputError, match="limit is 8 GiB"):
        build("contrasts").fit(huge, np.arange(200_000) % 2)


@pytest.mark.parametrize("name", ["boosting", "bagging"])
def test_empty_columns_change_nothing_and_take_no_room(name):
    columns = np.arange(30) * 9_000 + 7
    hashed = sparse.csr_array((X.data, columns[X.indices], X.indptr), (200, 2**18))
    tree = {"use": "tree", "max_depth": 4}
    spec = {"use": name, "learner": tree, "n_estimators": 20, "random_state": 0}
    wide, narrow = (build(spec, "regression").fit(x, Y) for x in (hashed, X))
    assert_array_equal(wide.predict(hashed), narrow.predict(X))
    assert_allclose(wide.feature_importances_[columns], narrow.feature_importances_)
    assert len(pickle.dumps(wide.estimators_)) < 1.2 * len(pickle.dumps(wide.estimators_[0]))
