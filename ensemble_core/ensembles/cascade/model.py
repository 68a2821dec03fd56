"""A fitted cascade: its stages, and how far a row gets through them."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from ensemble_core.contracts.links import probabilities
from ensemble_core.data.table import Table
from ensemble_core.ensembles.boosting.model import BoostedModel
from ensemble_core.ensembles.pickling import without_caches
from ensemble_core.graph.table import GraphTable
from ensemble_core.runtime.arrays import Array
from ensemble_core.runtime.storable import storable
from ensemble_core.trees.predicting.early_exit import CascadePredictor, cascade_score
from ensemble_core.trees.tree import CATEGORY, Tree


@storable(name="cascade_stage")
@dataclass(eq=False)
class Stage:
    """A row passes if `sign * score` reaches the threshold.

    The rates are estimates for new rows that reach the stage, or NaN if no rows were held out.
    """

    model: BoostedModel
    threshold: float
    detection_rate: float
    false_positive_rate: float

    def surplus(self, table: Table, sign: float) -> Array:
        """Return by how much each row passes; it is negative if the row fails."""
        return np.asarray(sign * self.model.scores(table)[:, 0] - self.threshold)


@storable(name="cascade_model")
@dataclass(frozen=True, eq=False)
class CascadeModel:
    """A fitted cascade.

    Attributes
    ----------
    stages : list of Stage
        In the order in which a row meets them.
    sign : float
        1 if the class to detect is the second, and -1 if it is the first.
    prior : float
        The share of the second class in training.
    n_columns : int
        The number of columns.
    curve : ndarray or None
        A row of scores above a row of the second class's probabilities.
    """

    stages: list[Stage]
    sign: float
    prior: float
    n_columns: int
    curve: Array | None = None

    combiner = None
    __getstate__ = without_caches

    def predict_row(self, row: Array) -> None:
        return None

    def predict(self, table: Table) -> Array:
        return self._link(self.decision(table))

    def export(self, table: GraphTable) -> Array:
        return self._link(self.export_decision(table))

    def _link(self, decision: Array) -> Array:
        if self.curve is None:
            return probabilities(decision)
        second = np.interp(decision, *self.curve)
        return np.column_stack([1 - second, second])

    def decision(self, table: Table) -> Array:
        """Return a score that is above 0 for the second class."""
        if not self.stages:
            return np.full(table.n_rows, self._prior_score)
        scores = self._progress(table)
        return scores if self.sign > 0 else -scores

    def export_decision(self, table: GraphTable) -> Array:
        """Return what `decision` gives, as a `Tensor`. Every row goes through every stage."""
        if not self.stages:
            return np.full_like(table.column(0), self._prior_score)
        progress = None
        for n_left, stage in enumerate(reversed(self.stages)):
            surplus = self.sign * stage.model.export_scores(table)[:, 0] - stage.threshold
            score = cascade_score(surplus, n_left)
            progress = score if progress is None else np.where(surplus >= 0, progress, score)
        assert progress is not None
        return self.sign * progress

    @property
    def _prior_score(self) -> float:
        return float(np.arctanh(np.clip(2 * self.prior - 1, -0.999, 0.999)))

    @property
    def estimators(self) -> list[Any]:
        return [term.member for stage in self.stages for term in stage.model.counted]

    @property
    def weights(self) -> Array:
        return np.array([term.coefficient for stage in self.stages for term in stage.model.counted])

    def importances(self) -> Array:
        total = np.zeros(self.n_columns)
        for stage in self.stages:
            total += stage.model.importances(stage.model.counted, self.n_columns)
        return total / (total.sum() or 1)

    def _progress(self, table: Table) -> Array:
        """Return how far each row gets; see `cascade_score`."""
        if self._predictor is not None:
            return self._predictor(table.matrix)
        rows, result = np.arange(table.n_rows), np.zeros(table.n_rows)
        for number, stage in enumerate(self.stages, 1):
            surplus = stage.surplus(table, self.sign)
            result[rows] = cascade_score(surplus, len(self.stages) - number)
            if not len(passing := np.flatnonzero(surplus >= 0)):
                break
            rows, table = rows[passing], table.take(passing)
        return result

    @cached_property
    def _predictor(self) -> CascadePredictor | None:
        trees: list[list[Tree]] = []
        for stage in self.stages:
            found = [stage.model.tree_of(term) for term in stage.model.counted]
            of_stage = [pair[0] for pair in found if pair]
            if len(of_stage) < len(found) or any(
                (tree.flags & CATEGORY).any() for tree in of_stage
            ):
                return None
            trees.append([tree.with_values(self.sign * tree.values) for tree in of_stage])
        return CascadePredictor(
            trees, [self.sign * s.model.start[0] - s.threshold for s in self.stages]
        )
