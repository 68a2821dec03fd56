"""A table file as rows to learn from: features, a target, and the task that follows from it."""

import hashlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from ensemble_core.data.batches import Batch
from ensemble_core.data.columns.cells import Cells
from ensemble_core.data.columns.evidence import Evidence
from ensemble_core.data.columns.formats import ColumnFormat, attach_formats
from ensemble_core.data.columns.inference import choose_formats, number_format, warn_of_merged
from ensemble_core.data.dataset import Dataset, Task
from ensemble_core.data.table import take_rows
from ensemble_core.files.identifiers import Identifier
from ensemble_core.files.options import Format, Roles
from ensemble_core.files.reader import Block, TableFile, as_frame
from ensemble_core.files.targets import TargetColumn, read_groups, read_weight, require_filled
from ensemble_core.files.totals import RunningSum
from ensemble_core.runtime.errors import InputError, listed
from ensemble_core.runtime.notes import note
from ensemble_core.runtime.threads import parallel_map

_PER_ROW = ("weight", "group")


@dataclass(frozen=True)
class Training:
    """A training file's rows.

    Attributes:
        origin: What later commands need to know of the file. It is saved with the model, as
            `origin_`: the names of its columns and their roles, and how the target and the
            weights were written.
        kept: The file's own names of the columns that were to be kept.
    """

    data: Dataset
    origin: dict[str, Any]
    is_task_inferred: bool
    kept: list[str]

    def describe(self) -> None:
        """Say what was made of the file."""
        data, schema = self.data, self.data.table.schema
        names = np.array(schema.names, dtype=object)
        categories = names[list(map(schema.has_levels, range(schema.n_columns)))]
        note(f"Read {data.n_rows:,} rows with {schema.n_columns:,} features.")
        for kind, columns in (("Categories", categories), ("Dates", names[list(schema.dates)])):
            if len(columns):
                note(f"{kind}: {listed(columns, 12)}.")
        classes = "" if data.classes is None else f" into {listed(data.classes, 12)}"
        inferred = " (inferred; --task overrides it)" if self.is_task_inferred else ""
        note(f"Task: {data.task} of {self.origin['target']!r}{classes}{inferred}.")


class TrainingFile:
    """An open training file. All its rows are looked at first, to settle how it is read.

    Args:
        keep: Columns that stay features even if they look like identifiers.
        in_memory: Whether to hold the file whole, and so read it only once.
        like_pandas: Whether to give the columns and labels that a DataFrame of the file has.

    Attributes:
        task: As given, or as the target suggests.
        kept: The file's own names for `keep`.
        n_rows: How many `batches` has yielded.
    """

    def __init__(
        self,
        path: Path,
        roles: Roles,
        form: Format,
        keep: Iterable[str] = (),
        *,
        in_memory: bool = False,
        like_pandas: bool = False,
    ) -> None:
        given = {
            "target": roles.target,
            "id": roles.id,
            "weight": roles.weight,
            "group": roles.group,
        }
        known = filter(None, given.values())
        self.file = file = TableFile(path, known, form, is_read_twice=not in_memory)
        if not file.has_header:
            note(f"{file.label}: No header; the columns are column_1 to {file.names[-1]}.")
        self._special = {
            role: file.column(name) for role, name in given.items() if name is not None
        }
        self._roles, self._like_pandas, self.n_rows = roles, like_pandas, 0
        self.kept = [file.column(name) for name in keep]
        target, dropped = self._special["target"], _columns(file, roles.drop)
        if target in [*list(self._special.values())[1:], *dropped]:
            raise InputError(f"Column {target!r} is the target, so it can be nothing else.")
        others = {*self._special.values(), *dropped}
        if clash := [name for name in self.kept if name in others]:
            raise InputError(
                f"Column {clash[0]!r} is the time, so it must stay a feature. If the rows are "
                "sorted by it, you can leave it out and pass --in-order instead."
            )
        features = [name for name in file.names if name not in others]
        self._with_roles = [name for role, name in self._special.items() if role != "id"]
        self._target = TargetColumn(target, roles.task, like_pandas)
        categorical = _columns(file, roles.categorical)
        with file.blamed():
            names = [*features, *dict.fromkeys(self._with_roles)]
            self._whole = [file.read(names)] if in_memory else None
            self._settle(self._whole or file.blocks(names), features, categorical)
        if not in_memory:
            how = "" if roles.task else " (inferred; --task overrides it)"
            note(f"Task: {self.task} of {target!r}{how}.")

    @property
    def task(self) -> Task:
        return self._target.task

    @property
    def origin(self) -> dict[str, Any]:
        """As `Training.origin`, without a fingerprint."""
        formats = {"target": self._target.format, "weight": self._weight_format}
        return {**self._special, "columns": self.file.names, "formats": formats}

    def batches(self) -> Iterator[Batch]:
        """Yield the rows, once."""
        n_unlabelled, names = 0, [*self._formats, *dict.fromkeys(self._with_roles)]
        with self.file.blamed():
            for block in self._whole or self.file.blocks(names):
                if (lines := block[self._special["target"]].column.index)[-1] == self._sum_line:
                    note(f"{self.file.label}: Skipped {lines.name} {lines[-1]}: a row of totals.")
                    block.update({name: Cells(own.column[:-1]) for name, own in block.items()})
                if not (n_rows := len(block[self._special["target"]].column)):
                    continue
                batch = self._batch(block)
                n_unlabelled += n_rows - len(batch.y)
                self.n_rows += len(batch.y)
                yield batch
        if n_unlabelled:
            note(f"Left out {n_unlabelled:,} rows without a target.")

    def _settle(self, blocks: Iterable[Block], features: list[str], categorical: list[str]) -> None:
        file, target = self.file, self._special["target"]
        suspects = [name for name in features if name not in (*categorical, *self.kept)]
        if self._like_pandas:  # Only the index that `to_csv` wrote without a name is no column.
            suspects = [name for name in suspects[:1] if name == "column_1"]
        identifiers = {name: Identifier(name) for name in suspects}
        evidence = dict.fromkeys([*features, *self._with_roles], Evidence())

        def look_at(block: Block, name: str) -> Evidence:
            if name in identifiers:
                identifiers[name].watch(block[name])
            return evidence[name].merge(Evidence.of(block[name]))

        sums = RunningSum()
        for block in blocks:
            found = parallel_map(partial(look_at, block), list(evidence))
            evidence = dict(zip(evidence, found, strict=True))
            self._target.watch(block[target])
            sums.watch(block[target])

        forced = dict.fromkeys(set(categorical) & set(features), ColumnFormat("text"))
        formats = choose_formats(evidence, file.hints, forced)
        numbers = {name: number_format(evidence[name]) for name in self._with_roles}
        numbers = choose_formats(evidence, file.hints, formats | numbers)
        self._target.settle(evidence[target], formats[target], numbers[target])
        self._sum_line = sums.line_of_sum(numbers[target])
        self._weight_format = (
            numbers[self._special["weight"]] if "weight" in self._special else None
        )

        empty = [n for n in features if evidence[n].is_empty and not self._like_pandas]
        keys = [n for n in suspects if identifiers[n].is_found(formats[n], file.has_header)]
        for names, reason in ((empty, "empty"), (keys, "identifiers")):
            if names:
                note(f"Left out as {reason}: {listed(names)}.")
        useless = {*empty, *keys}
        self._formats = {
            n: replace(formats[n], was_text=False) for n in features if n not in useless
        }
        if not self._formats:
            raise InputError("No column is left to learn from.")
        for name, own in self._formats.items():
            warn_of_merged(name, evidence[name], own)

    def _batch(self, block: Block) -> Batch:
        X = as_frame(block, self._formats)
        targets = self._target.read(block[self._special["target"]])
        others = {role: block[name] for role, name in self._special.items() if role in _PER_ROW}
        block.clear()
        if self._roles.skip_unlabelled and not (has_target := targets.notna()).all():
            X, targets = X[has_target], targets[has_target]
            others = {role: Cells(own.column[has_target]) for role, own in others.items()}
        y = require_filled(targets, "target", " or pass --skip-unlabelled")
        weight = self._weight_format and read_weight(others["weight"], self._weight_format)
        groups = read_groups(others["group"]) if "group" in others else None
        return Batch(attach_formats(X.reset_index(drop=True), self._formats), y, weight, groups)


def read_training(path: Path, roles: Roles, form: Format, keep: Iterable[str] = ()) -> Training:
    """Read and check a file. Columns in `keep` stay features even if they look like identifiers."""
    source = TrainingFile(path, roles, form, keep, in_memory=True)
    ((X, y, weight, groups),) = source.batches()
    pa.default_memory_pool().release_unused()  # Or the room of the text would stay taken.
    origin = source.origin
    with source.file.blamed():
        data = Dataset.check(X, y, source.task, weight, groups)
        if data.classes is not None and len(data.classes) < 2:
            raise InputError(f"Column {origin['target']!r} has one class; two or more are needed.")
    origin["fingerprint"] = fingerprint(data)
    return Training(data, origin, roles.task is None, source.kept)


def fingerprint(data: Dataset) -> str:
    """Return a short digest by which to know the same rows again; it cannot give them back."""
    data = data.without_empty_rows()
    first_rows = data.table.schema.encode(take_rows(data.table.source, slice(100)))
    values = np.nan_to_num(np.append(first_rows, data.y).astype(np.float64))
    return hashlib.sha256(values.tobytes()).hexdigest()[:16]


def _columns(file: TableFile, references: list[str] | None) -> list[str]:
    """Resolve an option that is repeated, or lists its columns with commas."""
    lists = ([given] if file.find(given) else given.split(",") for given in references or ())
    return [file.column(reference.strip()) for references in lists for reference in references]
