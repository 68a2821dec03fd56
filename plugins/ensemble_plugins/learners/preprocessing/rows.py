"""Reducing the number of rows, by merging equal ones and by sampling."""

from dataclasses import replace

import numpy as np
from scipy import sparse

from ensemble_core.kit import (
    Array,
    Dataset,
    Table,
)
from ensemble_plugins.learners.matrices import (
    Matrix,
    map_blocks,
    matrix_of,
)
from ensemble_plugins.learners.preprocessing.encoder import Encoder


def sample_size(table: Table) -> int:
    """Return how many rows are enough to estimate the moments of a table's columns."""
    return min(max(2**21 // table.schema.n_columns, 2_000), 20_000)


def merge_duplicates(data: Dataset) -> Dataset:
    """Return each distinct row once, with the sum of its weights.

    The rows are shuffled into an order that depends only on their values. So integer weights and
    repeated rows give the same result, and a validation split cannot separate copies of a row.
    """
    rng = np.random.default_rng(0)
    hashes = _row_hashes(data, rng)
    order = np.argsort(hashes.real)
    starts = np.flatnonzero(np.append(True, np.diff(hashes[order]) != 0))
    weight = np.add.reduceat(data.counts[order], starts)
    shuffle = rng.permutation(len(starts))
    return replace(data.take(order[starts[shuffle]]), weight=weight[shuffle])


def _row_hashes(data: Dataset, rng: np.random.Generator) -> Array:
    """Return two random projections of each row, with its target and group, as a complex number.

    They project the encoded row, so their order does not depend on the units of the columns.
    """
    encoder = Encoder.of(data.table)
    directions = rng.standard_normal((2, encoder.n_numbers))
    slot_hashes = [rng.standard_normal((n_slots, 2)) for n_slots in encoder.n_slots]

    def project(matrix: Matrix) -> Array:
        numbers = encoder.numbers(matrix)
        if sparse.issparse(numbers):
            return np.asarray(numbers @ directions.T)
        # A matrix product might round equal rows differently; einsum does not.
        hashes = np.column_stack([np.einsum("ij,j->i", numbers, vector) for vector in directions])
        for slot_hash, slots in zip(slot_hashes, encoder.slots(matrix), strict=True):
            hashes += slot_hash[slots]
        return hashes

    projections = map_blocks(project, matrix_of(data.table), np.empty((data.n_rows, 2)))
    hashes = projections.view(complex)[:, 0]
    hashes += data.y * complex(*rng.standard_normal(2))
    if data.groups is not None:
        hashes += data.groups / (data.groups.max() + 1) * complex(*rng.standard_normal(2))
    return hashes


def priority_sample(data: Dataset, n_rows: int) -> Dataset:
    """Keep about `n_rows` rows, favouring heavy ones, and at least one row of every class."""
    if data.n_rows <= n_rows:
        return data
    weight = data.counts
    priority = weight / (1 - np.random.default_rng(0).random(data.n_rows))
    order = np.argsort(-priority)
    rows = order[:n_rows]
    # A light row that is kept gets more weight, to make up for the light rows that are dropped.
    kept_weight = np.maximum(weight, priority[order[n_rows]])
    kept_weight /= kept_weight[rows].mean() / weight.mean()
    if data.classes is not None:
        rows = np.union1d(rows, order[np.unique(data.y[order], return_index=True)[1]])
    return replace(data.take(rows), weight=kept_weight[rows])
