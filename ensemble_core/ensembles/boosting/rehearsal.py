"""Choosing the number of rounds in trial runs, so that the model can learn from every row."""

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from ensemble_core.data.dataset import Dataset
from ensemble_core.ensembles.boosting.loop import Loop
from ensemble_core.ensembles.boosting.stopping import EarlyStopping, Progress, least_share_for
from ensemble_core.runtime.arrays import Array
from ensemble_core.runtime.deadline import seconds_left, time_limit
from ensemble_core.runtime.progress import steps
from ensemble_core.validation.metrics import Metric
from ensemble_core.validation.splits import hold_back

ENOUGH_HELD_ROWS = 1_000  # One run's curve is too noisy with fewer, so several are averaged.
MAX_TRIALS = 5


def hold_back_labelled(
    data: Dataset, fraction: float, rng: np.random.Generator
) -> tuple[Array, Array]:
    """Like `hold_back`, for rows of which some may have no label to be scored by."""
    if data.classes is None or data.y.min() >= 0:
        return hold_back(data, fraction, rng)
    kept, held = hold_back(replace(data, y=data.y + 1), fraction, rng)
    return kept, held[data.y[held] >= 0]


def trial_splits(data: Dataset, fraction: float, seed: int) -> list[tuple[Dataset, Dataset]]:
    """Return each trial's rows to train on and to score; none if no row can be spared."""
    rng = np.random.default_rng(seed)
    n_trials = min(math.ceil(ENOUGH_HELD_ROWS / (fraction * data.n_rows)), MAX_TRIALS)
    splits = (hold_back_labelled(data, fraction, rng) for _ in range(n_trials))
    return [(data.take(kept), data.take(held)) for kept, held in splits if len(held)]


def rehearse(
    splits: list[tuple[Dataset, Dataset]],
    start: Callable[[Dataset], Loop],
    metric: Metric,
    patience: int,
    max_rounds: int,
) -> list[float]:
    """Run the trials in step, and return their mean validation score up to its best round."""
    loops = [start(train) for train, _ in splits]
    judges = [
        EarlyStopping(loop, held, metric, patience)
        for loop, (_, held) in zip(loops, splits, strict=True)
    ]
    progress = Progress(metric, patience, least_share_for([held for _, held in splits]))
    latest: dict[int, float] = {}
    with steps("Choosing the number of rounds", None) as step_done, time_limit(seconds_left() / 2):
        while len(progress.curve) < max_rounds and not progress.has_stalled and seconds_left() > 0:
            scores = {
                trial: judges[trial].observe(added)
                for trial, loop in enumerate(loops)
                if (added := loop.advance())
            }
            if not scores:
                break
            latest |= scores  # A run that its scheme has ended keeps its last score.
            progress.note(sum(latest.values()) / len(latest))
            step_done()
    return progress.curve[: progress.best_n_rounds]
