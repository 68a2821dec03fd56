"""Turning the user's X and y into checked, encoded and binned training data.

In memory, `dataset` checks the input with `inputs` and `targets`. A `schema` records what each of
the `columns` holds, and a `table` encodes them and shares the result. `binning` cuts the values at
the `bin_edges`.

A table that is too large for memory comes as `batches` or as `dask_input`, and `streaming` bins it
with the help of a `sketch`. `backends` says where the rows are then kept.
"""
