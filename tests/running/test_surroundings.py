"""What the ensemble takes from the program around it, and must leave as it was."""

import threading
import time
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from sklearn import config_context, get_config
from sklearn.base import BaseEstimator, RegressorMixin

from ensemble_core import BaggingRegressor, CommitteeRegressor, load, on_cluster
from ensemble_core.runtime import threads
from ensemble_core.runtime.errors import ignore_warnings
from ensemble_core.runtime.threads import parallel_map, thread_limit
from support.clusters import local_cluster

X, Y = np.eye(8), np.arange(8.0)


def test_loading_from_several_threads_leaves_the_warnings_alone(tmp_path):
    CommitteeRegressor(["sklearn.Ridge", "sklearn.SVR"]).fit(X, Y).save(path := tmp_path / "model")
    before = list(warnings.filters)
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(load, [path] * 64))
    assert warnings.filters == before


def test_muting_holds_for_one_thread():
    with pytest.warns(UserWarning) as caught:
        with ignore_warnings():
            warnings.warn("muted", stacklevel=1)
            ThreadPoolExecutor(1).submit(warnings.warn, "elsewhere").result()
        warnings.warn("afterwards", stacklevel=1)
    assert [str(own.message) for own in caught] == ["elsewhere", "afterwards"]


def test_pool_threads_follow_the_callers_configuration():
    together = threading.Barrier(2)

    def read(_):
        together.wait(60)
        return get_config()["working_memory"]

    with thread_limit(2):
        with config_context(working_memory=77):
            assert parallel_map(read, [0, 1]) == [77, 77]
        assert parallel_map(read, [0, 1]) == [get_config()["working_memory"]] * 2


def test_workers_follow_the_callers_configuration():
    pytest.importorskip("distributed")

    class Reading(RegressorMixin, BaseEstimator):
        def fit(self, X, y):
            self.memory_ = get_config()["working_memory"]
            return self

        def predict(self, X):
            return np.zeros(len(X))

    with local_cluster(1) as client, on_cluster(client), config_context(working_memory=77):
        model = BaggingRegressor(Reading(), n_estimators=2).fit(X, Y)
    assert [member.memory_ for member in model.estimators_] == [77, 77]


@pytest.mark.parametrize(
    ("tick", "seconds", "is_shared"),
    [(0.0156, 0.002, True), (1e-9, 0.002, True), (1e-9, 1e-5, False)],
)
def test_threads_share_slow_items_on_any_clock(tick, seconds, is_shared, monkeypatch):
    spent, caller = threading.local(), threading.get_ident()
    has_helped = threading.Event()

    def work(_):
        spent.seconds = getattr(spent, "seconds", 0) + seconds
        if is_helper := threading.get_ident() != caller:
            has_helped.set()
        else:
            has_helped.wait(60)
            time.sleep(0.005)
        return is_helper

    monkeypatch.setattr(threads, "thread_time", lambda: getattr(spent, "seconds", 0) // tick * tick)
    with thread_limit(2):
        n_helped = sum(parallel_map(work, range(40), least_seconds=3e-4))
    assert n_helped > 10 if is_shared else n_helped == 1
