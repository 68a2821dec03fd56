"""What a new process imports. Each of these libraries would add to every run's time."""

import os
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from sklearn import metrics

from ensemble_core.validation.metrics import resolve_metric

pytestmark = pytest.mark.representative

UNNEEDED = {
    *("sklearn.linear_model", "sklearn.metrics", "sklearn.model_selection", "sklearn.neighbors"),
    *("sklearn.pipeline", "sklearn.svm", "sklearn.tree", "matplotlib", "dask", "openpyxl"),
}
COMPILER = "numba.cpython.heapq"  # One of the modules that only the compiler needs.
LIST_AT_EXIT = (
    "import atexit, pathlib, sys\n"
    "atexit.register(lambda: pathlib.Path('modules').write_text(' '.join(sys.modules)))\n"
)


def imported_by(script, folder, *arguments):
    command = [sys.executable, "-c", LIST_AT_EXIT + script, *arguments]
    result = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    return set((folder / "modules").read_text().split())


RUN_COMMANDS = """from ensemble_core.cli import main
for command in sys.argv[1:]:
    try:
        main(command.split())
    except SystemExit as end:
        assert not end.code, command
"""


def imported_by_commands(folder, *commands):
    return imported_by(RUN_COMMANDS, folder, *commands)


@pytest.fixture
def folder(tmp_path):
    X = pd.DataFrame(np.random.default_rng(0).normal(size=(200, 3))).add_prefix("x")
    X.assign(y=X["x0"] > 0).to_csv(tmp_path / "t.csv", index=False)
    return tmp_path


def test_a_script_imports_only_what_it_uses_and_leaves_its_process_alone(folder):
    script = """import gc, numpy as np
before = gc.isenabled(), gc.get_threshold(), gc.get_freeze_count()
from ensemble_core import BoostingClassifier, load
X = np.random.default_rng(0).normal(size=(200, 3))
BoostingClassifier(n_estimators=5).fit(X, X[:, 0] > 0).save('m')
load('m').predict(X)
assert before == (gc.isenabled(), gc.get_threshold(), gc.get_freeze_count())
"""
    assert not imported_by(script, folder) & {*UNNEEDED, "rich", "typer"}


def test_commands_import_only_what_they_use(folder):
    assert not imported_by_commands(folder, "--help") & {"numpy", "pyarrow"}
    fit = "fit t.csv --target y --use boosting --out m"
    imported = imported_by_commands(folder, fit, "predict m t.csv --proba", "evaluate m t.csv")
    assert "ensemble_core.files.model_input" in imported
    assert not imported & UNNEEDED


def test_a_command_gets_the_libraries_that_it_put_off(folder):
    command = "compare t.csv --target y --folds 2 --metric f1 sklearn.KNeighborsClassifier"
    assert {"sklearn.metrics", "sklearn.neighbors"} <= imported_by_commands(folder, command)


@pytest.mark.skipif(os.environ.get("NUMBA_DISABLE_JIT") == "1", reason="nothing is compiled")
def test_a_cached_kernel_runs_without_the_compiler(tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=os.pathsep)
    (tmp_path / "own.py").write_text("""import numba, numpy as np
from ensemble_core.runtime.jit import kernel
allocating = numba.njit(lambda n: np.ones(n).sum())
@kernel
def count(n):
    return allocating(n)
""")
    assert COMPILER in imported_by("import own; own.allocating(3); own.count(3)", tmp_path)
    again = "import ensemble_core.kit, own; assert own.count(3) == 3"
    assert COMPILER not in imported_by(again, tmp_path)


@pytest.mark.parametrize("y", [np.arange(5.0) ** 2, np.ones(5)])
@pytest.mark.parametrize("error", [0, np.arange(5.0)])
@pytest.mark.parametrize("weight", [None, np.arange(5.0)])
def test_the_metrics_that_need_no_import_agree_with_scikit_learn(y, error, weight):
    peers = {"r2": metrics.r2_score, "neg_root_mean_squared_error": metrics.root_mean_squared_error}
    for name, peer in peers.items():
        own = resolve_metric(name, None).measure(y, y + error, weight)
        assert own == pytest.approx(peer(y, y + error, sample_weight=weight))
