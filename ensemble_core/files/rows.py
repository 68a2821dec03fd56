"""Delimited text as blocks of rows."""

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

from ensemble_core.files.header import HEAD_ROWS, is_quantity, rate_split
from ensemble_core.runtime.arrays import Array
from ensemble_core.runtime.errors import InputError
from ensemble_core.runtime.threads import n_threads

SEPARATORS = "\t;|, "  # A tie goes to the one that is least likely to stand inside a cell.
BLOCK_CHARACTERS = 1 << 23
MIN_BLOCK_LINES = 1024  # Each column of each block costs some calls.
MAX_CELL_CHARACTERS = 1 << 24
MIN_PLAIN_LINES = 4  # From so many lines that look like rows, a quoted cell is a mistake.
_QUOTED = re.compile(r'(?<![^\s,;|])"((?:[^"]|"")*)"')


@dataclass(frozen=True)
class Rows:
    """Rows of any length that hold something, with all cells in one Arrow array of stripped text.

    Attributes:
        stride: How far apart the cells of one row lie in `cells`.
        starts, widths: Where each row begins in `cells`, and how many it has.
        filled_widths: The widths without the empty cells at the end.
        lines: The line of the file on which each row ends.
        unstripped: `cells` with their spaces.
        source: The text that the cells were cut from, if it has quotes.
        typed: In a sheet, the value of each of `cells`.
    """

    cells: Any
    stride: int
    starts: Array
    widths: Array
    filled_widths: Array
    lines: Array
    unstripped: Any
    source: str = ""
    typed: Array | None = None

    @classmethod
    def from_lists(
        cls, lists: list[list[str]], lines: Array, source: str = "", typed: Array | None = None
    ) -> Self:
        rows = pa.array(lists, pa.large_list(pa.string()))
        cells, offsets = _stripped(rows.flatten()), rows.offsets.to_numpy()
        filled = np.flatnonzero(np.append(True, _is_filled(cells)))
        ends = filled[filled.searchsorted(offsets[1:], "right") - 1] - offsets[:-1]
        widths = np.diff(offsets)
        return cls(cells, 1, offsets[:-1], widths, ends, lines, rows.flatten(), source, typed)[
            ends > 0
        ]

    @classmethod
    def from_table(cls, table: Any, lines: Array, source: str) -> Self:
        n_rows, width = table.shape
        chunks = [chunk for column in table for chunk in column.chunks]
        cells = pa.concat_arrays(list(map(_stripped, chunks)))
        unstripped = pa.chunked_array(chunks) if source else None
        is_filled = _is_filled(cells).reshape(width, n_rows)
        ends = np.full(n_rows, width)
        ends[~is_filled[-1]] -= is_filled[::-1, ~is_filled[-1]].argmax(axis=0)
        rows = cls(
            cells,
            n_rows,
            np.arange(n_rows),
            np.full(n_rows, width),
            ends,
            lines,
            unstripped,
            source,
        )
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

    def untyped_cells(self) -> Any:
        """Return the cells of all rows, but for those that a sheet holds as numbers or dates."""
        places = np.concatenate(
            [s + self.stride * np.arange(w) for s, w in zip(self.starts, self.widths, strict=True)]
        )
        if self.typed is not None:
            places = places[[isinstance(value, str) for value in self.typed[places]]]
        return self.cells.take(places)

    def as_lists(self) -> list[list[str]]:
        return [self.row(position).to_pylist() for position in range(len(self))]

    def column(self, position: int) -> Any:
        """Return one column's stripped text, with nulls in the rows that end before it."""
        places, is_absent = self.starts + self.stride * position, self.widths <= position
        if places[-1] - places[0] == len(self) - 1 and not is_absent.any():
            return self.cells[places[0] : places[-1] + 1]
        return self.cells.take(pa.array(places, mask=is_absent))

    def exact_column(self, position: int) -> Any:
        """Like `column`, but keep the spaces that are inside quotes or in a sheet's cell."""
        text = self.column(position)
        if not self.source and self.typed is None:
            return text
        places = pa.array(self.starts + self.stride * position, mask=self.widths <= position)
        given = self.unstripped.take(places)
        if self.typed is not None or not pc.any(pc.not_equal(given, text)).as_py():
            return given if self.typed is not None else text
        quoted = {cell.replace('""', '"') for cell in _QUOTED.findall(self.source)}
        pairs = zip(given.to_pylist(), text.to_pylist(), strict=True)
        return pa.array([own if own in quoted else bare for own, bare in pairs], pa.string())

    def typed_column(self, position: int) -> Array:
        """Return one column of a sheet, with stripped text and None for an empty cell."""
        assert self.typed is not None
        values, is_there = np.full(len(self), None, object), self.widths > position
        values[is_there] = self.typed[self.starts[is_there] + position]
        return np.fromiter((v.strip() or None if isinstance(v, str) else v for v in values), object)


def _stripped(cells: Any) -> Any:
    # Most columns have no spaces at all. As signed bytes, those beyond ASCII are below " " too.
    letters = np.frombuffer(cells.buffers()[2] or b"", np.int8)
    return cells if letters.min(initial=127) > ord(" ") else pc.utf8_trim_whitespace(cells)


def _is_filled(cells: Any) -> Array:
    offsets = np.frombuffer(cells.buffers()[1], np.int32, len(cells) + 1)
    return np.asarray(offsets[1:] > offsets[:-1])


def open_bytes(path: Path) -> Any:
    """Open a file, which may be compressed, or standard input for "-"."""
    if str(path) == "-":
        return sys.stdin.buffer
    # Arrow cannot open a pipe.
    return pa.input_stream(path, compression="detect") if path.is_file() else path.open("rb")


def text_rows(raw: Any, encoding: str, known: list[str]) -> tuple[str, Iterator[Rows]]:
    """Return the separator and the rows of an open text file."""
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
    # Files that were joined have a byte-order mark at each seam.
    return unicodedata.normalize("NFC", text.replace("\ufeff", ""))


def _split(lines: Any, separator: str) -> Any:
    csv.field_size_limit(MAX_CELL_CHARACTERS)
    return csv.reader(lines, delimiter=separator, skipinitialspace=True)


def _text_blocks(head: str, stream: TextIO, separator: str) -> Iterator[Rows]:
    size, n_read = max(BLOCK_CHARACTERS, len(head) * MIN_BLOCK_LINES // HEAD_ROWS), 0
    while text := _composed("".join([head, stream.read(size), stream.readline()])):
        source = text if '"' in text else ""
        if (table := _split_regular(text, separator)) is not None:
            ends = n_read + 1 + np.arange(len(table))
            yield Rows.from_table(table, ends, source)
        else:
            block = io.StringIO(text).readlines()
            lists, ends = _split_any(block, map(_composed, stream), separator, n_read)
            yield Rows.from_lists(lists, ends, source)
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
    if ends[-1] - n_read > len(rows):
        _refuse_stray_quotes(rows, ends, separator)
    return rows, np.array(ends[1:])


def _refuse_stray_quotes(rows: list[list[str]], ends: list[int], separator: str) -> None:
    """Refuse a cell of several lines if those lines are plainly rows of the table."""
    spans = np.diff(ends)
    single = [row for row, span in zip(rows, spans, strict=True) if span == 1 and len(row) > 1]
    if separator == " " or 2 * len(single) < len(rows):  # Such cells are usual in this file.
        return
    width = int(np.bincount(list(map(len, single))).argmax())
    sample = [row for row in single[-1000:] if len(row) == width]
    numeric = np.flatnonzero(np.mean([list(map(_is_number, row)) for row in sample], axis=0) > 0.9)
    for position in np.flatnonzero(spans > 1):
        # Separators in the row's other quoted cells do not count.
        cells = (c if "\n" in c else c.replace(separator, "") for c in rows[position])
        lines = [line.split(separator) for line in separator.join(cells).split("\n") if line]
        like_rows = [line for line in lines if len(line) == width]
        is_long = len(like_rows) >= max(MIN_PLAIN_LINES, 0.8 * len(lines))
        # A few lines, as of an address, may have that many separators by chance.
        has_numbers = len(numeric) and all(
            _is_number(line[i]) for line in like_rows for i in numeric
        )
        if is_long or (len(like_rows) == len(lines) > 1 and has_numbers):
            raise InputError(
                f'A quote (") opens in line {ends[position] + 1} and closes in line '
                f"{ends[position + 1]}, which would make one cell of those rows. Remove the two "
                "quotes. If it is one cell, save the table as Parquet or .xlsx."
            )


def _is_number(cell: str) -> bool:
    return is_quantity(cell.strip())


def _refuse_open_quote() -> str:
    raise csv.Error
