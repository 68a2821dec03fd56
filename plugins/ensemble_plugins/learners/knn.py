"""Nearest neighbours, by exact search."""

from functools import cache
from typing import Any, Literal

import numpy as np
from scipy import sparse
from threadpoolctl import ThreadpoolController

from ensemble_core.kit import (
    Array,
    Classifier,
    Count,
    Dataset,
    InputError,
    Regressor,
    Tensor,
    deferred,
    smallest,
    take,
)
from ensemble_plugins.learners.base import MATRIX_LEARNER_ATTRIBUTES, MatrixLearner
from ensemble_plugins.learners.matrices import Matrix, ReferencePoints, hstack
from ensemble_plugins.learners.preprocessing.standardiser import Standardiser

neighbors = deferred("sklearn.neighbors")
spatial = deferred("scipy.spatial")

MIN_POINTS_PER_ORTHANT = 128  # With this many, a k-d tree is faster than trying every point.
TIE_BREAK = 1e-12  # Added to a squared distance for each earlier point.
SAME_POINT = 1e-10  # A smaller squared distance is a rounding error.


class _KNN(MatrixLearner):
    __doc__: str | None = f"""The weighted vote or mean of the nearest training rows.

    The fitted model, and so its file, holds the preprocessed training rows.

    Parameters
    ----------
    n_neighbors : int, default=10
        The number of neighbours. Copies of a row count as one, with their weights added up.
    weights : "uniform" or "distance", default="uniform"
        With "distance", a neighbour's weight is also divided by its distance.

    Attributes
    ----------
    points_ : ndarray or sparse array of shape (n_distinct_rows, n_coordinates)
        The distinct training rows, standardised.
    targets_, row_weights_ : ndarray of shape (n_distinct_rows,)
        Their class codes or standardised targets, and their weights.
    standardiser_ : Standardiser
        The preprocessing.
    {MATRIX_LEARNER_ATTRIBUTES}

    References
    ----------
    Cover and Hart (1967), "Nearest neighbor pattern classification".

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from ensemble_core import build
    >>> X, y = load_iris(return_X_y=True)
    >>> model = build(dict(use="knn", n_neighbors=5))
    >>> model.fit(X, y).predict(X[::50])
    array([0, 1, 2])
    """

    def __init__(
        self, n_neighbors: Count = 10, weights: Literal["uniform", "distance"] = "uniform"
    ) -> None:
        self.n_neighbors = n_neighbors
        self.weights = weights

    def learn_matrix(self, data: Dataset) -> None:
        self.standardiser_, data = Standardiser.from_data(data)
        self.points_ = self.standardiser_.points_of(data)
        self.targets_, self.row_weights_ = data.y, data.counts

    def prepare_prediction(self) -> None:
        self.standardiser_.check_width(self.points_)
        self._search = NeighbourSearch(self.points_)

    def cells_per_row(self) -> int:
        return self._search.cells_per_query + self.standardiser_.cells_per_point

    def _neighbours(self, matrix: Matrix) -> tuple[Array, Array]:
        """Return the neighbours' targets and shares of the vote, each (n_rows, n_neighbors)."""
        queries = self.standardiser_.points(matrix)
        nearest, distances = self._search.nearest(queries, self.n_neighbors)
        votes = take(self.row_weights_, nearest)
        if self.weights == "distance":
            votes = votes / np.maximum(distances, 1e-12)
        return take(self.targets_, nearest), votes / votes.sum(axis=1, keepdims=True)


class KNNClassifier(Classifier, _KNN):
    __doc__ = _KNN.__doc__

    def predict_matrix(self, matrix: Matrix) -> Array:
        codes, shares = self._neighbours(matrix)
        proba = sum_by_class(codes, shares, int(self.present_.sum()))
        return proba.clip(max=1)  # Rounding can take the sum slightly above 1.


class KNNRegressor(Regressor, _KNN):
    __doc__ = _KNN.__doc__

    def predict_matrix(self, matrix: Matrix) -> Array:
        targets, shares = self._neighbours(matrix)
        means: Array = (targets * shares).sum(axis=1, keepdims=True)
        return means


def sum_by_class(codes: Array, votes: Array, n_classes: int) -> Array:
    """Add up each row's votes (n_rows, n_neighbors) by the codes of their classes."""
    if isinstance(codes, Tensor):
        totals: Array = np.sum(take(np.eye(n_classes), codes) * votes[..., None], axis=1)
    else:
        totals = np.zeros((len(codes), n_classes))
        np.add.at(totals, (np.arange(len(codes))[:, None], codes), votes)
    return totals


class NeighbourSearch:
    """Exact search: SciPy's k-d tree in few dimensions, and otherwise scikit-learn's brute force.

    Ties would be broken by the shape of the tree, or by rounding errors that depend on the batch.
    So each point gets a tiny extra coordinate, which makes the earlier of two points the nearer.
    """

    def __init__(self, points: Matrix) -> None:
        self._points, (n_points, width) = points, points.shape
        self.cells_per_query = min(n_points, 2_048) // 2  # For choosing the size of a block.
        self._tree = self._brute = None
        extended = self._extended()
        if n_points >> width >= MIN_POINTS_PER_ORTHANT:
            self._tree = spatial.KDTree(extended, 32, compact_nodes=False, balanced_tree=False)
        elif n_points:
            self._brute = neighbors.NearestNeighbors(algorithm="brute", metric="euclidean")
            self._brute.fit(extended)

    def _extended(self) -> Matrix:
        return _with_column(self._points, np.sqrt(TIE_BREAK * np.arange(self._points.shape[0])))

    def __reduce__(self) -> tuple[Any, ...]:
        return NeighbourSearch, (self._points,)

    def nearest(self, queries: Matrix, n_neighbors: int) -> tuple[Array, Array]:
        """Return the positions of each query's nearest points, and their distances."""
        shape = queries.shape[0], min(n_neighbors, self._points.shape[0])
        if queries.shape[1] != self._points.shape[1] or shape[1] < 1:
            raise InputError("The arrays of a knn model are inconsistent.")
        nearest, squares = self._search(queries, shape[1])
        squares = squares - TIE_BREAK * nearest
        return nearest, np.sqrt(np.where(squares < SAME_POINT, 0, squares))

    def _search(self, queries: Matrix, count: int) -> tuple[Array, Array]:
        """Return the positions of the nearest extended points, and their squared distances."""
        if isinstance(queries, Tensor):
            queries = _with_column(queries, np.zeros_like(queries[:, 0]))
            squares = ReferencePoints(self._extended()).squared_distances(queries)
            nearest = smallest(squares, count)
            return nearest, np.take_along_axis(squares, nearest, axis=1)
        queries = _with_column(queries, np.zeros(queries.shape[0]))
        if self._tree is not None:
            distances, nearest = self._tree.query(queries, count)
            return nearest.reshape(-1, count), distances.reshape(-1, count) ** 2
        assert self._brute is not None
        with _openmp_pools().limit(limits=1):  # Blocks of queries already run on our threads.
            distances, nearest = self._brute.kneighbors(queries, count)
        return nearest, distances**2


def _with_column(points: Matrix, column: Array) -> Matrix:
    # In float32, scikit-learn would round the tie break out of the distances of sparse points.
    return hstack([points, column[:, None]], np.float64 if sparse.issparse(points) else np.float32)


@cache
def _openmp_pools() -> Any:
    return ThreadpoolController().select(user_api="openmp")
