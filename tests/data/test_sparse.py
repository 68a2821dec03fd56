"""A sparse matrix is made dense a block at a time, with the result of the dense one."""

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
