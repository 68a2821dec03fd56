"""Reading and writing users' table files, for the command line and for fitting out of core.

`reader.TableFile` opens any file and yields blocks of named columns. It leaves the work to one
`base.FileReader` for each file type: `delimited`, `excel` or `parquet`. What the cells mean is
decided in `data.columns`, as it is for a DataFrame. `training` turns a file into the input of a
fit, and `model_input` into the input of a fitted model.

To read a new file type, subclass `FileReader` and add its suffix to `reader.READERS`. If the type
has rows of cells in which the header must be found, subclass `grid.GridReader` instead. To write a
new type, add a case to `writing.write_table`.
"""
