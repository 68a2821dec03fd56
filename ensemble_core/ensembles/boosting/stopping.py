"""Running the loop until something ends it, and going back to the best round."""

import math
from collections.abc import Callable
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
from ensemble_core.runtime.metrics import Metric
from ensemble_core.runtime.progress import steps

LEAST_PROGRESS = 1e-7  # Relative to the loss, so that the target's units do not matter.

Callback = Callable[[dict[str, float]], Any]


class Progress:
    """Remembers each round's validation score, and which is the best.

    Attributes:
        curve: The scores, with the sign that people expect.
    """

    def __init__(self, metric: Metric, patience: int, n_earlier_rounds: int = 0) -> None:
        self.metric, self._patience = metric, patience
        self.curve = [math.nan] * n_earlier_rounds
        self._best_loss, self.best_n_rounds = math.inf, 0

    def note(self, loss: float) -> None:
        """Take the next round's loss."""
        self.curve.append(-loss if self.metric.greater_is_better else loss)
        if not self.best_n_rounds or loss < self._best_loss - LEAST_PROGRESS * abs(self._best_loss):
            self._best_loss, self.best_n_rounds = loss, len(self.curve)

    @property
    def has_stalled(self) -> bool:
        return len(self.curve) - self.best_n_rounds >= self._patience


class EarlyStopping(Progress):
    """Follows a growing model on rows that it is not trained on."""

    def __init__(self, loop: Loop, rows: Dataset, metric: Metric, patience: int) -> None:
        super().__init__(metric, patience, max(0, loop.n_rounds - 1))
        model = loop.model
        self._model, self._rows = model, rows
        self._scores = np.tile(model.start, (rows.n_rows, 1))
        self._revises, combiner = model.schemes[0].revises, model.schemes[0].combiner
        self._stages = None if combiner is None else Stages(model, combiner, rows.table)
        self._coefficients: list[float] = []
        if model.terms:
            self.observe(model.terms)

    def observe(self, added: list[Term]) -> float:
        """Score the round that added these terms, and return its loss."""
        model, rows = self._model, self._rows
        combined = None if self._stages is None else self._stages.add(added)
        if self._revises:
            added = added + [
                replace(term, coefficient=term.coefficient - before)
                for term, before in zip(model.terms, self._coefficients, strict=False)
                if term.coefficient != before
            ]
            self._coefficients = [term.coefficient for term in model.terms]
        if combined is None:
            combined = model.link(model.add(self._scores, rows.table, added))
        self.note(loss := self.metric(rows.y, combined, rows.weight))
        return loss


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
