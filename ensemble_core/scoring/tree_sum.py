"""Moved to `trees.predicting.tree_sum`."""

from ensemble_core.trees.predicting.tree_sum import find_leaves as find_leaves
