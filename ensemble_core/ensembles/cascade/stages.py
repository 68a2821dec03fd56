"""A fitted cascade: its stages, and how far a row gets through them."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from ensemble_core.data.table import Table
from ensemble_core.ensembles.boosting.additive import Additive
from ensemble_core.runtime.arrays import Array
from ensemble_core.runtime.storable import storable
from ensemble_core.trees.predicting.early_exit import CascadePredictor, cascade_score
from ensemble_core.trees.tree import CATEGORY, Tree


@storable(name="cascade_stage")
@dataclass(eq=False)
class Stage:
    """A row passes if `sign * score` reaches the threshold.

    The rates are those on the validation rows that reached the stage.
    """

    model: Additive
    threshold: float
    detection_rate: float
    false_positive_rate: float


@storable(name="cascade_model")
@dataclass(eq=False)
class Stages:
    """A fitted cascade. `sign` is -1 if the class to detect is the first."""

    stages: list[Stage]
    sign: float

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_sieve"}

    def surplus(self, stage: Stage, table: Table) -> Array:
        """Return by how much each row passes a stage."""
        return np.asarray(self.sign * stage.model.scores(table)[:, 0] - stage.threshold)

    def progress(self, table: Table) -> Array:
        """Return how far each row gets; see `scoring.sieve.progress`."""
        if self._sieve is not None:
            return self._sieve(table.matrix)
        rows, result = np.arange(table.n_rows), np.zeros(table.n_rows)
        for number, stage in enumerate(self.stages, 1):
            surplus = self.surplus(stage, table)
            result[rows] = cascade_score(surplus, len(self.stages) - number)
            if not len(passing := np.flatnonzero(surplus >= 0)):
                break
            rows, table = rows[passing], table.take(passing)
        return result

    @cached_property
    def _sieve(self) -> CascadePredictor | None:
        trees: list[list[Tree]] = []
        for stage in self.stages:
            found = [stage.model.tree_of(term) for term in stage.model.counted]
            own = [pair[0] for pair in found if pair]
            if len(own) < len(found) or any((tree.flags & CATEGORY).any() for tree in own):
                return None
            trees.append([tree.with_values(self.sign * tree.values) for tree in own])
        return CascadePredictor(
            trees, [self.sign * s.model.start[0] - s.threshold for s in self.stages]
        )
