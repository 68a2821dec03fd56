"""Nearest neighbours, by exact search."""

from typing import Literal

import numpy as np

from ensemble_core.kit import Array, Classifier, Count, Dataset, InputError, Regressor, kernel
from ensemble_plugins.learners.base import MatrixLearner, weights_of
from ensemble_plugins.learners.encoding import Encoder
from ensemble_plugins.learners.space import Space, merge_repeats

ROUNDING = 1e-5  # Bounds the error of a float32 dot product, relative to the squared norms.
STRIDE = 64  # Points are screened this many at a time, in a loop without branches.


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
        encoder, data = Encoder.of(data.table), merge_repeats(data)
        self.space_ = Space.of(encoder, data.table.matrix)
        # Sorted rows would draw ever nearer to a query, and each would displace the last.
        order = np.random.default_rng(0).permutation(data.n_rows)
        self.points_ = self.space_.points(data.table.matrix)[order]
        self.norms_ = np.einsum("ij,ij->i", self.points_, self.points_)
        self.targets_, self.row_weights_ = data.y[order], weights_of(data)[order]

    def cells_per_row(self) -> int:
        return len(self.points_) // 2 + int(self.points_.shape[1])

    def _votes(self, matrix: Array) -> tuple[Array, Array]:
        """Return the neighbours' targets and shares of the vote, each (n_rows, n_neighbors)."""
        queries, points = self.space_.points(matrix), self.points_
        if points.shape != (len(self.norms_), queries.shape[1]) or self.n_neighbors < 1:
            raise InputError("The arrays of a knn model are inconsistent.")
        shape = len(queries), min(self.n_neighbors, len(points))
        nearest, distances = np.zeros(shape, np.intp), np.full(shape, np.inf, np.float32)
        _find_nearest(queries, points, self.norms_, queries @ points.T, nearest, distances)
        votes = self.row_weights_[nearest]
        if self.weights == "distance":
            votes = votes / np.maximum(np.sqrt(distances), 1e-12)
        return self.targets_[nearest], votes / votes.sum(axis=1, keepdims=True)


class NeighboursClassifier(Classifier, _Neighbours):
    """The vote of the nearest training rows."""

    def predict_matrix(self, matrix: Array) -> Array:
        codes, shares = self._votes(matrix)
        proba = np.zeros((len(matrix), np.count_nonzero(self.present_)))
        np.add.at(proba, (np.arange(len(matrix))[:, None], codes), shares)
        return np.asarray(proba.clip(max=1))  # The shares can add up to a hair more.


class NeighboursRegressor(Regressor, _Neighbours):
    """The mean target of the nearest training rows."""

    def predict_matrix(self, matrix: Array) -> Array:
        targets, shares = self._votes(matrix)
        return np.asarray((targets * shares).sum(axis=1, keepdims=True))


@kernel
def _find_nearest(
    queries: Array, points: Array, norms: Array, dots: Array, nearest: Array, distances: Array
) -> None:
    """Keep the least squared distances, ascending.

    The dot products only rule points out. Distances are then taken directly, so the result does
    not depend on how the matrix product was rounded.
    """
    last, shrink = nearest.shape[1] - 1, np.float32(1 - ROUNDING)
    for row in range(len(queries)):
        query, best = queries[row], distances[row]
        norm = np.float32(0)
        for value in query:
            norm += value * value * shrink
        for start in range(0, len(points), STRIDE):
            some_norms, some_dots = norms[start : start + STRIDE], dots[row, start : start + STRIDE]
            limit, has_candidate = best[last] - norm, False
            for i in range(len(some_norms)):
                has_candidate |= some_norms[i] * shrink - some_dots[i] - some_dots[i] < limit
            for i in range(len(some_norms) if has_candidate else 0):
                if some_norms[i] * shrink - some_dots[i] - some_dots[i] >= best[last] - norm:
                    continue
                total = 0.0
                for column in range(len(query)):
                    total += (query[column] - points[start + i, column]) ** 2
                distance, place = np.float32(total), last
                if distance < best[last]:
                    while place > 0 and best[place - 1] > distance:
                        best[place], nearest[row, place] = best[place - 1], nearest[row, place - 1]
                        place -= 1
                    best[place], nearest[row, place] = distance, start + i
