"""Delimited text and Excel sheets as blocks of rows, every cell still text."""

import csv
import io
import re
import sys
import unicodedata
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from itertools import chain, islice
from pathlib import Path
from typing import Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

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
    """Rows of any length, with their cells end to end in one Arrow array of stripped text.

    Attributes:
        starts, widths: Where each row begins in `cells`, and how many it has.
        filled_widths: The widths without the empty cells at the end.
        lines: The line of the file on which each row ends.
    """

    cells: Any
    starts: Array
    widths: Array
    filled_widths: Array
    lines: Array

    @classmethod
    def without_blanks(cls, rows: Any, lines: Array) -> Self:
        """Take an Arrow array of lists of text, and leave out the rows that hold nothing."""
        cells = pc.utf8_trim_whitespace(rows.flatten())
        offsets = rows.offsets.to_numpy()
        filled = np.flatnonzero(np.append(True, pc.binary_length(cells).to_numpy() > 0))
        filled_widths = filled[filled.searchsorted(offsets[1:], "right") - 1] - offsets[:-1]
        return cls(cells, offsets[:-1], np.diff(offsets), filled_widths, lines)[filled_widths > 0]

    def __len__(self) -> int:
        return len(self.lines)

    def __getitem__(self, rows: Any) -> Self:
        per_row = (self.starts, self.widths, self.filled_widths, self.lines)
        return type(self)(self.cells, *(values[rows] for values in per_row))

    def as_lists(self) -> list[list[str]]:
        spans = zip(self.starts, self.widths, strict=True)
        return [self.cells[start : start + width].to_pylist() for start, width in spans]

    def column(self, position: int) -> Any:
        return self.cells.take(pa.array(self.starts + position, mask=self.widths <= position))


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
        text = pa.array(block, pa.large_string())
        if separator == " " or pc.any(pc.match_substring(text, '"')).as_py():
            rows, ends = _split_quoted(block, lines, separator, n_read)
        else:
            rows, ends = pc.split_pattern(text, separator), n_read + 1 + np.arange(len(block))
        n_read = ends[-1]
        yield Rows.without_blanks(rows, ends)


def _split_quoted(
    block: list[str], rest: Iterator[str], separator: str, n_read: int
) -> tuple[Any, Array]:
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
    return pa.array(rows, pa.large_list(pa.large_string())), np.array(ends[1:])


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
            yield Rows.without_blanks(pa.array(rows, pa.large_list(pa.large_string())), lines)


def _cells(sheet: Any) -> Iterator[list[str]]:
    sheet.reset_dimensions()  # Some programs record a wrong size.
    for row in sheet.iter_rows(values_only=True):
        yield ["" if cell is None else _cell_text(cell) for cell in row]


def _cell_text(cell: object) -> str:
    return unicodedata.normalize("NFC", str(cell).removesuffix(" 00:00:00"))
