"""Running the loop until something ends it, and going back to the best round."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from ensemble_core.data.backends import Backend
from ensemble_core.data.dataset import Dataset
from ensemble_core.ensembles.boosting.additive import Additive, Term
from ensemble_core.ensembles.boosting.joining import Stages
from ensemble_core.ensembles.boosting.loop import Loop
from ensemble_core.runtime.arrays import Array
from ensemble_core.runtime.deadline import seconds_left
from ensemble_core.runtime.progress import progress_steps
from ensemble_core.validation.metrics import Metric, resolve_metric

# Relative to the loss or, if less, to its fall so far: outliers can add a large constant to it.
LEAST_PROGRESS = 1e-7
SHARE_OF_A_ROW = 0.05

Callback = Callable[[dict[str, float]], Any]


class Reading(NamedTuple):
    """A round's loss on held-out rows; NaN if the metric cannot score them.

    Attributes:
        likelihood: Gives the log loss or squared error, for as long as the metric says nothing.
    """

    loss: float
    likelihood: Callable[[], float]


class Progress:
    """Remembers each round's validation score, and which is the best.

    A metric such as recall may not move for many rounds. Until it does, the likelihood decides.

    Args:
        metric: The score.
        patience: How many rounds without progress are a stall.
        least_share: Of all progress so far, what that many rounds must add to count as any.
        is_noisy: Whether the score moves in rare jumps, as accuracy does. The wait for the next
            then grows with the run.
        n_earlier_rounds: Those of a warm start. The first score is that of the last of them.

    Attributes:
        curve: The scores, with the sign that people expect.
    """

    def __init__(
        self,
        metric: Metric,
        patience: int,
        least_share: float = 0.0,
        n_earlier_rounds: int = 0,
        is_noisy: bool = False,
    ) -> None:
        self._is_noisy = is_noisy
        self.metric, self._patience, self._least_share = metric, patience, least_share
        self.curve, self.best_n_rounds = [math.nan] * max(0, n_earlier_rounds - 1), 0
        self._bests: list[float] = []  # The least loss up to each round.
        self._first: float | None = None
        self._has_moved = metric.is_smooth

    def note(self, readings: Sequence[Reading]) -> None:
        """Take the next round's losses, one for each trial."""
        losses = [own.loss for own in readings if not math.isnan(own.loss)]
        loss = sum(losses) / len(losses) if losses else math.nan
        self.curve.append(-loss if self.metric.greater_is_better else loss)
        if not self._has_moved:
            self._first = loss if self._first is None else self._first
            if losses and loss != self._first:
                self._has_moved = True
                self._bests = [] if math.isnan(self._first) else [self._first]
            else:
                loss = sum(own.likelihood() for own in readings)
        best = self._bests[-1] if self._bests else math.inf
        if not self._bests or loss < best - LEAST_PROGRESS * min(abs(best), self._bests[0] - best):
            best, self.best_n_rounds = loss, len(self.curve)
        self._bests.append(best)

    @property
    def has_stalled(self) -> bool:
        bests = self._bests
        patience = max(self._patience, self._is_noisy * self.best_n_rounds // 2)
        if len(bests) <= patience:
            return False
        recent, whole = bests[-1 - patience] - bests[-1], bests[0] - bests[-1]
        is_slow = recent < self._least_share * whole
        return is_slow or len(self.curve) - self.best_n_rounds >= patience


def least_share_for(held: Sequence[Dataset]) -> float:
    """Return the progress that these held-back rows cannot tell from none; see `Progress`.

    Where classes are easily told apart, the log loss of a few rows would fall for ever.
    """
    n_rows = sum(rows.n_rows for rows in held)
    return SHARE_OF_A_ROW / n_rows if n_rows and held[0].classes is not None else 0.0


class Monitor:
    """Scores a growing model on rows that it is not trained on.

    Without a metric, it takes the scheme's or else the loss that is being fitted.
    """

    def __init__(
        self, model: Additive, rows: Dataset, metric: Metric | None, patience: int, backend: Backend
    ) -> None:
        scheme = model.schemes[0]
        spec = scheme.default_metric(rows.n_classes)
        self._reads_scores = metric is None and spec is None and scheme.fitted_loss is not None
        if self._reads_scores:
            metric = Metric("loss", partial(_fitted_loss, model), is_mean=True, is_smooth=True)
        self.metric = on_all_workers(metric or resolve_metric(spec, rows.classes), backend)
        self._likelihood = on_all_workers(resolve_metric(None, rows.classes), backend)
        self._model, self._rows, self._patience = model, rows, patience
        self._scores = np.tile(model.start, (rows.n_rows, 1))
        combiner = scheme.combiner
        self._stages = None if combiner is None else Stages(model, combiner, rows.table)
        self._coefficients: list[float] = []
        self._last: Reading | None = None
        self._n_observed = 0

    def observe(self, added: list[Term]) -> Reading:
        """Score the round that added these terms. A run that has ended adds none."""
        is_due = self._advance(added)
        if self._last is None or is_due:
            y, weight, scores = self._rows.y, self._rows.weight, self._scores
            if self._stages is not None and self._model.terms:
                outputs = self._stages.combine()
            else:
                outputs = scores if self._reads_scores else self._model.link(scores)
            likelihood = partial(self._likelihood, y, outputs, weight)
            self._last = Reading(self.metric(y, outputs, weight), likelihood)
        return self._last

    def _advance(self, added: list[Term]) -> bool:
        """Take the terms in, and say whether the round is to be scored."""
        model, n_observed = self._model, self._n_observed
        self._n_observed += 1
        if self._stages is not None:  # A combiner goes through all members, so it skips rounds.
            self._stages.add(added)
            return bool(added) and not n_observed % max(
                1, min(n_observed // 20, self._patience // 4)
            )
        if model.schemes[0].revises:
            added = added + [
                replace(term, coefficient=term.coefficient - before)
                for term, before in zip(model.terms, self._coefficients, strict=False)
                if term.coefficient != before
            ]
            self._coefficients = [term.coefficient for term in model.terms]
        model.add(self._scores, self._rows.table, added)
        return bool(added)


def _fitted_loss(model: Additive, y: Array, scores: Array, weight: Array | None) -> float:
    losses = []
    for column, scheme in enumerate(model.schemes):
        assert scheme.fitted_loss is not None
        target, score = y, scores if scheme.n_classes_ > 2 else scores[:, column]
        if scheme.n_classes_ == 2:
            target = np.where(y == (column if len(model.schemes) > 1 else 1), 1, -1).astype(np.int8)
        losses.append(np.average(scheme.fitted_loss.value(target, score), weights=weight))
    return float(sum(losses) / len(losses))


def on_all_workers(metric: Metric, backend: Backend) -> Metric:
    """Return the metric of all workers' validation rows together."""

    def of_totals(y: Array, outputs: Array, weight: Array | None) -> float:
        size = len(y) if weight is None else weight.sum()
        total = metric.measure(y, outputs, weight) * size if size else 0.0
        totals, sizes = zip(*backend.all_gather((total, size)), strict=True)
        return float(sum(totals) / sum(sizes))

    def of_outputs(*own: Any) -> float:
        parts = zip(*(part for part in backend.all_gather(own) if len(part[0])), strict=True)
        joined: list[Any] = [None if a[0] is None else np.concatenate(a) for a in parts]
        return metric.measure(*joined)

    if not backend.is_distributed:
        return metric
    return replace(metric, measure=of_totals if metric.is_mean else of_outputs)


class EarlyStopping(Progress):
    """The progress of one run on its validation rows."""

    def __init__(self, loop: Loop, monitor: Monitor, patience: int, least_share: float) -> None:
        super().__init__(monitor.metric, patience, least_share, loop.n_rounds)
        self._monitor = monitor
        if loop.model.terms:
            self.observe(loop.model.terms)

    def observe(self, added: list[Term]) -> None:
        """Score the round that added these terms."""
        self.note([self._monitor.observe(added)])


def run_rounds(
    loop: Loop,
    n_rounds: int,
    stopping: EarlyStopping | None = None,
    callback: Callback | None = None,
) -> str | None:
    """Advance the loop to `n_rounds`, or return why it stopped sooner."""
    reason = None
    with progress_steps("Boosting", None if stopping else n_rounds - loop.n_rounds) as step_done:
        while reason is None and loop.n_rounds < n_rounds:
            added = loop.advance()
            reason = loop.stop_reason
            if stopping and added:
                stopping.observe(added)
                if stopping.has_stalled:
                    reason = "the validation score stopped improving"
            if callback and added:
                notes = {"round": loop.n_rounds, **loop.notes_of(loop.n_rounds - 1)}
                if stopping:
                    notes[f"validation_{stopping.metric.name}"] = stopping.curve[-1]
                if callback(notes):
                    reason = reason or "the callback asked for it"
            if seconds_left() <= 0:
                reason = reason or "the time budget ran out"
            step_done()
    return reason
