"""Delimited text and Excel sheets as blocks of rows, every cell still text."""

import csv
import io
import re
import sys
import unicodedata
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain, islice
from pathlib import Path
from typing import Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv as arrow_csv

from ensemble_core.cli.console import say
from ensemble_core.cli.tables.header import HEAD_ROWS, rate_split, row_with_names
from ensemble_core.runtime.arrays import Array
from ensemble_core.runtime.errors import InputError, suggestion

SEPARATORS = "\t;|, "  # A tie goes to the one that is least likely to stand inside a cell.
BLOCK_CHARACTERS = 1 << 22
MAX_CELL_CHARACTERS = 1 << 24
BLOCK_SHEET_ROWS = 10_000


@dataclass(frozen=True)
class Rows:
    """Rows of any length that hold something, with all cells in one Arrow array of stripped text.

    Attributes:
        stride: How far apart the cells of one row lie in `cells`.
        starts, widths: Where each row begins in `cells`, and how many it has.
        filled_widths: The widths without the empty cells at the end.
        lines: The line of the file on which each row ends.
    """

    cells: Any
    stride: int
    starts: Array
    widths: Array
    filled_widths: Array
    lines: Array

    @classmethod
    def from_lists(cls, lists: list[list[str]], lines: Array) -> Self:
        rows = pa.array(lists, pa.large_list(pa.large_string()))
        cells, offsets = _stripped(rows.flatten()), rows.offsets.to_numpy()
        filled = np.flatnonzero(np.append(True, _is_filled(cells)))
        ends = filled[filled.searchsorted(offsets[1:], "right") - 1] - offsets[:-1]
        return cls(cells, 1, offsets[:-1], np.diff(offsets), ends, lines)[ends > 0]

    @classmethod
    def from_table(cls, table: Any, lines: Array) -> Self:
        n_rows, width = table.shape
        cells = pa.concat_arrays([_stripped(chunk) for column in table for chunk in column.chunks])
        is_filled = _is_filled(cells).reshape(width, n_rows)
        ends = np.full(n_rows, width)
        ends[~is_filled[-1]] -= is_filled[::-1, ~is_filled[-1]].argmax(axis=0)
        rows = cls(cells, n_rows, np.arange(n_rows), np.full(n_rows, width), ends, lines)
        return rows[is_filled.any(axis=0)]

    def __len__(self) -> int:
        return len(self.lines)

    def __getitem__(self, rows: Any) -> Self:
        per_row = ("starts", "widths", "filled_widths", "lines")
        return replace(self, **{name: getattr(self, name)[rows] for name in per_row})

    def row(self, position: int) -> Any:
        return self.cells.take(
            self.starts[position] + self.stride * np.arange(self.widths[position])
        )

    def as_lists(self) -> list[list[str]]:
        return [self.row(position).to_pylist() for position in range(len(self))]

    def column(self, position: int) -> Any:
        places, is_absent = self.starts + self.stride * position, self.widths <= position
        if places[-1] - places[0] == len(self) - 1 and not is_absent.any():
            return self.cells[places[0] : places[-1] + 1]
        return self.cells.take(pa.array(places, mask=is_absent))


def _stripped(cells: Any) -> Any:
    # Most columns have no spaces at all. As signed bytes, those beyond ASCII are below " " too.
    letters = np.frombuffer(cells.buffers()[2] or b"", np.int8)
    return cells if letters.min(initial=127) > ord(" ") else pc.utf8_trim_whitespace(cells)


def _is_filled(cells: Any) -> Array:
    return np.asarray(pc.binary_length(cells)) > 0


def text_rows(path: Path, encoding: str, known: list[str]) -> tuple[str, Iterator[Rows]]:
    """Return the separator and the rows of a text file, or of standard input for "-"."""
    if str(path) == "-":
        raw = sys.stdin.buffer
    else:  # Arrow cannot open a pipe.
        raw = pa.input_stream(path, compression="detect") if path.is_file() else path.open("rb")
    try:
        stream = io.TextIOWrapper(raw, encoding)
    except LookupError:
        raise InputError(f"There is no encoding {encoding!r}. Try utf-8 or cp1252.") from None
    lines = map(partial(unicodedata.normalize, "NFC"), stream)
    head = list(islice(lines, HEAD_ROWS))
    if head and (declared := re.match(r'"?sep=(.)', head[0], re.IGNORECASE)):
        separator, head[0] = declared[1], "\n"
    else:
        separator = max(SEPARATORS, key=lambda mark: rate_split(list(_split(head, mark)), known))
    size = max(BLOCK_CHARACTERS * len(head) // sum(map(len, head), 1), HEAD_ROWS)
    return separator, _text_blocks(chain(head, lines), separator, size)


def _split(lines: Any, separator: str) -> Any:
    csv.field_size_limit(MAX_CELL_CHARACTERS)
    return csv.reader(lines, delimiter=separator, skipinitialspace=True)


def _text_blocks(lines: Iterator[str], separator: str, size: int) -> Iterator[Rows]:
    n_read = 0
    while block := list(islice(lines, size)):
        text, ends = "".join(block), n_read + 1 + np.arange(len(block))
        if (table := _split_regular(text, block, separator)) is not None:
            yield Rows.from_table(table, ends)
        else:
            lists, ends = _split_any(block, lines, separator, n_read)
            yield Rows.from_lists(lists, ends)
        n_read = ends[-1]


def _split_regular(text: str, block: list[str], separator: str) -> Any:
    """Return an Arrow table if each line is one row of the same width; that is much faster."""
    # Arrow knows no spaces before a quote, and takes the end of the block to close one.
    if separator == " " or block[-1].count('"') % 2 or ' "' in text:
        return None
    width = len(next(_split(block[-1:], separator)))
    names = list(map(str, range(max(width, 1))))
    try:
        table = arrow_csv.read_csv(
            pa.BufferReader(text.encode()),
            arrow_csv.ReadOptions(
                column_names=names, block_size=4 * len(text) + 1, use_threads=False
            ),
            arrow_csv.ParseOptions(delimiter=separator, ignore_empty_lines=False),
            arrow_csv.ConvertOptions(
                check_utf8=False, column_types=dict.fromkeys(names, pa.large_string())
            ),
        )
    except ValueError:
        return None
    return table if len(table) == len(block) else None


def _split_any(
    block: list[str], rest: Iterator[str], separator: str, n_read: int
) -> tuple[list[list[str]], Array]:
    """Split a block; a quoted cell may run on into the lines after it."""
    # Only a quote that is never closed makes the reader ask for a line after the last.
    reader = _split(chain(block, rest, iter(_refuse_open_quote, None)), separator)
    rows, ends = [], [n_read]
    try:
        while reader.line_num < len(block):
            rows.append(next(reader))
            ends.append(n_read + reader.line_num)
    except csv.Error:
        raise InputError(
            f'Line {ends[-1] + 1} opens a quote (") that is never closed. Close or remove it.'
        ) from None
    return rows, np.array(ends[1:])


def _refuse_open_quote() -> str:
    raise csv.Error


def sheet_rows(path: Path, sheet: str | None, known: list[str]) -> Iterator[Rows]:
    """Yield the rows of an Excel sheet, by default the first with the known column names."""
    from openpyxl import load_workbook

    with path.open("rb") as file:
        try:
            book = load_workbook(file, read_only=True, data_only=True)
        except Exception as error:  # Whatever its zip and XML readers raise.
            raise InputError(f"This is not an Excel workbook ({error}). Save it again.") from None
        if sheet is not None and sheet not in book.sheetnames:
            raise InputError(f"There is no sheet {sheet!r}. {suggestion(sheet, book.sheetnames)}")
        sheets = book.worksheets if sheet is None else [book[sheet]]
        chosen = max(
            sheets, key=lambda one: row_with_names(list(islice(_cells(one), HEAD_ROWS)), known)[0]
        )
        if len(sheets) > 1:
            say(f"{path}: Reading the sheet {chosen.title!r}; --sheet picks another.")
        values, n_read = _cells(chosen), 0
        while rows := list(islice(values, BLOCK_SHEET_ROWS)):
            lines = n_read + 1 + np.arange(len(rows))
            n_read = lines[-1]
            yield Rows.from_lists(rows, lines)


def _cells(sheet: Any) -> Iterator[list[str]]:
    sheet.reset_dimensions()  # Some programs record a wrong size.
    for row in sheet.iter_rows(values_only=True):
        yield ["" if cell is None else _cell_text(cell) for cell in row]


def _cell_text(cell: object) -> str:
    return unicodedata.normalize("NFC", str(cell).removesuffix(" 00:00:00"))
