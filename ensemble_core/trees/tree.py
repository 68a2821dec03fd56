"""A fitted tree, as plain arrays."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from ensemble_core.runtime.arrays import Array
from ensemble_core.runtime.errors import InputError
from ensemble_core.runtime.storable import storable

MAX_FEATURES = 2**28
LEAF, MISSING_LEFT, CATEGORY = 1, 2, 4  # The bits of `Tree.flags`.


@storable(name="tree")
@dataclass(eq=False, slots=True)
class Tree:
    """A binary tree over the columns of `Table.matrix`. Node 0 is the root.

    Attributes:
        feature: The column that each node tests; int32 (n_nodes,).
        threshold: A row goes left if its value is at most this; float64 (n_nodes,). At a
            CATEGORY node it is the number of the set of levels that go left.
        child: The left child, which comes after its parent and just before the right child;
            int32 (n_nodes,). At a LEAF it is the leaf's number.
        flags: LEAF, MISSING_LEFT and CATEGORY; uint8 (n_nodes,).
        set_starts: Where each set begins in `set_levels`; int32 (n_sets + 1,).
        set_levels: The sets' category codes, ascending within each set; int32.
        values: Each leaf's output; float64 (n_leaves,) or (n_leaves, width).
    """

    feature: Array
    threshold: Array
    child: Array
    flags: Array
    set_starts: Array
    set_levels: Array
    values: Array

    def with_values(self, values: Array) -> Self:
        """Return the same splits with other leaf values."""
        return replace(self, values=values)

    def on_columns(self, columns: Array | None) -> Self:
        """Return a tree grown on `table.select(columns)` as a tree over the whole table."""
        if columns is None:
            return self
        return replace(self, feature=columns[self.feature].astype(np.int32))

    def left_levels(self, number: int) -> Array:
        """Return one set of levels that go left."""
        return self.set_levels[self.set_starts[number] : self.set_starts[number + 1]]

    def check(self) -> None:
        """Refuse arrays that would send a kernel out of bounds or round in circles.

        The scorer compares `feature` with the width of its input for itself.
        """
        if not (self._has_layout() and self._is_one_tree() and self._has_valid_sets()):
            raise InputError("The arrays of a tree are inconsistent.")

    def _has_layout(self) -> bool:
        per_node = (self.feature, self.threshold, self.child, self.flags)
        arrays = (*per_node, self.set_starts, self.set_levels, self.values)
        return (
            all(isinstance(array, np.ndarray) for array in arrays)
            and [array.dtype for array in arrays] == ["i4", "f8", "i4", "u1", "i4", "i4", "f8"]
            and all(array.ndim == 1 for array in arrays[:-1])
            and all(len(array) == len(self.flags) > 0 for array in per_node)
            and self.values.ndim in (1, 2)
        )

    def _is_one_tree(self) -> bool:
        is_leaf = self.flags & LEAF > 0
        left = self.child[~is_leaf]
        return bool(
            self.feature.min() >= 0
            and self.feature.max() < MAX_FEATURES
            and (left > np.flatnonzero(~is_leaf)).all()
            and np.array_equal(np.sort(left), np.arange(1, len(is_leaf), 2))
            and len(is_leaf) == 2 * len(left) + 1
            and np.array_equal(np.sort(self.child[is_leaf]), np.arange(len(self.values)))
            and not np.isnan(self.threshold).any()
        )

    def _has_valid_sets(self) -> bool:
        sets, starts = self.threshold[self.flags & CATEGORY > 0], self.set_starts
        return bool(
            len(starts) > 0
            and starts[0] == 0
            and starts[-1] == len(self.set_levels)
            and (starts[1:] >= starts[:-1]).all()
            and ((sets >= 0) & (sets < len(starts) - 1)).all()
            and ((self.set_levels >= 0) & (self.set_levels < 2**16)).all()
        )
