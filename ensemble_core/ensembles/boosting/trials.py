"""Trial runs: cross-validated early stopping and parameter search.

They choose on held-out rows, so that the model itself can then learn from every row.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from ensemble_core.data.backends import Backend
from ensemble_core.data.dataset import Dataset
from ensemble_core.ensembles.boosting.calibration import HeldOutScores, fit_calibration, held_loss
from ensemble_core.ensembles.boosting.combining import StagedCombiner
from ensemble_core.ensembles.boosting.early_stopping import EarlyStopping, ValidationMonitor
from ensemble_core.ensembles.boosting.loop import BoostingLoop
from ensemble_core.ensembles.boosting.model import BoostedModel
from ensemble_core.ensembles.boosting.parts import BoostingParts
from ensemble_core.ensembles.boosting.rounds import History, run_rounds
from ensemble_core.ensembles.calibration import trusted_share
from ensemble_core.ensembles.members import is_prepared
from ensemble_core.ensembles.workers import map_members
from ensemble_core.runtime.arrays import Array
from ensemble_core.runtime.deadline import seconds_left, time_limit
from ensemble_core.validation.metrics import Metric, resolve_metric
from ensemble_core.validation.plan import SMALL_TABLE_ROWS

SIZE_ROWS = 2_000
BEST_ROUND_BY_CHANCE = 3.0  # The F statistic that noise gives, since it is the best of many rounds.
# Bolder settings take longer, so the search ends after a few that do worse than the best. One
# that uses every round counts twice. Very short runs say little and cost little, so do not count.
N_WORSE = 3
SHORT_RUN = 10
ROUNDS_TO_COMPARE = 100


def vote_size(model: BoostedModel, data: Dataset) -> float:
    """Return the mean size of a vote on its training rows; 1 for a sum that is no vote.

    It differs much from run to run, so a calibration carries over only in units of it.
    """
    scheme = model.schemes[0]
    if not scheme.has_voters or scheme.combiner is not None or data.table.backend.limits_memory:
        return 1.0
    rows = data.table.take(np.arange(0, data.n_rows, 1 + data.n_rows // SIZE_ROWS))
    return float(np.abs(model.scores(rows)).mean()) or 1.0


class Trial(NamedTuple):
    """A trial run's model, and the rows that it did not learn from."""

    model: BoostedModel
    held: Dataset
    backend: Backend
    unit: float = 1.0  # What its scores are measured in; see `vote_size`.

    def scores(self) -> list[HeldOutScores]:
        """Return its raw scores on those rows, or its combiner's predictions, of every worker."""
        model, held = self.model, self.held
        combiner = model.schemes[0].combiner
        if not held.n_rows:
            scores = np.empty((0, len(model.start)))
        elif combiner is None or not model.terms:
            scores = model.scores(held.table)
        else:
            scores = StagedCombiner(model, combiner, held.table).add(model.terms).combine()[:, None]
        return self.backend.all_gather(HeldOutScores(scores / self.unit, held.y, held.weight))


@dataclass(frozen=True)
class TrialRuns:
    """Runs a trial on each split. `sides` holds the rows to train on and to score for each.

    `name` tells these splits from the others of the same fit.
    """

    sides: Sequence[tuple[Dataset, Dataset]]
    seed: int
    backend: Backend
    name: str

    def _loop(
        self, parts: BoostingParts, number: int, earlier: BoostedModel | None
    ) -> BoostingLoop:
        rows, name = self.sides[number][0], f"{self.name} {number}"
        return BoostingLoop(parts, rows, self.seed, earlier, name=name)

    def run(self, parts: BoostingParts, n_rounds: int) -> list[Trial]:
        """Run each trial for a number of rounds."""

        def attempt(number: int) -> Trial:
            loop, sides = self._loop(parts, number, None), self.sides[number]
            run_rounds([loop], n_rounds)
            return Trial(loop.model, sides[1], self.backend, vote_size(loop.model, sides[0]))

        # Another library's threads must be held to each trial's share.
        return (self.backend.map if is_prepared(parts.learner) else map_members)(
            attempt, range(len(self.sides))
        )

    def stop_early(
        self, parts: BoostingParts, patience: int, max_rounds: int, earlier: BoostedModel | None
    ) -> "ChosenRounds":
        """Run the trials in step, and cut them back to the round with the best mean score."""
        loops = [self._loop(parts, number, earlier) for number in range(len(self.sides))]
        held = [rows for _, rows in self.sides]
        stopping = EarlyStopping(
            list(zip(loops, held, strict=True)),
            self.sides[0][0].metric,
            patience,
            self.backend,
            ignores_tiny_progress=True,
            extends_patience=True,
            is_corrected=True,
        )
        with time_limit(seconds_left() / 2):
            reason = run_rounds(loops, max_rounds, stopping, title="Choosing the number of rounds")
        n_rounds = stopping.rule.best_n_rounds
        if earlier is None and stopping.should_stop:
            n_rounds = _trusted_rounds(stopping, sum(rows.n_rows for rows in held))
        trials = []
        for loop, (train, rows) in zip(loops, self.sides, strict=True):
            loop.model.cut_back(n_rounds)
            trials.append(Trial(loop.model, rows, self.backend, vote_size(loop.model, train)))
        scores = {name: curve[:n_rounds] for name, curve in stopping.history.items()}
        return ChosenRounds(n_rounds, scores, trials, is_at_limit=reason is None)


class ChosenRounds(NamedTuple):
    """The best number of rounds, the mean validation scores up to it, and the trials at it."""

    n_rounds: int
    scores: History
    trials: list[Trial]
    is_at_limit: bool


def _trusted_rounds(stopping: EarlyStopping, n_rows: int) -> int:
    """On few rows, some rounds have less squared error than the first by chance. Keep fewer."""
    curve, is_squared_error = stopping.curve, stopping.metric.is_squared_error
    if n_rows >= SMALL_TABLE_ROWS or not is_squared_error or not any(curve[:1]):
        return stopping.rule.best_n_rounds
    share = trusted_share(1 - min(curve) / curve[0], n_rows, BEST_ROUND_BY_CHANCE)
    return round(stopping.rule.best_n_rounds * share) or 1


def choose_parameters(
    parts: BoostingParts,
    trials: TrialRuns,
    n_rounds: int,
    metric: Metric | None,
    priors: Array | None,
) -> tuple[dict[str, Any], list[Trial]]:
    """Return the best of the scheme's `choices` and its trials; none if there is nothing to go by.

    Given the classes' `priors`, a choice is judged by its log loss once calibrated.
    """
    best: tuple[dict[str, Any], list[Trial]] = {}, []
    least_loss, n_worse = math.inf, 0
    for choice in parts.scheme.choices() if trials.sides else ():
        models = trials.run(parts.with_choice(choice), n_rounds)
        lengths = [trial.model.n_rounds_run for trial in models]
        loss = _mean_loss(models, metric) if priors is None else _calibrated_loss(models, priors)
        if loss < least_loss:
            best, least_loss, n_worse = (dict(choice), models), loss, 0
        elif min(lengths) > SHORT_RUN or min(lengths) == n_rounds:
            n_worse += 1 + (max(lengths) == n_rounds)
        if n_worse >= N_WORSE:
            break
    return best


def is_better_against_rest(parts: BoostingParts, trials: TrialRuns, n_rounds: int) -> bool:
    """Say whether a run for each class makes fewer mistakes than one for all, beyond chance."""
    errors = []
    for one_vs_rest in (False, True):
        models = trials.run(
            replace(parts, one_vs_rest=one_vs_rest), min(n_rounds, ROUNDS_TO_COMPARE)
        )
        errors.append(1 + _mean_loss(models, resolve_metric("accuracy", models[0].held.classes)))
    n_rows = sum(trials.backend.all_gather(sum(trial.held.n_rows for trial in models)))
    return errors[0] - errors[1] > math.sqrt(errors[0] / n_rows)


def _mean_loss(models: list[Trial], metric: Metric | None) -> float:
    losses = [
        ValidationMonitor(m, held, metric, 1, backend).observe(m.terms).loss
        for m, held, backend, _ in models
    ]
    return float(np.mean([loss for loss in losses if not math.isnan(loss)] or math.nan))


def _calibrated_loss(models: list[Trial], priors: Array) -> float:
    held = [scores for trial in models for scores in trial.scores()]
    return held_loss(held, fit_calibration(held, priors, keeps_labels=False))
