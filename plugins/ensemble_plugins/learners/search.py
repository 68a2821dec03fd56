"""Exact search for the nearest points."""

from typing import Any

import numpy as np
from scipy import sparse

from ensemble_core.kit import Array, InputError, deferred, kernel
from ensemble_plugins.learners.blocks import Matrix, rows_of
from ensemble_plugins.learners.space import Anchors, squared_norms

spatial = deferred("scipy.spatial")

POINTS_PER_ORTHANT = 128  # From here on, a k-d tree is faster than comparing with every point.
TILE = 2_048  # Points whose dot products with a block of queries stay in cache.
ROUNDING = 1e-5  # Bounds the error of a float32 dot product, relative to the squared norms.
STRIDE = 64  # Points are screened this many at a time, in a loop without branches.


class Search:
    """Finds neighbours among float32 points, which should come in a random order."""

    def __init__(self, points: Matrix) -> None:
        self._points, (n_points, width) = points, points.shape
        self._tree, self._tiles = None, {}
        if n_points >> width >= POINTS_PER_ORTHANT:
            self._tree = spatial.KDTree(points, 32, compact_nodes=False, balanced_tree=False)
            return
        step = max(TILE, width // 16)  # A sparse tile has an entry for every column.
        for start in range(0, n_points, step):
            tile = rows_of(points, slice(start, start + step))
            self._tiles[start] = Anchors(tile, np.float32)

    def __reduce__(self) -> tuple[Any, ...]:
        return Search, (self._points,)

    def nearest(self, queries: Matrix, n_neighbours: int) -> tuple[Array, Array]:
        """Return the positions of each query's nearest points, and their distances."""
        if queries.shape[1] != self._points.shape[1] or n_neighbours < 1:
            raise InputError("The arrays of a knn model are inconsistent.")
        shape = queries.shape[0], min(n_neighbours, self._points.shape[0])
        if self._tree is not None:
            distances, nearest = self._tree.query(queries, shape[1])
            return nearest.reshape(shape), distances.reshape(shape)
        nearest, squares = np.zeros(shape, np.intp), np.full(shape, np.inf, np.float32)
        norms, coordinates = squared_norms(queries), (queries, self._points)
        if sparse.issparse(queries):  # Their dot products are rounded the same way every time.
            coordinates = (np.empty((0, 0), np.float32),) * 2
        for start, tile in self._tiles.items():
            dots = tile.dots(queries)
            _keep_nearest(*coordinates, start, norms, tile.norms, dots, nearest, squares)
        return nearest, np.sqrt(squares)


@kernel
def _keep_nearest(
    queries: Array,
    points: Array,
    first: int,
    query_norms: Array,
    norms: Array,
    dots: Array,
    nearest: Array,
    squares: Array,
) -> None:
    """Merge the points from `first` on into each row's least squared distances, ascending.

    The dot products only rule points out. Distances are then taken from the coordinates, if
    there are any, so the result does not depend on how the matrix product was rounded.
    """
    last, shrink = nearest.shape[1] - 1, np.float32(1 - ROUNDING)
    for row in range(len(dots)):
        best, norm = squares[row], query_norms[row] * shrink
        for start in range(0, len(norms), STRIDE):
            some_norms, some_dots = norms[start : start + STRIDE], dots[row, start : start + STRIDE]
            limit, has_candidate = best[last] - norm, False
            for i in range(len(some_norms)):
                has_candidate |= some_norms[i] * shrink - some_dots[i] - some_dots[i] < limit
            for i in range(len(some_norms) if has_candidate else 0):
                if some_norms[i] * shrink - some_dots[i] - some_dots[i] >= best[last] - norm:
                    continue
                point, total = first + start + i, 0.0
                for column in range(queries.shape[1]):
                    total += (queries[row, column] - points[point, column]) ** 2
                if len(queries) == 0:
                    total = max(query_norms[row] + some_norms[i] - 2.0 * some_dots[i], 0.0)
                square, place = np.float32(total), last
                if square < best[last]:
                    while place > 0 and best[place - 1] > square:
                        best[place], nearest[row, place] = best[place - 1], nearest[row, place - 1]
                        place -= 1
                    best[place], nearest[row, place] = square, point
