"""Finding a column that only names the rows. In a sorted file, it gives the answer away."""

import re

import numpy as np
import pandas as pd

from ensemble_core.data.columns.cells import Cells
from ensemble_core.data.columns.evidence import has_long
from ensemble_core.data.columns.formats import ColumnFormat
from ensemble_core.data.columns.text import as_text
from ensemble_core.runtime.arrays import Array

MIN_ROWS = 20
MAX_HASHES = 1 << 20
_KEY_ENDINGS = (
    *("id", "key", "index", "row", "rownames", "unnamed: 0", "column_1"),
    *("no", "nr", "num", "number", "#"),
)
# Other names with those endings, such as "paid", are keys only if they count up without a gap.
_KEY_NAME = re.compile(r"(?i:(.*[\W_])?(id|key)|index|row|rownames|unnamed: 0)|.*[a-z]I[Dd]")
_ROW_NUMBER = re.compile(r"(?i)id|rownames|unnamed: 0|column_1")
# Copied rows repeat a key, and joined exports each number their rows from the start.
KEY_SHARE, ROW_NUMBER_SHARE = 0.9, 0.1


class Identifier:
    """Watches, block by block, whether a column has another value in (nearly) every row."""

    def __init__(self, name: str) -> None:
        self._name, self._n_rows, self._is_possible = name, 0, True
        self._least, self._most = np.inf, -np.inf
        self._share, self._least_share = 1.0, KEY_SHARE if _KEY_NAME.fullmatch(name) else 1.0
        if _ROW_NUMBER.fullmatch(name):
            self._least_share = ROW_NUMBER_SHARE
        self._waiting: Cells | None = None  # A file of one block needs no hashes.
        self._hashes: Array = np.empty(0, np.uint64)

    def watch(self, cells: Cells) -> None:
        """Take in the next block."""
        self._is_possible = self._is_possible and self._are_distinct(cells)
        if self._is_possible and self._n_rows:
            for block in filter(None, (self._waiting, cells)):
                self._remember(block)
        self._waiting = cells if self._is_possible and not self._n_rows else None
        self._n_rows += len(cells.column)

    def is_found(self, form: ColumnFormat, has_header: bool) -> bool:
        """Say whether the column is one, once all blocks are seen and its format is known."""
        if not self._is_possible or self._n_rows * self._share < MIN_ROWS:
            return False
        if form.is_categorical:
            return self._share >= (KEY_SHARE if _KEY_NAME.fullmatch(self._name) else 1)
        if form.kind != "number" or not self._name.casefold().rstrip(".").endswith(_KEY_ENDINGS):
            return False
        if self._name == "column_1":  # Pandas and R write their row numbers without a name.
            return has_header
        return bool(_KEY_NAME.fullmatch(self._name) or self._most - self._least == self._n_rows - 1)

    def _are_distinct(self, cells: Cells) -> bool:
        if cells.stored and cells.stored[0] != "number":
            return False
        if (numbers := cells.stored[1] if cells.stored else cells.plain) is not None:
            head = numbers[:100]
            if (np.floor(head) < head).any() or (np.floor(numbers) < numbers).any():
                return False
            if self._least_share == 1 and not has_long(head) and len(np.unique(head)) < len(head):
                return False
        self._share = min(self._share, np.count_nonzero(cells.is_filled) / len(cells.column))
        if self._share < self._least_share:
            return False
        if numbers is None:
            numbers = np.fmax(cells.amounts.by_mark["."], cells.typed["number"])
        self._least = np.minimum(self._least, float(numbers.min()))
        self._most = np.maximum(self._most, float(numbers.max()))
        return True

    def _remember(self, cells: Cells) -> None:
        """Keep the smallest hashes. In a longer file, that checks a fair sample of the values."""
        text = np.array([as_text(value) for value in cells.column.tolist()], object)
        hashes = pd.util.hash_array(text, categorize=False)
        if len(self._hashes) == MAX_HASHES:
            hashes = hashes[hashes <= self._hashes[-1]]
        self._hashes = np.sort(np.append(self._hashes, hashes), kind="stable")[:MAX_HASHES]
        n_repeats = np.count_nonzero(self._hashes[1:] == self._hashes[:-1])
        self._share = min(self._share, 1 - n_repeats / len(self._hashes))
        self._is_possible &= bool(self._share >= self._least_share)
