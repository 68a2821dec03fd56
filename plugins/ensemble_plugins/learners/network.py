"""A ReLU network whose parameters are views of one vector, and Adam to train it."""

from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Self

import numpy as np
from scipy import sparse

from ensemble_core.kit import Array, kernel, storable
from ensemble_plugins.learners.blocks import Matrix

EMBEDDING_WIDTH = 8


@storable(name="network")
@dataclass(frozen=True, eq=False)
class Network:
    """Dense layers over some numbers and the embeddings of some categories.

    Attributes:
        embeddings: A vector for each level, (n_levels, EMBEDDING_WIDTH).
        weights, biases: Of each layer.
    """

    embeddings: Array
    weights: list[Array]
    biases: list[Array]

    @classmethod
    def zeros(cls, n_levels: int, widths: list[int]) -> tuple[Array, Self]:
        """Return a float32 vector, and a network with layers of these widths that views it."""
        shapes = [(n_levels, EMBEDDING_WIDTH), *pairwise(widths), *((1, n) for n in widths[1:])]
        ends = np.cumsum([rows * columns for rows, columns in shapes])
        vector = np.zeros(ends[-1], np.float32)
        pieces = zip(np.split(vector, ends[:-1]), shapes, strict=True)
        views = [piece.reshape(shape) for piece, shape in pieces]
        return vector, cls(views[0], views[1 : len(widths)], views[len(widths) :])

    def in_double_precision(self) -> Self:
        return replace(self, weights=[weight.astype(np.float64) for weight in self.weights])

    def forward(self, numbers: Matrix, levels: Array) -> list[Array]:
        """Return the input of each layer and, last, the output; in the precision of `numbers`."""
        if levels.size:
            numbers = np.hstack([numbers, self.embeddings[levels].reshape(len(levels), -1)])
        signals = [numbers]
        for weight, bias in zip(self.weights, self.biases, strict=True):
            if len(signals) > 1:
                np.maximum(signals[-1], 0, out=signals[-1])
            signals.append(signals[-1] @ weight)
            signals[-1] += bias
        return signals

    def backward(self, inputs: list[Matrix], levels: Array, error: Array, gradient: Self) -> None:
        """Write into `gradient` the derivatives of a loss whose slope at the output is `error`."""
        ones = np.ones((1, len(error)), error.dtype)
        for layer in reversed(range(len(self.weights))):
            if sparse.issparse(inputs[layer]):
                gradient.weights[layer][:] = inputs[layer].T @ error
            else:
                np.matmul(inputs[layer].T, error, out=gradient.weights[layer])
            np.matmul(ones, error, out=gradient.biases[layer])
            if layer:
                error = np.dot(error, self.weights[layer].T)
                error *= inputs[layer] > 0
        if levels.size:
            error = error @ self.weights[0][-levels.shape[1] * EMBEDDING_WIDTH :].T
            gradient.embeddings.fill(0)
            cells = levels[:, :, None] * EMBEDDING_WIDTH + np.arange(EMBEDDING_WIDTH)
            np.add.at(gradient.embeddings.ravel(), cells.ravel(), error.ravel())


class Adam:
    """Adam with decoupled weight decay, which also keeps a running average of the parameters."""

    def __init__(self, parameters: Array, average: Array, decay: float, memory: float) -> None:
        self._vectors = parameters, average, np.zeros_like(parameters), np.zeros_like(parameters)
        self._decay, self._memory, self._n_steps = decay, memory, 0

    def step(self, gradient: Array, rate: float) -> None:
        self._n_steps += 1
        unbiased = rate * np.sqrt(1 - 0.99**self._n_steps) / (1 - 0.9**self._n_steps)
        blend = max(1 / self._memory, 1 / self._n_steps)
        factors = np.float32(unbiased), np.float32(1 - rate * self._decay), np.float32(blend)
        _adam_step(*self._vectors, gradient, *factors)


@kernel
def _adam_step(
    parameters: Array,
    average: Array,
    mean: Array,
    square: Array,
    gradient: Array,
    rate: np.float32,
    shrink: np.float32,
    blend: np.float32,
) -> None:
    # The floor keeps the moments of dead units from decaying into slow subnormal numbers.
    floor, epsilon = np.float32(1e-20), np.float32(1e-8)
    for i in range(len(parameters)):
        mean[i] += np.float32(0.1) * (gradient[i] - mean[i]) + floor
        square[i] += np.float32(0.01) * (gradient[i] * gradient[i] - square[i]) + floor
        parameters[i] = shrink * parameters[i] - rate * mean[i] / (np.sqrt(square[i]) + epsilon)
        average[i] += blend * (parameters[i] - average[i])
