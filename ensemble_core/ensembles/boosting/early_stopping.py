"""Early stopping: scoring each round on held-out rows, and deciding when to stop."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from ensemble_core.contracts.loss import Loss
from ensemble_core.contracts.run import Rows
from ensemble_core.data.backends import Backend
from ensemble_core.data.dataset import Dataset
from ensemble_core.ensembles.boosting.combining import StagedCombiner
from ensemble_core.ensembles.boosting.loop import BoostingLoop
from ensemble_core.ensembles.boosting.model import BoostedModel, WeightedMember
from ensemble_core.runtime.arrays import Array
from ensemble_core.validation.metrics import Metric, metric_for

# A loss must fall by this share to count as better. The share is of the loss or, if that is less,
# of its fall so far, because outliers can add a large constant to it.
LEAST_PROGRESS = 1e-7
# For classes, `patience` rounds must add this share of all progress so far, divided by the number
# of validation rows. Otherwise the log loss of a few easy rows would go on falling for ever.
LEAST_SHARE_TIMES_ROWS = 0.05


@dataclass
class StoppingRule:
    """Decides from the validation losses alone which round is the best, and when to stop.

    Attributes
    ----------
    patience : int
        How many rounds without progress end the run.
    least_share : float
        The share of all progress so far that the last `patience` rounds must add.
    extends_patience : bool
        Whether to wait for half as many rounds as the best one took, if that is longer. This suits
        a score that improves in rare jumps, as accuracy does.
    best_n_rounds : int
        The number of rounds that had the least loss.
    least_losses : list of float
        The least loss up to each round.
    """

    patience: int
    least_share: float
    extends_patience: bool
    best_n_rounds: int = 0
    least_losses: list[float] = field(default_factory=list)

    def add(self, loss: float, n_rounds: int) -> None:
        """Record the loss after a number of rounds."""
        losses = self.least_losses
        least = losses[-1] if losses else math.inf
        if not losses or loss < least - LEAST_PROGRESS * min(abs(least), losses[0] - least):
            least, self.best_n_rounds = loss, n_rounds
        losses.append(least)

    def should_stop(self, n_rounds: int) -> bool:
        """Return whether the last rounds have brought no progress, or hardly any."""
        losses, patience = self.least_losses, self.patience
        if self.extends_patience:
            patience = max(patience, self.best_n_rounds // 2)
        if len(losses) <= patience:
            return False
        recent, whole = losses[-1 - patience] - losses[-1], losses[0] - losses[-1]
        return recent < self.least_share * whole or n_rounds - self.best_n_rounds >= patience


class EarlyStopping:
    """Scores one or more runs after each round, and gives their mean loss to a `StoppingRule`.

    A metric such as recall may not move for many rounds. Until it does, the likelihood decides.

    Parameters
    ----------
    runs : sequence of (BoostingLoop, Dataset)
        Each loop with its validation rows.
    metric : Metric or None
        The score; see `ValidationMonitor` for the default.
    patience : int
        How many rounds without progress end the run.
    backend : Backend
        Where the rows are kept.
    ignores_tiny_progress : bool
        Whether a classifier stops on progress that is too small for so few rows to show.
    extends_patience : bool
        Whether the patience grows with the run, if the metric is not smooth.
    is_corrected : bool
        Whether the validation rows will also correct the scores.

    Attributes
    ----------
    curve : list of float
        The score after each round, with the sign that people expect.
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
        is_corrected: bool,
    ) -> None:
        self._monitors = [
            ValidationMonitor(loop.model, rows, metric, patience, backend, is_corrected)
            for loop, rows in runs
        ]
        self.metric = self._monitors[0].metric
        n_rows, least_share = sum(rows.n_rows for _, rows in runs), 0.0
        if ignores_tiny_progress and n_rows and runs[0][1].classes is not None:
            least_share = LEAST_SHARE_TIMES_ROWS / n_rows
        self.rule = StoppingRule(
            patience, least_share, extends_patience and not self.metric.is_smooth
        )
        self._first_loss: float | None = None
        self._has_moved = self.metric.is_smooth
        n_earlier_rounds = runs[0][0].n_rounds  # Of a warm start. Only the last one is scored.
        self.curve = [math.nan] * max(0, n_earlier_rounds - 1)
        if n_earlier_rounds:
            self.observe([loop.model.terms for loop, _ in runs])

    def observe(self, added: Sequence[list[WeightedMember]]) -> None:
        """Score a round, given the terms that it added to each run."""
        scores = [m.observe(terms) for m, terms in zip(self._monitors, added, strict=True)]
        losses = [score.loss for score in scores if not math.isnan(score.loss)]
        loss = sum(losses) / len(losses) if losses else math.nan
        self.curve.append(-loss if self.metric.greater_is_better else loss)
        if not self._has_moved:
            self._first_loss = first = loss if self._first_loss is None else self._first_loss
            if losses and loss != first:  # From here on, the metric replaces the likelihood.
                self._has_moved = True
                self.rule.least_losses = [] if math.isnan(first) else [first]
            else:
                loss = sum(score.likelihood() for score in scores)
        self.rule.add(loss, len(self.curve))

    @property
    def should_stop(self) -> bool:
        return self.rule.should_stop(len(self.curve))

    @property
    def history(self) -> dict[str, list[float]]:
        """The curve, under its name in `history_`."""
        return {f"validation_{self.metric.name}": self.curve}


class RoundScore(NamedTuple):
    """A round's loss on held-out rows; NaN if the metric cannot score them.

    Attributes
    ----------
    likelihood
        Computes the log loss or the fitted loss, for as long as the metric does not move.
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
        is_corrected: bool = False,
    ) -> None:
        scheme = model.schemes[0]
        spec = scheme.default_metric(rows.n_classes)
        self._own_loss = (
            None if scheme.fitted_loss is None else _own_loss(model, rows, backend, is_corrected)
        )
        if metric is None and spec is None and self._own_loss is not None:
            self.metric = self._own_loss
        else:
            self.metric = on_all_workers(metric or metric_for(spec, rows), backend)
        self._model, self._rows, self._patience, self._backend = model, rows, patience, backend
        self._scores = model.starts(rows.table)
        combiner = scheme.combiner
        self._stages = None if combiner is None else StagedCombiner(model, combiner, rows.table)
        self._scored_round = -1
        self._last: RoundScore | None = None
        self._n_observed = 0

    def observe(self, added: list[WeightedMember]) -> RoundScore:
        """Score the round that added these terms. A run that has ended adds none."""
        is_due = self._advance(added)
        if self._last is None or is_due:
            rows, scores = self._rows, self._scores
            if self._stages is not None and self._model.terms:
                outputs = self._stages.combine()
            else:
                outputs = scores if self.metric is self._own_loss else self._model.link(scores)
            loss = self.metric(rows.y, outputs, rows.weight, rows.groups)
            self._last = RoundScore(loss, partial(self._likelihood, outputs))
        return self._last

    def _likelihood(self, outputs: Array) -> float:
        rows = self._rows
        if rows.classes is None and self._own_loss is not None:
            return self._own_loss(rows.y, self._scores, rows.weight)
        metric = on_all_workers(metric_for(None, rows), self._backend)
        return metric(rows.y, outputs, rows.weight, rows.groups)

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


def _own_loss(model: BoostedModel, held: Dataset, backend: Backend, is_corrected: bool) -> Metric:
    """Return the loss that is being fitted, as a metric of the raw scores on some rows."""
    loss = model.schemes[0].fitted_loss
    assert loss is not None
    value = (type(loss) if is_corrected else Loss).corrected_value
    shards: list[Rows] = []  # One for each scheme. They last, so that a loss can keep its work.

    def measure(y: Array, scores: Array, weight: Array | None) -> float:
        if not shards:
            n_classes, everything = model.schemes[0].n_classes_, slice(0, len(y))
            by_class = ((y == k).astype(np.int8) for k in range(len(model.schemes)))
            for target in by_class if model.is_one_vs_rest else [y]:
                rows = Rows(
                    everything, everything, target, weight, scores, n_classes, {}, held.groups
                )
                shards.append(rows)
        losses = []
        for k, (scheme, rows) in enumerate(zip(model.schemes, shards, strict=True)):
            assert scheme.fitted_loss is not None
            rows.score = scores if scheme.n_scores > 1 else scores[:, k]
            losses.append(value(scheme.fitted_loss, rows, rows.score))
        return float(sum(losses) / len(losses))

    is_mean = loss.scope != "table" and value is Loss.corrected_value
    metric = Metric("loss", measure, is_mean=is_mean, is_smooth=True)
    return on_all_workers(metric, backend)


def on_all_workers(metric: Metric, backend: Backend) -> Metric:
    """Return the metric of all workers' validation rows together."""

    def of_totals(y: Array, outputs: Array, weight: Array | None, groups: Any = None) -> float:
        size = len(y) if weight is None else weight.sum()
        total = metric.score(y, outputs, weight, groups) * size if size else 0.0
        totals, sizes = zip(*backend.all_gather((total, size)), strict=True)
        return float(sum(totals) / sum(sizes))

    def of_outputs(*arrays: Any) -> float:
        parts = zip(*(part for part in backend.all_gather(arrays) if len(part[0])), strict=True)
        joined: list[Any] = [None if a[0] is None else np.concatenate(a) for a in parts]
        return metric.score(*joined)

    if not backend.is_distributed:
        return metric
    return replace(metric, measure=of_totals if metric.is_mean else of_outputs)
