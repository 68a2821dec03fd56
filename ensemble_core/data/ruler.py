"""Looking up which bin a value falls in, for training and for scoring alike.

Bin 0 holds missing values. A number's bin is 1 plus the count of edges below it, and a
category's is 1 plus its code; codes past the number of categories share the next bin.
"""

from collections.abc import Sequence

import numpy as np

from ensemble_core.runtime.arrays import Array, aligned, read_only
from ensemble_core.runtime.intrinsics import pointer
from ensemble_core.runtime.jit import kernel
from ensemble_core.runtime.vectors import count_below

TILE_ROWS = 256  # A tile of the matrix stays in cache while it is read column by column.


class Ruler:
    """The bin edges of some columns, laid out as 16-way search trees.

    Args:
        features: The columns of the matrix to bin.
        marks: For each of them, its ascending edges, or its number of categories.
        dtype: The type of the matrices to come.
    """

    def __init__(self, features: Sequence[int], marks: Sequence[Array | int], dtype: type) -> None:
        tables, layout, start = [np.empty(0)], [], 0
        for feature, edges in zip(features, marks, strict=True):
            if isinstance(edges, int):
                layout.append((feature, 0, edges))
                continue
            depth = max(1, -(-len(edges).bit_length() // 4))
            padded = np.full(16**depth, np.inf)
            padded[: len(edges)] = edges
            layout.append((feature, depth, start))
            for level in reversed(range(depth)):
                tables.append(padded[16**level - 1 :: 16**level])
                start += len(tables[-1])
        exact = np.concatenate(tables)
        with np.errstate(over="ignore"):
            rounded: Array = exact.astype(dtype)
        # Rounded down, an edge is below exactly the float32 values that it was below before.
        self._tables = aligned(len(rounded), dtype)
        self._tables[:] = np.where(rounded > exact, np.nextafter(rounded, -np.inf), rounded)
        self._layout = np.array(layout, np.int64).reshape(-1, 3)

    def measure(self, matrix: Array, by_column: Array, offset: int = 0) -> None:
        """Write the matrix's bins to `by_column[:, offset : offset + n_rows]`."""
        ranks = np.empty(TILE_ROWS, np.int64)
        _measure(read_only(matrix), self._layout, self._tables, ranks, by_column, offset)


@kernel
def _measure(
    matrix: Array, layout: Array, tables: Array, ranks: Array, by_column: Array, offset: int
) -> None:
    n_rows, stride = matrix.shape
    rank = pointer(ranks, 0)
    for tile in range(0, n_rows, TILE_ROWS):
        size = min(TILE_ROWS, n_rows - tile)
        for column in range(len(layout)):
            feature, depth, start = layout[column, 0], layout[column, 1], layout[column, 2]
            values = pointer(matrix, tile * stride + feature)
            bins = pointer(by_column, column * by_column.shape[1] + offset + tile)
            if depth == 0:
                for row in range(size):
                    code = values[row * stride]
                    bins[row] = int(min(code, start)) + 1 if code >= 0 else 0
                continue
            table = pointer(tables, start)
            for row in range(size):
                rank[row] = count_below(table, 0, values[row * stride])
            for level in range(1, depth):
                table = pointer(table, 1 << 4 * level)
                for row in range(size):
                    first = 16 * rank[row]
                    rank[row] = first + count_below(table, first, values[row * stride])
            for row in range(size):
                bins[row] = (rank[row] + 1) * (values[row * stride] == values[row * stride])
