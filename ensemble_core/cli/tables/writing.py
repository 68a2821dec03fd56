"""Writing results, a block at a time, to standard output or to a file that appears whole."""

import csv
import io
import os
import sys
from collections.abc import Iterable
from itertools import chain
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO, Any, TextIO

import pyarrow as pa

from ensemble_core.runtime.errors import InputError
from ensemble_core.storage.archive import replacing

MAX_SHEET_ROWS = 1_048_576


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
    writer = csv.writer(stream, delimiter=separator, lineterminator="\n")
    writer.writerow(names)
    for table in tables:
        # Arrow spells floats several times faster than Python, and as exactly.
        columns = [c.cast(pa.string()) if pa.types.is_floating(c.type) else c for c in table]
        writer.writerows(zip(*(column.to_pylist() for column in columns), strict=True))
        stream.flush()


def _write_sheet(names: list[str], tables: Iterable[Any], file: IO[bytes]) -> None:
    from openpyxl import Workbook
    from openpyxl.cell.cell import ILLEGAL_CHARACTERS_RE, WriteOnlyCell

    book = Workbook(write_only=True)
    sheet = book.create_sheet("predictions")

    def as_cell(value: Any) -> Any:
        if not isinstance(value, str):
            return value
        cell = WriteOnlyCell(sheet, ILLEGAL_CHARACTERS_RE.sub("\N{REPLACEMENT CHARACTER}", value))
        cell.data_type = "s"  # Or text that begins with = would become a formula.
        return cell

    rows = (row.values() for table in tables for row in table.to_pylist())
    for number, row in enumerate(chain([names], rows), 1):
        if number > MAX_SHEET_ROWS:
            raise InputError(f"A sheet holds {MAX_SHEET_ROWS:,} rows. Write CSV or Parquet.")
        sheet.append([as_cell(value) for value in row])
    book.save(file)
