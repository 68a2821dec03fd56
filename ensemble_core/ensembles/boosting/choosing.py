"""Choosing a scheme's "auto" parameters on rows that the trial runs are not trained on."""

import copy
import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from ensemble_core.data.dataset import Dataset
from ensemble_core.ensembles.boosting.loop import Assembly, Loop
from ensemble_core.ensembles.boosting.stopping import run_rounds
from ensemble_core.runtime.threads import parallel_map
from ensemble_core.validation.metrics import Metric
from ensemble_core.validation.splits import deal_folds

LEAST_ROWS = 100
N_FOLDS = 4
ROWS_TO_JUDGE_BY = 3_000  # Further folds are used until they hold this many.
# Bolder settings take longer, so the search ends after a few that do worse than the best. One
# that uses every round counts twice. Very short runs say little and cost little, so do not count.
N_SETBACKS = 3
SHORT_RUN = 10

Trial = tuple[Dataset, Dataset]


def with_choice(parts: Assembly, choice: Mapping[str, Any]) -> Assembly:
    """Return the parts with some of the scheme's parameters set."""
    return replace(parts, scheme=copy.deepcopy(parts.scheme).set_params(**choice))


def choose(
    parts: Assembly,
    data: Dataset,
    validation: Dataset | None,
    n_rounds: int,
    metric: Metric,
    seed: int,
) -> dict[str, Any]:
    """Return the best of the scheme's `choices`; an empty one if there is nothing to go by."""
    choices = parts.scheme.choices()
    trials = [] if not choices else [(data, validation)] if validation else _folds(data, seed)
    best: Mapping[str, Any] = {}
    least_loss, n_setbacks = math.inf, 0
    for choice in choices if trials else ():

        def attempt(trial: Trial, choice: Mapping[str, Any] = choice) -> tuple[float, int]:
            loop, held = Loop(with_choice(parts, choice), trial[0], seed), trial[1]
            run_rounds(loop, n_rounds)
            predicted = loop.model.link(loop.model.scores(held.table))
            return metric(held.y, predicted, held.weight), loop.n_rounds

        losses, lengths = zip(*parallel_map(attempt, trials), strict=True)
        if sum(losses) < least_loss:
            best, least_loss, n_setbacks = choice, sum(losses), 0
        elif min(lengths) > SHORT_RUN or min(lengths) == n_rounds:
            n_setbacks += 1 + (max(lengths) == n_rounds)
        if n_setbacks >= N_SETBACKS:
            break
    return dict(best)


def _folds(data: Dataset, seed: int) -> list[Trial]:
    if data.n_rows < LEAST_ROWS or data.table.home.is_bounded:
        return []
    strata = None if data.classes is None else data.y
    folds = deal_folds(data.n_rows, N_FOLDS, strata, data.groups, np.random.default_rng(seed))
    n_used = min(N_FOLDS, math.ceil(N_FOLDS * ROWS_TO_JUDGE_BY / data.n_rows))
    is_labelled = data.classes is None or data.y >= 0
    splits = [(folds != k, (folds == k) & is_labelled) for k in range(n_used)]
    return [
        (data.take(np.flatnonzero(kept)), data.take(np.flatnonzero(held)))
        for kept, held in splits
        if kept.any() and held.any()
    ]
