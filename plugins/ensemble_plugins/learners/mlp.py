"""Multi-layer perceptrons: their inputs, and when their training stops."""

from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Annotated, Any, Literal, Self

import numpy as np
from pydantic import Field

from ensemble_core.kit import (
    Array,
    Classifier,
    Count,
    Dataset,
    Fraction,
    InputError,
    NonNegative,
    Positive,
    Regressor,
    Seed,
    ValidationPlan,
    probabilities,
    seconds_left,
    storable,
    take,
)
from ensemble_plugins.learners.base import (
    MATRIX_LEARNER_ATTRIBUTES,
    MIN_ROWS_PER_MEAN,
    MatrixLearner,
    make_rng,
    targets_of,
)
from ensemble_plugins.learners.matrices import Matrix, dense, hstack, matrix_of
from ensemble_plugins.learners.network import EMBEDDING_WIDTH, Network, Recipe, Trainer
from ensemble_plugins.learners.preprocessing.standardiser import (
    MAX_ONE_HOT,
    Standardiser,
    category_vectors,
)

Split = tuple[Array, Array]  # The training rows and the held-out rows.
Width = Annotated[int, Field(ge=1, le=65_536)]

MIN_ROWS_PER_EMBEDDING = 5  # Rarer categories share one embedding, so that none is memorised.
MIN_VALIDATION_ROWS, MAX_VALIDATION_ROWS = 10, 10_000
MIN_MINORITY_ROWS = 4  # Held-out rows outside the commonest class.
N_FOLDS = 4  # Folds are used where a single split would hold out too few rows.
DAMPINGS = (1.0, 0.5, 0.25, 0.1)  # The folds also choose how far to move from the best constant.

MAX_BINS_PER_COLUMN, MAX_BINS = 32, 256  # These and the next are for the piecewise-linear encoding.
MIN_ROWS_PER_BIN = 300
MAX_BINNING_ROWS = 50_000
BIN_HEIGHT = 0.5


class _MLP(MatrixLearner):
    __doc__: str | None = f"""A neural network, trained by Adam.

    The classifier minimises log loss, and the regressor squared error. The fitted network is a
    running average of the parameters, taken at the best epoch.

    Parameters
    ----------
    hidden_layer_sizes : int or sequence of int, default=(128, 128)
        The width of each hidden layer.
    activation : {{"relu", "silu"}}, default="relu"
        What the hidden layers apply. "silu" is smooth, which suits smooth targets.
    dropout : float, default=0.0
        The share of the hidden units that each row of a batch does without.
    scaling_rate : float, default=0.0
        How fast a factor for each input is learned, relative to the weights. Such factors soon
        silence the columns that do not matter.
    alpha : float, default=0.3
        The decoupled weight decay.
    batch_size : int or "auto", default="auto"
        The number of rows in a step. "auto" grows with the table, from 32 to 256.
    learning_rate_init : float, default=0.007
        Adam's first step size. It is halved when progress stalls.
    max_iter : int, default=100
        The maximum number of epochs. An epoch is one pass, but between 8 and 256 batches.
    early_stopping : bool, default=True
        Whether progress is measured on held-out rows. If not, it is measured on training rows.
    validation_fraction : float, default=0.1
        The share of rows to hold out, up to 10,000 rows. If that gives too few rows, progress is
        cross-validated and the network learns from all rows.
    n_iter_no_change : int, default=6
        Stop after this many epochs without progress.
    tol : float, default=0.001
        The relative decrease of the loss that counts as progress.
    random_state : int, RandomState, Generator or None, default=None
        The seed for the first weights, the split and the batches.

    Attributes
    ----------
    network_ : Network
        The embeddings, weights and biases.
    n_iter_ : int
        The number of epochs that ran.
    standardiser_ : Standardiser
        The preprocessing.
    piecewise_linear_ : PiecewiseLinearEncoding
        Extra inputs for the numeric columns, through which the network can learn sharp steps.
    embedding_of_slot_ : dict of int to ndarray
        For each column with more than 32 categories, the row of each category's embedding.
    {MATRIX_LEARNER_ATTRIBUTES}

    References
    ----------
    Kingma and Ba (2014), "Adam: a method for stochastic optimization".

    Gorishniy, Rubachev and Babenko (2022), "On embeddings for numerical features in tabular deep
    learning".

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from ensemble_core import build
    >>> X, y = load_iris(return_X_y=True)
    >>> model = build(dict(use="mlp", hidden_layer_sizes=32, random_state=0))
    >>> model.fit(X, y).predict(X[::50])
    array([0, 1, 2])
    """

    def __init__(
        self,
        hidden_layer_sizes: Width | tuple[Width, ...] | list[Width] = (128, 128),
        alpha: NonNegative = 0.3,
        batch_size: Count | Literal["auto"] = "auto",
        learning_rate_init: Positive = 0.007,
        max_iter: Count = 100,
        early_stopping: bool = True,
        validation_fraction: Fraction = 0.1,
        n_iter_no_change: Count = 6,
        tol: NonNegative = 1e-3,
        random_state: Seed = None,
        *,
        activation: Literal["relu", "silu"] = "relu",
        dropout: Annotated[float, Field(ge=0, lt=1)] = 0.0,
        scaling_rate: Annotated[float, Field(ge=0, le=20)] = 0.0,
    ) -> None:
        self.hidden_layer_sizes = hidden_layer_sizes
        self.activation = activation
        self.dropout = dropout
        self.scaling_rate = scaling_rate
        self.alpha = alpha
        self.batch_size = batch_size
        self.learning_rate_init = learning_rate_init
        self.max_iter = max_iter
        self.early_stopping = early_stopping
        self.validation_fraction = validation_fraction
        self.n_iter_no_change = n_iter_no_change
        self.tol = tol
        self.random_state = random_state

    def _link(self, scores: Array) -> Array:
        """Turn the network's scores into probabilities or predictions."""
        raise NotImplementedError

    def _losses(self, scores: Array, targets: Array) -> Array:
        """Return the loss of each row."""
        raise NotImplementedError

    def _constant(self, targets: Array, weight: Array) -> Array:
        """Return the scores of the best constant prediction."""
        raise NotImplementedError

    def prepare_prediction(self) -> None:
        # In float32, a row's prediction would depend visibly on the other rows in the batch.
        self._network = self.network_.in_double_precision()

    def cells_per_row(self) -> int:
        widths = [len(weight) for weight in self.network_.weights]
        return sum(widths[1:] if self.standardiser_.is_sparse else widths)

    def predict_matrix(self, matrix: Matrix) -> Array:
        *_, scores = self._forward(self._network, self._numbers(matrix), self._levels(matrix))
        return self._link(scores)

    def _forward(self, network: Network, numbers: Matrix, levels: Array) -> list[Array]:
        return network.forward(self._inputs(numbers, network.weights[0].dtype), levels)

    def _inputs(self, numbers: Matrix, dtype: Any = np.float32) -> Matrix:
        # The encoding is made one batch at a time, since it is many times as large as the table.
        encoded = [self.piecewise_linear_(numbers)] if len(self.piecewise_linear_.columns) else []
        return hstack([numbers, *encoded], dtype)

    def _errors(self, targets: Array, scores: Array) -> Array:
        """Return the gradient of a batch's mean loss by its scores."""
        return np.asarray((self._link(scores) - targets) / len(targets))

    def learn_matrix(self, data: Dataset) -> None:
        rng = make_rng(self.random_state)
        self.standardiser_, data = Standardiser.from_data(data)
        matrix = matrix_of(data.table)
        n_levels = self._assign_embeddings(matrix)
        numbers, levels = self.standardiser_.in_blocks(self._numbers, matrix), self._levels(matrix)
        n_numeric = len(self.standardiser_.encoder.numeric)
        self.piecewise_linear_ = PiecewiseLinearEncoding.from_numbers(numbers[:, :n_numeric])
        targets, weight = targets_of(data).astype(np.float32), data.counts
        splits, needs_all_rows = self._splits(data, rng)

        n_inputs = numbers.shape[1] + len(self.piecewise_linear_.columns)
        n_inputs += EMBEDDING_WIDTH * levels.shape[1]
        widths = [n_inputs, *np.ravel(self.hidden_layer_sizes).tolist(), targets.shape[1]]
        # Each split trains a network, and perhaps one more trains on all rows. They take their
        # epochs together, and the last one is kept.
        row_sets = [train for train, _ in splits] + [np.arange(data.n_rows)] * needs_all_rows
        is_smooth = self.activation == "silu"
        recipe = Recipe(n_levels, widths, is_smooth, self.alpha, self.dropout, self.scaling_rate)
        trainers = [Trainer(rows, self._batch_size(len(rows)), recipe, rng) for rows in row_sets]
        damping = self._train(trainers, splits, numbers, levels, targets, weight, rng)
        self.network_ = trainers[-1].averaged_network
        self.network_.weights[-1] *= damping
        self.network_.biases[-1] *= damping
        self.network_.biases[-1] += (1 - damping) * self._constant(targets, weight)

    def _train(
        self,
        trainers: list[Trainer],
        splits: list[Split],
        numbers: Matrix,
        levels: Array,
        targets: Array,
        weight: Array,
        rng: np.random.Generator,
    ) -> float:
        """Train until progress stops, and leave the last trainer at the best epoch.

        Return the best damping: 1 keeps the network's scores, and 0 replaces them by a constant.
        """
        held_out = [held for _, held in splits]
        constants = [self._constant(targets[train], weight[train]) for train, _ in splits]
        held_out_weight = float(sum(weight[held].sum() for held in held_out))

        def held_out_loss(scores: list[Array], damping: float) -> float:
            total = 0.0
            for found, constant, held in zip(scores, constants, held_out, strict=True):
                damped = constant + damping * (found - constant)
                total += float(weight[held] @ self._losses(damped, targets[held]))
            return total / held_out_weight

        dampings = DAMPINGS if len(splits) > 1 else DAMPINGS[:1]
        best_loss, best_parameters, best_damping = np.inf, trainers[-1].average.copy(), 0.0
        rate, n_stalled = self.learning_rate_init, 0
        for epoch in range(1, self.max_iter + 1):
            self.n_iter_ = epoch
            for trainer in trainers:
                for rows in trainer.batches(weight, rng):
                    errors = partial(self._errors, targets[rows])
                    trainer.step(self._inputs(numbers[rows]), levels[rows], errors, rate)
                trainer.end_epoch()
            scores = [
                self._forward(trainer.averaged_network, numbers[held], levels[held])[-1]
                for trainer, held in zip(trainers, held_out, strict=False)
            ]
            loss, damping = min((held_out_loss(scores, damping), damping) for damping in dampings)
            n_stalled = 0 if loss < best_loss * (1 - self.tol) - 1e-5 else n_stalled + 1
            if loss < best_loss:
                best_loss, best_parameters, best_damping = (
                    loss,
                    trainers[-1].average.copy(),
                    damping,
                )
            if n_stalled >= self.n_iter_no_change or seconds_left() <= 0:
                break
            if n_stalled % 3 == 2:
                rate /= 2
        trainers[-1].average[:] = best_parameters
        constant_loss = held_out_loss([np.zeros_like(targets[held]) for held in held_out], 0.0)
        return best_damping if best_loss < constant_loss else 0.0

    def _batch_size(self, n_rows: int) -> int:
        if self.batch_size == "auto":
            return int(np.clip(n_rows // 32, 32, 256))
        return min(self.batch_size, n_rows)

    def _splits(self, data: Dataset, rng: np.random.Generator) -> tuple[list[Split], bool]:
        """Return the splits that measure progress, and whether to also train on all rows."""
        plan = ValidationPlan(data)
        if self.early_stopping:
            share = min(self.validation_fraction, MAX_VALIDATION_ROWS / data.n_rows)
            train, held = plan.hold_back(share, rng)
            counts = np.bincount(data.y[held]) if data.classes is not None else np.zeros(0)
            n_minority = len(held) - counts.max(initial=0)
            if len(held) >= MIN_VALIDATION_ROWS and n_minority >= MIN_MINORITY_ROWS:
                # If the latest rows are held out, the final model must still learn from them.
                return [(train, held)], plan.times is not None
            if data.n_rows >= MIN_VALIDATION_ROWS:
                with suppress(InputError):  # There may be too few groups or times for folds.
                    return plan.folds(N_FOLDS, rng), True
        return [(np.arange(data.n_rows), rng.permutation(data.n_rows)[:MAX_VALIDATION_ROWS])], False

    def _assign_embeddings(self, matrix: Matrix) -> int:
        """Give embeddings to the columns with too many categories to one-hot. Return how many."""
        self.embedding_of_slot_: dict[int, Array] = {}
        n_levels = 0
        for column, slots in enumerate(self.standardiser_.encoder.slots(matrix)):
            if slots.max() > MAX_ONE_HOT:
                is_common = np.bincount(slots) >= MIN_ROWS_PER_EMBEDDING
                self.embedding_of_slot_[column] = n_levels + is_common.cumsum() * is_common
                n_levels += 1 + int(is_common.sum())
        return n_levels

    def _numbers(self, matrix: Matrix) -> Matrix:
        """Return the standardised numbers and the one-hot categories, as float32."""
        encoder = self.standardiser_.encoder
        one_hots = [
            category_vectors(slots, encoder.n_slots[column])
            for column, slots in enumerate(encoder.slots(matrix))
            if column not in self.embedding_of_slot_
        ]
        return hstack([self.standardiser_.numbers(matrix), *one_hots], np.float32)

    def _levels(self, matrix: Matrix) -> Array:
        """Return the positions of each row's embeddings, (n_rows, n_embedded_columns)."""
        slots = self.standardiser_.encoder.slots(matrix) if self.embedding_of_slot_ else []
        levels = [take(lookup, slots[column]) for column, lookup in self.embedding_of_slot_.items()]
        return np.column_stack(levels or [dense(matrix[:, :0])]).astype(np.intp)


class MLPClassifier(Classifier, _MLP):
    __doc__ = _MLP.__doc__

    def _link(self, scores: Array) -> Array:
        # Far smaller probabilities would be subnormal in float32, and slow.
        return np.maximum(probabilities(scores), 1e-13).astype(scores.dtype, copy=False)

    def _losses(self, scores: Array, targets: Array) -> Array:
        return np.asarray(-np.log((self._link(scores) * targets).sum(axis=1)))

    def _constant(self, targets: Array, weight: Array) -> Array:
        return np.asarray(np.log(np.average(targets, axis=0, weights=weight) + 1e-6), np.float32)


class MLPRegressor(Regressor, _MLP):
    __doc__ = _MLP.__doc__

    def _link(self, scores: Array) -> Array:
        return scores

    def _losses(self, scores: Array, targets: Array) -> Array:
        return np.asarray((scores - targets)[:, 0] ** 2)

    def _constant(self, targets: Array, weight: Array) -> Array:
        return np.asarray(np.average(targets, axis=0, weights=weight), np.float32)


@storable(name="piecewise_linear_encoding")
@dataclass(frozen=True, eq=False)
class PiecewiseLinearEncoding:
    """One input for each bin of each column. It rises across its bin and is flat on both sides.

    Attributes
    ----------
    columns : ndarray of shape (n_bins,)
        The column of each bin.
    starts, widths : ndarray of shape (n_bins,)
        The lower edge and the width of each bin.
    offsets : ndarray of shape (n_bins,)
        What is subtracted from each input to bring its mean near 0.
    """

    columns: Array
    starts: Array
    widths: Array
    offsets: Array

    @classmethod
    def from_numbers(cls, numbers: Array) -> Self:
        """Cut each column of float32 numbers into as many bins as the rows can support."""
        n_rows, n_columns = numbers.shape
        n_bins = min(MAX_BINS_PER_COLUMN, MAX_BINS // max(n_columns, 1), n_rows // MIN_ROWS_PER_BIN)
        sample = numbers[:: 1 + n_rows // MAX_BINNING_ROWS]
        bins = []
        for column, values in enumerate(sample.T if n_bins > 1 else ()):
            edges = _bin_edges(values, n_bins)
            for start, width in zip(edges[:-1], np.diff(edges), strict=True):
                bins.append((column, start, width, BIN_HEIGHT * np.mean(values > start)))
        columns, starts, widths, offsets = np.array(bins, np.float32).reshape(-1, 4).T.copy()
        return cls(columns.astype(np.intp), starts, widths, offsets)

    def __call__(self, numbers: Array) -> Array:
        """Return the inputs, (n_rows, n_bins)."""
        heights: Array = numbers.take(self.columns, axis=1)
        heights -= self.starts
        heights *= BIN_HEIGHT / self.widths
        heights = heights.clip(0, BIN_HEIGHT)
        heights -= self.offsets
        return heights


def _bin_edges(values: Array, n_bins: int) -> Array:
    distinct, counts = np.unique(values, return_counts=True)
    if len(distinct) <= 2:
        return distinct[:0]
    # Rows and distinct values count equally, so that one common value cannot take all the edges.
    ends = np.cumsum(counts + len(values) / len(distinct))
    chosen = np.searchsorted(ends[:-1], np.linspace(0, ends[-1], n_bins + 1))
    # A value that few rows have would reveal them, so the mean of the nearest rows replaces it.
    size = MIN_ROWS_PER_MEAN
    firsts = ((counts.cumsum() - counts)[chosen] - size // 2).clip(0, len(values) - size)
    means = np.sort(values)[firsts[:, None] + np.arange(size)].mean(axis=1)
    return np.unique(np.where(counts[chosen] < size, means, distinct[chosen]))
