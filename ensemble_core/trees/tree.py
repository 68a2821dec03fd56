"""A fitted tree, as plain arrays."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from typing import Any, Self, cast

import numpy as np

from ensemble_core.runtime.arrays import Array, read_only
from ensemble_core.runtime.errors import InputError
from ensemble_core.runtime.storable import storable

MAX_FEATURES = 2**28
LEAF, MISSING_LEFT, CATEGORY = 1, 2, 4  # The bits of `Tree.flags`.


@storable(name="tree")
@dataclass(eq=False)
class Tree:
    """A fitted binary tree over the columns of `Table.matrix`. Node 0 is the root.

    Parameters
    ----------
    feature : int32 array of shape (n_nodes,)
        The column that each node tests.
    threshold : float64 array of shape (n_nodes,)
        A row goes left if its value is at most this. At a CATEGORY node, this is the index of
        the set of levels that go left.
    child : int32 array of shape (n_nodes,)
        The left child, which comes after its parent and just before the right child. At a LEAF,
        this is the index into `values`.
    flags : uint8 array of shape (n_nodes,)
        The bits LEAF (1), MISSING_LEFT (2) and CATEGORY (4).
    set_starts : int32 array of shape (n_sets + 1,)
        Where each set begins in `set_levels`.
    set_levels : int32 array
        The category codes of all sets, ascending within each set.
    values : float64 array of shape (n_leaves,) or (n_leaves, width)
        The output of each leaf.
    leaf_shares : float32 array of shape (n_leaves,), optional
        Each leaf's share of the training weight or, in Newton boosting, of the Hessians. Without
        them, explaining the tree takes a background.

    Examples
    --------
    >>> import numpy as np
    >>> from ensemble_core.kit import Tree, find_leaves
    >>> stump = Tree(
    ...     feature=np.zeros(3, np.int32),
    ...     threshold=np.array([0.5, 0, 0]),
    ...     child=np.array([1, 0, 1], np.int32),
    ...     flags=np.array([0, 1, 1], np.uint8),
    ...     set_starts=np.zeros(1, np.int32),
    ...     set_levels=np.empty(0, np.int32),
    ...     values=np.array([10.0, 20.0]),
    ... )
    >>> stump.values[find_leaves(stump, np.array([[0.2], [0.9]]))]
    array([10., 20.])
    """

    feature: Array
    threshold: Array
    child: Array
    flags: Array
    set_starts: Array
    set_levels: Array
    values: Array
    leaf_shares: Array | None = None

    @property
    def n_leaves(self) -> int:
        return len(self.values)

    @property
    def width(self) -> int:
        """The number of outputs of a leaf."""
        return int(self.values[0].size)

    def with_values(self, values: Array) -> "Tree":
        """Return the same splits with other leaf values."""
        return Tree(*self._splits, values, self.leaf_shares)

    def map_values(self, function: Callable[[Array], Array]) -> "Tree":
        """Like `with_values`, given a function of `values` that treats each leaf by itself."""
        return self.with_values(function(self.values))

    def stored_values(self) -> tuple[Array, Array]:
        """Return the values as they are kept, and the position in them of each leaf's."""
        return self.values, np.arange(len(self.values))

    def with_shared_leaves(self) -> "Tree":
        """Return a tree of class shares in which the pure leaves of a class share their values."""
        labels, leaves = self.values.argmax(axis=1), np.arange(self.n_leaves)
        keys = np.where(self.values[leaves, labels] == 1, labels, self.width + leaves)
        _, first, rows = np.unique(keys, return_index=True, return_inverse=True)
        shared = self.values[first], rows.astype(np.int32)
        return SharedLeafTree(*self._splits, self.leaf_shares, *shared)

    @property
    def _splits(self) -> tuple[Array, Array, Array, Array, Array, Array]:
        return (
            self.feature,
            self.threshold,
            self.child,
            self.flags,
            self.set_starts,
            self.set_levels,
        )

    def on_columns(self, columns: Array | None) -> Self:
        """Convert a tree grown on `table.select(columns)` into a tree over the whole table."""
        if columns is None:
            return self
        return replace(self, feature=columns[self.feature].astype(np.int32))

    def left_levels(self, number: int) -> Array:
        """Return the category codes that go left, given the index of their set."""
        return self.set_levels[self.set_starts[number] : self.set_starts[number + 1]]

    def check(self) -> None:
        """Raise `InputError` if the arrays would make a kernel read out of bounds or loop forever.

        The predictor compares `feature` with the width of its input separately.
        """
        checks = self._has_layout, self._is_one_tree, self._has_valid_sets, self._has_valid_shares
        if not all(check() for check in checks):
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

    def _has_valid_shares(self) -> bool:
        shares = self.leaf_shares
        return shares is None or bool(
            isinstance(shares, np.ndarray)
            and shares.dtype == np.float32
            and shares.shape == (len(self.values),)
            and 0 <= shares.min() <= shares.max() <= 1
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


def _values_by_leaf(tree: "SharedLeafTree") -> Array:
    return read_only(tree.distinct[tree.rows])


@storable(name="shared_leaf_tree")
@dataclass(eq=False)
class SharedLeafTree(Tree):
    """A tree that keeps equal leaves once. With many classes, they would be nearly all its size.

    Attributes
    ----------
    distinct, rows : ndarray
        The different values, and the position in them of each leaf's. `values` is made from
        these whenever it is read.
    """

    # A default is a class attribute, so this makes the field a property.
    values: Array = field(init=False, repr=False, default=cast(Any, property(_values_by_leaf)))
    distinct: Array = field(default_factory=lambda: np.empty((0, 0)))
    rows: Array = field(default_factory=lambda: np.empty(0, np.int32))

    @property
    def n_leaves(self) -> int:
        return len(self.rows)

    @property
    def width(self) -> int:
        return int(self.distinct[0].size)

    def map_values(self, function: Callable[[Array], Array]) -> Tree:
        return replace(self, distinct=function(self.distinct))

    def stored_values(self) -> tuple[Array, Array]:
        return self.distinct, self.rows

    def check(self) -> None:
        distinct, rows = self.distinct, self.rows
        if not (
            isinstance(distinct, np.ndarray)
            and isinstance(rows, np.ndarray)
            and [distinct.dtype, distinct.ndim, rows.dtype, rows.ndim] == ["f8", 2, "i4", 1]
            and ((rows >= 0) & (rows < len(distinct))).all()
        ):
            raise InputError("The arrays of a tree are inconsistent.")
        self.with_values(np.zeros(len(rows))).check()


def child_indices(is_leaf: Array) -> Array:
    """Return `Tree.child` for nodes that are listed level by level."""
    return np.asarray(np.where(is_leaf, is_leaf.cumsum(), 2 * (~is_leaf).cumsum()) - 1, np.int32)


def n_columns_needed(trees: Iterable[Tree]) -> int:
    """Return the least width of a table in which a kernel can look up the trees' features."""
    # Read as unsigned, a negative feature is too large for any table, and is refused.
    return max((int(tree.feature.view(np.uint32).max()) for tree in trees), default=-1) + 1
