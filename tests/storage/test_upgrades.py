"""Model files across releases of scikit-learn."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import sklearn
from numpy.testing import assert_allclose
from sklearn.compose import make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

from ensemble_core import CommitteeRegressor, load
from ensemble_core.ensembles.preprocessing import Preprocessing
from ensemble_core.kit import InputError
from support.model_files import edit_document, mixed_table, unzipped

FIXTURES = Path(__file__).parent / "fixtures"


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.InconsistentVersionWarning")
def test_a_preprocessed_member_of_the_first_release_under_scikit_learn_1_6():
    rows = pd.read_csv(FIXTURES / "version_1_preprocessed.csv")
    model = load(FIXTURES / "version_1_preprocessed.ensemble")
    assert_allclose(model.predict(rows), rows["answer"], rtol=1e-9)


@pytest.mark.parametrize("n_levels", [3, 31, 32, 50])
def test_our_preprocessing_is_scikit_learns(n_levels):
    X, _ = mixed_table(400)
    X["colour"] = [f"c{min(row, row * row % 401) % n_levels:02}" for row in range(400)]
    X["constant"] = 0.1
    numbers = make_pipeline(SimpleImputer(), StandardScaler())
    text = OneHotEncoder(max_categories=32, handle_unknown="ignore", sparse_output=False)
    theirs = make_column_transformer((numbers, ["size", "age", "constant"]), (text, ["colour"]))
    new = X.assign(colour=np.where(X["size"] > 1, "unseen", X["colour"]))
    assert_allclose(Preprocessing().fit(X).transform(new), theirs.fit(X).transform(new), atol=1e-12)


def test_our_preprocessing_stores_nothing_of_scikit_learns(tmp_path):
    CommitteeRegressor(["sklearn.Ridge"]).fit(*mixed_table(n_classes=0)).save(tmp_path / "model")
    document = unzipped(tmp_path / "model")["model.json"].decode()
    assert document.count('"foreign"') == 2  # The Pipeline and the Ridge.


@pytest.mark.parametrize("broken", ["class", "state"])
def test_any_failure_after_an_upgrade_names_both_versions(broken, tmp_path):
    def edit(document):
        layout = next(own for own in document["layouts"] if "foreign" in own["class"])
        if broken == "class":
            layout["class"]["foreign"] = "sklearn.linear_model:_Retired"
        else:
            layout["state"] = ["arguments", "renamed"]

    path = tmp_path / "model"
    CommitteeRegressor(["sklearn.Ridge"]).fit(np.eye(3), [1, 2, 3]).save(path)
    edit_document(path, edit, libraries={"scikit-learn": "1.5.0"})
    with pytest.raises(InputError, match=rf"scikit-learn 1.5.0 \(now {sklearn.__version__}\)"):
        load(path)
