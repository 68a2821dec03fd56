"""Delimited text and Excel sheets as blocks of rows, every cell still text."""

import csv
import io
import re
import sys
import unicodedata
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import chain, islice
from pathlib import Path
from typing import Any, Self, TextIO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv as arrow_csv

from ensemble_core.files.header import HEAD_ROWS, rate_split, row_with_names
from ensemble_core.runtime.arrays import Array
from ensemble_core.runtime.errors import InputError, suggestion
from ensemble_core.runtime.notes import note
from ensemble_core.runtime.threads import n_threads

SEPARATORS = "\t;|, "  # A tie goes to the one that is least likely to stand inside a cell.
BLOCK_CHARACTERS = 1 << 23
MIN_BLOCK_LINES = 1024  # Each column of each block costs some calls.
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
        rows = pa.array(lists, pa.large_list(pa.string()))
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
    offsets = np.frombuffer(cells.buffers()[1], np.int32, len(cells) + 1)
    return np.asarray(offsets[1:] > offsets[:-1])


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
    head = list(map(_composed, islice(stream, HEAD_ROWS)))
    if head and (declared := re.match(r'"?sep=(.)', head[0], re.IGNORECASE)):
        separator, head[0] = declared[1], "\n"
    else:
        separator = max(SEPARATORS, key=lambda mark: rate_split(list(_split(head, mark)), known))
    return separator, _text_blocks("".join(head), stream, separator)


def _composed(text: str) -> str:
    return unicodedata.normalize("NFC", text)


def _split(lines: Any, separator: str) -> Any:
    csv.field_size_limit(MAX_CELL_CHARACTERS)
    return csv.reader(lines, delimiter=separator, skipinitialspace=True)


def _text_blocks(head: str, stream: TextIO, separator: str) -> Iterator[Rows]:
    size, n_read = max(BLOCK_CHARACTERS, len(head) * MIN_BLOCK_LINES // HEAD_ROWS), 0
    while text := _composed("".join([head, stream.read(size), stream.readline()])):
        if (table := _split_regular(text, separator)) is not None:
            ends = n_read + 1 + np.arange(len(table))
            yield Rows.from_table(table, ends)
        else:
            block = io.StringIO(text).readlines()
            lists, ends = _split_any(block, map(_composed, stream), separator, n_read)
            yield Rows.from_lists(lists, ends)
        head, n_read = "", ends[-1]


def _split_regular(text: str, separator: str) -> Any:
    """Return an Arrow table if each line is one row of the same width; that is much faster."""
    last, has_quotes = text[text.rfind("\n", 0, -1) + 1 :], '"' in text
    # Arrow knows no spaces before a quote, and takes the end of the block to close one.
    if separator == " " or last.count('"') % 2 or (has_quotes and ' "' in text):
        return None
    names = list(map(str, range(len(next(_split([last], separator))) or 1)))
    content = text.encode()
    # One piece for each thread, since every piece has a cost for each column.
    share = min(len(content) // n_threads() + len(last) + 4096, 1 << 30)
    try:
        table = arrow_csv.read_csv(
            pa.BufferReader(content),
            arrow_csv.ReadOptions(column_names=names, block_size=share),
            arrow_csv.ParseOptions(delimiter=separator, ignore_empty_lines=False),
            arrow_csv.ConvertOptions(
                check_utf8=False, column_types=dict.fromkeys(names, pa.string())
            ),
        )
    except ValueError:
        return None
    if has_quotes and len(table) != 1 + content.count(b"\n", 0, -1):
        return None
    return table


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
            note(f"{path}: Reading the sheet {chosen.title!r}; --sheet picks another.")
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
    return _composed(str(cell).removesuffix(" 00:00:00"))
