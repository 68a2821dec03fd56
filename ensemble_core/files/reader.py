"""Opening a table file of any type, and reading it as blocks of named columns."""

import csv
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from ensemble_core.data.columns.cells import Cells
from ensemble_core.data.columns.formats import Basis, ColumnFormat
from ensemble_core.data.columns.inference import Notation
from ensemble_core.data.columns.parsing import null_out
from ensemble_core.data.inputs import from_arrow
from ensemble_core.files.base import NOT_TEXT, FileReader, RawBlock, Source
from ensemble_core.files.delimited import DelimitedReader
from ensemble_core.files.excel import ExcelReader
from ensemble_core.files.grid import name_key
from ensemble_core.files.options import ReadOptions
from ensemble_core.files.parquet import ParquetReader
from ensemble_core.runtime.arrays import Array
from ensemble_core.runtime.errors import InputError, listed, suggestion
from ensemble_core.runtime.threads import parallel_map

# The reader for each suffix. A folder is read as Parquet, and any other file as delimited text.
READERS: dict[str, type[FileReader]] = {
    ".parquet": ParquetReader,
    ".pq": ParquetReader,
    ".xlsx": ExcelReader,
    ".xlsm": ExcelReader,
}

Block = dict[str, Cells]  # Some rows of a file: its columns by name, each indexed by line number.


def possible_names(references: str | Iterable[str] | None) -> list[str]:
    """Return every name that an option for several columns may mean, before the file is open."""
    given = [references] if isinstance(references, str) else list(references or ())
    return [*given, *(name.strip() for text in given if "," in text for name in text.split(","))]


def reader_for(path: Path) -> type[FileReader]:
    """Return the reader for a file's type."""
    if path.is_dir():
        return ParquetReader
    suffix = path.suffix.lower()
    if suffix not in READERS and suffix in NOT_TEXT:
        raise InputError(f"Only CSV, TSV and {', '.join(READERS)} tables are read. Export it.")
    return READERS.get(suffix, DelimitedReader)


def is_parquet(path: Path) -> bool:
    return path.is_dir() or READERS.get(path.suffix.lower()) is ParquetReader


class TableFile:
    """An open table file.

    Parameters
    ----------
    path : Path
        The file, a folder of Parquet files, or "-" for standard input.
    known : iterable of str, optional
        Column names that the file should have. They show which row is the header.
    options : ReadOptions, optional
        The user's options.
    is_read_twice : bool, default=False
        Whether the rows will be read more than once, so that a pipe has to be copied.

    Attributes
    ----------
    label, row_word : str
        What messages call the file, and a row of it.
    names : list of str
        The column names. A column without one is called `column_1`, `column_2` and so on.
    has_header : bool
        Whether the file has column names.
    notation : Notation
        What the user and the file say about how its numbers and dates are written.
    """

    def __init__(
        self,
        path: Path,
        known: Iterable[str] = (),
        options: ReadOptions | None = None,
        *,
        is_read_twice: bool = False,
    ) -> None:
        options = options or ReadOptions()
        source = Source(path, options, list(known), is_read_twice)
        self.label = source.label
        with self.naming_errors():
            if not source.is_stdin and not path.exists():
                raise InputError("There is no such file.")
            self._reader = reader = reader_for(path)(source)
            self.name_columns(reader.names)
        self.has_header, self.is_sheet = reader.has_header, isinstance(reader, ExcelReader)
        self.row_word = reader.row_word
        decimal = options.decimal and str(options.decimal)
        self.notation = Notation(decimal, options.day_first, reader.decimal_mark, reader.separator)

    @contextmanager
    def naming_errors(self) -> Iterator[None]:
        """Turn errors in a `with` block into an `InputError` that starts with the file's name."""
        try:
            yield
        except UnicodeError as error:
            raise InputError(
                f"{self.label}: This is not {getattr(error, 'encoding', 'such')} text. Save it as "
                "UTF-8, or name its encoding, as in --encoding cp1252 or --encoding utf-16."
            ) from None
        except (InputError, OSError, csv.Error, pa.ArrowException) as error:
            raise InputError(f"{self.label}: {error}") from None

    def find(self, name: str) -> str | None:
        """Return the file's spelling of a column's name, if it has that column."""
        spellings = self._spellings.get(name_key(name), [])
        found = spellings[0] if len(spellings) == 1 else name if name in spellings else None
        if found:
            self._reader.acknowledge(self._positions[found])
        return found

    def column(self, reference: str) -> str:
        """Return the column that the user means by a name, or by a position from 1 or from -1."""
        if found := self.find(reference):
            return found
        if reference.removeprefix("-").isdecimal() and 0 < abs(int(reference)) <= len(self.names):
            found = self.names[int(reference) - (int(reference) > 0)]
            self._reader.acknowledge(self._positions[found])
            return found
        by_position = f"It has no header, so give a position from 1 to {len(self.names)}."
        hint = suggestion(reference, self.names) if self.has_header else by_position
        raise InputError(f"{self.label}: There is no column {reference!r}. {hint}")

    def columns(self, references: str | Iterable[str] | None) -> list[str]:
        """Resolve an option that is repeated, or lists its columns with commas."""
        references = [references] if isinstance(references, str) else references or ()
        lists = ([given] if self.find(given) else given.split(",") for given in references)
        return [self.column(reference.strip()) for references in lists for reference in references]

    def blocks(self, names: Iterable[str], exact: Collection[str] = ()) -> Iterator[Block]:
        """Yield some columns, a bounded number of rows at a time.

        The columns in `exact`, such as ids, stay as written, so that they can be written out again.
        """
        for columns, lines in self._raw_blocks(names, exact):
            yield self._block(columns, lines, exact)

    def read(self, names: Iterable[str], exact: Collection[str] = ()) -> Block:
        """Like `blocks`, with all rows in one."""
        parts, lines = zip(*self._raw_blocks(names := list(names), exact), strict=True)
        columns = {name: _concatenate([part.pop(name) for part in parts]) for name in names}
        return self._block(columns, np.concatenate(lines), exact)

    def _block(self, columns: dict[str, Any], lines: Array, exact: Collection[str]) -> Block:
        index, block = pd.Index(lines, name=self.row_word), {}
        for name, values in columns.items():
            if not isinstance(values, np.ndarray):
                values = _to_pandas(name, values, name in exact)
            block[name] = Cells(pd.Series(values, index, values.dtype, name, copy=False))
        return block

    def _raw_blocks(self, names: Iterable[str], exact: Collection[str]) -> Iterator[RawBlock]:
        n_rows = 0
        for columns, lines in self._reader.blocks({n: self._positions[n] for n in names}, exact):
            yield columns, lines
            n_rows += len(lines)
        if not n_rows:
            raise InputError("The table has column names but no rows.")

    def name_columns(self, names: list[str]) -> None:
        """Set or replace the column names."""
        self.names = [name or f"column_{number}" for number, name in enumerate(names, 1)]
        if repeated := [name for name, count in Counter(self.names).items() if count > 1]:
            raise InputError(f"More than one column is named {listed(repeated)}. Rename them.")
        self._positions = {name: position for position, name in enumerate(self.names)}
        self._spellings: dict[str, list[str]] = {}
        for name in self.names:
            self._spellings.setdefault(name_key(name), []).append(name)


def as_frame(block: Block, formats: Mapping[str, ColumnFormat], basis: Basis = "inferred") -> Any:
    """Remove some columns from a block, and return their converted values as a DataFrame."""
    names, index = list(formats), next(iter(block.values())).column.index
    numbers = np.empty((len(names), len(index)))

    def convert(position: int) -> Any:
        # Popping frees each column's text as soon as it has been read.
        values = formats[name := names[position]].convert(block.pop(name), basis=basis)
        if values.dtype != np.float64:
            return values
        numbers[position] = values
        return None

    converted = zip(names, parallel_map(convert, range(len(names))), strict=True)
    rest = {name: values for name, values in converted if values is not None}
    frame = pd.DataFrame(numbers.T, index, names, copy=False)
    if not rest:
        return frame
    return pd.concat([frame.drop(columns=list(rest)), pd.DataFrame(rest, index)], axis=1)[names]


def _concatenate(parts: list[Any]) -> Any:
    if isinstance(parts[0], np.ndarray):
        return np.concatenate(parts)
    return pa.chunked_array(chain.from_iterable(getattr(p, "chunks", [p]) for p in parts))


def _to_pandas(name: str, column: Any, is_exact: bool) -> Any:
    """Return an Arrow column as a pandas array. Text stays in Arrow's memory."""
    if pa.types.is_nested(column.type):
        raise InputError(f"Column {name!r} holds {column.type}. Flatten it, or --drop it.")
    if column.type in (pa.string(), pa.large_string(), pa.string_view()):
        text = column.cast(pa.large_string())
        text = text.combine_chunks() if isinstance(text, pa.ChunkedArray) else text
        return pd.arrays.ArrowStringArray(null_out(text, frozenset({""})) if is_exact else text)
    return (column.to_pandas(integer_object_nulls=True) if is_exact else from_arrow(column)).array
