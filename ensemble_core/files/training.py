"""Reading a table file for training: its features, its target, and the task that follows.

Columns that are empty or only identify the rows are left out, and so is a last row of totals.
"""

import hashlib
import math
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from ensemble_core.data.batches import Batch
from ensemble_core.data.columns.cells import Cells
from ensemble_core.data.columns.formats import ColumnFormat, attach_formats
from ensemble_core.data.columns.inference import (
    Evidence,
    choose_formats,
    has_long_integers,
    number_format,
    warn_of_merged,
)
from ensemble_core.data.columns.parsing import DECIMAL_MARKS, as_text
from ensemble_core.data.dataset import Dataset
from ensemble_core.data.table import take_rows
from ensemble_core.data.targets import Task
from ensemble_core.files.options import ColumnRoles, ReadOptions
from ensemble_core.files.reader import Block, TableFile, as_frame
from ensemble_core.files.targets import TargetColumn, read_groups, read_weight, require_filled
from ensemble_core.runtime.arrays import Array
from ensemble_core.runtime.errors import InputError, listed, note
from ensemble_core.runtime.threads import parallel_map

_PER_ROW = ("weight", "group")

MIN_IDENTIFIER_ROWS = 20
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

MIN_SUMMED_ROWS = 10  # In fewer rows, a value may be the sum of the others by chance.
SUM_TOLERANCE = 1e-3  # The cells may show fewer digits than were added up.


@dataclass(frozen=True)
class TrainingData:
    """The rows of a training file, in memory.

    Attributes
    ----------
    origin : dict
        What later commands need to know about the file: the names and roles of its columns, and
        how the target and the weights were written. It is saved with the model as `origin_`.
    kept : list of str
        The file's names for the columns that had to stay features.
    """

    data: Dataset
    origin: dict[str, Any]
    is_task_inferred: bool
    kept: list[str]

    def describe(self) -> None:
        """Log a summary of the rows, the columns and the task."""
        data, schema = self.data, self.data.table.schema
        names = np.array(schema.names, dtype=object)
        categories = names[list(map(schema.has_levels, range(schema.n_columns)))]
        note(f"Read {data.n_rows:,} rows with {schema.n_columns:,} features.")
        for kind, columns in (("Categories", categories), ("Dates", names[list(schema.dates)])):
            if len(columns):
                note(f"{kind}: {listed(columns, 12)}.")
        _note_task(data.task, self.origin["target"], self.is_task_inferred, data.classes)


class TrainingFile:
    """An open training file. Opening it goes through all rows once, to decide how to read them.

    Parameters
    ----------
    path : Path
        The file.
    roles : ColumnRoles
        What its columns are for.
    options : ReadOptions
        How to read it.
    keep : iterable of str, optional
        Columns that stay features even if they look like identifiers.
    in_memory : bool, default=False
        Whether to hold the whole file in memory, and so read it only once.
    like_pandas : bool, default=False
        Whether to give the same columns and labels as a DataFrame of the file would have.

    Attributes
    ----------
    kept : list of str
        The file's names for the columns in `keep`.
    n_rows : int
        How many rows `batches` has yielded so far.
    """

    def __init__(
        self,
        path: Path,
        roles: ColumnRoles,
        options: ReadOptions,
        keep: Iterable[str] = (),
        *,
        in_memory: bool = False,
        like_pandas: bool = False,
    ) -> None:
        given = {role: getattr(roles, role) for role in ("target", "id", *_PER_ROW)}
        known = filter(None, given.values())
        self.file = file = TableFile(path, known, options, is_read_twice=not in_memory)
        if not file.has_header:
            note(f"{file.label}: No header; the columns are column_1 to {file.names[-1]}.")
        self._role_columns = {
            role: file.column(name) for role, name in given.items() if name is not None
        }
        self._roles, self._like_pandas, self.n_rows = roles, like_pandas, 0
        self.kept = [file.column(name) for name in keep]
        target, dropped = self._role_columns["target"], _resolve_columns(file, roles.drop)
        if target in [*list(self._role_columns.values())[1:], *dropped]:
            raise InputError(f"Column {target!r} is the target, so it can be nothing else.")
        others = {*self._role_columns.values(), *dropped}
        if clash := [name for name in self.kept if name in others]:
            raise InputError(
                f"Column {clash[0]!r} is the time, so it must stay a feature. If the rows are "
                "sorted by it, you can leave it out and pass --in-order instead."
            )
        features = [name for name in file.names if name not in others]
        self._non_features = list(
            dict.fromkeys(name for role, name in self._role_columns.items() if role != "id")
        )
        self._target = TargetColumn(target, roles.task, like_pandas)
        categorical = _resolve_columns(file, roles.categorical)
        with file.naming_errors():
            names = [*features, *self._non_features]
            self._all_rows = [file.read(names)] if in_memory else None
            self._decide_formats(self._all_rows or file.blocks(names), features, categorical)
        if not in_memory:
            _note_task(self.task, target, is_inferred=not roles.task)

    @property
    def task(self) -> Task:
        return self._target.task

    @property
    def origin(self) -> dict[str, Any]:
        """As `Training.origin`, without a fingerprint."""
        formats = {"target": self._target.format, "weight": self._weight_format}
        return {**self._role_columns, "columns": self.file.names, "formats": formats}

    def batches(self) -> Iterator[Batch]:
        """Yield the rows. This can be called only once."""
        n_unlabelled, target = 0, self._role_columns["target"]
        with self.file.naming_errors():
            for block in self._all_rows or self.file.blocks([*self._formats, *self._non_features]):
                if (lines := block[target].column.index)[-1] == self._sum_line:
                    note(f"{self.file.label}: Skipped {lines.name} {lines[-1]}: a row of totals.")
                    block.update({name: Cells(cells.column[:-1]) for name, cells in block.items()})
                if n_rows := len(block[target].column):
                    batch = self._batch(block)
                    n_unlabelled += n_rows - len(batch.y)
                    self.n_rows += len(batch.y)
                    yield batch
        if n_unlabelled:
            note(f"Left out {n_unlabelled:,} rows without a target.")

    def _decide_formats(
        self, blocks: Iterable[Block], features: list[str], categorical: list[str]
    ) -> None:
        """Go through all rows, and decide the task and how to read each column."""
        file, target = self.file, self._role_columns["target"]
        suspects = [name for name in features if name not in (*categorical, *self.kept)]
        if self._like_pandas:  # Leave out only an index that `to_csv` wrote without a name.
            suspects = [name for name in suspects[:1] if name == "column_1"]
        identifiers, totals = {name: IdentifierDetector(name) for name in suspects}, TotalDetector()
        evidence = dict.fromkeys([*features, *self._non_features], Evidence())

        def inspect(block: Block, name: str) -> Evidence:
            if name in identifiers:
                identifiers[name].update(block[name])
            return evidence[name].merge(Evidence.of(block[name]))

        for block in blocks:
            found = parallel_map(partial(inspect, block), list(evidence))
            evidence = dict(zip(evidence, found, strict=True))
            self._target.update(block[target])
            totals.update(block[target])

        forced = dict.fromkeys(set(categorical) & set(features), ColumnFormat("text"))
        formats = choose_formats(evidence, file.hints, forced)
        numbers = {name: number_format(evidence[name]) for name in self._non_features}
        numbers = choose_formats(evidence, file.hints, formats | numbers)
        self._target.decide(evidence[target], formats[target], numbers[target])
        self._sum_line = totals.line_of_sum(numbers[target])
        weight = self._role_columns.get("weight")
        self._weight_format = None if weight is None else numbers[weight]

        empty = [n for n in features if evidence[n].is_empty and not self._like_pandas]
        keys = [n for n in suspects if identifiers[n].is_found(formats[n], file.has_header)]
        for names, reason in ((empty, "empty"), (keys, "identifiers")):
            if names:
                note(f"Left out as {reason}: {listed(names)}.")
        useless = {*empty, *keys}
        self._formats = {
            name: replace(formats[name], was_text=False) for name in features if name not in useless
        }
        if not self._formats:
            raise InputError("No column is left to learn from.")
        warn_of_merged(evidence, self._formats)

    def _batch(self, block: Block) -> Batch:
        X = as_frame(block, self._formats)
        targets = self._target.read(block[self._role_columns["target"]])
        others = {
            role: block[name] for role, name in self._role_columns.items() if role in _PER_ROW
        }
        block.clear()
        if self._roles.skip_unlabelled and not (has_target := targets.notna()).all():
            X, targets = X[has_target], targets[has_target]
            others = {role: Cells(cells.column[has_target]) for role, cells in others.items()}
        y = require_filled(targets, "target", " or pass --skip-unlabelled")
        weight = self._weight_format and read_weight(others["weight"], self._weight_format)
        groups = read_groups(others["group"]) if "group" in others else None
        return Batch(attach_formats(X.reset_index(drop=True), self._formats), y, weight, groups)


def read_training(
    path: Path, roles: ColumnRoles, options: ReadOptions, keep: Iterable[str] = ()
) -> TrainingData:
    """Read and check a file. Columns in `keep` stay features even if they look like identifiers."""
    source = TrainingFile(path, roles, options, keep, in_memory=True)
    ((X, y, weight, groups),) = source.batches()
    pa.default_memory_pool().release_unused()  # Give back the memory that held the text.
    origin = source.origin
    with source.file.naming_errors():
        data = Dataset.check(X, y, source.task, weight, groups)
        if data.classes is not None and len(data.classes) < 2:
            raise InputError(f"Column {origin['target']!r} has one class; two or more are needed.")
    origin["fingerprint"] = fingerprint(data)
    return TrainingData(data, origin, roles.task is None, source.kept)


def fingerprint(data: Dataset) -> str:
    """Return a short hash that recognises the same rows again, without revealing them."""
    data = data.without_empty_rows()
    first_rows = data.table.schema.encode(take_rows(data.table.source, slice(100)))
    values = np.nan_to_num(np.append(first_rows, data.y).astype(np.float64))
    return hashlib.sha256(values.tobytes()).hexdigest()[:16]


def _note_task(task: Task, target: str, is_inferred: bool, classes: Array | None = None) -> None:
    into = "" if classes is None else f" into {listed(classes, 12)}"
    how = " (inferred; --task overrides it)" if is_inferred else ""
    note(f"Task: {task} of {target!r}{into}{how}.")


def _resolve_columns(file: TableFile, references: list[str] | None) -> list[str]:
    """Resolve an option that is repeated, or lists its columns with commas."""
    lists = ([given] if file.find(given) else given.split(",") for given in references or ())
    return [file.column(reference.strip()) for references in lists for reference in references]


class IdentifierDetector:
    """Detects, block by block, a column that has a different value in almost every row.

    Such a column only names the rows, and in a sorted file it would leak the target.
    """

    def __init__(self, name: str) -> None:
        self._name, self._n_rows, self._is_possible = name, 0, True
        self._least, self._most = np.inf, -np.inf
        self._distinct_share, self._min_share = 1.0, KEY_SHARE if _KEY_NAME.fullmatch(name) else 1.0
        if _ROW_NUMBER.fullmatch(name):
            self._min_share = ROW_NUMBER_SHARE
        self._first_block: Cells | None = None  # A file of one block needs no hashes.
        self._hashes: Array = np.empty(0, np.uint64)

    def update(self, cells: Cells) -> None:
        """Take in the next block."""
        self._is_possible = self._is_possible and self._are_distinct(cells)
        if self._is_possible and self._n_rows:
            for block in filter(None, (self._first_block, cells)):
                self._remember(block)
        self._first_block = cells if self._is_possible and not self._n_rows else None
        self._n_rows += len(cells.column)

    def is_found(self, fmt: ColumnFormat, has_header: bool) -> bool:
        """Return whether the column is an identifier, once all blocks have been seen."""
        if not self._is_possible or self._n_rows * self._distinct_share < MIN_IDENTIFIER_ROWS:
            return False
        if fmt.is_categorical:
            return self._distinct_share >= (KEY_SHARE if _KEY_NAME.fullmatch(self._name) else 1)
        if fmt.kind != "number" or not self._name.casefold().rstrip(".").endswith(_KEY_ENDINGS):
            return False
        if self._name == "column_1":  # Pandas and R write their row numbers without a name.
            return has_header
        return bool(_KEY_NAME.fullmatch(self._name) or self._most - self._least == self._n_rows - 1)

    def _are_distinct(self, cells: Cells) -> bool:
        if cells.typed_column and cells.typed_column[0] != "number":
            return False
        if (
            numbers := cells.typed_column[1] if cells.typed_column else cells.plain_numbers
        ) is not None:
            head = numbers[:100]
            if (np.floor(head) < head).any() or (np.floor(numbers) < numbers).any():
                return False
            if (
                self._min_share == 1
                and not has_long_integers(head)
                and len(np.unique(head)) < len(head)
            ):
                return False
        self._distinct_share = min(
            self._distinct_share, np.count_nonzero(cells.is_filled) / len(cells.column)
        )
        if self._distinct_share < self._min_share:
            return False
        if numbers is None:
            numbers = np.fmax(cells.amounts.by_decimal_mark["."], cells.typed["number"])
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
        self._distinct_share = min(self._distinct_share, 1 - n_repeats / len(self._hashes))
        self._is_possible &= bool(self._distinct_share >= self._min_share)


class TotalDetector:
    """Detects, block by block, a column that ends with its sum, which would be a huge outlier."""

    def __init__(self) -> None:
        self._n_rows, self._line = 0, 0
        self._readings = dict.fromkeys(DECIMAL_MARKS, (0.0, 0.0, math.nan))  # Sum, largest, last.

    def update(self, cells: Cells) -> None:
        """Take in the next block. The decimal mark is not known yet, so try both."""
        self._n_rows, self._line = self._n_rows + len(cells.column), cells.column.index[-1]
        for mark, (total, largest, last) in self._readings.items():
            values = cells.typed_column[1] if cells.typed_column else cells.plain_numbers
            if values is None:
                values = cells.per_row(
                    np.fmax(cells.amounts.by_decimal_mark[mark], cells.typed["number"])
                )
            earlier = np.append(last, values[:-1])
            earlier = earlier[np.isfinite(earlier)]
            largest = np.abs(earlier).max(initial=largest)
            self._readings[mark] = total + earlier.sum(), largest, float(values[-1])

    def line_of_sum(self, fmt: ColumnFormat) -> int | None:
        """Return the last line, if it holds the sum of the others and stands far above them."""
        total, largest, last = self._readings[fmt.decimal or "."]
        is_sum = abs(last) > 2 * largest and math.isclose(last, total, rel_tol=SUM_TOLERANCE)
        return self._line if is_sum and self._n_rows > MIN_SUMMED_ROWS else None
