"""The sweep: the score that a fit prints is close to its score on fresh rows."""

import numpy as np
import pandas as pd
import pytest
from scipy.stats import gmean

from support.command_line import ensemble

N_ROWS, N_FRESH = 1_000, 250


def frame_of(rng, n_rows):
    frame = pd.DataFrame(rng.normal(size=(n_rows, 3)), columns=list("abc"))
    return frame.assign(y=frame["a"] + rng.normal(size=n_rows))


def with_copies(rng):
    return pd.concat([frame_of(rng, N_ROWS // 2)] * 2), frame_of(rng, N_FRESH), []


def with_groups(rng):
    """Five visits of each customer, which differ little."""
    customers = frame_of(rng, N_ROWS // 5 + N_FRESH)
    visits = customers.loc[np.repeat(np.arange(N_ROWS // 5), 5)]
    visits = (visits + rng.normal(size=visits.shape) / 100).assign(customer=visits.index)
    return visits, customers[N_ROWS // 5 :], ["--group", "customer"]


def with_drift(rng):
    frame = frame_of(rng, N_ROWS + N_FRESH)
    frame["y"] += 3 * np.sin(np.arange(len(frame)) * 2 * np.pi / 100 + rng.random() * 6)
    frame["day"] = pd.date_range("2020-01-01", periods=len(frame))
    return frame[:N_ROWS], frame[N_ROWS:], []


def with_drift_and_no_date(rng):
    frame = pd.concat(with_drift(rng)[:2]).assign(day=lambda own: np.sqrt(np.arange(len(own))))
    return frame[:N_ROWS], frame[N_ROWS:], ["--in-order"]


SPLITS = {
    with_copies: ("copies kept together", "random rows"),
    with_groups: ("groups kept together",) * 2,
    with_drift: ("later rows by 'day'",) * 2,
    with_drift_and_no_date: ("later rows in the order given",) * 2,
}
MODELS = {
    "boosting": ["--use", "boosting"],
    "out of core": ["--use", "boosting", "--out-of-core", "--set", "validation_fraction=0.3"],
    "random_forest": ["--use", "random_forest"],
    "extra_trees": ["--use", "extra_trees"],
    "knn": ["--use", "knn"],
    "auto": [],
}


def rmse(result):
    assert result.status == 0, result.err
    lines = [line.split() for line in result.out.splitlines()]
    line = next(words for words in lines if words and words[0] in ("model", "ensemble"))
    return float(next(word for word in line if word[0].isdigit()))


@pytest.mark.sweep
@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize("make", SPLITS)
def test_the_printed_score_is_close_to_that_on_fresh_rows(tmp_path, monkeypatch, make, model):
    monkeypatch.chdir(tmp_path)
    ratios = []
    for seed in range(3):
        past, fresh, options = make(np.random.default_rng(seed))
        past.to_csv("past.csv", index=False)
        fresh.to_csv("fresh.csv", index=False)
        fitted = ensemble(
            "fit", "past.csv", "--target", "y", "--out", "m", *options, *MODELS[model]
        )
        assert SPLITS[make][model == "out of core"] in fitted.out
        ratios.append(rmse(fitted) / rmse(ensemble("evaluate", "m", "fresh.csv")))
    assert 0.8 < gmean(ratios) < 1.25
