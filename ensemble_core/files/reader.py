"""A CSV, TSV, Excel or Parquet file, or standard input, as blocks of named columns."""

import csv
import shutil
import weakref
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from itertools import chain, pairwise
from pathlib import Path
from typing import IO, Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from ensemble_core.data.backends import explain_disk_errors, scratch_file
from ensemble_core.data.columns.cells import Cells
from ensemble_core.data.columns.formats import Basis, ColumnFormat
from ensemble_core.data.columns.inference import Hints
from ensemble_core.data.columns.parsing import shown_mark, without
from ensemble_core.data.inputs import from_arrow
from ensemble_core.files.delimited import open_bytes, text_rows
from ensemble_core.files.excel import Uncomputed, sheet_rows
from ensemble_core.files.grid import (
    HEAD_ROWS,
    Grid,
    ends_with_totals,
    find_header,
    is_quantity,
    name_key,
)
from ensemble_core.files.options import ReadOptions
from ensemble_core.files.parquet import ParquetFiles
from ensemble_core.runtime.arrays import Array
from ensemble_core.runtime.errors import InputError, listed, note, suggestion
from ensemble_core.runtime.threads import parallel_map

BLOCK_CELLS = 1 << 20
SAMPLED_CELLS = 10_000
_UNREAD_FORMATS = (".xls", ".ods", ".json", ".jsonl", ".zip", ".feather", ".pkl", ".ensemble")
Block = dict[str, Cells]
"""Some rows of a file: its columns by name, each indexed by line number."""


def is_parquet(path: Path) -> bool:
    return path.suffix.lower() in (".parquet", ".pq") or path.is_dir()


class TableFile:
    """An open table.

    Args:
        known: Column names that the file should have. They show which row is the header.
        is_read_twice: Whether to keep a copy of a pipe, so that it too can be read again.

    Attributes:
        names: The column names. A column without one is called `column_1`, `column_2`, ...
        has_header: Whether the names are the file's own.
        hints: What the user and the file say of how its numbers and dates are written.
    """

    def __init__(
        self,
        path: Path,
        known: Iterable[str] = (),
        form: ReadOptions | None = None,
        *,
        is_read_twice: bool = False,
    ) -> None:
        self._path, self._known, self._form = path, list(known), form or ReadOptions()
        self.label = "standard input" if str(path) == "-" else str(path)
        self.hints = Hints(self._form.decimal and str(self._form.decimal), self._form.day_first)
        self.has_header = True
        self.is_sheet = path.suffix.lower() in (".xlsx", ".xlsm")
        self._line_word = "row" if self.is_sheet or is_parquet(path) else "line"
        self._parquet: ParquetFiles | None = None
        self._copy: IO[bytes] | None = None
        self._asked_for: set[str] = set()
        with self.naming_errors():
            if str(path) != "-" and not path.exists():
                raise InputError("There is no such file.")
            if path.suffix.lower() in _UNREAD_FORMATS:
                raise InputError("Only CSV, TSV, Parquet and .xlsx tables are read. Export it.")
            if is_parquet(path):
                self._parquet = ParquetFiles(path)
                self.name_columns(self._parquet.names)
                return
            if is_read_twice and (str(path) == "-" or not path.is_file()):
                self._copy_pipe()
            self._read_head()

    @contextmanager
    def naming_errors(self) -> Iterator[None]:
        """Put this file's name before the errors of a block."""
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
        self._asked_for.update([found] if found else [])
        return found

    def column(self, reference: str) -> str:
        """Return the column that the user means by a name, or by a position from 1 or from -1."""
        if found := self.find(reference):
            return found
        if reference.removeprefix("-").isdecimal() and 0 < abs(int(reference)) <= len(self.names):
            self._asked_for.add(found := self.names[int(reference) - (int(reference) > 0)])
            return found
        by_position = f"It has no header, so give a position from 1 to {len(self.names)}."
        hint = suggestion(reference, self.names) if self.has_header else by_position
        raise InputError(f"{self.label}: There is no column {reference!r}. {hint}")

    def blocks(self, names: Iterable[str], exact: Collection[str] = ()) -> Iterator[Block]:
        """Yield some columns, a bounded number of rows at a time.

        Those in `exact`, such as ids, are kept fit to be written out again.
        """
        for columns, lines in self._pieces(list(names), exact):
            yield self._block(columns, lines, exact)

    def read(self, names: Iterable[str], exact: Collection[str] = ()) -> Block:
        """Like `blocks`, with all rows in one."""
        pieces, lines = zip(*self._pieces(names := list(names), exact), strict=True)
        columns = {name: _joined([piece.pop(name) for piece in pieces]) for name in names}
        return self._block(columns, np.concatenate(lines), exact)

    def _block(self, columns: dict[str, Any], lines: Array, exact: Collection[str]) -> Block:
        index = pd.Index(lines, name=self._line_word)
        block = {}
        for name, column in columns.items():
            values = (
                column if isinstance(column, np.ndarray) else _unpacked(name, column, name in exact)
            )
            block[name] = Cells(pd.Series(values, index, values.dtype, name, copy=False))
        return block

    def _pieces(
        self, names: list[str], exact: Collection[str]
    ) -> Iterator[tuple[dict[str, Any], Array]]:
        """Yield columns as Arrow arrays, or as arrays of a sheet's values, and their lines."""
        n_rows = 0
        if self._parquet is not None:
            for batch in self._parquet.batches(names, BLOCK_CELLS):
                yield {name: batch[name] for name in names}, n_rows + 1 + np.arange(len(batch))
                n_rows += len(batch)
        else:
            positions = {name: position for position, name in enumerate(self.names)}
            for rows in self._body():
                yield {n: self._column(rows, positions[n], n in exact) for n in names}, rows.lines
                n_rows += len(rows)
        if not n_rows:
            raise InputError("The table has column names but no rows.")

    def _column(self, rows: Grid, position: int, is_exact: bool) -> Any:
        if self.is_sheet:
            values = rows.typed_column(position)
            for formula in (value for value in values if isinstance(value, Uncomputed)):
                raise InputError(
                    f"Cell {formula.cell} has a formula whose result was not saved. Open the "
                    "workbook in a spreadsheet program and save it again."
                )
            if not is_exact:
                return values
        return rows.exact_column(position) if is_exact else rows.column(position)

    def _copy_pipe(self) -> None:
        with explain_disk_errors():
            self._copy = (stack := ExitStack()).enter_context(scratch_file())
            weakref.finalize(self, stack.close)
            shutil.copyfileobj(open_bytes(self._path), self._copy)
            self._copy.flush()

    def _open_rows(self) -> Iterator[Grid]:
        separator = ""
        if self.is_sheet:
            blocks = sheet_rows(self._path, self._form.sheet, self._known)
        else:
            if self._copy is None:
                raw = open_bytes(self._path)
            else:
                (raw := open(self._copy.fileno(), "rb", closefd=False)).seek(0)  # noqa: SIM115
            separator, blocks = text_rows(raw, self._form.encoding, self._known)
        self.hints = replace(self.hints, separator=separator)
        return filter(len, blocks)

    def _read_head(self) -> None:
        blocks = self._open_rows()
        if (first := next(blocks, None)) is None:
            raise InputError("The file is empty.")
        head = first[:HEAD_ROWS].as_lists()
        header = find_header(head, self._known, self._form.header)
        skipped = [first.lines[row] for row in range(header.first_data_row) if row != header.row]
        if skipped:
            numbers = ", ".join(map(str, skipped))
            note(f"{self.label}: Skipped {self._line_word} {numbers}: not part of the table.")
        self._unread: Iterator[Grid] | None = chain([first], blocks)
        self._head, self._header = head[: header.first_data_row], header
        body = first[header.first_data_row :]
        self.has_header = header.row is not None
        if header.row is None:
            self._n_named = min(body.filled_widths.max(), np.bincount(body.widths).argmax())
            self.name_columns([""] * self._n_named)
        else:
            self._n_named = first.filled_widths[header.row]
            n_used = body.filled_widths.max(initial=self._n_named)
            self.name_columns(head[header.row][:n_used])
        if sample := body[: min(SAMPLED_CELLS // len(self.names) + 1, 1000)]:
            self.hints = replace(self.hints, other_decimal=shown_mark(sample.untyped_cells()))

    def name_columns(self, names: list[str]) -> None:
        """Set `names`."""
        self.names = [name or f"column_{number}" for number, name in enumerate(names, 1)]
        if repeated := [name for name, count in Counter(self.names).items() if count > 1]:
            raise InputError(f"More than one column is named {listed(repeated)}. Rename them.")
        self._spellings: dict[str, list[str]] = {}
        for name in self.names:
            self._spellings.setdefault(name_key(name), []).append(name)

    def _body(self) -> Iterator[Grid]:
        blocks, self._unread = self._unread or self._open_rows(), None
        blocks = chain([next(blocks)[self._header.first_data_row :]], blocks)
        earlier: list[Grid] = []
        for rows, following in pairwise(chain(blocks, [None])):
            assert rows is not None
            if following is None and len(rows) and rows.row(-1).to_pylist() == ["```"]:
                rows = rows[:-1]  # The table was copied out of Markdown.
            rows = self._without_repeated_head(rows) if len(rows) else rows
            if following is None and len(rows) and ends_with_totals([*earlier, rows]):
                note(f"{self.label}: Skipped {self._line_word} {rows.lines[-1]}: a row of totals.")
                rows = rows[:-1]
            if len(rows):
                self._check_widths(rows)
                earlier = [rows]
                yield rows

    def _without_repeated_head(self, rows: Grid) -> Grid:
        """Skip the header where it comes again, as in exports that were joined."""
        if self._header.row is None:
            return rows
        names = self._head[self._header.row][: self._n_named]
        words = [name for name in names if name and not is_quantity(name)]
        if len(names) < 2 or not words:  # Such a header could well be data.
            return rows
        spellings = {
            spell(word) for word in words for spell in (str, str.lower, str.upper, str.title)
        }
        column = rows.column(names.index(words[0]))
        keys, is_kept, start = list(map(name_key, names)), np.ones(len(rows), bool), 0
        for position in np.flatnonzero(pc.is_in(column, pa.array(spellings, column.type))).tolist():
            own = list(
                map(name_key, rows.row(position).to_pylist()[: rows.filled_widths[position]])
            )
            place = f"{self._line_word} {rows.lines[position]}"
            if own == keys:
                note(f"{self.label}: Skipped {place}: the header again.")
                is_kept[position] = False
                for offset, cells in enumerate(self._head, position - self._header.row):
                    if 0 <= offset < len(rows) and rows.row(offset).to_pylist() == cells:
                        is_kept[offset] = False  # Its title, or its row of units.
                if ends_with_totals([part := rows[start:position][is_kept[start:position]]]):
                    is_kept[rows.lines == (line := part.lines[-1])] = False
                    note(f"{self.label}: Skipped {self._line_word} {line}: a row of totals.")
                start = position
            elif set(own) >= set(keys) or (len(set(own)) > 2 and set(own) <= set(keys)):
                raise InputError(
                    f"The header comes again in {place}, with other columns or in another order. "
                    "Give all parts of the file the same columns."
                )
        return rows if is_kept.all() else rows[is_kept]

    def _check_widths(self, rows: Grid) -> None:
        is_long = rows.filled_widths > len(self.names)
        # A sheet does not store the empty cells that end a row.
        n_required = 0 if self.is_sheet else self._n_named
        remedy = "Put quotes around a cell that holds the separator, or name every column."
        if (is_bad := is_long | (rows.widths < n_required)).any():
            row = is_bad.argmax()
            raise InputError(
                f"{self._line_word.title()} {rows.lines[row]} has {rows.widths[row]} cells, but "
                f"the table has {len(self.names)} columns. "
                + (remedy if is_long[row] else "Complete the line or delete it.")
            )
        # A separator within a cell pushes the line's last value into a column without a name.
        last = self.names[-1]
        if not self.is_sheet and len(self.names) > self._n_named and last not in self._asked_for:
            is_spilled = rows.filled_widths == len(self.names)
            if is_spilled.any():
                raise InputError(
                    f"Line {rows.lines[is_spilled.argmax()]} has a value in {last}, which has no "
                    f"name, so its cells may have shifted. {remedy}"
                )


def as_frame(block: Block, formats: Mapping[str, ColumnFormat], basis: Basis = "inferred") -> Any:
    """Take some columns out of a block, and return their values as a DataFrame."""
    names, index = list(formats), next(iter(block.values())).column.index
    numbers = np.empty((len(names), len(index)))

    def convert(position: int) -> Any:
        # Each column's text is let go of as soon as it is read.
        values = formats[name := names[position]].convert(block.pop(name), basis=basis)
        if values.dtype != np.float64:
            return values
        numbers[position] = values
        return None

    converted = zip(names, parallel_map(convert, range(len(names))), strict=True)
    rest = {name: values for name, values in converted if values is not None}
    frame = pd.DataFrame(numbers.T, index, names, copy=False)
    return (
        pd.concat([frame.drop(columns=list(rest)), pd.DataFrame(rest, index)], axis=1)[names]
        if rest
        else frame
    )


def _joined(pieces: list[Any]) -> Any:
    if isinstance(pieces[0], np.ndarray):
        return np.concatenate(pieces)
    return pa.chunked_array(chain.from_iterable(getattr(p, "chunks", [p]) for p in pieces))


def _unpacked(name: str, column: Any, is_exact: bool) -> Any:
    """Return an Arrow column as a pandas array. Text stays in Arrow's memory."""
    if pa.types.is_nested(column.type):
        raise InputError(f"Column {name!r} holds {column.type}. Flatten it, or --drop it.")
    if column.type in (pa.string(), pa.large_string(), pa.string_view()):
        text = column.cast(pa.large_string())
        text = text.combine_chunks() if isinstance(text, pa.ChunkedArray) else text
        return pd.arrays.ArrowStringArray(without(text, frozenset({""})) if is_exact else text)
    return (column.to_pandas(integer_object_nulls=True) if is_exact else from_arrow(column)).array
