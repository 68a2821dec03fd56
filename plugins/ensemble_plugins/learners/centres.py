"""Nearest centres: a stand-in for nearest neighbours that holds no training row."""

from dataclasses import replace

import numpy as np
from scipy import sparse
from scipy.special import expit, log_expit

from ensemble_core.kit import Array, Classifier, Count, Dataset, deferred, kernel, shares
from ensemble_plugins.learners.base import MIN_ROWS, MatrixLearner, weights_of
from ensemble_plugins.learners.blocks import Matrix, by_blocks, stored, with_stored
from ensemble_plugins.learners.search import TILE, Search
from ensemble_plugins.learners.space import Space

optimize = deferred("scipy.optimize")

N_CANDIDATES = 12  # The neighbours among which a row looks for the others of its group.
# Centres are rounded to this many standard deviations. Otherwise near copies of a row would give
# it away, and so would the difference between two folds' centres.
GRID = 1 / 8
CALIBRATION_ROWS = 1_000
USUAL_POWER = 8.0


class NearestCentres(Classifier, MatrixLearner):
    """A vote of the nearest centres, each the mean of five or more distinct rows of one class.

    No row is in two centres. A centre's vote falls with a power of its distance.

    Args:
        n_neighbors: How many centres have a say.

    Attributes:
        centres_, codes_, centre_weights_: Each centre's point, class and weight of rows.
        power_: The power of the distance.
        doubt_: The share of the vote that goes to the classes' priors instead.
    """

    def __init__(self, n_neighbors: Count = 10) -> None:
        self.n_neighbors = n_neighbors

    def learn_matrix(self, data: Dataset) -> None:
        # Without its group, a row that stands in five groups counts as one.
        self.space_, data = Space.of(replace(data, groups=None, timeline=None))
        points, weight = self.space_.points_of(data), weights_of(data)
        self.priors_ = np.bincount(data.y, weight) / weight.sum()
        owners = np.full(data.n_rows, -1)
        for code in np.flatnonzero(np.bincount(data.y) >= MIN_ROWS):
            rows = np.flatnonzero(data.y == code)
            owners[rows] = owners.max() + 1 + _group(points[rows])
        rows = np.flatnonzero(owners >= 0)
        owners = owners[rows]
        sizes = np.bincount(owners)
        # The rows count alike, since a heavy one would otherwise be its own centre.
        means = sparse.csr_array((1 / sizes[owners], (owners, rows)), (len(sizes), data.n_rows))
        centres = means @ points
        rounded = np.round(stored(centres) / GRID) * GRID
        self.centres_ = with_stored(centres, rounded.astype(np.float32))
        self.codes_ = data.y[rows[np.unique(owners, return_index=True)[1]]]
        self.centre_weights_ = np.bincount(owners, weight[rows])
        self.power_, self.doubt_ = USUAL_POWER, 0.5
        if len(sizes) > 1:
            rows, owners = rows[:CALIBRATION_ROWS], owners[:CALIBRATION_ROWS]
            self._calibrate(data.take(rows), points[rows], owners)

    def _calibrate(self, data: Dataset, points: Matrix, owners: Array) -> None:
        """Fit the power and the doubt to some rows, each without the centre that it is part of."""
        self.get_ready()
        nearest, distances = self._search.nearest(points, self.n_neighbors + 1)
        others = np.argsort(nearest == owners[:, None], axis=1, kind="stable")[:, :-1]
        found = [np.take_along_axis(own, others, axis=1) for own in (nearest, distances)]
        weight, truth = weights_of(data) / weights_of(data).mean(), (np.arange(data.n_rows), data.y)

        def loss(logs: Array) -> float:
            proba = self._vote(found[0], found[1], USUAL_POWER * np.exp(logs[0]), expit(logs[1]))
            prior = logs[0] ** 2 / 2 - log_expit(logs[1])  # As if one more row had surprised.
            return float(prior - weight @ np.log(proba[truth] + 1e-300))

        best = optimize.minimize(loss, [0, -2], bounds=[(-3, 3), (-9, 9)], tol=1e-5).x.round(2)
        self.power_, self.doubt_ = USUAL_POWER * float(np.exp(best[0])), float(expit(best[1]))

    def get_ready(self) -> None:
        self._search = Search(self.space_.checked(self.centres_))

    def cells_per_row(self) -> int:
        return min(len(self.codes_), TILE) // 2 + self.space_.cells_per_point

    def predict_matrix(self, matrix: Matrix) -> Array:
        if not len(self.codes_):
            return np.tile(self.priors_, (matrix.shape[0], 1))
        found = self._search.nearest(self.space_.points(matrix), self.n_neighbors)
        return self._vote(*found, self.power_, self.doubt_)

    def _vote(self, nearest: Array, distances: Array, power: float, doubt: float) -> Array:
        distances = distances.astype(np.float64) + GRID
        nearness = distances.min(axis=1, keepdims=True) / distances
        votes = np.zeros((len(nearest), len(self.priors_)))
        cells = np.arange(len(nearest))[:, None], self.codes_[nearest]
        np.add.at(votes, cells, self.centre_weights_[nearest] * nearness**power)
        return np.asarray(shares(votes) * (1 - doubt) + doubt * self.priors_)


def _group(points: Matrix) -> Array:
    """Number groups of at least `MIN_ROWS` points that lie close together."""
    groups, n_groups = np.full(points.shape[0], -1), 0
    while len(free := np.flatnonzero(groups < 0)) >= MIN_ROWS:
        nearest = _nearest(points[free], points[free], N_CANDIDATES)
        gaps = points[free] - points[free[nearest[:, MIN_ROWS - 1]]]
        # The loneliest choose first, or nothing near them would be left.
        order = np.argsort(-(gaps * gaps).sum(axis=1), kind="stable")
        own = np.full(len(free), -1)
        n_groups = _gather(nearest, order, own, n_groups)
        groups[free] = own
    if len(free):
        taken = np.flatnonzero(groups >= 0)
        groups[free] = groups[taken[_nearest(points[taken], points[free], 1)[:, 0]]]
    return groups


def _nearest(points: Matrix, queries: Matrix, count: int) -> Array:
    search, found = Search(points), np.empty((queries.shape[0], min(count, points.shape[0])), int)
    cells_per_row = min(points.shape[0], TILE) // 2
    return by_blocks(lambda block: search.nearest(block, count)[0], queries, found, cells_per_row)


@kernel
def _gather(nearest: Array, order: Array, groups: Array, n_groups: int) -> int:
    """Let each free point in turn form a group of its nearest free ones, if there are enough."""
    for row in order:
        n_free = 0
        for other in nearest[row]:
            n_free += groups[other] < 0
        if groups[row] >= 0 or n_free < MIN_ROWS:
            continue
        n_taken = 0
        for other in nearest[row]:
            if groups[other] < 0 and n_taken < MIN_ROWS:
                groups[other], n_taken = n_groups, n_taken + 1
        n_groups += 1
    return n_groups
