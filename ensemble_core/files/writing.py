"""Writing results a block at a time, to standard output or atomically to a file."""

import datetime
import io
import math
import os
import sys
from collections.abc import Iterable
from decimal import Decimal
from functools import partial
from itertools import chain
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO, Any, TextIO

import pyarrow as pa
import pyarrow.compute as pc

from ensemble_core.files.base import NOT_TEXT
from ensemble_core.runtime.errors import InputError, listed
from ensemble_core.runtime.threads import parallel_map
from ensemble_core.storage.replacing import replacing

MAX_SHEET_ROWS = 1_048_576
SHEET_DIGITS = 15
FIRST_SHEET_YEAR = 1900
TABLE_SUFFIXES = (".csv", ".tsv", ".parquet", ".pq", ".xlsx")

_FORMULA_START = r"\s*[-+=@]"
_NUMBER_OR_SIGNS = r"^([-+][$€£¥]?[\d.,]+([eE][-+]?\d+)?%?|[-+=@/]+)$"


def check_output(out: Path | None, *inputs: Path | None) -> None:
    """Refuse, before the work, a file that cannot be written or would replace an input."""
    if out is None:
        return
    if out.exists() and not out.is_file():
        raise InputError(f"Cannot write {out}: it is a folder or a device. Give a file name.")
    if out.exists() and any(path and path.exists() and out.samefile(path) for path in inputs):
        raise InputError(f"Cannot write {out}: it is also an input. Give another name.")
    if out.exists() and not os.access(out, os.W_OK):
        raise InputError(f"Cannot write {out}: it is read-only. Give another name.")
    try:
        TemporaryFile(dir=out.resolve().parent).close()
    except OSError as error:
        raise InputError(f"Cannot write {out}: {error.strerror}. Check its folder.") from None


def write_table(blocks: Iterable[dict[str, Any]], out: Path | None) -> None:
    """Write blocks of named columns as CSV or, by the file's extension, TSV, Parquet or Excel."""
    if out is not None and out.suffix.lower() in NOT_TEXT:
        raise InputError(
            f"Cannot write {out}: a table's name must end in {listed(TABLE_SUFFIXES)}."
        )
    tables = (pa.table({n: pa.array(v, from_pandas=True) for n, v in b.items()}) for b in blocks)
    first = next(tables)  # Most mistakes show here, before anything is written.
    names, everything = first.column_names, chain([first], tables)
    if out is None:
        _write_text(names, everything, sys.stdout, ",")
        return
    with replacing(out) as draft:
        match out.suffix.lower():
            case ".parquet" | ".pq":
                from pyarrow.parquet import ParquetWriter

                with ParquetWriter(draft, first.schema) as writer:
                    for table in everything:
                        writer.write_table(table.cast(first.schema))
            case ".xlsx":
                _write_sheet(names, everything, draft)
            case suffix:
                stream = io.TextIOWrapper(draft, "utf-8", newline="")
                _write_text(names, everything, stream, "\t" if suffix == ".tsv" else ",")
                stream.detach()  # The file stays open for `replacing` to finish.


def _write_text(names: list[str], tables: Iterable[Any], stream: TextIO, separator: str) -> None:
    """Write delimited text. Arrow's CSV writer is not used, because it quotes all text."""
    print(*_as_csv_text(pa.array(names), separator).to_pylist(), sep=separator, file=stream)
    for table in tables:
        columns = parallel_map(partial(_as_csv_text, separator=separator), table.columns)
        lines = pc.binary_join_element_wise(*columns, separator, null_handling="replace")
        print("\n".join(lines.to_pylist()), file=stream, flush=True)


def _as_csv_text(column: Any, separator: str) -> Any:
    if pa.types.is_floating(column.type) or pa.types.is_integer(column.type):
        return column.cast(pa.string())
    if column.type not in (pa.string(), pa.large_string()):
        column = pa.array(None if value is None else str(value) for value in column.to_pylist())
    text = escape_formulas(column.cast(pa.string()))
    quotes = pc.if_else(pc.match_substring_regex(text, rf'^$|^\s|\s$|["\r\n{separator}]'), '"', "")
    return pc.binary_join_element_wise(quotes, pc.replace_substring(text, '"', '""'), quotes, "")


def _write_sheet(names: list[str], tables: Iterable[Any], file: IO[bytes]) -> None:
    from openpyxl import Workbook
    from openpyxl.cell.cell import ILLEGAL_CHARACTERS_RE, WriteOnlyCell

    book = Workbook(write_only=True)
    sheet = book.create_sheet("predictions")

    def as_cell(value: Any) -> Any:
        if _fits_a_cell(value):
            return value
        text = ILLEGAL_CHARACTERS_RE.sub("\N{REPLACEMENT CHARACTER}", str(value))
        cell = WriteOnlyCell(sheet, text)
        cell.data_type = "s"  # Otherwise text that begins with = would become a formula.
        return cell

    rows = (row.values() for table in tables for row in table.to_pylist())
    for number, row in enumerate(chain([names], rows), 1):
        if number > MAX_SHEET_ROWS:
            raise InputError(f"A sheet holds {MAX_SHEET_ROWS:,} rows. Write CSV or Parquet.")
        sheet.append([as_cell(value) for value in row])
    book.save(file)


def _fits_a_cell(value: Any) -> bool:
    """Return whether a spreadsheet can hold a value exactly. It has 15 digits and no time zones."""
    if isinstance(value, int | Decimal):
        return len(Decimal(value).as_tuple().digits) <= SHEET_DIGITS
    if isinstance(value, datetime.datetime):
        # Its times are rounded to milliseconds.
        is_round = not (value.microsecond % 1000 or getattr(value, "nanosecond", 0))
        return value.tzinfo is None and is_round and value.year >= FIRST_SHEET_YEAR
    if isinstance(value, datetime.date):
        return value.year >= FIRST_SHEET_YEAR
    if isinstance(value, float):
        return math.isfinite(value)
    return value is None or isinstance(value, datetime.time | datetime.timedelta)


def escape_formulas(text: Any) -> Any:
    """Put an apostrophe before Arrow text that a spreadsheet would run as a formula."""
    is_formula = pc.match_substring_regex(text, f"^{_FORMULA_START}")
    if not pc.any(is_formula).as_py():
        return text
    is_formula = pc.and_not(is_formula, pc.match_substring_regex(text, _NUMBER_OR_SIGNS))
    return pc.binary_join_element_wise(pc.if_else(is_formula, "'", ""), text, "")


def unescape_formulas(text: Any) -> Any:
    """Undo `escape_formulas` on a Series of text."""
    if not text.str.startswith("'").any():
        return text
    return text.str.replace(f"^'({_FORMULA_START})", r"\1", regex=True)
