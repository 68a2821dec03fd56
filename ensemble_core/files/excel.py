"""A sheet of an Excel workbook as blocks of rows, in which typed cells keep their values.

This uses openpyxl, which shows what faster readers hide: number formats and formulas.
"""

import datetime
import re
import unicodedata
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from itertools import islice
from pathlib import Path
from typing import IO, Any
from zipfile import ZipFile

import numpy as np

from ensemble_core.data.columns.cells import Percent
from ensemble_core.files.grid import HEAD_ROWS, Grid, row_with_names
from ensemble_core.runtime.errors import InputError, note, suggestion

BLOCK_SHEET_ROWS = 10_000
_STRICT = b"purl.oclc.org/ooxml"


@dataclass(frozen=True)
class Uncomputed:
    """A formula whose result was not saved with it."""

    cell: str

    def __str__(self) -> str:
        return "="


def sheet_rows(path: Path, sheet: str | None, known: list[str]) -> Iterator[Grid]:
    """Yield the rows of an Excel sheet, by default the first with the known column names."""
    with path.open("rb") as file:
        book = _open(file, formulas=False)
        if sheet is not None and sheet not in book.sheetnames:
            raise InputError(f"There is no sheet {sheet!r}. {suggestion(sheet, book.sheetnames)}")
        sheets = book.worksheets if sheet is None else [book[sheet]]
        chosen = sheets[0]
        if len(sheets) > 1:
            heads = {one: list(islice(_values(one, file), HEAD_ROWS)) for one in sheets}
            chosen = max(sheets, key=lambda one: row_with_names(_texts(heads[one]), known)[0])
            note(f"{path}: Reading the sheet {chosen.title!r}; --sheet picks another.")
        values, n_read = _values(chosen, file), 0
        while rows := list(islice(values, BLOCK_SHEET_ROWS)):
            lines = n_read + 1 + np.arange(len(rows))
            n_read = lines[-1]
            typed = np.fromiter((cell for row in rows for cell in row), object)
            yield Grid.from_lists(_texts(rows), lines, typed=typed)


def _open(file: IO[bytes], *, formulas: bool) -> Any:
    from openpyxl import load_workbook

    try:
        with ZipFile(file) as archive, archive.open("_rels/.rels") as relations:
            is_strict = _STRICT in relations.read(1 << 16)
        book = None if is_strict else load_workbook(file, read_only=True, data_only=not formulas)
    except Exception as error:  # Whatever the zip and XML readers raise.
        raise InputError(f"This is not an Excel workbook ({error}). Save it again.") from None
    if book is None or not book.worksheets:
        cause = "This is a" if is_strict else "It has no sheet of cells, or is a"
        raise InputError(
            f'{cause} "Strict Open XML" workbook, which cannot be read. Save the table as an '
            'ordinary "Excel Workbook (.xlsx)", or as CSV.'
        )
    return book


def _rows(sheet: Any) -> Iterator[Any]:
    sheet.reset_dimensions()  # Some programs record a wrong size.
    rows: Iterator[Any] = sheet.iter_rows()
    return rows


def _values(sheet: Any, file: IO[bytes]) -> Iterator[list[Any]]:
    from openpyxl.cell.read_only import EMPTY_CELL

    formulas = None
    for number, row in enumerate(_rows(sheet)):
        values = list(map(_value, row))
        # A cell that is there without a value has either a style or a formula. Only a second
        # reading of the sheet tells which. A formula that gave "" has the type "str".
        blanks = [
            position
            for position, cell in enumerate(row)
            if cell.value is None and cell is not EMPTY_CELL and cell.data_type == "n"
        ]
        if blanks:
            formulas = formulas or enumerate(_rows(_open(file, formulas=True)[sheet.title]))
            again = next(cells for own, cells in formulas if own == number)
            for position in blanks:
                if again[position].data_type == "f":
                    values[position] = Uncomputed(again[position].coordinate)
        yield values


def _value(cell: Any) -> Any:
    value = cell.value
    if type(value) in (int, float) and _shows_percent(cell.number_format):
        return Percent(value)
    if isinstance(value, datetime.datetime) and value.time() == datetime.time():
        return value.date()
    return unicodedata.normalize("NFC", value) if isinstance(value, str) else value


@cache
def _shows_percent(number_format: str) -> bool:
    """In quotes or after a backslash, the sign is a mere label and does not multiply."""
    return "%" in re.sub(r'"[^"]*"|[\\_*].|\[[^\]]*\]', "", number_format)


def _texts(rows: list[list[Any]]) -> list[list[str]]:
    return [["" if cell is None else str(cell) for cell in row] for row in rows]
