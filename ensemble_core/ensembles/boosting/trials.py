"""Trial runs on held-back rows, so that the model itself can learn from every row."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ensemble_core.data.backends import Backend
from ensemble_core.data.dataset import Dataset
from ensemble_core.ensembles.boosting.additive import Additive
from ensemble_core.ensembles.boosting.calibration import HeldScores
from ensemble_core.ensembles.boosting.joining import Stages
from ensemble_core.ensembles.boosting.loop import Assembly, Loop
from ensemble_core.ensembles.boosting.stopping import (
    Monitor,
    Progress,
    least_share_for,
    run_rounds,
)
from ensemble_core.ensembles.members import is_prepared
from ensemble_core.ensembles.shrinkage import trusted_share
from ensemble_core.ensembles.workers import map_members
from ensemble_core.runtime.deadline import seconds_left, time_limit
from ensemble_core.runtime.progress import progress_steps
from ensemble_core.validation.plan import SMALL_TABLE_ROWS

SIZE_ROWS = 2_000


def vote_size(model: Additive, data: Dataset) -> float:
    """Return the mean size of a vote on its training rows; 1 for a sum that is no vote.

    It differs much from run to run, so a calibration carries over only in units of it.
    """
    scheme = model.schemes[0]
    if not scheme.has_voters or scheme.combiner is not None or data.table.backend.limits_memory:
        return 1.0
    rows = data.table.take(np.arange(0, data.n_rows, 1 + data.n_rows // SIZE_ROWS))
    return float(np.abs(model.scores(rows)).mean()) or 1.0


class TrialModel(NamedTuple):
    """A trial run's model, and the rows that it did not learn from."""

    model: Additive
    held: Dataset
    backend: Backend
    unit: float = 1.0  # What its scores are measured in; see `vote_size`.

    def scores(self) -> list[HeldScores]:
        """Return its raw scores on those rows, or its combiner's predictions, of every worker."""
        model, held = self.model, self.held
        combiner = model.schemes[0].combiner
        if not held.n_rows:
            scores = np.empty((0, len(model.start)))
        elif combiner is None or not model.terms:
            scores = model.scores(held.table)
        else:
            scores = Stages(model, combiner, held.table).add(model.terms).combine()[:, None]
        return self.backend.all_gather(HeldScores(scores / self.unit, held.y, held.weight))


@dataclass(frozen=True)
class Trials:
    """Pairs of rows to train on and to score."""

    sides: Sequence[tuple[Dataset, Dataset]]
    seed: int
    backend: Backend

    def run(self, parts: Assembly, n_rounds: int) -> list[TrialModel]:
        """Run each trial for a number of rounds."""

        def attempt(sides: tuple[Dataset, Dataset]) -> TrialModel:
            loop = Loop(parts, sides[0], self.seed)
            run_rounds(loop, n_rounds)
            return TrialModel(loop.model, sides[1], self.backend, vote_size(loop.model, sides[0]))

        # Another library's threads must be held to each trial's share.
        return (self.backend.map if is_prepared(parts.learner) else map_members)(
            attempt, self.sides
        )

    def stop_early(
        self, parts: Assembly, patience: int, max_rounds: int, earlier: Additive | None
    ) -> tuple[Progress, list[TrialModel]]:
        """Run the trials in step, and cut them back to the round with the best mean score."""
        loops = [Loop(parts, train, self.seed, earlier) for train, _ in self.sides]
        held = [rows for _, rows in self.sides]
        monitors = [
            Monitor(loop.model, rows, train.metric, patience, self.backend)
            for loop, (train, rows) in zip(loops, self.sides, strict=True)
        ]
        n_done = loops[0].n_rounds
        metric = monitors[0].metric
        progress = Progress(metric, patience, least_share_for(held), n_done, not metric.is_smooth)
        if n_done:
            added = [loop.model.terms for loop in loops]
            progress.note([m.observe(own) for m, own in zip(monitors, added, strict=True)])
        with (
            progress_steps("Choosing the number of rounds", None) as step_done,
            time_limit(seconds_left() / 2),
        ):
            while len(progress.curve) < max_rounds and not progress.has_stalled:
                added = [loop.advance() for loop in loops]
                if not any(added):
                    break
                progress.note([m.observe(own) for m, own in zip(monitors, added, strict=True)])
                step_done()
                if seconds_left() <= 0:
                    break
        n_held = sum(rows.n_rows for rows in held)
        is_small = n_held < SMALL_TABLE_ROWS and not n_done
        if is_small and metric.name == "mean_squared_error" and any(progress.curve[:1]):
            # On so few rows, some rounds do better than the first by chance.
            gain = 1 - min(progress.curve) / progress.curve[0]
            progress.best_n_rounds = (
                round(progress.best_n_rounds * trusted_share(gain, n_held)) or 1
            )
        for loop in loops:
            loop.model.cut_back(progress.best_n_rounds)
        del progress.curve[progress.best_n_rounds :]
        return progress, [
            TrialModel(loop.model, rows, self.backend, vote_size(loop.model, train))
            for loop, (train, rows) in zip(loops, self.sides, strict=True)
        ]
