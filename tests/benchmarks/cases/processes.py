"""Whole new processes: a script, and the command line with a config file.

Each entrant prints its predictions. The peak memory shown is not the child process's.
"""

import subprocess
import sys
from functools import cache, partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd

from benchmarks.harness import OURS, Case, Race
from benchmarks.tasks import synthetic

LOAD_TABLE = "import numpy as np; X, y, X_test = np.load('table.npz').values()\n"
PRINT = "\nprint(*model.predict(X_test))"
FIT = {
    OURS: "from ensemble_core import BoostingClassifier as Model\n"
    "model = Model(n_estimators=100).fit(X, y)",
    "scikit-learn": "from sklearn.ensemble import HistGradientBoostingClassifier as Model\n"
    "model = Model().fit(X, y)",
}
SAVE = {
    OURS: "\nmodel.save('m.ensemble')",
    "scikit-learn": "\nimport joblib; joblib.dump(model, 'm')",
}
LOAD = {
    OURS: "from ensemble_core import load; model = load('m.ensemble')",
    "scikit-learn": "import joblib; model = joblib.load('m')",
}
CONFIG = """use = "boosting"
n_estimators = 100
learner = { use = "tree", max_depth = 6, l2_regularization = 4.0, min_child_weight = 4.0 }
"""
# `ensemble fit` also prints a held-out score, so the peer's script makes one too.
PEER_FIT = """import joblib, lightgbm, pandas as pd
from sklearn.model_selection import train_test_split
X = pd.read_parquet('train.parquet'); y = X.pop('target')
model = lightgbm.LGBMClassifier(max_depth=6, num_leaves=64, reg_lambda=1, verbose=-1)
X_fit, X_held, y_fit, y_held = train_test_split(X, y, test_size=0.2)
model.fit(X_fit, y_fit).score(X_held, y_held)
joblib.dump(model.fit(X, y), 'm')
"""
PEER_PREDICT = """import joblib, pandas as pd, sys
labels = joblib.load('m').predict(pd.read_parquet('test.parquet'))
pd.DataFrame({'prediction': labels}).to_csv(sys.stdout, index=False)
"""


@cache
def scratch():
    return TemporaryDirectory()


def python(*arguments):
    command = [sys.executable, *arguments]
    return subprocess.run(command, cwd=scratch().name, check=True, capture_output=True).stdout


def error_of(split):
    def error(output):
        return np.mean(np.array(output.split()[-len(split.y_test) :]).astype(int) != split.y_test)

    return error


def script(loads):
    split = synthetic(1_000, n_test=1_000)
    np.savez(Path(scratch().name, "table.npz"), split.X, split.y, split.X_test)
    for name in SAVE if loads else ():
        python("-c", LOAD_TABLE + FIT[name] + SAVE[name])
    bodies = LOAD if loads else FIT
    entrants = {name: partial(python, "-c", LOAD_TABLE + bodies[name] + PRINT) for name in bodies}
    return Race(entrants, error_of(split), "test error")


def command_line(n_rows):
    split, folder = synthetic(n_rows, n_test=n_rows), Path(scratch().name)
    table = pd.DataFrame(split.X).add_prefix("x").assign(target=split.y)
    table.to_parquet(folder / "train.parquet")
    pd.DataFrame(split.X_test).add_prefix("x").to_parquet(folder / "test.parquet")
    (folder / "c.toml").write_text(CONFIG)

    def ours():
        fit = "fit train.parquet --target target --config c.toml --out m.ensemble"
        python("-m", "ensemble_core", *fit.split())
        return python("-m", "ensemble_core", "predict", "m.ensemble", "test.parquet")

    def peer():
        python("-c", PEER_FIT)
        return python("-c", PEER_PREDICT)

    return Race({OURS: ours, "LightGBM script": peer}, error_of(split), "test error")


def cases(folder):
    at_most_half_longer = {"scikit-learn": 0.667}
    yield Case("new process: fit 1,000 rows, predict", partial(script, False), at_most_half_longer)
    yield Case("new process: load, predict", partial(script, True), at_most_half_longer)
    for size, n_rows, target in (("2k", 2_000, 1), ("500k", 500_000, 2)):
        name = f"command line: fit {size} x 28 from a config, predict"
        yield Case(name, partial(command_line, n_rows), {"fastest": target}, repeats=2)
