"""Running the loop until something ends it, and going back to the best round."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from ensemble_core.data.dataset import Dataset
from ensemble_core.data.home import Home
from ensemble_core.ensembles.boosting.additive import Term
from ensemble_core.ensembles.boosting.joining import Stages
from ensemble_core.ensembles.boosting.loop import Loop
from ensemble_core.runtime.arrays import Array
from ensemble_core.runtime.deadline import seconds_left
from ensemble_core.runtime.progress import steps
from ensemble_core.validation.metrics import Metric

LEAST_PROGRESS = 1e-7  # Relative to the loss, so that the target's units do not matter.
SHARE_OF_A_ROW = 0.05

Callback = Callable[[dict[str, float]], Any]


class Progress:
    """Remembers each round's validation score, and which is the best.

    Args:
        metric: The score.
        patience: How many rounds without progress are a stall.
        least_share: Of all progress so far, what that many rounds must add to count as any.
        n_earlier_rounds: Those that have no score.

    Attributes:
        curve: The scores, with the sign that people expect.
    """

    def __init__(
        self, metric: Metric, patience: int, least_share: float = 0.0, n_earlier_rounds: int = 0
    ) -> None:
        self.metric, self._patience, self._least_share = metric, patience, least_share
        self.curve, self.best_n_rounds = [math.nan] * n_earlier_rounds, 0
        self._bests: list[float] = []  # The least loss up to each round.

    def note(self, loss: float) -> None:
        """Take the next round's loss."""
        self.curve.append(-loss if self.metric.greater_is_better else loss)
        best = self._bests[-1] if self._bests else math.inf
        if not self._bests or loss < best - LEAST_PROGRESS * abs(best):
            best, self.best_n_rounds = loss, len(self.curve)
        self._bests.append(best)

    @property
    def has_stalled(self) -> bool:
        bests = self._bests
        if len(bests) <= self._patience:
            return False
        recent, whole = bests[-1 - self._patience] - bests[-1], bests[0] - bests[-1]
        is_slow = recent < self._least_share * whole
        return is_slow or len(self.curve) - self.best_n_rounds >= self._patience


def least_share_for(held: Sequence[Dataset]) -> float:
    """Return the progress that these held-back rows cannot tell from none; see `Progress`.

    Where classes are easily told apart, the log loss of a few rows would fall for ever.
    """
    n_rows = sum(rows.n_rows for rows in held)
    return SHARE_OF_A_ROW / n_rows if n_rows and held[0].classes is not None else 0.0


class EarlyStopping(Progress):
    """Follows a growing model on rows that it is not trained on."""

    def __init__(
        self, loop: Loop, rows: Dataset, metric: Metric, patience: int, least_share: float = 0.0
    ) -> None:
        super().__init__(metric, patience, least_share, max(0, loop.n_rounds - 1))
        model = loop.model
        self._model, self._rows, self._loss = model, rows, math.nan
        self._scores = np.tile(model.start, (rows.n_rows, 1))
        combiner = model.schemes[0].combiner
        self._stages = None if combiner is None else Stages(model, combiner, rows.table)
        self._coefficients: list[float] = []
        if model.terms:
            self.observe(model.terms)

    def observe(self, added: list[Term]) -> float:
        """Score the round that added these terms, and return its loss."""
        combined = self._summed(added) if self._stages is None else self._combined(added)
        if combined is not None:
            self._loss = self.metric(self._rows.y, combined, self._rows.weight)
        self.note(self._loss)
        return self._loss

    def _summed(self, added: list[Term]) -> Array:
        model = self._model
        if model.schemes[0].revises:
            added = added + [
                replace(term, coefficient=term.coefficient - before)
                for term, before in zip(model.terms, self._coefficients, strict=False)
                if term.coefficient != before
            ]
            self._coefficients = [term.coefficient for term in model.terms]
        return model.link(model.add(self._scores, self._rows.table, added))

    def _combined(self, added: list[Term]) -> Array | None:
        """A combiner goes through all members each time, so late in a run it skips rounds."""
        assert self._stages is not None
        self._stages.add(added)
        gap = max(1, min(len(self._bests) // 20, self._patience // 4))
        return None if len(self._bests) % gap else self._stages.combine()


def shared_metric(metric: Metric, home: Home) -> Metric:
    """Return the metric of all workers' validation rows together."""

    def of_totals(y: Array, outputs: Array, weight: Array | None) -> float:
        size = len(y) if weight is None else weight.sum()
        total = metric.measure(y, outputs, weight) * size if size else 0.0
        totals, sizes = zip(*home.share((total, size)), strict=True)
        return float(sum(totals) / sum(sizes))

    def of_outputs(*own: Any) -> float:
        parts = zip(*(part for part in home.share(own) if len(part[0])), strict=True)
        joined: list[Any] = [None if a[0] is None else np.concatenate(a) for a in parts]
        return metric.measure(*joined)

    return replace(metric, measure=of_totals if metric.is_mean else of_outputs)


def run_rounds(
    loop: Loop, n_rounds: int, judge: EarlyStopping | None = None, callback: Callback | None = None
) -> str | None:
    """Advance the loop to `n_rounds`, or return why it stopped sooner."""
    reason = None
    with steps("Boosting", None if judge else n_rounds - loop.n_rounds) as step_done:
        while reason is None and loop.n_rounds < n_rounds:
            added = loop.advance()
            reason = loop.stop_reason
            if judge and added:
                judge.observe(added)
                if judge.has_stalled:
                    reason = "the validation score stopped improving"
            if callback and added:
                notes = {"round": loop.n_rounds, **loop.notes_of(loop.n_rounds - 1)}
                if judge:
                    notes[f"validation_{judge.metric.name}"] = judge.curve[-1]
                if callback(notes):
                    reason = reason or "the callback asked for it"
            if seconds_left() <= 0:
                reason = reason or "the time budget ran out"
            step_done()
    return reason
