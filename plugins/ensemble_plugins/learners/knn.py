"""Nearest neighbours, by exact search."""

from functools import cache
from typing import Any, Literal

import numpy as np
from scipy import sparse
from threadpoolctl import ThreadpoolController

from ensemble_core.kit import Array, Classifier, Count, Dataset, InputError, Regressor, deferred
from ensemble_plugins.learners.base import MATRIX_LEARNER_ATTRIBUTES, MatrixLearner, weights_of
from ensemble_plugins.learners.matrices import Matrix, hstack
from ensemble_plugins.learners.preprocessing import Standardiser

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
        self.targets_, self.row_weights_ = data.y, weights_of(data)

    def prepare_prediction(self) -> None:
        self.standardiser_.check_width(self.points_)
        self._search = NeighbourSearch(self.points_)

    def cells_per_row(self) -> int:
        return self._search.cells_per_query + self.standardiser_.cells_per_point

    def _neighbours(self, matrix: Matrix) -> tuple[Array, Array]:
        """Return the neighbours' targets and shares of the vote, each (n_rows, n_neighbors)."""
        queries = self.standardiser_.points(matrix)
        nearest, distances = self._search.nearest(queries, self.n_neighbors)
        votes = self.row_weights_[nearest]
        if self.weights == "distance":
            votes = votes / np.maximum(distances, 1e-12)
        return self.targets_[nearest], votes / votes.sum(axis=1, keepdims=True)


class KNNClassifier(Classifier, _KNN):
    __doc__ = _KNN.__doc__

    def predict_matrix(self, matrix: Matrix) -> Array:
        codes, shares = self._neighbours(matrix)
        proba = np.zeros((len(codes), np.count_nonzero(self.present_)))
        np.add.at(proba, (np.arange(len(codes))[:, None], codes), shares)
        return np.asarray(proba.clip(max=1))  # Rounding can take the sum slightly above 1.


class KNNRegressor(Regressor, _KNN):
    __doc__ = _KNN.__doc__

    def predict_matrix(self, matrix: Matrix) -> Array:
        targets, shares = self._neighbours(matrix)
        return np.asarray((targets * shares).sum(axis=1, keepdims=True))


class NeighbourSearch:
    """Exact search: SciPy's k-d tree in few dimensions, and otherwise scikit-learn's brute force.

    Brute force would break ties by rounding errors, which depend on the other rows in the batch.
    So each point gets a tiny extra coordinate, which makes the earlier of two points the nearer.
    """

    def __init__(self, points: Matrix) -> None:
        self._points, (n_points, width) = points, points.shape
        self.cells_per_query = min(n_points, 2_048) // 2  # For choosing the size of a block.
        self._tree = self._brute = None
        if n_points >> width >= MIN_POINTS_PER_ORTHANT:
            self._tree = spatial.KDTree(points, 32, compact_nodes=False, balanced_tree=False)
        elif n_points:
            extended = _with_column(points, np.sqrt(TIE_BREAK * np.arange(n_points)))
            self._brute = neighbors.NearestNeighbors(algorithm="brute", metric="euclidean")
            self._brute.fit(extended)

    def __reduce__(self) -> tuple[Any, ...]:
        return NeighbourSearch, (self._points,)

    def nearest(self, queries: Matrix, n_neighbors: int) -> tuple[Array, Array]:
        """Return the positions of each query's nearest points, and their distances."""
        shape = queries.shape[0], min(n_neighbors, self._points.shape[0])
        if queries.shape[1] != self._points.shape[1] or shape[1] < 1:
            raise InputError("The arrays of a knn model are inconsistent.")
        if self._tree is not None:
            distances, nearest = self._tree.query(queries, shape[1])
            return nearest.reshape(shape), distances.reshape(shape)
        assert self._brute is not None
        with _openmp_pools().limit(limits=1):  # Blocks of queries already run on our threads.
            distances, nearest = self._brute.kneighbors(
                _with_column(queries, np.zeros(shape[0])), shape[1]
            )
        squares = distances**2 - TIE_BREAK * nearest
        return nearest, np.sqrt(np.where(squares < SAME_POINT, 0, squares))


def _with_column(points: Matrix, column: Array) -> Matrix:
    # In float32, scikit-learn would round the tie break out of the distances of sparse points.
    return hstack([points, column[:, None]], np.float64 if sparse.issparse(points) else np.float32)


@cache
def _openmp_pools() -> Any:
    return ThreadpoolController().select(user_api="openmp")
