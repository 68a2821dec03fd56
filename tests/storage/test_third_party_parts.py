"""A part from another distribution, which may be missing when the file is loaded."""

import os
import subprocess
import sys

import pytest

from ensemble_core import CommitteeRegressor
from ensemble_core.kit import InputError, Regressor, storable
from support.model_files import mixed_table

PLUGIN = """
from typing import NamedTuple
import numpy as np
from ensemble_core.kit import Regressor, hookimpl, storable

@storable
class Level(NamedTuple):
    value: float

class Quantile(Regressor):
    def __init__(self, share: float = 0.5):
        self.share = share

    def learn(self, data):
        self.level_ = Level(np.quantile(data.y, self.share))

    def predict_prepared(self, table):
        return np.full(table.n_rows, self.level_.value)

@hookimpl
def ensemble_learners():
    return {"flat_quantile": Quantile}
"""
FIT = """
spec = {"use": "committee", "members": [{"use": "flat_quantile", "share": 0.25}]}
build(spec, "regression").fit([[0]] * 5, [0, 10, 20, 30, 40]).save("model")
"""
PREDICT = "print(load('model').predict([[1]]))"


def run(code, folder, plugins):
    environment = os.environ | {"PYTHONPATH": str(plugins)}
    command = [sys.executable, "-c", f"from ensemble_core import build, load\n{code}"]
    return subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)


def test_it_loads_in_a_new_process_or_the_error_names_its_distribution(tmp_path):
    (metadata := tmp_path / "site" / "acme_parts-1.0.dist-info").mkdir(parents=True)
    (metadata / "METADATA").write_text("Metadata-Version: 2.1\nName: acme-parts\nVersion: 1.0\n")
    (metadata / "entry_points.txt").write_text("[ensemble_core]\nacme = acme\n")
    (metadata.parent / "acme.py").write_text(PLUGIN)
    assert run(FIT, tmp_path, metadata.parent).stderr == ""
    assert run(PREDICT, tmp_path, metadata.parent).stdout == "[10.]\n"
    error = run(PREDICT, tmp_path, tmp_path / "elsewhere").stderr.splitlines()[-1]
    assert "learner 'flat_quantile'" in error and "pip install --upgrade acme-parts" in error


@storable
class Forgetful(Regressor):
    def learn(self, data):
        self.mean = data.y.mean()

    def predict_prepared(self, table):
        return table.matrix[:, 0] + self.mean


def test_a_part_whose_state_is_incomplete_is_refused(tmp_path):
    model = CommitteeRegressor([Forgetful()]).fit(*mixed_table(n_classes=0))
    with pytest.raises(InputError, match=r"no attribute 'mean'.*underscore"):
        model.save(tmp_path / "model")
