"""A model of every part, saved by the release of format version 1, predicts as it did then."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from ensemble_core import Predictions, load, save

FOLDER = Path(__file__).parent / "fixtures" / "version_1_parts"
ANSWERS = dict(np.load(FOLDER / "answers.npz"))


@pytest.mark.parametrize("name", [name for name in ANSWERS if not name.endswith(".oof")])
def test_a_released_model_predicts_the_same_and_can_be_saved_again(name, tmp_path):
    released, rows = load(FOLDER / f"{name}.ensemble"), pd.read_csv(FOLDER / "rows.csv")
    save(released, tmp_path / "again")
    for model in released, load(tmp_path / "again"):
        found = getattr(model, "predict_proba", model.predict)(rows)
        np.testing.assert_allclose(found, ANSWERS[name], rtol=1e-5, atol=1e-6)


def test_released_predictions_open_whole():
    predictions = Predictions.load(FOLDER / "committee.oof")
    np.testing.assert_array_equal(predictions["linear"], ANSWERS["committee.oof"])
    assert predictions.scores().index.sort_values().tolist() == ["linear", "stump", "tree"]
