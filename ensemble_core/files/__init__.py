"""Users' table files, in and out, for the command line and for fitting out of core.

`reader` yields blocks of columns from `rows` (delimited text), `sheets` or `parquet`, below the row
that `header` finds. What the cells mean is decided in `data.columns`, as for a DataFrame.
`training` makes of a file the input to a fit, and `matching` the input to a fitted model.
"""
