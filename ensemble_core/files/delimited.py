"""Reading delimited text, such as CSV and TSV. The separator is detected from the first lines."""

import csv
import io
import re
import shutil
import sys
import unicodedata
import weakref
from collections.abc import Iterator
from contextlib import ExitStack
from itertools import chain, islice
from typing import IO, Any, TextIO

import numpy as np
import pyarrow as pa
from pyarrow import csv as arrow_csv

from ensemble_core.data.backends import explain_disk_errors, scratch_file
from ensemble_core.files.base import Source
from ensemble_core.files.grid import HEAD_ROWS, Grid, GridReader, is_quantity, rate_split
from ensemble_core.runtime.arrays import Array
from ensemble_core.runtime.errors import InputError
from ensemble_core.runtime.threads import n_threads

SEPARATORS = "\t;|, "  # A tie goes to the one that is least likely to stand inside a cell.
BLOCK_CHARACTERS = 1 << 23
MIN_BLOCK_LINES = 1024  # Each block has a fixed cost per column, so wide files need more text.
MAX_CELL_CHARACTERS = 1 << 24
MIN_PLAIN_LINES = 4  # A quoted cell with this many lines that look like rows is a mistake.


class DelimitedReader(GridReader):
    """Reads a text file, which may be compressed, or a pipe."""

    row_word = "line"

    def __init__(self, source: Source) -> None:
        self._copy: IO[bytes] | None = None
        if source.is_read_twice and (source.is_stdin or not source.path.is_file()):
            with explain_disk_errors():  # A pipe can be read only once, so keep a copy.
                self._copy = (stack := ExitStack()).enter_context(scratch_file())
                weakref.finalize(self, stack.close)
                shutil.copyfileobj(_open_bytes(source), self._copy)
                self._copy.flush()
        super().__init__(source)

    def open_grids(self) -> Iterator[Grid]:
        if self._copy is None:
            raw = _open_bytes(self.source)
        else:
            (raw := open(self._copy.fileno(), "rb", closefd=False)).seek(0)  # noqa: SIM115
        try:
            stream = io.TextIOWrapper(raw, encoding := self.source.options.encoding)
        except LookupError:
            raise InputError(f"There is no encoding {encoding!r}. Try utf-8 or cp1252.") from None
        head, known = list(map(_normalise, islice(stream, HEAD_ROWS))), self.source.known_names
        if head and (declared := re.match(r'"?sep=(.)', head[0], re.IGNORECASE)):
            separator, head[0] = declared[1], "\n"
        else:
            separator = max(SEPARATORS, key=lambda s: rate_split(list(_split(head, s)), known))
        self.separator = separator
        return _text_blocks("".join(head), stream, separator)


def _open_bytes(source: Source) -> Any:
    if source.is_stdin:
        return sys.stdin.buffer
    if source.path.is_file():
        return pa.input_stream(source.path, compression="detect")
    return source.path.open("rb")  # Arrow cannot open a pipe.


def _normalise(text: str) -> str:
    # Files that were joined have a byte-order mark at each seam.
    return unicodedata.normalize("NFC", text.replace("\ufeff", ""))


def _split(lines: Any, separator: str) -> Any:
    csv.field_size_limit(MAX_CELL_CHARACTERS)
    return csv.reader(lines, delimiter=separator, skipinitialspace=True)


def _text_blocks(head: str, stream: TextIO, separator: str) -> Iterator[Grid]:
    size, n_read = max(BLOCK_CHARACTERS, len(head) * MIN_BLOCK_LINES // HEAD_ROWS), 0
    while text := _normalise("".join([head, stream.read(size), stream.readline()])):
        quoted_text = text if '"' in text else ""
        if (table := _split_regular(text, separator)) is not None:
            ends = n_read + 1 + np.arange(len(table))
            yield Grid.from_table(table, ends, quoted_text)
        else:
            block = io.StringIO(text).readlines()
            lists, ends = _split_any(block, map(_normalise, stream), separator, n_read)
            yield Grid.from_lists(lists, ends, quoted_text)
        head, n_read = "", ends[-1]


def _split_regular(text: str, separator: str) -> Any:
    """Return an Arrow table if each line is one row of the same width; that is much faster."""
    last, has_quotes = text[text.rfind("\n", 0, -1) + 1 :], '"' in text
    # Arrow does not skip spaces before a quote, and lets the end of the block close a quote.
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
