"""How often each member is right near a row (Woods, Kegelmeyer & Bowyer, 1997)."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from ensemble_core.kit import Array, Table, deferred

neighbors = deferred("sklearn.neighbors")

_MAX_LEVELS = 32  # A column with more categories says little about which rows are near.


@dataclass
class LocalCompetence:
    """Held-out rows as standardised points, and which members were right on each."""

    centre: Array
    scale: Array
    points: Array
    is_right: Array
    weight: Array

    @classmethod
    def learn(cls, table: Table, is_right: Array, weight: Array) -> Self:
        numbers = np.ma.masked_invalid(table.matrix[:, table.schema.n_levels == 0])
        centre, scale = np.ma.filled(numbers.mean(axis=0), 0), np.ma.filled(numbers.std(axis=0), 0)
        scale = np.where(scale > 0, scale, np.inf)
        return cls(centre, scale, _points(table, centre, scale), is_right, weight)

    def at(self, table: Table, n_neighbors: int) -> Array:
        """Return each member's accuracy near each row, (n_rows, n_members)."""
        search = neighbors.NearestNeighbors(
            n_neighbors=min(n_neighbors, len(self.points)), algorithm="brute"
        )
        points = _points(table, self.centre, self.scale)
        near = search.fit(self.points).kneighbors(points, return_distance=False)
        return np.asarray(np.einsum("rn,rnm->rm", self.weight[near], self.is_right[near]))


def _points(table: Table, centre: Array, scale: Array) -> Array:
    matrix, n_levels = table.matrix, table.schema.n_levels
    parts = [np.nan_to_num((matrix[:, n_levels == 0] - centre) / scale, posinf=0, neginf=0)]
    for column in np.flatnonzero((n_levels > 0) & (n_levels <= _MAX_LEVELS)):
        parts.append(matrix[:, [column]] == np.arange(n_levels[column]))
    return np.hstack([*parts, np.zeros((table.n_rows, 1))])  # Never without a column.
