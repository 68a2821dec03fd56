"""Early stopping: scoring each round on held-back rows, and deciding when to stop."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from ensemble_core.data.backends import Backend
from ensemble_core.data.dataset import Dataset
from ensemble_core.ensembles.boosting.combining import StagedCombiner
from ensemble_core.ensembles.boosting.loop import BoostingLoop
from ensemble_core.ensembles.boosting.model import BoostedModel, WeightedMember
from ensemble_core.runtime.arrays import Array
from ensemble_core.runtime.deadline import seconds_left
from ensemble_core.runtime.progress import progress_steps
from ensemble_core.validation.metrics import Metric, resolve_metric

# Relative to the loss or, if less, to its fall so far: outliers can add a large constant to it.
LEAST_PROGRESS = 1e-7
SHARE_OF_A_ROW = 0.05

Callback = Callable[[dict[str, float]], Any]


class EarlyStopping:
    """Scores one or more runs after each round, remembers the best round, and says when to stop.

    A metric such as recall may not move for many rounds. Until it does, the likelihood decides.

    Parameters
    ----------
    runs : sequence of (BoostingLoop, Dataset)
        Each loop with its validation rows. Their scores are averaged.
    metric : Metric or None
        The score; see `ValidationMonitor` for the default.
    patience : int
        How many rounds without progress end the run.
    backend : Backend
        Where the rows are kept.
    ignores_tiny_progress : bool
        Whether to stop on progress that is too small for so few rows to show. Where classes are
        easily told apart, the log loss of a few rows would otherwise fall for ever.
    extends_patience : bool
        Whether the patience grows with the run, for a score that moves in rare jumps as accuracy
        does.

    Attributes
    ----------
    curve : list of float
        The score after each round, with the sign that people expect.
    best_n_rounds : int
        The number of rounds that had the best score.
    """

    def __init__(
        self,
        runs: Sequence[tuple[BoostingLoop, Dataset]],
        metric: Metric | None,
        patience: int,
        backend: Backend,
        *,
        ignores_tiny_progress: bool,
        extends_patience: bool,
    ) -> None:
        self._monitors = [
            ValidationMonitor(loop.model, rows, metric, patience, backend) for loop, rows in runs
        ]
        self.metric, self._patience = self._monitors[0].metric, patience
        self._extends_patience = extends_patience and not self.metric.is_smooth
        n_rows = sum(rows.n_rows for _, rows in runs)
        has_floor = ignores_tiny_progress and n_rows and runs[0][1].classes is not None
        self._least_share = SHARE_OF_A_ROW / n_rows if has_floor else 0.0
        self._bests: list[float] = []  # The least loss up to each round.
        self._first: float | None = None
        self._has_moved = self.metric.is_smooth
        n_earlier_rounds = runs[0][0].n_rounds  # Of a warm start. Only the last one is scored.
        self.curve, self.best_n_rounds = [math.nan] * max(0, n_earlier_rounds - 1), 0
        if n_earlier_rounds:
            self.observe([loop.model.terms for loop, _ in runs])

    def observe(self, added: Sequence[list[WeightedMember]]) -> None:
        """Score a round, given the terms that it added to each run."""
        scores = [m.observe(terms) for m, terms in zip(self._monitors, added, strict=True)]
        losses = [score.loss for score in scores if not math.isnan(score.loss)]
        loss = sum(losses) / len(losses) if losses else math.nan
        self.curve.append(-loss if self.metric.greater_is_better else loss)
        if not self._has_moved:
            self._first = loss if self._first is None else self._first
            if losses and loss != self._first:
                self._has_moved = True
                self._bests = [] if math.isnan(self._first) else [self._first]
            else:
                loss = sum(score.likelihood() for score in scores)
        best = self._bests[-1] if self._bests else math.inf
        if not self._bests or loss < best - LEAST_PROGRESS * min(abs(best), self._bests[0] - best):
            best, self.best_n_rounds = loss, len(self.curve)
        self._bests.append(best)

    @property
    def should_stop(self) -> bool:
        """The stopping rule: `patience` rounds have brought no progress, or hardly any."""
        bests = self._bests
        patience = max(self._patience, self._extends_patience * self.best_n_rounds // 2)
        if len(bests) <= patience:
            return False
        recent, whole = bests[-1 - patience] - bests[-1], bests[0] - bests[-1]
        is_slow = recent < self._least_share * whole
        return is_slow or len(self.curve) - self.best_n_rounds >= patience


def run_rounds(
    loop: BoostingLoop,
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
                stopping.observe([added])
                if stopping.should_stop:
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


class RoundScore(NamedTuple):
    """A round's loss on held-out rows; NaN if the metric cannot score them.

    Attributes
    ----------
    likelihood
        Computes the log loss or squared error, for as long as the metric does not move.
    """

    loss: float
    likelihood: Callable[[], float]


class ValidationMonitor:
    """Scores a growing model on rows that it is not trained on.

    Without a metric, it takes the scheme's or else the loss that is being fitted.
    """

    def __init__(
        self,
        model: BoostedModel,
        rows: Dataset,
        metric: Metric | None,
        patience: int,
        backend: Backend,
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
        self._stages = None if combiner is None else StagedCombiner(model, combiner, rows.table)
        self._scored_round = -1
        self._last: RoundScore | None = None
        self._n_observed = 0

    def observe(self, added: list[WeightedMember]) -> RoundScore:
        """Score the round that added these terms. A run that has ended adds none."""
        is_due = self._advance(added)
        if self._last is None or is_due:
            y, weight, scores = self._rows.y, self._rows.weight, self._scores
            if self._stages is not None and self._model.terms:
                outputs = self._stages.combine()
            else:
                outputs = scores if self._reads_scores else self._model.link(scores)
            likelihood = partial(self._likelihood, y, outputs, weight)
            self._last = RoundScore(self.metric(y, outputs, weight), likelihood)
        return self._last

    def _advance(self, added: list[WeightedMember]) -> bool:
        """Add the terms to the scores, and return whether this round is to be scored."""
        model, n_observed = self._model, self._n_observed
        self._n_observed += 1
        if self._stages is not None:  # A combiner goes through all members, so it skips rounds.
            self._stages.add(added)
            interval = max(1, min(n_observed // 20, self._patience // 4))
            return bool(added) and not n_observed % interval
        if added:
            model.add(self._scores, self._rows.table, model.changes(added, self._scored_round))
            self._scored_round = added[-1].round
        return bool(added)


def _fitted_loss(model: BoostedModel, y: Array, scores: Array, weight: Array | None) -> float:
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

    def of_outputs(*arrays: Any) -> float:
        parts = zip(*(part for part in backend.all_gather(arrays) if len(part[0])), strict=True)
        joined: list[Any] = [None if a[0] is None else np.concatenate(a) for a in parts]
        return metric.measure(*joined)

    if not backend.is_distributed:
        return metric
    return replace(metric, measure=of_totals if metric.is_mean else of_outputs)
