"""Which of a file's first rows names the columns, and where the data begins."""

import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ensemble_core.data.columns.parsing import MISSING
from ensemble_core.runtime.arrays import Array

HEAD_ROWS = 100
_QUANTITY = re.compile(r"[-+\N{MINUS SIGN}($€£]*\.?\d[\d\s.,:/eE+%)-]*")
Row = list[str]

_QUOTED = re.compile(r'(?<![^\s,;|])"((?:[^"]|"")*)"')

_LABELS = ("total", "totals", "grand total", "sum")


@dataclass(frozen=True)
class Header:
    """The layout of a table.

    Attributes:
        row: The position of the row of names, or None if the file has none.
        first_data_row: The position of the first row of data.
    """

    row: int | None
    first_data_row: int


def name_key(name: str) -> str:
    """Return what two spellings of a column's name have in common."""
    return "".join(name.casefold().removeprefix("'").replace("_", "").split())


def rate_split(rows: list[Row], known: list[str]) -> tuple[float, ...]:
    """Rate rows that were split at some separator; the right separator rates highest."""
    rows = [[cell.strip() for cell in row] for row in rows if any(row)]
    if not rows:
        return ()
    n_known, start = row_with_names(rows, known)
    width = len(rows[start]) if n_known else _usual(map(len, rows))
    share = sum(_filled_width(row) <= width <= len(row) for row in rows[start:]) / len(rows[start:])
    is_regular = share > 0.5 and (width > 1 or n_known > 0)
    # A name with spaces falls apart at the wrong separator, so regularity counts before names.
    return is_regular, n_known, width > 1, share


def find_header(rows: list[Row], known: list[str], has_header: bool | None) -> Header:
    """Find the header among non-blank rows: the row with the known names, if there is one."""
    n_known, row = row_with_names(rows, known)
    if not n_known or has_header is False:
        usual = _usual(map(_n_filled, rows))
        row = next(i for i, cells in enumerate(rows) if _n_filled(cells) > usual / 2)
        if has_header is None:
            has_header = _looks_like_names(rows[row], rows[row + 1 :], known)
        if not has_header:
            # A title is one cell. Any longer row is data, however many of its cells are empty.
            return Header(None, next((i for i in range(row) if _n_filled(rows[i]) > 1), row))
    return Header(row, row + 1 + _starts_with_units(rows[row + 1 :]))


def _starts_with_units(rows: list[Row]) -> bool:
    """Say whether the first row has no numbers, and words chiefly where later rows have them."""
    if len(rows) < 3 or any(map(is_quantity, rows[0])):
        return False
    n_words = _n_words_above_numbers(rows[0], rows[1:])
    is_all_there_is = n_words == sum(cell not in MISSING for cell in rows[0]) < len(rows[0])
    return n_words > 1 or (is_all_there_is and (n_words > 0 or "-" in rows[0]))


def row_with_names(rows: list[Row], known: list[str]) -> tuple[int, int]:
    """Return the number of known names in the row that has most, and that row's position."""
    # A small number is a column's position, and would be found in the data.
    width = max(map(len, rows), default=0)
    keys = {name_key(name) for name in known if not (name.isdecimal() and int(name) <= width)}
    best, fullest = (0, 0, 0), 0
    for position, row in enumerate(rows):
        n_filled = _n_filled(row)
        if n_filled > fullest or not any(map(is_quantity, row)):
            best = max(best, (len(keys.intersection(map(name_key, row))), n_filled, -position))
        fullest = max(fullest, n_filled)
        if best[0] == len(keys) and best[1] == width:
            break
    return (best[0], -best[2]) if best[0] else (0, 0)


def _looks_like_names(row: Row, below: list[Row], known: list[str]) -> bool:
    n_words, numbers = _n_words_above_numbers(row, below), list(filter(is_quantity, row))
    if n_words > (len(numbers) > 1):  # One word among several numbers is a slip in the data.
        return True
    if numbers:  # Pandas numbers the columns that have no names.
        is_counting = len(numbers) > 2 and numbers == list(map(str, range(len(numbers))))
        return is_counting or 1 < len(numbers) == len(set(numbers).intersection(known))
    return not any(a and a == b for lower in below for a, b in zip(row, lower, strict=False))


def _n_words_above_numbers(row: Row, below: list[Row]) -> int:
    count = 0
    for position, cell in enumerate(row):
        if cell not in MISSING and not is_quantity(cell):
            column = {lower[position] for lower in below if len(lower) > position} - MISSING
            count += bool(column) and all(map(is_quantity, column))
    return count


def is_quantity(cell: str) -> bool:
    """Say whether a cell looks like a number or a date."""
    return _QUANTITY.fullmatch(cell) is not None


def _n_filled(row: Row) -> int:
    return len(row) - row.count("")


def _filled_width(row: Row) -> int:
    return next((len(row) - i for i, cell in enumerate(reversed(row)) if cell), 0)


def _usual(counts: Iterable[int]) -> int:
    return max(Counter(counts).items(), key=lambda pair: (pair[1], pair[0]))[0]


@dataclass(frozen=True)
class Grid:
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


def ends_with_totals(last_blocks: list[Grid]) -> bool:
    """Say whether the last row's first word is a label such as "Total", which no other row has."""
    if sum(map(len, last_blocks)) < 3:
        return False
    cells = enumerate(last_blocks[-1].row(-1).to_pylist())
    position, word = next((pair for pair in cells if pair[1] and not is_quantity(pair[1])), (0, ""))
    if word.casefold().rstrip(":") not in _LABELS:
        return False
    return sum(rows.column(position).to_pylist().count(word) for rows in last_blocks) == 1
