"""Ensembles inside other people's programs: threads, processes, single rows and Ctrl-C."""

import os
import pickle
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from sklearn.base import BaseEstimator, ClassifierMixin, clone
from sklearn.model_selection import GridSearchCV

from ensemble_core import build
from ensemble_core.runtime.progress import progress_steps
from support.recipes import RECIPES

X = np.random.default_rng(0).normal(size=(3000, 4))
Y = X[:, 0] > X[:, 1]


@pytest.mark.parametrize("recipe", RECIPES)
def test_eight_threads_predict_at_once(recipe):
    model = build(RECIPES[recipe]).fit(X[:300], Y[:300])
    together = threading.Barrier(8)

    def predict(rows):
        together.wait()  # The first call also builds the scorers.
        return model.predict_proba(rows)

    batches = [X, X[:1]] * 4
    with ThreadPoolExecutor(8) as pool:
        answers = list(pool.map(predict, batches))
    for rows, answer in zip(batches, answers, strict=True):
        assert_array_equal(answer, model.predict_proba(rows))


@pytest.mark.parametrize("member", ["boosting", "random_forest", "sklearn.SVC", "catboost"])
def test_clone_pickle_and_a_search_in_two_processes(member):
    options = {}
    if member == "catboost":
        pytest.importorskip("catboost")
        options = {"iterations": 5}
    model = build(
        {"use": "committee", "members": {"first": {"use": member, **options}, "k": "knn"}}
    )
    grid = {"members__k__n_neighbors": [1, 9]}
    search = GridSearchCV(clone(model), grid, cv=2, n_jobs=2, error_score="raise")
    best = search.fit(X[:150], Y[:150]).best_estimator_
    assert search.best_score_ > 0.8
    assert_array_equal(pickle.loads(pickle.dumps(best)).predict_proba(X), best.predict_proba(X))


def calls_for_one_row(model):
    model.predict_proba(X[:1])
    calls = []
    sys.setprofile(lambda frame, event, _: event == "call" and calls.append(frame.f_code))
    try:
        model.predict_proba(X[:1])
    finally:
        sys.setprofile(None)
    return calls


@pytest.mark.parametrize("recipe", ["boosting", "bagging"])
def test_one_row_takes_no_thread_and_no_call_per_member(recipe):
    few, many = (build({"use": recipe, "n_estimators": n}).fit(X[:300], Y[:300]) for n in (3, 60))
    calls = calls_for_one_row(many)
    assert len(calls) <= len(calls_for_one_row(few))
    assert not [call for call in calls if "concurrent" in call.co_filename]


def test_ctrl_c_stops_the_members_on_other_threads():
    has_begun, is_interrupted, has_ended, done = *(threading.Event() for _ in range(3)), []

    class Slow(ClassifierMixin, BaseEstimator):
        def fit(self, X, y):
            if threading.current_thread() is threading.main_thread():
                has_begun.wait(60)
                raise KeyboardInterrupt
            try:
                with progress_steps("Learning", 1) as advance:
                    has_begun.set()
                    is_interrupted.wait(60)
                    advance()
                    done.append(True)
            finally:
                has_ended.set()

        def predict(self, X):
            raise NotImplementedError

    with pytest.raises(KeyboardInterrupt):
        build({"use": "committee", "members": [Slow(), Slow()], "n_jobs": 2}).fit(X, Y)
    is_interrupted.set()
    assert has_ended.wait(60)
    assert not done


INTERRUPTED = """
import os, signal, sys
from ensemble_core.cli import main
from ensemble_core.contracts.learner import Learner

def interrupting(function):
    def run(*arguments):
        os.kill(os.getpid(), signal.SIGINT)
        return function(*arguments)
    return run

signal.signal(signal.SIGINT, signal.default_int_handler)
if sys.argv[1] == "fit":
    Learner.mark_fitted = interrupting(Learner.mark_fitted)
else:
    os.fsync = interrupting(os.fsync)
main(["fit", "t.csv", "--target", "y", "--config", "c.toml", "--out", "m"])
"""


@pytest.mark.skipif(os.name != "posix", reason="Sends a POSIX signal.")
@pytest.mark.parametrize("during", ["fit", "save"])
def test_ctrl_c_leaves_the_old_model_file(tmp_path, during):
    pd.DataFrame({"x": X[:99, 0], "y": Y[:99]}).to_csv(tmp_path / "t.csv", index=False)
    (tmp_path / "c.toml").write_text('use = "bagging"\nlearner = "naive_bayes"\n')
    (tmp_path / "m").write_text("old")
    command = [sys.executable, "-c", INTERRUPTED, during]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=120)
    assert result.returncode in (1, 128 + signal.SIGINT)
    assert "Task:" in result.stderr
    assert "Traceback" not in result.stderr
    assert (tmp_path / "m").read_text() == "old"
    assert len(list(tmp_path.iterdir())) == 3
