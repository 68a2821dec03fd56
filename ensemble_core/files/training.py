"""A table file as rows to learn from: features, a target, and the task that follows from it."""

import hashlib
import re
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from ensemble_core.data.dataset import Dataset
from ensemble_core.data.table import take_rows
from ensemble_core.files.notation import Kind
from ensemble_core.files.options import Format, Roles
from ensemble_core.files.reader import TableFile
from ensemble_core.files.targets import read_target, read_weight, require_filled
from ensemble_core.runtime.errors import InputError, listed
from ensemble_core.runtime.notes import note

MIN_IDENTIFIED_ROWS = 20
_KEY_ENDINGS = (
    *("id", "key", "index", "row", "rownames", "unnamed: 0", "column_1"),
    *("no", "nr", "num", "number", "#"),
)
# Other names with those endings, such as "paid", are keys only if they count up without a gap.
_KEY_NAME = re.compile(r"(?i:(.*[\W_])?(id|key)|index|row|rownames|unnamed: 0)|.*[a-z]I[Dd]")


@dataclass(frozen=True)
class Training:
    """A training file's rows.

    Attributes:
        origin: What later commands need to know of the file. It is saved with the model, as
            `origin_`: the names of its columns and their roles, and how values were written.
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
        categories = names[[levels is not None for levels in schema.levels]]
        note(f"Read {data.n_rows:,} rows with {schema.n_columns:,} features.")
        for kind, columns in (("Categories", categories), ("Dates", names[list(schema.dates)])):
            if len(columns):
                note(f"{kind}: {listed(columns, 12)}.")
        classes = "" if data.classes is None else f" into {listed(data.classes, 12)}"
        inferred = " (inferred; --task overrides it)" if self.is_task_inferred else ""
        note(f"Task: {data.task} of {self.origin['target']!r}{classes}{inferred}.")


def open_training(
    path: Path, roles: Roles, form: Format
) -> tuple[TableFile, dict[str, str], dict[str, Kind | None]]:
    """Return a file, its column for each role, and the kinds of the columns to read."""
    file = TableFile(path, filter(None, [roles.target, roles.id, roles.weight, roles.group]), form)
    if not file.has_header:
        note(f"{file.label}: No header; the columns are column_1 to {file.names[-1]}.")
    given = {"target": roles.target, "id": roles.id, "weight": roles.weight, "group": roles.group}
    special = {role: file.column(name) for role, name in given.items() if name is not None}
    dropped = _columns(file, roles.drop)
    if special["target"] in [*list(special.values())[1:], *dropped]:
        raise InputError(f"Column {special['target']!r} is the target, so it can be nothing else.")
    categorical = _columns(file, roles.categorical)
    others = {*special.values(), *dropped}
    features = [name for name in file.names if name not in others]
    kinds: dict[str, Kind | None] = {n: "category" if n in categorical else None for n in features}
    kinds |= {name: "text" for role, name in special.items() if role != "id"}
    return file, special, kinds


def read_training(path: Path, roles: Roles, form: Format, keep: Iterable[str] = ()) -> Training:
    """Read and check a file. Columns in `keep` stay features even if they look like identifiers."""
    file, special, kinds = open_training(path, roles, form)
    features = [name for name, kind in kinds.items() if kind != "text"]
    categorical = [name for name, kind in kinds.items() if kind == "category"]
    kept = [file.column(name) for name in keep]
    frame = file.read(kinds)
    with file.blamed():
        frame, y, task = read_target(file, frame, special["target"], roles)
        weight, groups = weights_and_groups(file, frame, special)
        X = _without_useless(frame[features], file, categorical + kept).reset_index(drop=True)
        data = Dataset.check(X, y, task, weight, groups)
        if data.classes is not None and len(data.classes) < 2:
            raise InputError(f"Column {special['target']!r} has one class; two or more are needed.")
    origin = origin_of(file, special) | {"fingerprint": fingerprint(data)}
    return Training(data, origin, roles.task is None, kept)


def weights_and_groups(file: TableFile, frame: Any, special: dict[str, str]) -> tuple[Any, Any]:
    """Return the columns with these roles, or None for one that was not named."""
    weight = read_weight(file, frame[special["weight"]]) if "weight" in special else None
    return weight, require_filled(frame[special["group"]], "group") if "group" in special else None


def origin_of(file: TableFile, special: dict[str, str]) -> dict[str, Any]:
    """Return `Training.origin` for a file that has been read, without a fingerprint."""
    return {**special, "columns": file.names, "notation": file.notation.memory()}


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


def _without_useless(X: Any, file: TableFile, categorical: list[str]) -> Any:
    empty = X.columns[X.isna().all()].tolist()
    suspects = (
        name
        for name, dtype in X.dtypes.items()
        if dtype.kind == "O" or name.casefold().rstrip(".").endswith(_KEY_ENDINGS)
        if name not in categorical and len(X) >= MIN_IDENTIFIED_ROWS
    )
    keys = [name for name in suspects if is_identifier(X[name], file.has_header)]
    for names, reason in ((empty, "empty"), (keys, "identifiers, different in every row")):
        if names:
            note(f"Left out as {reason}: {listed(names)}.")
    X = X.drop(columns=[*empty, *keys])
    if X.columns.empty:
        raise InputError("No column is left to learn from.")
    return X


def is_identifier(column: Any, has_header: bool) -> bool:
    """A row number must go: in a file sorted by the target, it gives the answer away."""
    if isinstance(column.dtype, pd.CategoricalDtype):
        return bool(column.nunique() == len(column))
    if column.dtype.kind not in "iuf" or not (column.is_unique and (column % 1 == 0).all()):
        return False
    if column.name == "column_1":  # Pandas and R write their row numbers without a name.
        return has_header
    return bool(_KEY_NAME.fullmatch(column.name) or np.ptp(column) == len(column) - 1)
