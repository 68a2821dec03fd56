"""What the reader of a file type must provide."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ensemble_core.files.options import ReadOptions
from ensemble_core.runtime.arrays import Array

# Some rows: each column as an Arrow array or a NumPy array of objects, and the number of each row.
RawBlock = tuple[dict[str, Any], Array]


@dataclass(frozen=True)
class Source:
    """A file to read, and what is known about it beforehand."""

    path: Path  # "-" means standard input.
    options: ReadOptions
    known_names: list[str]  # Columns that the file should have, which help to find the header.
    is_read_twice: bool

    @property
    def is_stdin(self) -> bool:
        return str(self.path) == "-"

    @property
    def label(self) -> str:
        """What messages call the file."""
        return "standard input" if self.is_stdin else str(self.path)


class FileReader(ABC):
    """Reads one type of file. A subclass sets `names` when it is created, and defines `blocks`.

    Attributes
    ----------
    names : list of str
        The column names in the file, with "" for a column that has none.
    has_header : bool
        Whether the file has column names at all.
    row_word : str
        What messages call a row.
    separator, decimal_mark : str or None
        Hints for reading numbers that are written as text; see `Hints`.
    """

    names: list[str]
    has_header = True
    row_word = "row"
    separator: str | None = None
    decimal_mark: str | None = None

    def __init__(self, source: Source) -> None:
        self.source = source

    @abstractmethod
    def blocks(self, positions: Mapping[str, int], exact: Collection[str]) -> Iterator[RawBlock]:
        """Yield some columns in blocks of bounded size.

        `positions` maps the name to give each wanted column to its position in the file. The
        columns in `exact`, such as ids, must stay as written, since they will be written out again.
        """

    def acknowledge(self, position: int) -> None:  # noqa: B027
        """Take note that the user referred to a column, and so knows that it is there."""


# Files with these suffixes are never read or written as delimited text.
NOT_TEXT = (".xls", ".ods", ".json", ".jsonl", ".zip", ".feather", ".pkl", ".ensemble")
