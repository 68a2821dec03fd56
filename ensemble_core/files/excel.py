"""Reading a sheet of an Excel workbook. Cells that hold numbers or dates keep their values.

This uses openpyxl, because faster readers hide the number formats and the formulas.
"""

import datetime
import re
import unicodedata
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from itertools import islice
from typing import IO, Any
from zipfile import ZipFile

import numpy as np

from ensemble_core.data.columns.cells import Percent
from ensemble_core.files.grid import HEAD_ROWS, Grid, GridReader, row_with_names
from ensemble_core.runtime.errors import InputError, note, suggestion

BLOCK_SHEET_ROWS = 10_000
_STRICT = b"purl.oclc.org/ooxml"


@dataclass(frozen=True)
class Uncomputed:
    """A formula whose result was not saved with it."""

    cell: str

    def __str__(self) -> str:
        return "="


class ExcelReader(GridReader):
    """Reads the sheet that the user named, or else the first that has the known column names."""

    separator = ""
    omits_empty_ends = True

    def open_grids(self) -> Iterator[Grid]:
        with self.source.path.open("rb") as file:
            values, n_read = _values(self._choose_sheet(file), file), 0
            while rows := list(islice(values, BLOCK_SHEET_ROWS)):
                lines = n_read + 1 + np.arange(len(rows))
                n_read = lines[-1]
                typed = np.fromiter((cell for row in rows for cell in row), object)
                yield Grid.from_lists(_texts(rows), lines, typed=typed)

    def column(self, grid: Grid, position: int, is_exact: bool) -> Any:
        values = grid.typed_column(position)
        for value in values:
            if isinstance(value, Uncomputed):
                raise InputError(
                    f"Cell {value.cell} has a formula whose result was not saved. Open the "
                    "workbook in a spreadsheet program and save it again."
                )
        return grid.exact_column(position) if is_exact else values

    def _choose_sheet(self, file: IO[bytes]) -> Any:
        book, name = _open(file, formulas=False), self.source.options.sheet
        if name is not None and name not in book.sheetnames:
            raise InputError(f"There is no sheet {name!r}. {suggestion(name, book.sheetnames)}")
        sheets = book.worksheets if name is None else [book[name]]
        if len(sheets) == 1:
            return sheets[0]

        def count_known_names(sheet: Any) -> int:
            head = _texts(list(islice(_values(sheet, file), HEAD_ROWS)))
            return row_with_names(head, self.source.known_names)[0]

        chosen = max(sheets, key=count_known_names)
        note(f"{self.source.label}: Reading the sheet {chosen.title!r}; --sheet picks another.")
        return chosen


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
            again = next(cells for other_number, cells in formulas if other_number == number)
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
    """Return whether a format multiplies by 100. A quoted or escaped % is only a label."""
    return "%" in re.sub(r'"[^"]*"|[\\_*].|\[[^\]]*\]', "", number_format)


def _texts(rows: list[list[Any]]) -> list[list[str]]:
    return [["" if cell is None else str(cell) for cell in row] for row in rows]
