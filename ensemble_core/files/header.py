"""Which of a file's first rows names the columns, and where the data begins."""

import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass

from ensemble_core.data.columns.text import MISSING

HEAD_ROWS = 100
_QUANTITY = re.compile(r"[-+\N{MINUS SIGN}($€£]*\.?\d[\d\s.,:/eE+%)-]*")
Row = list[str]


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
