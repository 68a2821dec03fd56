"""A CSV, TSV, Excel or Parquet file, or standard input, as blocks of named columns."""

import csv
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import chain, pairwise
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from ensemble_core.data.columns.cells import Cells
from ensemble_core.data.parquet import ParquetFiles
from ensemble_core.files.header import HEAD_ROWS, find_header, name_key
from ensemble_core.files.notation import Kind, Notation
from ensemble_core.files.options import Format
from ensemble_core.files.rows import Rows, sheet_rows, text_rows
from ensemble_core.runtime.arrays import Array
from ensemble_core.runtime.errors import InputError, listed, suggestion
from ensemble_core.runtime.notes import note
from ensemble_core.runtime.threads import parallel_map

BLOCK_CELLS = 1 << 20
SAMPLED_CELLS = 10_000
_TOTALS = ("total", "totals", "grand total", "sum")
_UNREAD_FORMATS = (".xls", ".ods", ".json", ".jsonl", ".zip", ".feather", ".pkl", ".ensemble")


@dataclass(frozen=True)
class Block:
    """Some rows of a file: Arrow arrays by column name, and the rows' line numbers."""

    columns: dict[str, Any]
    lines: Array


class TableFile:
    """An open table, to be read once.

    Args:
        known: Column names that the file should have. They show which row is the header.

    Attributes:
        names: The column names. A column without one is called `column_1`, `column_2`, ...
        has_header: Whether the names are the file's own.
        notation: How its numbers and dates are written.
    """

    def __init__(self, path: Path, known: Iterable[str] = (), form: Format | None = None) -> None:
        form, known = form or Format(), list(known)
        self.label = "standard input" if str(path) == "-" else str(path)
        self.notation = Notation(form)
        self.has_header = True
        self._line_word = "row"
        self._parquet: Any = None
        with self.blamed():
            suffix = path.suffix.lower()
            if str(path) != "-" and not path.exists():
                raise InputError("There is no such file.")
            if suffix in _UNREAD_FORMATS:
                raise InputError("Only CSV, TSV, Parquet and .xlsx tables are read. Export it.")
            if suffix in (".parquet", ".pq") or path.is_dir():
                self._open_parquet(path)
            elif suffix in (".xlsx", ".xlsm"):
                self._open_rows(sheet_rows(path, form.sheet, known), known, form.header)
            else:
                self._line_word = "line"
                self.notation.numbers.separator, rows = text_rows(path, form.encoding, known)
                self._open_rows(rows, known, form.header)

    @contextmanager
    def blamed(self) -> Iterator[None]:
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
        return spellings[0] if len(spellings) == 1 else name if name in spellings else None

    def column(self, reference: str) -> str:
        """Return the column that the user means by a name, or by a position from 1 or from -1."""
        if found := self.find(reference):
            return found
        if reference.removeprefix("-").isdecimal() and 0 < abs(int(reference)) <= len(self.names):
            return self.names[int(reference) - (int(reference) > 0)]
        by_position = f"It has no header, so give a position from 1 to {len(self.names)}."
        hint = suggestion(reference, self.names) if self.has_header else by_position
        raise InputError(f"{self.label}: There is no column {reference!r}. {hint}")

    def frames(self, kinds: Mapping[str, Kind | None]) -> Iterator[Any]:
        """Yield some columns as DataFrames of bounded size, indexed by line number."""
        with self.blamed():
            for block in self._blocks(list(kinds)):
                yield self._frame(block, kinds)

    def read(self, kinds: Mapping[str, Kind | None]) -> Any:
        """Return some columns whole, indexed by line number. A kind of None is inferred."""
        with self.blamed():
            blocks = list(self._blocks(list(kinds)))
            chunks = {name: pa.chunked_array([b.columns[name] for b in blocks]) for name in kinds}
            whole = Block(chunks, np.concatenate([block.lines for block in blocks]))
            del blocks
            frame = self._frame(whole, kinds)
        pa.default_memory_pool().release_unused()  # Or the room of the text would stay taken.
        return frame

    def cells(self, column: Any) -> Cells:
        """Return a column that was read as "text", to be read again as something else."""
        text = _in_one_piece(pa.array(column.astype("string[pyarrow]"), pa.large_string()))
        return Cells(column.name, text, column.index.to_numpy(), self._line_word)

    def _frame(self, block: Block, kinds: Mapping[str, Kind | None]) -> Any:
        """Return a block's values, the columns of plain numbers first."""
        names, index = list(kinds), pd.Index(block.lines, name=self._line_word)
        numbers = np.empty((len(names), len(index)))

        def cells_unless_plain(position: int) -> Cells | None:
            column = _in_one_piece(block.columns.pop(name := names[position]))
            cells = Cells(name, column, block.lines, self._line_word)
            is_text = column.type == pa.large_string()
            if not is_text or (plain := self.notation.read_plain(cells, kinds[name])) is None:
                return cells
            numbers[position] = plain
            return None

        left = parallel_map(cells_unless_plain, range(len(names)))
        # These are read in order, because there are things to say and to remember of them.
        rest = {cells.name: self._values(cells, kinds[cells.name]) for cells in left if cells}
        plain_frame = pd.DataFrame(numbers.T, index, names, copy=False).drop(columns=list(rest))
        return pd.concat([plain_frame, pd.DataFrame(rest, index)], axis=1)

    def _values(self, cells: Cells, kind: Kind | None) -> Any:
        if (stored := cells.text.type) == pa.large_string():
            return self.notation.read(cells, kind)
        if pa.types.is_nested(stored):
            raise InputError(f"Column {cells.name!r} holds {stored}. Flatten it, or --drop it.")
        if kind == "text":  # An id must not pass through floats.
            return cells.text.to_pandas(integer_object_nulls=True).array
        values = cells.text.to_pandas(date_as_object=False)
        return (values.astype("category") if kind == "category" else values).array

    def _blocks(self, names: list[str]) -> Iterator[Block]:
        n_rows = 0
        for block in self._row_blocks(names) if self._parquet is None else self._batches(names):
            n_rows += len(block.lines)
            yield block
        if not n_rows:
            raise InputError("The table has column names but no rows.")

    def _open_parquet(self, path: Path) -> None:
        self._parquet = ParquetFiles(path)
        self.name_columns(self._parquet.names)

    def _batches(self, names: list[str]) -> Iterator[Block]:
        n_rows = 0
        for batch in self._parquet.batches(names, BLOCK_CELLS):
            yield Block({name: batch[name] for name in names}, n_rows + 1 + np.arange(len(batch)))
            n_rows += len(batch)

    def _open_rows(self, blocks: Iterator[Rows], known: list[str], has_header: bool | None) -> None:
        blocks = filter(len, blocks)
        if (first := next(blocks, None)) is None:
            raise InputError("The file is empty.")
        head = first[:HEAD_ROWS].as_lists()
        header = find_header(head, known, has_header)
        skipped = [first.lines[row] for row in range(header.first_data_row) if row != header.row]
        if skipped:
            numbers = ", ".join(map(str, skipped))
            note(f"{self.label}: Skipped {self._line_word} {numbers}: not part of the table.")
        body = first[header.first_data_row :]
        self._rows = chain([body], blocks)
        self.has_header = header.row is not None
        if header.row is None:
            self._n_required = min(body.filled_widths.max(), np.bincount(body.widths).argmax())
            self.name_columns([""] * self._n_required)
        else:
            self._n_required = first.filled_widths[header.row]
            n_used = body.filled_widths.max(initial=self._n_required)
            self.name_columns(head[header.row][:n_used])
        if self._line_word == "row":  # A sheet does not store the empty cells that end a row.
            self._n_required = 0

    def name_columns(self, names: list[str]) -> None:
        """Set `names`."""
        self.names = [name or f"column_{number}" for number, name in enumerate(names, 1)]
        if repeated := [name for name, count in Counter(self.names).items() if count > 1]:
            raise InputError(f"More than one column is named {listed(repeated)}. Rename them.")
        self._spellings: dict[str, list[str]] = {}
        for name in self.names:
            self._spellings.setdefault(name_key(name), []).append(name)

    def _row_blocks(self, names: list[str]) -> Iterator[Block]:
        positions = {name: position for position, name in enumerate(self.names)}
        earlier: list[Rows] = []
        for rows, following in pairwise(chain(self._rows, [None])):
            assert rows is not None
            if following is None and _ends_with_totals([*earlier, rows]):
                note(f"{self.label}: Skipped {self._line_word} {rows.lines[-1]}: a row of totals.")
                rows = rows[:-1]
            if not len(rows):
                continue
            self._check_widths(rows)
            earlier = [rows]
            if self.notation.numbers.decimal is None:
                n_sampled = min(len(rows), SAMPLED_CELLS // len(self.names) + 1, 1000)
                self.notation.numbers.notice_decimal(
                    pa.concat_arrays(list(map(rows.row, range(n_sampled))))
                )
            yield Block({name: rows.column(positions[name]) for name in names}, rows.lines)

    def _check_widths(self, rows: Rows) -> None:
        is_long = rows.filled_widths > len(self.names)
        if (is_bad := is_long | (rows.widths < self._n_required)).any():
            row = is_bad.argmax()
            remedy = "Put quotes around a cell that holds the separator, or name every column."
            raise InputError(
                f"{self._line_word.title()} {rows.lines[row]} has {rows.widths[row]} cells, but "
                f"the table has {len(self.names)} columns. "
                + (remedy if is_long[row] else "Complete the line or delete it.")
            )


def _in_one_piece(column: Any) -> Any:
    """Return an Arrow array, and text in one type."""
    if column.type in (pa.string(), pa.string_view()):
        column = column.cast(pa.large_string())
    return column.combine_chunks() if isinstance(column, pa.ChunkedArray) else column


def _ends_with_totals(last_blocks: list[Rows]) -> bool:
    if sum(map(len, last_blocks)) < 3:
        return False
    last = last_blocks[-1].row(-1).to_pylist()
    position, word = next((position, cell) for position, cell in enumerate(last) if cell)
    if word.casefold().rstrip(":") not in _TOTALS:
        return False
    return sum(rows.column(position).to_pylist().count(word) for rows in last_blocks) == 1
