"""Finding the table in a grid of cells, as delimited text and spreadsheets give it.

Such a file may have titles above the header, a row of units below it, repeated headers where
exports were joined, and totals or other summaries at the end. `GridReader` skips all of those.
"""

import re
from abc import abstractmethod
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from itertools import chain, islice
from typing import Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ensemble_core.data.columns.parsing import MISSING_NUMBER, detect_decimal_mark
from ensemble_core.files.base import FileReader, RawBlock, Source
from ensemble_core.runtime.arrays import Array
from ensemble_core.runtime.errors import InputError, note

HEAD_ROWS = 100  # The header is looked for in this many rows.
MAX_SUMMARY_ROWS = 8  # Summary rows are looked for among this many at the end.
SAMPLED_CELLS = 10_000  # The decimal mark is looked for in about this many cells.
_QUANTITY = re.compile(r"[-+\N{MINUS SIGN}($€£]*\.?\d[\d\s.,:/eE+%)-]*")
Row = list[str]

_QUOTED = re.compile(r'(?<![^\s,;|])"((?:[^"]|"")*)"')

_TOTAL_LABELS = {"total", "totals", "grand total", "sum"}
_SUMMARY_LABELS = _TOTAL_LABELS | {
    *("average", "avg", "mean", "median", "count", "min", "minimum", "max", "maximum"),
    *("std", "stdev", "standard deviation"),
}


@dataclass(frozen=True)
class Header:
    """Where a table starts among the non-blank rows of a file."""

    row: int | None  # The row of column names, or None if there is none.
    first_data_row: int


def name_key(name: str) -> str:
    """Normalise a column's name, so that differences of case, spaces and underscores vanish."""
    return "".join(name.casefold().removeprefix("'").replace("_", "").split())


def rate_split(rows: list[Row], known: list[str]) -> tuple[float, ...]:
    """Rate rows that were split at some separator; the right separator rates highest."""
    rows = [[cell.strip() for cell in row] for row in rows if any(row)]
    if not rows:
        return ()
    n_known, start = row_with_names(rows, known)
    width = len(rows[start]) if n_known else _most_common(map(len, rows))
    share = sum(_filled_width(row) <= width <= len(row) for row in rows[start:]) / len(rows[start:])
    is_regular = share > 0.5 and (width > 1 or n_known > 0)
    # A name with spaces falls apart at the wrong separator, so regularity counts before names.
    return is_regular, n_known, width > 1, share


def _find_header(rows: list[Row], known: list[str], has_header: bool | None) -> Header:
    """Find the header among non-blank rows: the row with the known names, if there is one."""
    n_known, row = row_with_names(rows, known)
    if not n_known or has_header is False:
        usual = _most_common(map(_n_filled, rows))
        row = next(i for i, cells in enumerate(rows) if _n_filled(cells) > usual / 2)
        if has_header is None:
            has_header = _looks_like_names(rows[row], rows[row + 1 :], known)
        if not has_header:
            # A title is one cell. Any longer row is data, however many of its cells are empty.
            return Header(None, next((i for i in range(row) if _n_filled(rows[i]) > 1), row))
    return Header(row, row + 1 + _starts_with_units(rows[row + 1 :]))


def _starts_with_units(rows: list[Row]) -> bool:
    """Return whether the first row has no numbers, and has words above numeric columns."""
    if len(rows) < 3 or any(map(is_quantity, rows[0])):
        return False
    n_words = _n_words_above_numbers(rows[0], rows[1:])
    is_all_there_is = n_words == sum(cell not in MISSING_NUMBER for cell in rows[0]) < len(rows[0])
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
    if n_words > (len(numbers) > 1):  # One word among several numbers is a typo in the data.
        return True
    if numbers:  # Pandas numbers the columns that have no names.
        is_counting = len(numbers) > 2 and numbers == list(map(str, range(len(numbers))))
        return is_counting or 1 < len(numbers) == len(set(numbers).intersection(known))
    return not any(a and a == b for lower in below for a, b in zip(row, lower, strict=False))


def _n_words_above_numbers(row: Row, below: list[Row]) -> int:
    count = 0
    for position, cell in enumerate(row):
        if cell not in MISSING_NUMBER and not is_quantity(cell):
            column = {lower[position] for lower in below if len(lower) > position} - MISSING_NUMBER
            count += bool(column) and all(map(is_quantity, column))
    return count


def is_quantity(cell: str) -> bool:
    """Return whether a cell looks like a number or a date."""
    return _QUANTITY.fullmatch(cell) is not None


def _n_filled(row: Row) -> int:
    return len(row) - row.count("")


def _filled_width(row: Row) -> int:
    return next((len(row) - i for i, cell in enumerate(reversed(row)) if cell), 0)


def _most_common(counts: Iterable[int]) -> int:
    return max(Counter(counts).items(), key=lambda pair: (pair[1], pair[0]))[0]


@dataclass(frozen=True)
class Grid:
    """Non-blank rows of any length, with all their cells in one Arrow array of stripped text.

    Attributes
    ----------
    stride : int
        How far apart the cells of one row are in `cells`.
    starts, widths : array
        Where each row begins in `cells`, and how many cells it has.
    filled_widths : array
        The widths without the empty cells at the end.
    lines : array
        The line of the file on which each row ends.
    unstripped : Arrow array
        `cells` with their spaces.
    quoted_text : str
        The text that the cells were cut from if it has quotes, and otherwise "".
    typed : array or None
        In a sheet, the value of each cell.
    """

    cells: Any
    stride: int
    starts: Array
    widths: Array
    filled_widths: Array
    lines: Array
    unstripped: Any
    quoted_text: str = ""
    typed: Array | None = None

    @classmethod
    def from_lists(
        cls, lists: list[list[str]], lines: Array, quoted_text: str = "", typed: Array | None = None
    ) -> Self:
        rows = pa.array(lists, pa.large_list(pa.string()))
        cells, offsets = _stripped(rows.flatten()), rows.offsets.to_numpy()
        starts, widths = offsets[:-1], np.diff(offsets)
        filled = np.flatnonzero(np.append(True, _is_filled(cells)))
        ends = filled[filled.searchsorted(offsets[1:], "right") - 1] - starts
        grid = cls(cells, 1, starts, widths, ends, lines, rows.flatten(), quoted_text, typed)
        return grid[ends > 0]

    @classmethod
    def from_table(cls, table: Any, lines: Array, quoted_text: str) -> Self:
        n_rows, width = table.shape
        chunks = [chunk for column in table for chunk in column.chunks]
        cells = pa.concat_arrays(list(map(_stripped, chunks)))
        unstripped = pa.chunked_array(chunks) if quoted_text else None
        is_filled = _is_filled(cells).reshape(width, n_rows)
        starts, widths, ends = np.arange(n_rows), np.full(n_rows, width), np.full(n_rows, width)
        ends[~is_filled[-1]] -= is_filled[::-1, ~is_filled[-1]].argmax(axis=0)
        grid = cls(cells, n_rows, starts, widths, ends, lines, unstripped, quoted_text)
        return grid[is_filled.any(axis=0)]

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
        """Return the cells of all rows, except those that a sheet holds as numbers or dates."""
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
        if not self.quoted_text and self.typed is None:
            return text
        places = pa.array(self.starts + self.stride * position, mask=self.widths <= position)
        given = self.unstripped.take(places)
        if self.typed is not None:
            return given
        if not pc.any(pc.not_equal(given, text)).as_py():
            return text
        quoted = {cell.replace('""', '"') for cell in _QUOTED.findall(self.quoted_text)}
        pairs = zip(given.to_pylist(), text.to_pylist(), strict=True)
        return pa.array([raw if raw in quoted else bare for raw, bare in pairs], pa.string())

    def typed_column(self, position: int) -> Array:
        """Return one column of a sheet, with stripped text and None for an empty cell."""
        assert self.typed is not None
        values, is_there = np.full(len(self), None, object), self.widths > position
        values[is_there] = self.typed[self.starts[is_there] + position]
        return np.fromiter((v.strip() or None if isinstance(v, str) else v for v in values), object)


class GridReader(FileReader):
    """Reads a file that is a grid of cells. A subclass defines `open_grids`."""

    omits_empty_ends = False  # Whether the file leaves out the empty cells that end a row.

    def __init__(self, source: Source) -> None:
        super().__init__(source)
        grids = filter(len, self.open_grids())
        if (first := next(grids, None)) is None:
            raise InputError("The file is empty.")
        self._unread: Iterator[Grid] | None = chain([first], grids)
        self._acknowledged: set[int] = set()

        head = first[:HEAD_ROWS].as_lists()
        self._header = header = _find_header(head, source.known_names, source.options.header)
        self._head, body = head[: header.first_data_row], first[header.first_data_row :]
        skipped = [first.lines[row] for row in range(header.first_data_row) if row != header.row]
        if skipped:
            self._note_skipped(", ".join(map(str, skipped)), "not part of the table")
        self.has_header = header.row is not None
        if header.row is None:
            self._n_named = min(body.filled_widths.max(), np.bincount(body.widths).argmax())
            self.names = [""] * self._n_named
        else:
            self._n_named = first.filled_widths[header.row]
            self.names = head[header.row][: body.filled_widths.max(initial=self._n_named)]
        if sample := body[: min(SAMPLED_CELLS // len(self.names) + 1, 1000)]:
            self.decimal_mark = detect_decimal_mark(sample.untyped_cells())

    @abstractmethod
    def open_grids(self) -> Iterator[Grid]:
        """Return all rows of the file from its start, in blocks."""

    def column(self, grid: Grid, position: int, is_exact: bool) -> Any:
        """Return one column of a block."""
        return grid.exact_column(position) if is_exact else grid.column(position)

    def acknowledge(self, position: int) -> None:
        self._acknowledged.add(position)

    def blocks(self, positions: Mapping[str, int], exact: Collection[str]) -> Iterator[RawBlock]:
        for grid in self._body():
            self._check_widths(grid)
            columns = {name: self.column(grid, i, name in exact) for name, i in positions.items()}
            yield columns, grid.lines

    def _body(self) -> Iterator[Grid]:
        """Yield the rows that hold data."""
        grids, self._unread = self._unread or filter(len, self.open_grids()), None
        grids = chain([next(grids)[self._header.first_data_row :]], grids)
        # A block waits until it is clear that it has none of the file's last few rows.
        waiting, previous = list[Grid](), list[Grid]()
        for grid in filter(len, map(self._without_repeated_header, filter(len, grids))):
            waiting.append(grid)
            while sum(map(len, waiting[1:])) > MAX_SUMMARY_ROWS:
                previous = [waiting.pop(0)]
                yield previous[0]
        if waiting and waiting[-1].row(-1).to_pylist() == ["```"]:  # Copied out of Markdown.
            waiting[-1] = waiting[-1][:-1]
        summaries = self._skip_summaries([*previous, *filter(len, waiting)])
        yield from filter(len, (grid[~np.isin(grid.lines, summaries)] for grid in waiting))

    def _skip_summaries(self, last_grids: list[Grid]) -> list[int]:
        if lines := _summary_lines(last_grids):
            note_summary_rows(self.source.label, self.row_word, lines)
        return lines

    def _without_repeated_header(self, grid: Grid) -> Grid:
        """Skip the header where it comes again, as in exports that were joined."""
        if self._header.row is None:
            return grid
        names = self.names[: self._n_named]
        words = [name for name in names if name and not is_quantity(name)]
        if len(names) < 2 or not words:  # Such a header could well be data.
            return grid
        cases = str, str.lower, str.upper, str.title
        spellings = {case(word) for word in words for case in cases}
        column = grid.column(names.index(words[0]))
        keys, is_kept, start = list(map(name_key, names)), np.ones(len(grid), bool), 0
        for position in np.flatnonzero(pc.is_in(column, pa.array(spellings, column.type))).tolist():
            cells = grid.row(position).to_pylist()[: grid.filled_widths[position]]
            found, line = list(map(name_key, cells)), grid.lines[position]
            if found == keys:
                self._note_skipped(line, "the header again")
                is_kept[position] = False
                for offset, head_row in enumerate(self._head, position - self._header.row):
                    if 0 <= offset < len(grid) and grid.row(offset).to_pylist() == head_row:
                        is_kept[offset] = False  # The title, or the row of units.
                part = grid[start:position][is_kept[start:position]]
                is_kept[np.isin(grid.lines, self._skip_summaries([part]))] = False
                start = position
            elif set(found) >= set(keys) or (len(set(found)) > 2 and set(found) <= set(keys)):
                raise InputError(
                    f"The header comes again in {self.row_word} {line}, with other columns or in "
                    "another order. Give all parts of the file the same columns."
                )
        return grid if is_kept.all() else grid[is_kept]

    def _check_widths(self, grid: Grid) -> None:
        width = len(self.names)
        is_long = grid.filled_widths > width
        is_short = grid.widths < (0 if self.omits_empty_ends else self._n_named)
        remedy = "Put quotes around a cell that holds the separator, or name every column."
        if (is_bad := is_long | is_short).any():
            row = is_bad.argmax()
            raise InputError(
                f"{self.row_word.title()} {grid.lines[row]} has {grid.widths[row]} cells, but "
                f"the table has {width} columns. "
                + (remedy if is_long[row] else "Complete the line or delete it.")
            )
        # A separator within a cell pushes the line's last value into a column without a name.
        may_spill = self.separator and width > self._n_named and width - 1 not in self._acknowledged
        if may_spill and (is_spilled := grid.filled_widths == width).any():
            raise InputError(
                f"Line {grid.lines[is_spilled.argmax()]} has a value in column_{width}, which has "
                f"no name, so its cells may have shifted. {remedy}"
            )

    def _note_skipped(self, lines: object, reason: str) -> None:
        note(f"{self.source.label}: Skipped {self.row_word} {lines}: {reason}.")


def _stripped(cells: Any) -> Any:
    # Most columns have no spaces at all. As signed bytes, those beyond ASCII are below " " too.
    letters = np.frombuffer(cells.buffers()[2] or b"", np.int8)
    return cells if letters.min(initial=127) > ord(" ") else pc.utf8_trim_whitespace(cells)


def _is_filled(cells: Any) -> Array:
    offsets = np.frombuffer(cells.buffers()[1], np.int32, len(cells) + 1)
    return np.asarray(offsets[1:] > offsets[:-1])


def _summary_lines(last_grids: list[Grid]) -> list[int]:
    """Return the lines of the last rows that start with labels such as "Total" and "Average".

    One of them must be a total, and a label that other rows also have is data.
    """
    backwards = ((grid, row) for grid in last_grids[::-1] for row in reversed(range(len(grid))))
    limit = min(MAX_SUMMARY_ROWS, max(0, sum(map(len, last_grids)) - 2))
    labels, lines = list[str](), list[int]()
    for grid, row in islice(backwards, limit):
        cells = enumerate(grid.row(row).to_pylist())
        position, word = next(((i, c) for i, c in cells if c and not is_quantity(c)), (0, ""))
        if (label := word.casefold().rstrip(":")) not in _SUMMARY_LABELS:
            break
        if sum(rows.column(position).to_pylist().count(word) for rows in last_grids) > 1:
            break
        labels.append(label)
        lines.append(grid.lines[row])
    if labels[-1:] == ["max"] and "min" not in labels:  # The last data row may name a person.
        lines.pop()
    return lines[::-1] if _TOTAL_LABELS.intersection(labels) else []


def note_summary_rows(label: str, row_word: str, lines: Iterable[int]) -> None:
    """Tell the user that some rows were skipped as a total and other summaries."""
    numbers = list(map(str, lines))
    reason = "a row of totals" if len(numbers) == 1 else "totals and other summaries"
    note(f"{label}: Skipped {row_word} {', '.join(numbers)}: {reason}.")
