"""Nearest neighbours, by exact search."""

from typing import Literal

import numpy as np

from ensemble_core.kit import Array, Classifier, Count, Dataset, Regressor
from ensemble_plugins.learners.base import MatrixLearner, weights_of
from ensemble_plugins.learners.blocks import Matrix
from ensemble_plugins.learners.search import TILE, Search
from ensemble_plugins.learners.space import Space


class _Neighbours(MatrixLearner):
    """The weighted mean or vote of the nearest distinct training rows.

    Args:
        n_neighbors: How many rows have a say. Copies of a row count as one, with their
            weights added up.
        weights: With "distance", a row's say is also divided by its distance.
    """

    def __init__(
        self, n_neighbors: Count = 10, weights: Literal["uniform", "distance"] = "uniform"
    ) -> None:
        self.n_neighbors = n_neighbors
        self.weights = weights

    def learn_matrix(self, data: Dataset) -> None:
        self.space_, data = Space.of(data)
        self.points_ = self.space_.points_of(data)
        self.targets_, self.row_weights_ = data.y, weights_of(data)

    def get_ready(self) -> None:
        self._search = Search(self.space_.checked(self.points_))

    def cells_per_row(self) -> int:
        return min(len(self.targets_), TILE) // 2 + self.space_.cells_per_point

    def _votes(self, matrix: Matrix) -> tuple[Array, Array]:
        """Return the neighbours' targets and shares of the vote, each (n_rows, n_neighbors)."""
        nearest, distances = self._search.nearest(self.space_.points(matrix), self.n_neighbors)
        votes = self.row_weights_[nearest]
        if self.weights == "distance":
            votes = votes / np.maximum(distances, 1e-12)
        return self.targets_[nearest], votes / votes.sum(axis=1, keepdims=True)


class NeighboursClassifier(Classifier, _Neighbours):
    """The vote of the nearest training rows."""

    def predict_matrix(self, matrix: Matrix) -> Array:
        codes, shares = self._votes(matrix)
        proba = np.zeros((len(codes), np.count_nonzero(self.present_)))
        np.add.at(proba, (np.arange(len(codes))[:, None], codes), shares)
        return np.asarray(proba.clip(max=1))  # The shares can add up to a hair more.


class NeighboursRegressor(Regressor, _Neighbours):
    """The mean target of the nearest training rows."""

    def predict_matrix(self, matrix: Matrix) -> Array:
        targets, shares = self._votes(matrix)
        return np.asarray((targets * shares).sum(axis=1, keepdims=True))
