"""Whole new processes: a script, and the command line with a config file.

Each entrant prints its predictions. The peak memory shown is not the child process's.
"""

import compileall
import io
import re
import subprocess
import sys
from functools import cache, partial
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
import pyarrow as pa
from pyarrow import csv, parquet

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
n_estimators = {}
learner = {{ use = "tree", max_depth = 6, l2_regularization = 4.0, min_child_weight = 4.0 }}
"""
# The peers read and write through Arrow, which is several times faster than pandas' own code.
TABLES = """import sys, pandas as pd, pyarrow as pa, pyarrow.csv
def read(path):
    if path.endswith('.parquet'):
        return pd.read_parquet(path)
    return pa.csv.read_csv(path).to_pandas(strings_to_categorical=True)
def write(**columns):
    pa.csv.write_csv(pa.table(columns), sys.stdout.buffer)
"""
TRAINING = """import joblib, lightgbm
X = read(sys.argv[1]); y = X.pop('target')
model = lightgbm.LGBMClassifier(
    n_estimators=int(sys.argv[2]), max_depth=6, num_leaves=64, reg_lambda=1, verbose=-1
)
"""
SCORES = """from sklearn.metrics import log_loss, roc_auc_score
def show(y, proba):
    accuracy, auc = (proba.argmax(1) == y).mean(), roc_auc_score(y, proba[:, 1])
    print('model', log_loss(y, proba), accuracy, auc)
"""
# `ensemble fit` also prints held-out scores, so the peer's script makes them too.
PEER_FIT = f"""{TABLES}{TRAINING}{SCORES}from sklearn.model_selection import train_test_split
X_fit, X_held, y_fit, y_held = train_test_split(X, y, test_size=0.2, random_state=0)
show(y_held, model.fit(X_fit, y_fit).predict_proba(X_held))
joblib.dump(model.fit(X, y), 'm')
"""
PEER_PREDICT = f"""{TABLES}import joblib
proba = joblib.load('m').predict_proba(read(sys.argv[1]).drop(columns='target'))
write(prediction=proba.argmax(1), proba_0=proba[:, 0], proba_1=proba[:, 1])
"""
PEER_EVALUATE = f"""{TABLES}{SCORES}import joblib
X = read(sys.argv[1]); y = X.pop('target')
show(y, joblib.load('m').predict_proba(X))
"""
PEER_COMPARE = f"""{TABLES}{TRAINING}{SCORES}from sklearn.model_selection import cross_val_predict
show(y, cross_val_predict(model, X, y, method='predict_proba'))
"""
PEER_BLEND = f"""{TABLES}frames = [read(path).set_index('id') for path in sys.argv[1:]]
mean = sum(frame.reindex(frames[0].index) for frame in frames) / len(frames)
write(id=mean.index, prediction=mean.to_numpy().argmax(1), **mean)
"""
PEER = "LightGBM script"


@cache
def scratch():
    return TemporaryDirectory()


def python(*arguments):
    compile_bytecode()
    command = [sys.executable, *map(str, arguments)]
    return subprocess.run(command, cwd=scratch().name, check=True, capture_output=True).stdout


def ensemble(command):
    return python("-m", "ensemble_core", *command.split())


@cache
def compile_bytecode():
    """Pip does this for the peers, but not for a package that is installed as editable."""
    for package in ("ensemble_core", "ensemble_plugins", "ensemble_combiners"):
        compileall.compile_dir(find_spec(package).submodule_search_locations[0], quiet=1)


def script(loads):
    split = synthetic(1_000, n_test=1_000)
    np.savez(Path(scratch().name, "table.npz"), split.X, split.y, split.X_test)
    for name in SAVE if loads else ():
        python("-c", LOAD_TABLE + FIT[name] + SAVE[name])
    bodies = LOAD if loads else FIT
    entrants = {name: partial(python, "-c", LOAD_TABLE + bodies[name] + PRINT) for name in bodies}
    return Race(entrants, lambda out: np.mean(np.int_(out.split()) != split.y_test), "test error")


def write(frame, name):
    table, path = pa.table(frame), Path(scratch().name, name)
    (parquet.write_table if path.suffix == ".parquet" else csv.write_csv)(table, path)


def write_task(suffix, n_rows, n_columns=28, n_text_columns=0, n_rounds=100):
    """Write the files train, test and c.toml; return the labels of test."""
    split = synthetic(n_rows, n_columns, n_test=n_rows)
    words = np.array([f"district {number} of the old town" for number in range(64)])
    for name, X, y in (("train", split.X, split.y), ("test", split.X_test, split.y_test)):
        frame = pd.DataFrame(X).add_prefix("x")
        for column in frame.columns[:n_text_columns]:
            frame[column] = words[np.clip(frame[column] * 8 + 32, 0, 63).astype(int)]
        write(frame.assign(target=y), f"{name}.{suffix}")
    Path(scratch().name, "c.toml").write_text(CONFIG.format(n_rounds))
    return split.y_test


def error_on(y):
    return lambda output: np.mean(pd.read_csv(io.BytesIO(output))["prediction"] != y)


def printed_loss(output):
    return float(re.search(rb"^(?:model|c\.toml) +(\S+)", output, re.MULTILINE)[1])


def fit_and_predict(suffix, n_rows, n_rounds=100, **shape):
    y = write_task(suffix, n_rows, n_rounds=n_rounds, **shape)

    def ours():
        ensemble(f"fit train.{suffix} --target target --config c.toml --out m.ensemble")
        return ensemble(f"predict m.ensemble test.{suffix} --proba")

    def peer():
        python("-c", PEER_FIT, f"train.{suffix}", n_rounds)
        return python("-c", PEER_PREDICT, f"test.{suffix}")

    return Race({OURS: ours, PEER: peer}, error_on(y), "test error")


def evaluate():
    write_task("csv", 20_000)
    ensemble("fit train.csv --target target --config c.toml --out m.ensemble")
    python("-c", PEER_FIT, "train.csv", 100)
    write_task("csv", 200_000)
    entrants = {
        OURS: partial(ensemble, "evaluate m.ensemble test.csv"),
        PEER: partial(python, "-c", PEER_EVALUATE, "test.csv"),
    }
    return Race(entrants, printed_loss, "test log loss")


def compare():
    write_task("csv", 50_000)
    entrants = {
        OURS: partial(ensemble, "compare train.csv --target target c.toml"),
        PEER: partial(python, "-c", PEER_COMPARE, "train.csv", 100),
    }
    return Race(entrants, printed_loss, "held-out log loss")


def blend():
    rng, files = np.random.default_rng(0), ["a.csv", "b.csv", "c.csv"]
    y = rng.integers(2, size=200_000)
    for name in files:
        second = 1 / (1 + np.exp(rng.normal(0.5 - y)))
        frame = pd.DataFrame({"id": np.arange(len(y)), "proba_0": 1 - second, "proba_1": second})
        write(frame if name == files[0] else frame.sample(frac=1, ignore_index=True), name)
    entrants = {
        OURS: partial(ensemble, f"blend {' '.join(files)} --id id"),
        "pandas script": partial(python, "-c", PEER_BLEND, *files),
    }
    return Race(entrants, error_on(y), "error")


def usage():
    entrants = {
        OURS: partial(ensemble, "--help"),
        "pip --help": partial(python, "-m", "pip", "--help"),
    }
    return Race(entrants, lambda output: output.count(b"\n"), "lines")


def cases(folder):
    at_most_half_longer = {"scikit-learn": 0.667}
    yield Case("new process: fit 1,000 rows, predict", partial(script, False), at_most_half_longer)
    yield Case("new process: load, predict", partial(script, True), at_most_half_longer)
    on_csv, on_parquet = partial(fit_and_predict, "csv"), partial(fit_and_predict, "parquet")
    wide = partial(on_csv, 1_000, n_rounds=3, n_columns=5_000)
    wordy = partial(on_csv, 100_000, n_text_columns=20)
    for work, prepare, target, repeats in (
        ("fit, predict 2k x 28, CSV", partial(on_csv, 2_000), 1, 2),
        ("fit, predict 10k x 28, CSV", partial(on_csv, 10_000), 2, 2),
        ("fit, predict 500k x 28, CSV", partial(on_csv, 500_000), 2, 1),
        ("fit, predict 500k x 28, Parquet", partial(on_parquet, 500_000), 2, 1),
        ("fit, predict 1k x 5,000, 3 rounds, CSV", wide, 1, 1),
        ("fit, predict 100k x 28, 20 of them text, CSV", wordy, 2, 1),
        ("evaluate 200k x 28, CSV", evaluate, 2, 2),
        ("compare on 5 folds, 50k x 28, CSV", compare, 2, 1),
        ("blend 3 files of 200k rows, CSV", blend, 2, 2),
    ):
        yield Case(f"command line: {work}", prepare, {"fastest": target}, repeats)
    yield Case("command line: --help", usage)
