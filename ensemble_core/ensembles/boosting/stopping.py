"""Early stopping: scoring each round on validation rows, and going back to the best."""

import math
from dataclasses import replace

import numpy as np

from ensemble_core.data.dataset import Dataset
from ensemble_core.ensembles.boosting.additive import Additive, Term
from ensemble_core.ensembles.boosting.joining import Stages
from ensemble_core.runtime.metrics import Metric

LEAST_PROGRESS = 1e-7  # Relative to the loss, so that the target's units do not matter.


class Progress:
    """Remembers the round with the least loss."""

    def __init__(self, patience: int) -> None:
        self._patience = patience
        self._best_loss, self._n_rounds, self.best_n_rounds = math.inf, 0, 0

    def note(self, loss: float) -> bool:
        """Take the next round's loss, and say whether it is the best so far."""
        self._n_rounds += 1
        if self._n_rounds == 1 or loss < self._best_loss - LEAST_PROGRESS * abs(self._best_loss):
            self._best_loss, self.best_n_rounds = loss, self._n_rounds
        return self.best_n_rounds == self._n_rounds

    @property
    def has_stalled(self) -> bool:
        return self._n_rounds - self.best_n_rounds >= self._patience


class EarlyStopping(Progress):
    """Follows a growing model on rows that it is not trained on."""

    def __init__(self, model: Additive, rows: Dataset, metric: Metric, patience: int) -> None:
        super().__init__(patience)
        self._model, self._rows, self._metric = model, rows, metric
        self._scores = np.tile(model.start, (rows.n_rows, 1))
        self._revises, combiner = model.schemes[0].revises, model.schemes[0].combiner
        self._stages = None if combiner is None else Stages(model, combiner, rows.table)
        self._coefficients: list[float] = []
        self._best_coefficients: list[float] = []

    def observe(self, added: list[Term]) -> float:
        """Score the round that added these terms, and return the metric's value."""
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
        loss = self._metric(rows.y, combined, rows.weight)
        if self.note(loss):
            self._best_coefficients = self._coefficients
        return -loss if self._metric.greater_is_better else loss

    def rewind(self) -> None:
        """Put the model back as it was after its best round."""
        terms = self._model.terms
        terms[:] = [term for term in terms if term.round < self.best_n_rounds]
        for term, coefficient in zip(terms, self._best_coefficients, strict=False):
            term.coefficient = coefficient
