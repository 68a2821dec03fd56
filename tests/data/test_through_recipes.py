"""The recipes' own ways in for rows follow the same rules as `fit`."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from ensemble_core import BoostingClassifier, BoostingRegressor, CommitteeRegressor, Predictions
from support.command_line import ensemble

RNG = np.random.default_rng(0)
X = pd.DataFrame(RNG.normal(size=(120, 2)), RNG.permutation(120) + 1000, ["a", "b"])
Y, WEIGHT = X["a"], X["b"].abs()


@pytest.mark.parametrize("learner", ["tree", "linear"])
def test_a_warm_start_learns_new_levels(learner):
    amounts = {"a": 0.0, "b": 10.0, "c": 20.0, "d": 30.0}
    old, new = (pd.DataFrame({"k": list(levels) * 50}) for levels in ("bc", "abcd"))
    model = BoostingRegressor(learner, n_estimators=10, learning_rate=0.5, warm_start=True)
    model.fit(old, old["k"].map(amounts))
    model.set_params(n_estimators=40).fit(new, new["k"].map(amounts))
    assert model.predict(new[:4]) == pytest.approx([0, 10, 20, 30], abs=0.5)


def test_validation_rows_and_scores_are_matched_by_index():
    def fitted(y, weight):
        model = BoostingClassifier(n_estimators=5, random_state=0)
        return model.fit(X, Y > 0, X_val=X, y_val=y > 0, sample_weight_val=weight)

    model = fitted(Y, WEIGHT)
    pd.testing.assert_frame_equal(fitted(Y[::-1], WEIGHT.sort_index()).history_, model.history_)
    assert model.score(X, Y[::-1] > 0.5, WEIGHT.sort_index()) == model.score(X, Y > 0.5, WEIGHT)


def test_further_rows_of_a_committee_are_matched_by_index():
    model = CommitteeRegressor(["linear", "tree"]).fit(X, Y)
    found = model.predictions(X, Y[::-1], WEIGHT.sort_index())
    assert_array_equal(found.y, Y)
    assert_allclose(found.weight / WEIGHT, found.weight[0] / WEIGHT.iloc[0])


def test_imported_outputs_are_matched_by_index():
    outputs = Predictions({"first": Y, "second": Y.sort_index()}, Y[::-1])
    assert_array_equal([outputs["first"], outputs["second"], outputs.y], [Y] * 3)


def test_outputs_are_saved_as_the_name_says(tmp_path):
    oof = CommitteeRegressor(["linear", "tree"], cv=3).fit(X, Y).oof_
    oof.save(table := tmp_path / "oof.csv")
    assert_allclose(pd.read_csv(table)["tree:prediction"], oof["tree"])
    assert len(ensemble("blend", table).table) == len(X)
    oof.save(tmp_path / "archive")
    for path in (table, (tmp_path / "archive").rename(tmp_path / "earlier.csv")):
        assert_array_equal(Predictions.load(path)["linear"], oof["linear"])
