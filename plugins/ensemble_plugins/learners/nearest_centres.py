"""Nearest centres: a substitute for nearest neighbours that stores no training row."""

from dataclasses import replace

import numpy as np
from scipy import sparse
from scipy.special import expit, log_expit

from ensemble_core.kit import Array, Classifier, Count, Dataset, deferred, kernel, shares, take
from ensemble_plugins.learners.base import (
    MATRIX_LEARNER_ATTRIBUTES,
    MIN_ROWS_PER_MEAN,
    MatrixLearner,
    relative_weights,
)
from ensemble_plugins.learners.knn import NeighbourSearch, sum_by_class
from ensemble_plugins.learners.matrices import Matrix, dense, map_blocks, stored_values, with_values
from ensemble_plugins.learners.preprocessing.standardiser import Standardiser

optimize = deferred("scipy.optimize")

N_CANDIDATES = 12  # A row looks for the rest of its cluster among this many neighbours.
# Centres are rounded to this many standard deviations. Otherwise the mean of near copies of a row
# would reveal the row, and so would the difference between two folds' centres.
GRID = 1 / 8
CALIBRATION_ROWS = 1_000
PRIOR_POWER = 8.0


class NearestCentres(Classifier, MatrixLearner):
    __doc__ = f"""A vote of the nearest centres, each the mean of a few nearby rows of one class.

    A centre averages five or more distinct rows, and no row belongs to two centres. A centre's
    vote falls with a power of its distance.

    Parameters
    ----------
    n_neighbors : int, default=10
        The number of centres that vote.

    Attributes
    ----------
    centres_ : ndarray or sparse array of shape (n_centres, n_coordinates)
        The centres, in standardised coordinates.
    centre_classes_, centre_weights_ : ndarray of shape (n_centres,)
        Each centre's class code, and the total weight of its rows.
    power_ : float
        The power of the distance.
    priors_ : ndarray of shape (n_classes,)
        Each class's share of the training weight.
    prior_share_ : float
        The share of each prediction that comes from `priors_` instead of the vote.
    standardiser_ : Standardiser
        The preprocessing.
    {MATRIX_LEARNER_ATTRIBUTES}

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from ensemble_core import build
    >>> X, y = load_iris(return_X_y=True)
    >>> model = build("nearest_centres")
    >>> model.fit(X, y).predict(X[::50])
    array([0, 1, 2])
    """

    def __init__(self, n_neighbors: Count = 10) -> None:
        self.n_neighbors = n_neighbors

    def learn_matrix(self, data: Dataset) -> None:
        # Groups are dropped, so that copies of a row in five groups count as one row.
        self.standardiser_, data = Standardiser.from_data(replace(data, groups=None, timeline=None))
        points, weight = self.standardiser_.points_of(data), data.counts
        self.priors_ = np.bincount(data.y, weight) / weight.sum()
        clusters = np.full(data.n_rows, -1)
        for code in np.flatnonzero(np.bincount(data.y) >= MIN_ROWS_PER_MEAN):
            rows = np.flatnonzero(data.y == code)
            clusters[rows] = clusters.max() + 1 + _cluster(points[rows])
        rows = np.flatnonzero(clusters >= 0)
        clusters = clusters[rows]
        sizes = np.bincount(clusters)
        # The mean ignores the weights. A weighted mean could be almost equal to one heavy row.
        means = sparse.csr_array((1 / sizes[clusters], (clusters, rows)), (len(sizes), data.n_rows))
        centres = means @ points
        rounded = np.round(stored_values(centres) / GRID) * GRID
        self.centres_ = with_values(centres, rounded.astype(np.float32))
        self.centre_classes_ = data.y[rows[np.unique(clusters, return_index=True)[1]]]
        self.centre_weights_ = np.bincount(clusters, weight[rows])
        self.power_, self.prior_share_ = PRIOR_POWER, 0.5
        if len(sizes) > 1:
            rows, clusters = rows[:CALIBRATION_ROWS], clusters[:CALIBRATION_ROWS]
            self._calibrate(data.take(rows), points[rows], clusters)

    def _calibrate(self, data: Dataset, points: Matrix, clusters: Array) -> None:
        """Fit `power_` and `prior_share_`. Each row is predicted without its cluster's centre."""
        nearest, distances = NeighbourSearch(self.centres_).nearest(points, self.n_neighbors + 1)
        others = np.argsort(nearest == clusters[:, None], axis=1, kind="stable")[:, :-1]
        nearest = np.take_along_axis(nearest, others, axis=1)
        distances = np.take_along_axis(distances, others, axis=1)
        weight, true_class = relative_weights(data), (np.arange(data.n_rows), data.y)

        def loss(logs: Array) -> float:
            proba = self._vote(nearest, distances, PRIOR_POWER * np.exp(logs[0]), expit(logs[1]))
            # The second term acts like one more row that the vote got wrong.
            prior = logs[0] ** 2 / 2 - log_expit(logs[1])
            return float(prior - weight @ np.log(proba[true_class] + 1e-300))

        best = optimize.minimize(loss, [0, -2], bounds=[(-3, 3), (-9, 9)], tol=1e-5).x.round(2)
        self.power_, self.prior_share_ = PRIOR_POWER * float(np.exp(best[0])), float(expit(best[1]))

    def prepare_prediction(self) -> None:
        self.standardiser_.check_width(self.centres_)
        self._search = NeighbourSearch(self.centres_)

    def cells_per_row(self) -> int:
        return self._search.cells_per_query + self.standardiser_.cells_per_point

    def predict_matrix(self, matrix: Matrix) -> Array:
        if not len(self.centre_classes_):
            return np.outer(np.ones_like(dense(matrix[:, :1]))[:, 0], self.priors_)
        found = self._search.nearest(self.standardiser_.points(matrix), self.n_neighbors)
        return self._vote(*found, self.power_, self.prior_share_)

    def _vote(self, nearest: Array, distances: Array, power: float, prior_share: float) -> Array:
        distances = distances + GRID
        nearness = distances.min(axis=1, keepdims=True) / distances
        votes = take(self.centre_weights_, nearest) * nearness**power
        totals = sum_by_class(take(self.centre_classes_, nearest), votes, len(self.priors_))
        proba: Array = shares(totals) * (1 - prior_share) + prior_share * self.priors_
        return proba


def _cluster(points: Matrix) -> Array:
    """Return a cluster number for each point. A cluster has `MIN_ROWS_PER_MEAN` points or more."""
    clusters, n_clusters = np.full(points.shape[0], -1), 0
    while len(free := np.flatnonzero(clusters < 0)) >= MIN_ROWS_PER_MEAN:
        nearest = _nearest(points[free], points[free], N_CANDIDATES)
        offsets = points[free] - points[free[nearest[:, MIN_ROWS_PER_MEAN - 1]]]
        # The most isolated points go first. Otherwise their few neighbours would be taken.
        order = np.argsort(-(offsets * offsets).sum(axis=1), kind="stable")
        assigned = np.full(len(free), -1)
        n_clusters = _form_clusters(nearest, order, assigned, n_clusters)
        clusters[free] = assigned
    if len(free):
        taken = np.flatnonzero(clusters >= 0)
        clusters[free] = clusters[taken[_nearest(points[taken], points[free], 1)[:, 0]]]
    return clusters


def _nearest(points: Matrix, queries: Matrix, count: int) -> Array:
    search = NeighbourSearch(points)
    nearest = np.empty((queries.shape[0], min(count, points.shape[0])), int)
    return map_blocks(
        lambda block: search.nearest(block, count)[0], queries, nearest, search.cells_per_query
    )


@kernel
def _form_clusters(nearest: Array, order: Array, clusters: Array, n_clusters: int) -> int:
    """Let each free point in turn form a cluster of its nearest free points, if it has enough."""
    for row in order:
        n_free = 0
        for other in nearest[row]:
            n_free += clusters[other] < 0
        if clusters[row] >= 0 or n_free < MIN_ROWS_PER_MEAN:
            continue
        n_taken = 0
        for other in nearest[row]:
            if clusters[other] < 0 and n_taken < MIN_ROWS_PER_MEAN:
                clusters[other], n_taken = n_clusters, n_taken + 1
        n_clusters += 1
    return n_clusters
