"""Predicting with many trees in one pass over the rows.

`tree_sum` is the entry point. It chooses between the `vectorised` and the `traversal` predictor.
`early_exit` serves models that can stop before their last tree.
"""
