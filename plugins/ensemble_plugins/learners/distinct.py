"""Fewer rows that stand for all: one of each kind, or a weighted sample."""

from dataclasses import replace

import numpy as np
from scipy import sparse

from ensemble_core.kit import Array, Dataset
from ensemble_plugins.learners.base import weights_of
from ensemble_plugins.learners.blocks import Matrix, by_blocks, cells_of
from ensemble_plugins.learners.encoding import Encoder


def merge_repeats(data: Dataset) -> Dataset:
    """Return each distinct row once, with the sum of its weights, shuffled by the values alone.

    After this, integer weights and repeated rows are the same data, and no copy of a row can
    end up on the other side of a validation split.
    """
    rng = np.random.default_rng(0)
    marks = _fingerprints(data, rng)
    order = np.argsort(marks.real)
    starts = np.flatnonzero(np.append(True, np.diff(marks[order]) != 0))
    weight, shuffle = np.add.reduceat(weights_of(data)[order], starts), rng.permutation(len(starts))
    return replace(data.take(order[starts[shuffle]]), weight=weight[shuffle])


def _fingerprints(data: Dataset, rng: np.random.Generator) -> Array:
    """Return two random projections of each row, as a complex number.

    They tell apart all rows that the model can, and their order does not depend on units.
    """
    encoder = Encoder.of(data.table)
    directions = rng.standard_normal((2, encoder.n_numbers))
    of_slots = [rng.standard_normal((n_slots, 2)) for n_slots in encoder.n_slots]

    def project(matrix: Matrix) -> Array:
        numbers = encoder.numbers(matrix)
        if sparse.issparse(numbers):
            return np.asarray(numbers @ directions.T)
        # A matrix product may round equal rows differently.
        marks = np.column_stack([np.einsum("ij,j->i", numbers, own) for own in directions])
        for of_slot, slots in zip(of_slots, encoder.slots(matrix), strict=True):
            marks += of_slot[slots]
        return marks

    marks = by_blocks(project, cells_of(data.table), np.empty((data.n_rows, 2))).view(complex)[:, 0]
    marks += data.y * complex(*rng.standard_normal(2))
    if data.groups is not None:
        marks += data.groups / (data.groups.max() + 1) * complex(*rng.standard_normal(2))
    return marks


def thin(data: Dataset, n_rows: int) -> Dataset:
    """Keep about `n_rows` rows, heavy ones first, and some of every class (priority sampling)."""
    if data.n_rows <= n_rows:
        return data
    weight = weights_of(data)
    priority = weight / (1 - np.random.default_rng(0).random(data.n_rows))
    order = np.argsort(-priority)
    rows = order[:n_rows]
    # A light row that is kept stands for those that are not.
    kept_weight = np.maximum(weight, priority[order[n_rows]])
    kept_weight /= kept_weight[rows].mean() / weight.mean()
    if data.classes is not None:
        rows = np.union1d(rows, order[np.unique(data.y[order], return_index=True)[1]])
    return replace(data.take(rows), weight=kept_weight[rows])
