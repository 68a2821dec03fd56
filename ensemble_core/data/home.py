"""Where the rows of a fit live, and how their sums travel.

Threads, memory-mapped files and cluster workers differ in nothing else. On a cluster every
worker runs the same code on its own rows, so all must make these calls in the same order.
"""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy as np

from ensemble_core.runtime.arrays import Array, aligned
from ensemble_core.runtime.threads import even_slices, parallel_map

Item = TypeVar("Item")
Result = TypeVar("Result")

# A shard's arrays fit in cache. The size must not depend on the threads, or float sums would.
SHARD_ROWS = 65_536


class Home:
    """The memory of this process, which holds all rows. Subclasses are the other homes.

    Attributes:
        is_bounded: Whether the rows may be too many for one process's memory.
        is_shared: Whether other processes hold other rows of the same fit.
        is_first: Whether this is the process that does what only one should.
    """

    is_bounded = False
    is_shared = False
    is_first = True

    def empty(self, shape: int | tuple[int, ...], dtype: Any) -> Array:
        """Return room for a per-row array. A large one starts on a cache line."""
        size = shape if isinstance(shape, int) else int(np.prod(shape))
        return aligned(size, dtype).reshape(shape)

    def store(self, state: dict[str, Any], n_rows: int) -> None:
        """Take over the per-row arrays that a scheme keeps with a shard."""

    def settle(self, pieces: dict[int, int]) -> None:
        """Learn how many rows each piece of the table, by its number, has brought here."""

    def count(self, n_rows: int) -> int:
        """Return the number of rows in all, given the number here."""
        return n_rows

    def shards(self, n_rows: int) -> list[tuple[int, slice]]:
        """Return, for each shard here, its first row's index among all rows and its span here."""
        # An even number keeps two threads equally busy.
        n_shards = min(n_rows, 1) if n_rows <= SHARD_ROWS else 2 * -(-n_rows // (2 * SHARD_ROWS))
        return [(span.start, span) for span in even_slices(n_rows, n_shards)]

    def in_order(self, results: list[Result]) -> list[Result]:
        """Given a small result for each shard here, return those of all shards in row order."""
        return results

    def share(self, value: Result) -> list[Result]:
        """Return every process's value."""
        return [value]

    def add_up(self, sums: list[Array]) -> None:
        """Add other processes' sums to these: to the first row of each int64 array, in place."""

    def map(self, function: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
        """Like `parallel_map`, for work that makes the calls above."""
        return parallel_map(function, items)


MEMORY = Home()
