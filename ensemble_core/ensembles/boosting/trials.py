"""Trial runs on held-back rows, so that the model itself can learn from every row."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ensemble_core.data.dataset import Dataset
from ensemble_core.data.home import Home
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
from ensemble_core.ensembles.workers import map_members
from ensemble_core.runtime.deadline import seconds_left, time_limit
from ensemble_core.runtime.progress import steps


class TrialModel(NamedTuple):
    """A trial run's model, and the rows that it did not learn from."""

    model: Additive
    held: Dataset
    home: Home

    def scores(self) -> list[HeldScores]:
        """Return its raw scores on those rows, or its combiner's predictions, of every worker.

        A vote is given as a share of all votes, whose number differs much from run to run.
        """
        model, held = self.model, self.held
        combiner = model.schemes[0].combiner
        if not held.n_rows:
            scores = np.empty((0, len(model.start)))
        elif combiner is None or not model.terms:
            scores = model.scores(held.table)
        else:
            scores = Stages(model, combiner, held.table).add(model.terms).combine()[:, None]
        if model.schemes[0].has_voters and combiner is None:
            scores = scores / model.size
        return self.home.share(HeldScores(scores, held.y, held.weight))


@dataclass(frozen=True)
class Trials:
    """Pairs of rows to train on and to score."""

    sides: Sequence[tuple[Dataset, Dataset]]
    seed: int
    home: Home

    def run(self, parts: Assembly, n_rounds: int) -> list[TrialModel]:
        """Run each trial for a number of rounds."""

        def attempt(sides: tuple[Dataset, Dataset]) -> TrialModel:
            loop = Loop(parts, sides[0], self.seed)
            run_rounds(loop, n_rounds)
            return TrialModel(loop.model, sides[1], self.home)

        # Another library's threads must be held to each trial's share.
        return (self.home.map if is_prepared(parts.learner) else map_members)(attempt, self.sides)

    def stop_early(
        self, parts: Assembly, patience: int, max_rounds: int, earlier: Additive | None
    ) -> tuple[Progress, list[TrialModel]]:
        """Run the trials in step, and cut them back to the round with the best mean score."""
        loops = [Loop(parts, train, self.seed, earlier) for train, _ in self.sides]
        held = [rows for _, rows in self.sides]
        monitors = [
            Monitor(loop.model, rows, train.metric, patience, self.home)
            for loop, (train, rows) in zip(loops, self.sides, strict=True)
        ]
        n_done = loops[0].n_rounds
        metric = monitors[0].metric
        progress = Progress(metric, patience, least_share_for(held), n_done, not metric.is_smooth)
        if n_done:
            added = [loop.model.terms for loop in loops]
            progress.note([m.observe(own) for m, own in zip(monitors, added, strict=True)])
        with (
            steps("Choosing the number of rounds", None) as step_done,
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
        for loop in loops:
            loop.model.cut_back(progress.best_n_rounds)
        del progress.curve[progress.best_n_rounds :]
        pairs = zip(loops, held, strict=True)
        return progress, [TrialModel(loop.model, rows, self.home) for loop, rows in pairs]
