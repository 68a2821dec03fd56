"""FilterBoost (Bradley and Schapire 2007)."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ensemble_core.kit import (
    Array,
    Candidate,
    Count,
    EndOfRun,
    Problem,
    Reweighting,
    Run,
    Share,
    Targets,
    Verdict,
    probabilities,
)
from ensemble_plugins.schemes._pool import Pool


class FilterBoost(Reweighting):
    """Boosting on the log loss: a row weighs as much as the chance that it is misjudged.

    Args:
        sample_size: None to weight all rows. With a number, the rows are a pool that is read
            once: the member of round t gets `sample_size * ln(t + 1)` rows that pass the filter,
            and is judged on as many fresh ones. The paper has 300.
        target_error: Reading a pool ends when the filter shows the error to be below this.
        risk: The chance that it ends for that reason by mistake.
    """

    def __init__(
        self, sample_size: Count | None = None, target_error: Share = 0.01, risk: Share = 0.05
    ) -> None:
        self.sample_size = sample_size
        self.target_error = target_error
        self.risk = risk

    @property
    def needs_all_rows(self) -> bool:  # type: ignore[override]
        return self.sample_size is not None

    def log_weight(self, margin: Array) -> Array:
        return np.asarray(-np.log1p(np.exp(np.minimum(margin, 700))))

    def link(self, score: Array) -> Array:
        return probabilities(score / 2)

    def pose(self, run: Run) -> Sequence[Problem]:
        if self.sample_size is None:
            return super().pose(run)
        pool, number = Pool.of(run), len(run.history) + 1
        size = math.ceil(self.sample_size * math.log(number + 1))
        chance = run.state["chance"] = np.exp(self.log_weight(run.gather(lambda rows: rows.margin)))
        places = np.flatnonzero(pool.luck[pool.n_read :] < chance[pool.unread])[:size]
        rejected = np.diff(places, prepend=-1, append=len(pool.unread))[:size] - 1
        rank = np.arange(1, len(rejected) + 1)
        risks = self.risk / (3 * number * (number + 1) * rank * (rank + 1))
        if run.history and (rejected >= -2 / self.target_error * np.log(risks)).any():
            raise EndOfRun("the filter showed the error to be below target_error")
        if len(places) < size:
            raise EndOfRun("the pool ran out")
        run.state["size"], chosen = size, pool.mask(pool.read(places[-1] + 1)[places])
        return [Targets(lambda rows: (rows.y, chosen[rows.span]))]

    def weigh(self, run: Run, members: Sequence[Candidate]) -> Verdict:
        if self.sample_size is None:
            return super().weigh(run, members)
        pool, size = Pool.of(run), run.state["size"]
        if len(fresh := pool.read(size)) < size:
            raise EndOfRun("the pool ran out")
        is_wrong = run.gather(lambda rows: members[0].output(rows) != rows.y)[fresh]
        error = np.average(is_wrong, weights=run.state["chance"][fresh] * pool.weight[fresh])
        verdict = self.verdict(run, max(float(error), 0.5 / size), is_perfect=False)
        return replace(verdict, notes={**verdict.notes, "rows_read": pool.n_read})
