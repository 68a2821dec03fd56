"""Inferring what a column holds, and reading its values as floats.

`cells` splits a column into its typed values and its text, which `parsing` can read as numbers or
dates. `inference` counts what could be read, and chooses one of the `formats` from those counts.
That format then reads the column, both in training and at prediction.
"""
