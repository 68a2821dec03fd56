"""Linear models of a column's n-grams, and their scores on rows that they did not learn from."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
from scipy import sparse

from ensemble_core.kit import Array, InputError, kernel, pointer, seconds_left, storable
from ensemble_plugins.learners.base import MIN_ROWS_PER_MEAN
from ensemble_plugins.learners.ngrams import N_BUCKETS

MAX_COEFFICIENTS = 2**19  # The rarest n-grams are dropped to stay within this.
PENALTIES = (8.0, 2.5, 0.8, 0.25, 0.08)  # Relative to the squared length of a row.
N_PASSES = 4  # For each penalty, which starts from the solution for the one before.
ENOUGH_ROWS = 2_000  # The penalty is chosen on as many folds as hold out so many rows.
INTERCEPT = 0.5  # The value of the constant column.


class LinearTargets(NamedTuple):
    """What the linear models learn.

    Attributes
    ----------
    targets : ndarray of shape (n_rows, n_outputs)
        Standardised numbers or, if `are_signs`, -1 and 1.
    weight : ndarray of shape (n_rows,)
        The weight of each row, with a mean of 1.
    folds : ndarray of shape (n_rows,)
        The fold in which each row is held out.
    """

    targets: Array
    are_signs: bool
    weight: Array
    folds: Array


@storable(name="ngram_model")
@dataclass(frozen=True, eq=False)
class NgramModel:
    """A linear model of TF-IDF weights. It holds hashes of common n-grams, and no text.

    Attributes
    ----------
    buckets : ndarray of shape (n_ngrams,)
        The sorted hashes of the n-grams.
    rarities : ndarray of shape (n_ngrams,)
        The inverse document frequency of each.
    coefficients : ndarray of shape (n_ngrams + 1, n_outputs)
        A row for each, and last for the constant column.
    """

    buckets: Array
    rarities: Array
    coefficients: Array

    @classmethod
    def fit(
        cls, counts: Any, frequencies: Array, problem: LinearTargets, rng: np.random.Generator
    ) -> tuple[Self, Array]:
        """Return the mean of the folds' models, and each row's scores from the fold that lacks it.

        `frequencies` has the number of distinct texts in each bucket, or 0 for one to leave out.
        """
        n_outputs = problem.targets.shape[1]
        # An n-gram of only a few texts would reveal them.
        buckets = np.flatnonzero(frequencies >= MIN_ROWS_PER_MEAN).astype(np.int32)
        commonest = np.argsort(-frequencies[buckets], kind="stable")
        buckets = np.sort(buckets[commonest[: MAX_COEFFICIENTS // n_outputs]])
        rarities = 1 + np.log((1 + counts.shape[0]) / (1 + frequencies[buckets]))
        coefficients = np.zeros((len(buckets) + 1, n_outputs), np.float32)
        model = cls(buckets, rarities.astype(np.float16), coefficients)
        return model, _cross_fit(model.features(counts), problem, coefficients, rng)

    @cached_property
    def _column_of_bucket(self) -> Array:
        if len(self.rarities) != len(self.buckets):  # Kernels check no bounds.
            raise InputError("The arrays of a model of text are inconsistent.")
        columns = np.zeros(N_BUCKETS, np.int32)
        columns[self.buckets] = np.arange(1, len(self.buckets) + 1)
        return columns

    def features(self, counts: Any) -> Any:
        """Return rows of unit length, followed by the constant column."""
        n_rows = counts.shape[0]
        values = np.empty(counts.nnz + n_rows, np.float32)
        columns, ends = np.empty(len(values), np.int32), np.zeros(n_rows + 1, np.int64)
        rarities = self.rarities.astype(np.float32)
        given = counts.data, counts.indices.astype(np.int32, copy=False), counts.indptr.astype(int)
        _weigh(*given, self._column_of_bucket, rarities, values, columns, ends)
        arrays = values[: ends[-1]], columns[: ends[-1]], ends.astype(counts.indptr.dtype)
        return sparse.csr_array(arrays, (n_rows, len(rarities) + 1))

    def scores(self, counts: Any) -> Array:
        """Return (n_rows, n_outputs)."""
        return np.asarray(self.features(counts) @ self.coefficients, np.float64)


def _cross_fit(
    features: Any, problem: LinearTargets, mean: Array, rng: np.random.Generator
) -> Array:
    """Fill in the `mean` of the folds' coefficients, and return the held-out scores."""
    folds = [np.flatnonzero(problem.folds == fold) for fold in np.unique(problem.folds)]
    scores = np.zeros(problem.targets.shape)
    if len(folds) < 2:
        return scores
    n_choosing = 1 + np.cumsum([len(held) for held in folds]).searchsorted(ENOUGH_ROWS)
    solvers = [_Solver(features, problem, held, rng) for held in folds[:n_choosing]]
    rows, best, n_steps = np.concatenate(folds[:n_choosing]), -np.inf, 0
    for penalty in PENALTIES:
        found = np.concatenate([solver.solve(penalty) for solver in solvers])
        if (fit := _correlation(found, problem.targets[rows], problem.weight[rows])) <= best:
            break
        best, n_steps, scores[rows] = fit, n_steps + 1, found
        mean[:] = sum(solver.coefficients for solver in solvers)
        if seconds_left() <= 0:
            break
    for held in folds[n_choosing:]:
        solver = _Solver(features, problem, held, rng)
        for penalty in PENALTIES[:n_steps]:
            scores[held] = solver.solve(penalty)
        mean += solver.coefficients
    mean /= len(folds)
    return scores


def _correlation(scores: Array, targets: Array, weight: Array) -> float:
    """Return how well scores follow the targets. Their scale is left to the next learner."""
    scores, targets = (a - np.average(a, axis=0, weights=weight) for a in (scores, targets))
    spread = np.sqrt(weight @ scores**2) + 1e-12
    return float((weight @ (scores * targets) / spread).sum())


class _Solver:
    """Ridge regression or, for signs, a support vector machine with the squared hinge loss."""

    def __init__(
        self, features: Any, problem: LinearTargets, held: Array, rng: np.random.Generator
    ) -> None:
        self._features, self._problem, self._rng = features, problem, rng
        self._held = features[held]
        weight = problem.weight.astype(np.float32)
        weight[held] = 0
        self._rows = np.flatnonzero(weight)
        self._freedom = _freedom(features, problem, weight)
        self._lengths = features.power(2) @ self._freedom
        mean_lengths = weight @ self._lengths / weight.sum()
        self._freedom /= mean_lengths
        self._lengths /= mean_lengths
        self._duals = np.zeros_like(self._lengths)
        self.coefficients = np.zeros_like(self._freedom)

    def solve(self, penalty: float) -> Array:
        """Go on from the last solution, and return the scores of the held-out rows."""
        features, problem = self._features, self._problem
        _descend(
            features.data,
            features.indices.astype(np.int32, copy=False),
            features.indptr.astype(np.int64),
            np.concatenate([self._rng.permutation(self._rows) for _ in range(N_PASSES)]),
            np.ascontiguousarray(problem.targets, np.float32),
            problem.are_signs,
            penalty / problem.weight,
            self._lengths,
            self._freedom,
            self._duals,
            self.coefficients,
        )
        return np.asarray(self._held @ self.coefficients)


def _freedom(features: Any, problem: LinearTargets, weight: Array) -> Array:
    """Return the inverse of each coefficient's penalty, up to a factor.

    For classes, it grows with naive Bayes's log ratio, as in Wang and Manning (2012).
    """
    if not problem.are_signs:
        return np.ones((features.shape[1], problem.targets.shape[1]), np.float32)
    arrays = np.ones_like(features.data), features.indices, features.indptr
    present = sparse.csr_array(arrays, features.shape).T
    is_inside = (problem.targets > 0) * weight[:, None]
    inside, total = present @ is_inside, (present @ weight)[:, None]
    share = (inside.sum(axis=0) + 1) / (total.sum() + 2)
    outside = np.maximum(total - inside, 0)
    ratios = np.abs(np.log((inside / share + 2) / (outside / (1 - share) + 2)))
    ratios[-1] = typical = ratios.mean(axis=0) + 1e-3
    return np.ascontiguousarray(ratios + 0.1 * typical, np.float32)


@kernel
def _weigh(
    counts: Array,
    buckets: Array,
    ends: Array,
    column_of_bucket: Array,
    rarities: Array,
    values: Array,
    columns: Array,
    new_ends: Array,
) -> None:
    end = 0
    for row in range(1, len(ends)):
        first, total = end, 0.0
        for entry in range(ends[row - 1], ends[row]):
            column = column_of_bucket[buckets[entry]] - 1
            if column >= 0:
                damped = 1.0 if counts[entry] == 1 else 1 + np.log(counts[entry])
                values[end], columns[end] = damped * rarities[column], column
                total += values[end] * values[end]
                end += 1
        factor = 1 / np.sqrt(total + 1e-12)
        for entry in range(first, end):
            values[entry] *= factor
        values[end], columns[end] = INTERCEPT, len(rarities)
        new_ends[row] = end = end + 1


@kernel
def _descend(
    values: Array,
    columns: Array,
    ends: Array,
    order: Array,
    targets: Array,
    are_signs: bool,
    penalties: Array,
    lengths: Array,
    freedom: Array,
    duals: Array,
    coefficients: Array,
) -> None:
    """Dual coordinate descent (Hsieh et al., 2008), for all outputs at once."""
    width, weights, scales = targets.shape[1], pointer(coefficients, 0), pointer(freedom, 0)
    for row in order:
        for output in range(width):
            score = np.float32(0)
            for entry in range(ends[row], ends[row + 1]):
                score += values[entry] * weights[columns[entry] * width + output]
            target, dual, penalty = targets[row, output], duals[row, output], penalties[row]
            new = dual + (target - score - penalty * dual) / (lengths[row, output] + penalty)
            duals[row, output] = 0 if are_signs and new * target < 0 else new
            step = duals[row, output] - dual
            if step != 0:
                for entry in range(ends[row], ends[row + 1]):
                    cell = columns[entry] * width + output
                    weights[cell] += step * values[entry] * scales[cell]
