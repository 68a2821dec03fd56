"""Other tools' prediction files, matched by id and class name."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from ensemble_core.ensembles.held_out.imported import infer_task, labels_in
from ensemble_core.ensembles.held_out.predictions import Predictions
from ensemble_core.files.formulas import as_it_was
from ensemble_core.files.options import Format
from ensemble_core.files.reader import TableFile
from ensemble_core.files.targets import read_numbers, refuse_gaps
from ensemble_core.runtime.errors import InputError, listed

_PROBABILITY = re.compile(r"(?:proba|prob|probability)_(.+)", re.IGNORECASE)
_WHOLE = r"^(-?(?:0|[1-9]\d{0,17}))(?:\.0+)?$"  # 1 and 1.0 are one label or id; 007 is another.


def read_predictions(
    paths: Sequence[Path],
    id: str,
    form: Format,
    task: Any,
    *,
    truth: Path | None = None,
    target: str | None = None,
    like: Predictions | None = None,
) -> tuple[Any, Predictions]:
    """Return the first file's ids, and all files' outputs in that order.

    With `like`, the files take its members' names and its classes.
    """
    names = like.names if like else [str(path) for path in paths]
    if len(set(names)) < len(names):
        raise InputError("A file is given twice; give it a weight in the combiner instead.")
    sources = [_Source(path, id, form) for path in paths]
    first = sources[0]
    y = None if truth is None else _Source(truth, id, form, target, is_truth=True).matched(first)
    outputs = {name: source.matched(first) for name, source in zip(names, sources, strict=True)}
    if (task := task or infer_task(outputs, y)) == "regression":
        return first.ids, Predictions(outputs, y, task=task)
    classes = None if like is None else like.classes
    outputs, y = _with_common_labels(outputs, y, classes)
    classes = labels_in(outputs, y) if classes is None else classes
    outputs = {name: _by_class(own, classes) for name, own in outputs.items()}
    return first.ids, Predictions(outputs, y, task=task, classes=classes)


class _Source:
    """One file: its ids, and a Series of labels or numbers or a DataFrame of probabilities."""

    def __init__(
        self, path: Path, id: str, form: Format, column: str | None = None, is_truth: bool = False
    ) -> None:
        file = TableFile(path, filter(None, [id, column]), form)
        id, self.label = file.column(id), file.label
        columns = [file.column(column)] if column else _output_columns(file, id, is_truth)
        frame = file.read(dict.fromkeys([id, *columns], "text"))
        with file.blamed():
            refuse_gaps(frame[id], "id")
            ids = frame[id].rename(as_it_was(pd.Series([id]))[0])
            self.ids = as_it_was(ids) if pd.api.types.infer_dtype(ids) == "string" else ids
            self.keys = _plain(ids)
            if self.keys.nunique() < len(self.keys):
                repeated = self.keys[self.keys.duplicated()].unique()
                raise InputError(f"These ids are repeated: {listed(repeated)}. Keep one row each.")
            read = _labels_or_numbers if len(columns) == 1 else read_numbers
            values = {name: read(file, frame[name]) for name in columns}
            for own in values.values():
                refuse_gaps(own, "target" if is_truth else "column")
        by_class = {_PROBABILITY.sub(r"\1", name): own for name, own in values.items()}
        self.values = values[columns[0]] if len(columns) == 1 else pd.DataFrame(by_class)

    def matched(self, first: "_Source") -> Any:
        """Return the values in the order of another file's ids."""
        places = pc.index_in(pa.array(first.keys), pa.array(self.keys))
        if places.null_count or len(places) < len(self.keys):
            one, other = (self, first) if places.null_count else (first, self)
            raise InputError(
                f"{one.label} lacks ids that {other.label} has: "
                f"{listed(other.keys[~other.keys.isin(one.keys)])}. Every file must cover the "
                "same rows."
            )
        return self.values.iloc[np.asarray(places)]


def _output_columns(file: TableFile, id: str, is_truth: bool) -> list[str]:
    columns = [name for name in file.names if name != id]
    if file.has_header and len(columns) > 1 and columns[0] == "column_1":
        del columns[0]  # The row numbers that pandas and R write under an empty name.
    if not columns:
        raise InputError(f"{file.label}: There is no column besides {id!r}.")
    if is_truth and len(columns) > 1:
        raise InputError(f"{file.label}: Say with --target which of {listed(columns)} is true.")
    marked = [name for name in columns if _PROBABILITY.fullmatch(name)]
    return marked or [name for name in columns if name == file.find("prediction")] or columns


def _labels_or_numbers(file: TableFile, column: Any) -> Any:
    if pd.api.types.infer_dtype(column) in ("integer", "floating", "decimal"):
        return read_numbers(file, column)
    values = file.notation.infer(file.cells(column), remedy="text labels")
    if values.dtype.kind == "f" and not np.isnan(values).all():
        return pd.Series(values, column.index, name=column.name)
    return column.astype("string").astype(object)


def _by_class(own: Any, classes: Any) -> Any:
    """Give a lone column such as `proba_yes` its counterpart, if there are two classes."""
    named = _PROBABILITY.fullmatch(own.name) if isinstance(own, pd.Series) else None
    if not named or len(classes) != 2 or named[1] not in (spelt := [str(k) for k in classes]):
        return own
    second = own if named[1] == spelt[1] else 1 - own
    return np.column_stack([1 - second, second])


def _plain(values: Any) -> Any:
    text = as_it_was(pd.Series(values).astype(str))
    has_fraction = text.str.contains(".", regex=False).any()  # Far quicker than the pattern.
    return text.str.replace(_WHOLE, r"\1", regex=True) if has_fraction else text


def _with_common_labels(outputs: dict[str, Any], y: Any, classes: Any) -> tuple[Any, Any]:
    """Spell every file's labels alike: as integers if all are, and otherwise as text."""

    def labels_of(own: Any) -> Any:
        if isinstance(own, pd.DataFrame):
            return _plain(own.columns)
        is_chance = own.dtype.kind == "f" and ((own % 1 != 0).any() or _PROBABILITY.match(own.name))
        return None if is_chance else _plain(own)

    given = [*outputs.values(), *([] if y is None else [y])]
    labels = [labels_of(own) for own in given]
    are_whole = all(own is None or own.str.fullmatch(_WHOLE).all() for own in labels)
    kind = np.int64 if are_whole and (classes is None or classes.dtype.kind == "i") else object
    spelt = []
    for own, text in zip(given, labels, strict=True):
        if text is not None:
            common = text.astype(kind).to_numpy()
            own = own.set_axis(common, axis=1) if isinstance(own, pd.DataFrame) else common
        spelt.append(own)
    return dict(zip(outputs, spelt, strict=False)), None if y is None else spelt[-1]
