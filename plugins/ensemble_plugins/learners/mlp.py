"""Multi-layer perceptrons, trained in float32 by minibatch Adam."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Annotated, Literal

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
)
from ensemble_plugins.learners.base import MatrixLearner, generator, weights_of
from ensemble_plugins.learners.blocks import Matrix, cells_of, joined
from ensemble_plugins.learners.network import EMBEDDING_WIDTH, Adam, Network
from ensemble_plugins.learners.ramps import Ramps
from ensemble_plugins.learners.space import MAX_ONE_HOT, Space, level_code

Split = tuple[Array, Array]
Width = Annotated[int, Field(ge=1, le=65_536)]

MIN_LEVEL_ROWS = 5  # Rarer levels share an embedding: their own would only memorise.
MIN_BATCHES, MAX_BATCHES = 8, 256  # Per epoch.
MIN_VALIDATION_ROWS, MAX_VALIDATION_ROWS = 10, 10_000
MIN_VALIDATION_EVENTS = 4  # Held-back rows outside the commonest class.
N_FOLDS = 4  # Where one split would hold back too few of either.
DAMPINGS = (1.0, 0.5, 0.25, 0.1)  # Folds also choose how far to move from the constant.


class _Run:
    """A network in training on some rows, and the running average of its parameters."""

    def __init__(
        self,
        rows: Array,
        size: int,
        n_levels: int,
        widths: list[int],
        decay: float,
        rng: np.random.Generator,
    ) -> None:
        self.rows, self.size = rows, size
        self.n_batches = int(np.clip(len(rows) // size, MIN_BATCHES, MAX_BATCHES))
        parameters, self.network = Network.zeros(n_levels, widths)
        self._slopes, self._gradient = Network.zeros(n_levels, widths)
        self.average, self.averaged = Network.zeros(n_levels, widths)
        for layer in self.network.weights:
            layer[:] = rng.uniform(-1, 1, layer.shape) / np.sqrt(max(len(layer), 1))
        self._adam = Adam(parameters, self.average, decay, memory=self.n_batches)

    def step(self, inputs: list[Matrix], levels: Array, error: Array, rate: float) -> None:
        self.network.backward(inputs, levels, error, self._gradient)
        self._adam.step(self._slopes, rate)


class _Perceptron(MatrixLearner):
    """A ReLU network. What is kept is a running average of the parameters, at its best epoch.

    Args:
        hidden_layer_sizes: The width of each hidden layer.
        alpha: Decoupled weight decay.
        batch_size: Rows per step; "auto" grows with the table, from 32 to 256.
        learning_rate_init: Adam's step size, which is halved when progress stalls.
        max_iter: The most epochs. An epoch is one pass, but between 8 and 256 batches.
        early_stopping: Whether progress is measured on held-back rows or on the training rows.
        validation_fraction: The share of rows held back, up to 10,000 rows. If those would be too
            few to judge by, progress is cross-validated and the network learns from all rows.
        n_iter_no_change: Stop after this many epochs without progress.
        tol: The relative fall of the loss that counts as progress.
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
    ) -> None:
        self.hidden_layer_sizes = hidden_layer_sizes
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
        raise NotImplementedError

    def _losses(self, scores: Array, targets: Array) -> Array:
        raise NotImplementedError

    def _constant(self, targets: Array, weight: Array) -> Array:
        """Return the scores of the best constant."""
        raise NotImplementedError

    def get_ready(self) -> None:
        # In float32 a row's answer would depend visibly on the rows beside it.
        self._network = self.network_.in_double_precision()

    def cells_per_row(self) -> int:
        widths = [len(weight) for weight in self.network_.weights]
        return sum(widths[self.space_.is_sparse :])

    def predict_matrix(self, matrix: Matrix) -> Array:
        signals = self._forward(self._network, self._numbers(matrix), self._levels(matrix))
        return self._link(signals[-1])

    def _forward(self, network: Network, numbers: Matrix, levels: Array) -> list[Array]:
        # Ramps are made a batch at a time: for all rows they would take many times the table.
        ramps = [self.ramps_(numbers)] if len(self.ramps_.columns) else []
        return network.forward(joined([numbers, *ramps], network.weights[0].dtype), levels)

    def learn_matrix(self, data: Dataset) -> None:
        rng = generator(self.random_state)
        self.space_, data = Space.of(data)
        n_levels = self._assign_embeddings(matrix := cells_of(data.table))
        numbers, levels = self.space_.map(self._numbers, matrix), self._levels(matrix)
        self.ramps_ = Ramps.of(numbers[:, : len(self.space_.encoder.numeric)])
        is_regression = data.classes is None
        targets = data.y[:, None] if is_regression else data.y[:, None] == range(data.y.max() + 1)
        targets, weight = targets.astype(np.float32), weights_of(data)
        trials, is_kept = self._trials(data, rng)
        dampings = DAMPINGS[: 1 if len(trials) == 1 else None]

        n_inputs = numbers.shape[1] + len(self.ramps_.columns) + EMBEDDING_WIDTH * levels.shape[1]
        widths = [n_inputs, *np.ravel(self.hidden_layer_sizes).tolist(), targets.shape[1]]
        # One network for each trial and, unless a trial's is kept, one for all rows, in step.
        sides = [train for train, _ in trials] + [np.arange(data.n_rows)] * (not is_kept)
        runs = [
            _Run(rows, self._batch_size(len(rows)), n_levels, widths, self.alpha, rng)
            for rows in sides
        ]
        constants = [self._constant(targets[rows], weight[rows]) for rows in sides]
        total = sum(weight[held].sum() for _, held in trials)

        def held_loss(scores: list[Array], damping: float) -> float:
            own = zip(scores, constants, trials, strict=False)
            return sum(
                float(weight[held] @ self._losses(flat + damping * (found - flat), targets[held]))
                for found, flat, (_, held) in own
            ) / float(total)

        least_loss, best, best_damping = np.inf, runs[-1].average.copy(), 0.0
        rate, n_stalled = self.learning_rate_init, 0
        for self.n_iter_ in range(1, self.max_iter + 1):  # noqa: B020
            for run in runs:
                for rows in _batches(run.rows, weight[run.rows], run.n_batches, run.size, rng):
                    *inputs, scores = self._forward(run.network, numbers[rows], levels[rows])
                    error = (self._link(scores) - targets[rows]) / len(rows)
                    run.step(inputs, levels[rows], error, rate)
            found = [
                self._forward(run.averaged, numbers[held], levels[held])[-1]
                for run, (_, held) in zip(runs, trials, strict=False)
            ]
            loss, damping = min((held_loss(found, own), own) for own in dampings)
            n_stalled = 0 if loss < least_loss * (1 - self.tol) - 1e-5 else n_stalled + 1
            if loss < least_loss:
                best, least_loss, best_damping = runs[-1].average.copy(), loss, damping
            if n_stalled >= self.n_iter_no_change or seconds_left() <= 0:
                break
            if n_stalled % 3 == 2:
                rate /= 2
        # The network has to beat a constant, which is a damping of 0.
        if not least_loss < held_loss([np.zeros_like(targets[held]) for _, held in trials], 0.0):
            best_damping = 0.0
        runs[-1].average[:], self.network_ = best, runs[-1].averaged
        self.network_.weights[-1] *= best_damping
        self.network_.biases[-1] *= best_damping
        self.network_.biases[-1] += (1 - best_damping) * self._constant(targets, weight)

    def _batch_size(self, n_rows: int) -> int:
        if self.batch_size == "auto":
            return int(np.clip(n_rows // 32, 32, 256))
        return min(self.batch_size, n_rows)

    def _trials(self, data: Dataset, rng: np.random.Generator) -> tuple[list[Split], bool]:
        """Return the splits that measure progress, and whether the one split's network is kept."""
        plan = ValidationPlan(data)
        if self.early_stopping:
            share = min(self.validation_fraction, MAX_VALIDATION_ROWS / data.n_rows)
            train, held = plan.hold_back(share, rng)
            counts = np.bincount(data.y[held]) if data.classes is not None else np.zeros(0)
            n_events = len(held) - counts.max(initial=0)
            if len(held) >= MIN_VALIDATION_ROWS and n_events >= MIN_VALIDATION_EVENTS:
                # Where the latest rows are held back, the model must still learn from them.
                return [(train, held)], plan.times is None
            if data.n_rows >= MIN_VALIDATION_ROWS:
                with suppress(InputError):  # There are too few groups or times for folds.
                    return plan.folds(N_FOLDS, rng), False
        return [(np.arange(data.n_rows), rng.permutation(data.n_rows)[:MAX_VALIDATION_ROWS])], True

    def _assign_embeddings(self, matrix: Matrix) -> int:
        """Number the levels of the columns that are too many to one-hot; return how many."""
        self.embedding_of_slot_: dict[int, Array] = {}
        n_levels = 0
        for column, slots in enumerate(self.space_.encoder.slots(matrix)):
            if slots.max() > MAX_ONE_HOT:
                is_common = np.bincount(slots) >= MIN_LEVEL_ROWS
                self.embedding_of_slot_[column] = n_levels + is_common.cumsum() * is_common
                n_levels += 1 + int(is_common.sum())
        return n_levels

    def _numbers(self, matrix: Matrix) -> Matrix:
        """Return the network's float32 inputs, without the ramps and the embeddings."""
        encoder = self.space_.encoder
        codes = [
            level_code(slots, encoder.n_slots[column])
            for column, slots in enumerate(encoder.slots(matrix))
            if column not in self.embedding_of_slot_
        ]
        return joined([self.space_.numbers(matrix), *codes], np.float32)

    def _levels(self, matrix: Matrix) -> Array:
        """Return the numbers of each row's embeddings."""
        slots = self.space_.encoder.slots(matrix) if self.embedding_of_slot_ else []
        levels = [own[slots[column]] for column, own in self.embedding_of_slot_.items()]
        return np.array(levels, np.intp).reshape(len(levels), matrix.shape[0]).T.copy()


class PerceptronClassifier(Classifier, _Perceptron):
    """A neural network that minimises log loss."""

    def _link(self, scores: Array) -> Array:
        # Probabilities far below this would be subnormal in float32, and slow.
        return np.maximum(probabilities(scores), 1e-13).astype(scores.dtype, copy=False)

    def _losses(self, scores: Array, targets: Array) -> Array:
        return np.asarray(-np.log((self._link(scores) * targets).sum(axis=1)))

    def _constant(self, targets: Array, weight: Array) -> Array:
        return np.asarray(np.log(np.average(targets, axis=0, weights=weight) + 1e-6), np.float32)


class PerceptronRegressor(Regressor, _Perceptron):
    """A neural network that minimises squared error."""

    def _link(self, scores: Array) -> Array:
        return scores

    def _losses(self, scores: Array, targets: Array) -> Array:
        return np.asarray((scores - targets)[:, 0] ** 2)

    def _constant(self, targets: Array, weight: Array) -> Array:
        return np.asarray(np.average(targets, axis=0, weights=weight), np.float32)


def _batches(
    rows: Array, weight: Array, n_batches: int, size: int, rng: np.random.Generator
) -> Iterator[Array]:
    """Draw rows by weight, as evenly as can be: uneven weights within a batch would be noise."""
    order = rng.permutation(len(rows))
    ends, n_draws = np.cumsum(weight[order]), n_batches * size
    marks = (np.arange(n_draws) + rng.random()) * (ends[-1] / n_draws)
    drawn = rows[order[np.searchsorted(ends[:-1], marks)]]
    return iter(rng.permutation(drawn).reshape(n_batches, size))
