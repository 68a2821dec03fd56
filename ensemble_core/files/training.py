"""Reading a table file for training: its features, its target, and the task that follows.

Columns that are empty or only identify the rows are left out, and so are summary rows at the end.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from ensemble_core.data.batches import Batch
from ensemble_core.data.columns.cells import Cells
from ensemble_core.data.columns.formats import ColumnFormat, attach_formats
from ensemble_core.data.columns.inference import (
    Evidence,
    choose_formats,
    number_format,
    warn_of_merged,
)
from ensemble_core.data.dataset import Dataset, fingerprint
from ensemble_core.data.targets import Task
from ensemble_core.files.detectors import IdentifierDetector, RepeatedIdDetector, SummaryDetector
from ensemble_core.files.grid import note_summary_rows
from ensemble_core.files.options import ColumnRoles, ReadOptions
from ensemble_core.files.reader import Block, TableFile, as_frame, possible_names
from ensemble_core.files.targets import (
    TargetColumns,
    check_offset,
    join_targets,
    read_groups,
    read_weight,
)
from ensemble_core.runtime.arrays import Array
from ensemble_core.runtime.errors import InputError, listed, note
from ensemble_core.runtime.threads import parallel_map

_PER_ROW = ("weight", "group")
OFFSET_ROLES = ("offset", "exposure")  # These columns stay in X.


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
    ids : Series or None
        The id of each row, if they were asked for and the file has any.
    """

    data: Dataset
    origin: dict[str, Any]
    is_task_inferred: bool
    kept: list[str]
    ids: Any = None

    def describe(self) -> None:
        """Log a summary of the rows, the columns and the task."""
        data, schema = self.data, self.data.table.schema
        names = np.array(schema.names, dtype=object)
        categories = names[list(map(schema.has_levels, range(schema.n_columns)))]
        n_features = schema.n_columns - sum(role in self.origin for role in OFFSET_ROLES)
        note(f"Read {data.n_rows:,} rows with {n_features:,} features.")
        texts = names[list(schema.texts)]
        kinds: dict[str, Any] = {
            "Categories": [name for name in categories if name not in texts],
            "Dates": names[list(schema.dates)],
            "Free text": texts,
        }
        for kind, columns in kinds.items():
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
    with_ids : bool, default=False
        Whether `ids` will be called.

    Attributes
    ----------
    kept : list of str
        The file's names for the columns in `keep`.
    offsets : dict of str to str
        The file's names for the "offset" and the "exposure", if they are given.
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
        with_ids: bool = False,
    ) -> None:
        given = {role: getattr(roles, role) for role in ("id", *_PER_ROW, *OFFSET_ROLES)}
        known = [*possible_names(roles.target), *filter(None, given.values())]
        self.file = file = TableFile(path, known, options, is_read_twice=with_ids or not in_memory)
        if not file.has_header:
            note(f"{file.label}: No header; the columns are column_1 to {file.names[-1]}.")
        self._targets = file.columns(roles.target)
        self._role_columns = {
            role: file.column(name) for role, name in given.items() if name is not None
        }
        self._roles, self._like_pandas, self.n_rows = roles, like_pandas, 0
        self.kept = [file.column(name) for name in keep]
        dropped = file.columns(roles.drop)
        for target in set(self._targets) & {*self._role_columns.values(), *dropped}:
            raise InputError(f"Column {target!r} is the target, so it can be nothing else.")
        if roles.task == "ranking" and roles.group is None:
            raise InputError("Ranking needs each row's query. Name its column with --group.")
        self.offsets = {r: self._role_columns.pop(r) for r in OFFSET_ROLES if given[r] is not None}
        others = {*self._targets, *self._role_columns.values(), *dropped}
        for role, name in self.offsets.items():
            if name in others:
                raise InputError(f"Column {name!r} is the {role}, so it can be nothing else.")
        if clash := [name for name in self.kept if name in others]:
            raise InputError(
                f"Column {clash[0]!r} is the time, so it must stay a feature. If the rows are "
                "sorted by it, you can leave it out and pass --in-order instead."
            )
        features = [name for name in file.names if name not in others]
        categorical = file.columns(roles.categorical)
        # Without a group column, the ids are read too, in case they repeat.
        self._id = None if "group" in self._role_columns else self._role_columns.get("id")
        self._summary_lines: list[int] = []
        with file.naming_errors():
            names = list(dict.fromkeys(filter(None, [*features, *self._non_features, self._id])))
            self._all_rows = file.read(names) if in_memory else None
            self._decide_formats(names, features, categorical)
        if not in_memory:
            _note_task(self.task, self.origin["target"], is_inferred=not roles.task)

    @property
    def _non_features(self) -> list[str]:
        """The columns of the targets, and of the weights and the groups if there are any."""
        per_row = (name for role, name in self._role_columns.items() if role != "id")
        return list(dict.fromkeys([*self._targets, *per_row]))

    @property
    def task(self) -> Task:
        return self._target.task

    @property
    def origin(self) -> dict[str, Any]:
        """As `Training.origin`, without a fingerprint."""
        target: Any = self._targets
        formats: dict[str, Any] = {"target": self._target.formats, "weight": self._weight_format}
        if len(target) == 1:
            target, formats["target"] = target[0], formats["target"][0]
        roles = {"target": target, **self._role_columns, **self.offsets}
        return {**roles, "columns": self.file.names, "formats": formats}

    def batches(self) -> Iterator[Batch]:
        """Yield the rows. This can be called only once."""
        n_unlabelled = 0
        with self.file.naming_errors():
            for block in self._blocks([*self._formats, *self._non_features]):
                n_rows = len(block[self._targets[0]].column)
                batch = self._batch(block)
                n_unlabelled += n_rows - len(batch.y)
                self.n_rows += len(batch.y)
                yield batch
        if n_unlabelled:
            note(f"Left out {n_unlabelled:,} rows without a target.")

    def ids(self) -> Any:
        """Return the ids of the last batch as they are written, or None if there are none."""
        if (name := self._role_columns.get("id")) is None:
            return None
        with self.file.naming_errors():
            return self.file.read([name], exact={name})[name].column.loc[self._lines]

    def _blocks(self, names: list[str]) -> Iterator[Block]:
        """Yield some columns, without any summary rows that have been found."""
        for block in [self._all_rows] if self._all_rows else self.file.blocks(names):
            lines = block[self._targets[0]].column.index
            n_rows = (
                lines.searchsorted(self._summary_lines[0]) if self._summary_lines else len(lines)
            )
            if n_rows < len(lines):
                block.update({name: Cells(c.column.iloc[:n_rows]) for name, c in block.items()})
            if n_rows:
                yield block

    def _decide_formats(
        self, names: list[str], features: list[str], categorical: list[str]
    ) -> None:
        """Go through all rows, and decide the task and how to read each column."""
        file, target = self.file, self._targets[0]
        needed = {*categorical, *self.kept, *self.offsets.values()}
        suspects = [name for name in features if name not in needed]
        if self._like_pandas:  # Leave out only an index that `to_csv` wrote without a name.
            suspects = [name for name in suspects[:1] if name == "column_1"]
        identifiers = {name: IdentifierDetector(name) for name in suspects}
        summaries, repeated_ids = SummaryDetector(), RepeatedIdDetector()
        # An exposure is for counts, even if they are all 0 or 1. An offset also suits two classes.
        most_classes = 0 if "exposure" in self.offsets else 2 if self.offsets else np.inf
        self._target = TargetColumns(
            self._targets, self._roles.task, self._like_pandas, most_classes
        )
        evidence = dict.fromkeys([*features, *self._non_features], Evidence())

        def inspect(block: Block, name: str) -> Evidence:
            if name in identifiers:
                identifiers[name].update(block[name])
            return evidence[name].merge(Evidence.of(block[name]))

        for block in self._blocks(names):
            found = parallel_map(partial(inspect, block), list(evidence))
            evidence = dict(zip(evidence, found, strict=True))
            self._target.update(block)
            summaries.update(block[target])
            if self._id:
                repeated_ids.update(block[self._id])

        forced = dict.fromkeys(set(categorical) & set(features), ColumnFormat("text"))
        forced |= {name: number_format(evidence[name]) for name in self.offsets.values()}
        formats = choose_formats(evidence, file.notation, forced)
        numbers = {name: number_format(evidence[name]) for name in self._non_features}
        numbers = choose_formats(evidence, file.notation, formats | numbers)
        if not self._summary_lines and (lines := summaries.lines(numbers[target])):
            # Start again without them: an average of 0.4 would make classes look like a quantity.
            note_summary_rows(file.label, file.row_word, lines)
            self._summary_lines = lines
            self._decide_formats(names, features, categorical)
            return
        self._target.decide(evidence, formats, numbers)
        if self._id and repeated_ids.is_found:
            self._role_columns["group"] = self._id
            note(
                f"The id {self._id!r} repeats, so rows with the same id stay on one side of every "
                "split. --group chooses another column for that."
            )
        weight = self._role_columns.get("weight")
        self._weight_format = None if weight is None else numbers[weight]

        optional = (
            () if self._like_pandas else (n for n in features if n not in self.offsets.values())
        )
        empty = [name for name in optional if evidence[name].is_empty]
        keys = [n for n in suspects if identifiers[n].is_found(formats[n], file.has_header)]
        for columns, reason in ((empty, "empty"), (keys, "identifiers")):
            if columns:
                note(f"Left out as {reason}: {listed(columns)}.")
        useless = {*empty, *keys}
        self._formats = {
            name: replace(formats[name], was_text=False) for name in features if name not in useless
        }
        if not self._formats:
            raise InputError("No column is left to learn from.")
        warn_of_merged(evidence, self._formats)

    def _batch(self, block: Block) -> Batch:
        X = as_frame(block, self._formats)
        targets = self._target.read(block)
        others = {
            role: block[name] for role, name in self._role_columns.items() if role in _PER_ROW
        }
        block.clear()
        has_target = np.logical_and.reduce([column.notna() for column in targets])
        if self._roles.skip_unlabelled and not has_target.all():
            X, targets = X[has_target], [column[has_target] for column in targets]
            others = {role: Cells(cells.column[has_target]) for role, cells in others.items()}
        self._lines = X.index
        y = join_targets(targets, " or pass --skip-unlabelled")
        fmt = self._weight_format
        weight = None if fmt is None else read_weight(others["weight"], fmt)
        groups = read_groups(others["group"], are_ids=bool(self._id)) if "group" in others else None
        for role, name in self.offsets.items():
            check_offset(X[name] if weight is None else X[name][weight > 0], role)
        return Batch(attach_formats(X.reset_index(drop=True), self._formats), y, weight, groups)


def read_training(
    path: Path,
    roles: ColumnRoles,
    options: ReadOptions,
    keep: Iterable[str] = (),
    *,
    with_ids: bool = False,
) -> TrainingData:
    """Read and check a file. Columns in `keep` stay features even if they look like identifiers."""
    source = TrainingFile(path, roles, options, keep, in_memory=True, with_ids=with_ids)
    ((X, y, weight, groups),) = source.batches()
    pa.default_memory_pool().release_unused()  # Give back the memory that held the text.
    origin = source.origin
    with source.file.naming_errors():
        data = Dataset.check(X, y, source.task, weight, groups, multioutput=True)
        if data.classes is not None and len(data.classes) < 2:
            raise InputError(f"Column {origin['target']!r} has one class; two or more are needed.")
    origin["fingerprint"] = fingerprint(data)
    ids = source.ids() if with_ids else None
    return TrainingData(data, origin, roles.task is None, source.kept, ids)


def _note_task(task: Task, target: Any, is_inferred: bool, classes: Array | None = None) -> None:
    into = "" if classes is None else f" into {listed(classes, 12)}"
    how = " (inferred; --task overrides it)" if is_inferred else ""
    what = f"{task} of {listed([target] if isinstance(target, str) else target, 12)}{into}"
    if task == "multilabel":
        what = f"classification by the {len(target)} labels {listed(target, 12)}"
    elif task == "survival":
        what = f"survival, with the duration {target[0]!r} and the event {target[1]!r}"
    note(f"Task: {what}{how}.")
