"""`GraphTable`: the rows that an exported model will be given."""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any, Self

import numpy as np

from ensemble_core.data.schema import Schema
from ensemble_core.graph.levels import encode_levels
from ensemble_core.graph.tensor import DOUBLE, INPUT, TEXT, StandIn, Tensor
from ensemble_core.runtime.arrays import Array
from ensemble_core.runtime.errors import InputError, listed


class GraphTable(StandIn):  # type: ignore[misc]
    """What a part gets in place of a `Table` while a model is exported.

    Parameters
    ----------
    schema : Schema
        The columns.
    source : callable
        Given the position of a column, returns its cells before they are encoded: a `Tensor` of
        shape (n_rows,), with doubles or text.

    Attributes
    ----------
    inputs : list of Tensor
        The inputs of the graph, if the table was made by `GraphTable.of`.

    Examples
    --------
    >>> import pandas as pd
    >>> from ensemble_core.kit import GraphTable, Schema
    >>> X = pd.DataFrame({"colour": ["red", "blue"], "size": [1.5, 2.5]})
    >>> GraphTable.of(Schema.infer(X)).matrix.shape
    (None, 2)
    """

    inputs: list[Tensor]

    def __init__(self, schema: Schema, source: Callable[[int], Any]) -> None:
        self.schema, self.source = schema, source

    @classmethod
    def of(cls, schema: Schema) -> Self:
        """Return the table whose cells are the inputs of a graph, for a model of these columns."""
        if schema.is_documents:
            raise InputError("ONNX cannot prepare free text, and X is one column of documents.")
        types = [TEXT if schema.has_levels(i) else DOUBLE for i in range(schema.n_columns)]
        if not schema.is_numbered:
            pairs = zip(schema.column_names or (), types, strict=True)
            inputs = [Tensor(INPUT, [], (None, 1), dtype, name=name) for name, dtype in pairs]
            table = cls(schema, lambda position: inputs[position][:, 0])
        else:
            dtype = TEXT if TEXT in types else DOUBLE
            inputs = [X := Tensor(INPUT, [], (None, schema.n_columns), dtype, name="X")]
            is_text = dtype == TEXT
            table = cls(schema, lambda i: X[:, i]) if is_text else cls.encoded(X, schema)
        table.inputs = inputs
        return table

    @classmethod
    def encoded(cls, matrix: Array, schema: Schema) -> Self:
        """Return a table whose `matrix` is given, with its categories as codes already."""
        tensor: Any = matrix.astype(DOUBLE)
        table = cls(schema, lambda position: tensor[:, position])
        table.matrix = schema.apply_rules(tensor)
        return table

    @cached_property
    def matrix(self) -> Array:
        """A `Tensor` of doubles (n_rows, n_columns), encoded as `Table.matrix` is."""
        columns = [self._encode(i) for i in range(self.schema.n_columns)]
        return self.schema.apply_rules(np.column_stack(columns))

    def column(self, position: int) -> Array:
        """Return one column of `matrix`."""
        return self.matrix[:, position]

    def select(self, columns: Array) -> "GraphTable":
        """Return some columns, by position."""
        table = GraphTable(self.schema.select(columns), lambda i: self.source(int(columns[i])))
        table.matrix = self.matrix[:, columns]
        return table

    def known_to(self, schema: Schema) -> "GraphTable":
        """Return the same cells, encoded for a model that was fitted on a table of its own."""
        ours, theirs = self.schema.column_names, schema.column_names
        positions: Sequence[int] = range(self.schema.n_columns)
        if ours and theirs and not (schema.is_numbered or self.schema.is_numbered):
            by_name = self.schema.positions_by_name
            if missing := [name for name in theirs if name not in by_name]:
                raise InputError(f"It needs the columns {listed(missing)}, which X lacks.")
            positions = [by_name[name] for name in theirs]
        return GraphTable(schema, lambda position: self.source(positions[position]))

    def _encode(self, position: int) -> Any:
        cells, schema = self.source(position), self.schema
        if not schema.has_levels(position):
            return (
                np.where(cells == "", "nan", cells).astype(DOUBLE) if cells.dtype == TEXT else cells
            )
        if cells.dtype != TEXT:
            name = schema.column_names[position] if schema.column_names else position
            raise InputError(f"It reads the column {name!r} as categories, but is given numbers.")
        return encode_levels(cells, schema.lookups[position])
