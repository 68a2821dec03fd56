"""What a column holds, and its values as floats. Every way in for a table uses this.

`Cells` takes a column apart, with `numbers` and `dates` for its text. `Evidence` counts what could
be read, and adds up over batches. `inference` chooses a `ColumnFormat` from the evidence of all
rows, and that format reads the column, in training and at prediction. `levels` has the categories.
"""
