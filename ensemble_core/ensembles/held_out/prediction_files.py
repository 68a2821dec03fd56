"""Prediction files: other tools', matched by id and class name, and one table of all members."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any
from zipfile import ZipFile, is_zipfile

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from ensemble_core.data.columns.inference import Evidence, choose_formats, number_format
from ensemble_core.data.targets import infer_task
from ensemble_core.ensembles.held_out.imported import labels_in
from ensemble_core.ensembles.held_out.outputs import HeldOutPredictions
from ensemble_core.files.options import ReadOptions
from ensemble_core.files.reader import Block, TableFile
from ensemble_core.files.targets import read_numbers, refuse_missing
from ensemble_core.files.writing import TABLE_SUFFIXES, unescape_formulas
from ensemble_core.runtime.errors import InputError, listed

ROW, TARGET = "row", "target"
_PER_ROW = {"fold": "folds", "weight": "sample_weight", "group": "groups"}
_OF_MEMBER = re.compile(r"(.+?):(prediction|label|proba_.+)", re.DOTALL)
_PROBABILITY = re.compile(r"(?:proba|prob|probability)_(.+)", re.IGNORECASE)
_WHOLE = r"^(-?(?:0|[1-9]\d{0,17}))(?:\.0+)?$"  # 1 and 1.0 are one label or id; 007 is another.


def names_a_table(path: Any) -> bool:
    """Say whether a file's name asks for a table."""
    return Path(path).suffix.lower() in TABLE_SUFFIXES


def holds_a_table(path: Any) -> bool:
    """Say whether a file is a table, and not one of our archives under a table's name."""
    if not names_a_table(path) or not is_zipfile(path):
        return names_a_table(path)
    with ZipFile(path) as archive:
        return "[Content_Types].xml" in archive.namelist()


def as_table(outputs: HeldOutPredictions) -> pd.DataFrame:
    """Return members' outputs, with the rows' ids if any, positions, folds and targets."""
    if outputs.is_masked:
        raise InputError(
            "Out-of-bag outputs have gaps, which a table of predictions cannot have. Save them "
            "under a name that ends in .ensemble."
        )
    if outputs.output_shape:
        raise InputError(
            "A table of predictions is for one target, and these have several columns. Save them "
            "under a name that ends in .ensemble."
        )
    columns: dict[str, Any] = {ROW: outputs.rows, "fold": outputs.folds}
    if outputs.codes is not None:
        columns[TARGET] = outputs.y
    if (outputs.weight != 1).any():
        columns["weight"] = outputs.weight
    if outputs.groups is not None:
        columns["group"] = outputs.groups
    for name, member in outputs.members.items():
        if (classes := outputs.classes) is None:
            columns[f"{name}:prediction"] = member.values
        elif member.kind == "proba":
            columns |= {f"{name}:proba_{c}": member.values[:, k] for k, c in enumerate(classes)}
        else:
            columns[f"{name}:label"] = classes[member.as_kind("label", len(classes))]
    if (ids := outputs.ids) is None:
        return pd.DataFrame(columns)
    name = "id" if ids.name is None else str(ids.name)
    return pd.DataFrame({"id" if _is_reserved(name) else name: ids, **columns})


def _is_reserved(name: str) -> bool:
    return name in (ROW, TARGET, *_PER_ROW) or bool(_OF_MEMBER.fullmatch(name))


def id_column(names: Sequence[Any], given: str | None) -> str | None:
    """Return the column of a table from `as_table` that has the user's ids, if there is one."""
    if given is not None or not len(names) or _is_reserved(str(names[0])):
        return None if given == ROW else given
    return str(names[0]) if ROW in names else None


def from_table(table: pd.DataFrame) -> dict[str, Any]:
    """Return the arguments of `Predictions` for a table like that from `as_table`."""
    table, y = table.reset_index(drop=True), None
    members: dict[str, dict[str, Any]] = {}
    for name, column in table.items():
        if found := _OF_MEMBER.fullmatch(str(name)):
            members.setdefault(found[1], {})[found[2]] = column
    if not members:
        raise InputError(
            "No column is named MEMBER:prediction, MEMBER:label or MEMBER:proba_CLASS. For a "
            "column for each member, call Predictions(frame, y)."
        )
    if TARGET in table:
        y = table[TARGET]
    labels = {} if y is None else {str(label): label for label in pd.unique(y).tolist()}
    is_whole = all(isinstance(label, int) for label in labels.values())

    def label_of(column: str) -> Any:
        text = column.removeprefix("proba_")
        return labels.get(text, int(text) if is_whole and re.fullmatch(r"-?\d+", text) else text)

    outputs = {
        name: next(iter(columns.values()))
        if len(columns) == 1
        else pd.DataFrame(columns).rename(columns=label_of)
        for name, columns in members.items()
    }
    task = "regression" if "prediction" in next(iter(members.values())) else "classification"
    extras = {key: table[name].to_numpy() for name, key in _PER_ROW.items() if name in table}
    return {"outputs": outputs, "y": y, "task": task} | extras


def read_table(path: Path, id: str | None) -> tuple[dict[str, Any], Any, Any]:
    """Return the arguments of `Predictions` for a file, and any ids and positions in it."""
    file = TableFile(path, [id or ROW], ReadOptions())
    id = id_column(file.names, id)
    if id is not None and ROW not in file.names:
        ids, arguments = read_predictions([path], id)
        return arguments, ids, None
    rows, arguments = read_predictions([path])
    if id is None:
        return arguments, None, rows
    with file.naming_errors():  # Beside the positions, ids may repeat.
        ids = file.read([id := file.column(id)], exact={id})[id].column
    is_text = pd.api.types.infer_dtype(ids) == "string"
    return arguments, unescape_formulas(ids) if is_text else ids, rows


def read_predictions(
    paths: Sequence[Path],
    id: str = ROW,
    form: ReadOptions | None = None,
    task: Any = None,
    *,
    truth: Path | None = None,
    target: str | None = None,
    like: HeldOutPredictions | None = None,
) -> tuple[Any, dict[str, Any]]:
    """Return the first file's ids, and the arguments of `Predictions` for its rows.

    With `like`, the files take its members' names and its classes.
    """
    if not like and len(set(map(str, paths))) < len(paths):
        raise InputError("A file is given twice; give it a weight in the combiner instead.")
    sources = [_PredictionFile(path, id, form) for path in paths]
    first = sources[0]
    y = first.extras.get(TARGET)
    if truth is not None:
        (y,) = _PredictionFile(truth, id, form, target, is_truth=True).matched(first).values()
    outputs = {
        name if len(sources) == 1 or name == source.label else f"{source.label}:{name}": values
        for source in sources
        for name, values in source.matched(first).items()
    }
    if like:
        if len(outputs) != len(like.names):
            raise InputError(f"These files have {len(outputs)} members, not {len(like.names)}.")
        if outputs.keys() != set(like.names) or not first.task:
            outputs = dict(zip(like.names, outputs.values(), strict=True))
        outputs = {name: outputs[name] for name in like.names}
    extras = {
        key: first.extras[name].to_numpy() for name, key in _PER_ROW.items() if name in first.extras
    }
    # From here on rows go by position, and the files' line numbers must not be taken for labels.
    outputs = {name: series.reset_index(drop=True) for name, series in outputs.items()}
    y = None if y is None else y.reset_index(drop=True)
    if (task := task or first.task or infer_task(y, outputs.values())) == "regression":
        return first.ids, {"outputs": outputs, "y": y, "task": task} | extras
    classes = None if like is None else like.classes
    outputs, y = _with_common_labels(outputs, y, classes)
    classes = labels_in(outputs, y) if classes is None else classes
    outputs = {name: _by_class(series, classes) for name, series in outputs.items()}
    return first.ids, {"outputs": outputs, "y": y, "task": task, "classes": classes} | extras


class _PredictionFile:
    """One file of predictions.

    Attributes
    ----------
    members
        For each, a Series of labels or numbers, or a DataFrame of probabilities.
    task, extras
        What a table from `as_table` says besides; else None and nothing.
    """

    def __init__(
        self,
        path: Path,
        id: str,
        form: ReadOptions | None,
        column: str | None = None,
        is_truth: bool = False,
    ) -> None:
        file = TableFile(path, filter(None, [id, column]), form)
        id, self.label, self.task = file.column(id), file.label, None
        extras = []
        members = _members(file)
        if members and is_truth:
            column = column or TARGET
        if column:
            members = {self.label: {column: file.column(column)}}
        elif members:
            extras = [name for name in (TARGET, *_PER_ROW) if name in file.names]
            is_value = "prediction" in next(iter(members.values()))
            self.task = "regression" if is_value else "classification"
        else:
            members = {self.label: {name: name for name in _output_columns(file, id, is_truth)}}
        names = [*(name for of_member in members.values() for name in of_member.values()), *extras]
        with file.naming_errors():
            block = file.read(dict.fromkeys([id, *names]), exact={id})
            refuse_missing(ids := block[id].column, "id")
            ids = ids.rename(unescape_formulas(pd.Series([id]))[0])
            self.ids = unescape_formulas(ids) if pd.api.types.infer_dtype(ids) == "string" else ids
            self.keys = _plain(ids)
            if self.keys.nunique() < len(self.keys):
                repeated = self.keys[self.keys.duplicated()].unique()
                raise InputError(f"These ids are repeated: {listed(repeated)}. Keep one row each.")
            numeric = {
                name
                for of_member in members.values()
                if len(of_member) > 1
                for name in of_member.values()
            }
            values = _labels_or_numbers(file, {name: block[name] for name in names}, numeric)
            for series in values.values():
                refuse_missing(series, "target" if is_truth else "column")
        self.extras = {name: values[name] for name in extras}
        self.members = {}
        for member, of_member in members.items():
            by_class = {
                _PROBABILITY.sub(r"\1", short): values[name] for short, name in of_member.items()
            }
            ((short, name), *more) = of_member.items()
            self.members[member] = pd.DataFrame(by_class) if more else values[name].rename(short)

    def matched(self, first: "_PredictionFile") -> dict[str, Any]:
        """Return the members in the order of another file's ids."""
        places = pc.index_in(pa.array(first.keys), pa.array(self.keys))
        if places.null_count or len(places) < len(self.keys):
            one, other = (self, first) if places.null_count else (first, self)
            raise InputError(
                f"{one.label} lacks ids that {other.label} has: "
                f"{listed(other.keys[~other.keys.isin(one.keys)])}. Every file must cover the "
                "same rows."
            )
        return {name: series.iloc[np.asarray(places)] for name, series in self.members.items()}


def _members(file: TableFile) -> dict[str, dict[str, str]]:
    """Return, for a table from `as_table`, each member's columns by their short names."""
    members: dict[str, dict[str, str]] = {}
    for name, plain in zip(file.names, unescape_formulas(pd.Series(file.names)), strict=True):
        if found := _OF_MEMBER.fullmatch(plain):
            members.setdefault(found[1], {})[found[2]] = name
    return members


def _output_columns(file: TableFile, id: str, is_truth: bool) -> list[str]:
    columns = [name for name in file.names if name != id]
    if file.has_header and len(columns) > 1 and columns[0] == "column_1":
        del columns[0]  # The row numbers that pandas and R write under an empty name.
    if not columns:
        raise InputError(f"{file.label}: There is no column besides {id!r}.")
    if is_truth and len(columns) > 1:
        raise InputError(f"{file.label}: Say with --target which of {listed(columns)} is true.")
    several = [name for name in columns if name.startswith(("prediction_", "quantile_"))]
    if len(several) > 1 and not file.find("prediction"):
        raise InputError(
            f"{file.label}: The columns {listed(several)} are several targets, labels or "
            "quantiles, and blend combines one target. Write a file for each, or fit a committee."
        )
    marked = [name for name in columns if _PROBABILITY.fullmatch(name)]
    return marked or [name for name in columns if name == file.find("prediction")] or columns


def _labels_or_numbers(file: TableFile, block: Block, numeric: set[str]) -> dict[str, Any]:
    """Return each column as floats if it holds numbers or is in `numeric`, and else as text."""
    evidence = {name: Evidence.of(cells) for name, cells in block.items()}
    required = {name: number_format(evidence[name]) for name in numeric}
    values = {}
    for name, form in choose_formats(evidence, file.notation, required).items():
        column, found = block[name].column, evidence[name]
        are_words = any(str(value).lower() in ("true", "false") for value in found.values[:2])
        if name in numeric or (form.kind == "number" and found.n_filled and not are_words):
            values[name] = read_numbers(block[name], form)
        else:
            text = pd.Series(block[name].as_categories(), column.index, name=name).astype(object)
            values[name] = text.mask(text == "")
    return values


def _by_class(series: Any, classes: Any) -> Any:
    """Give a lone column such as `proba_yes` its counterpart, if there are two classes."""
    named = _PROBABILITY.fullmatch(series.name) if isinstance(series, pd.Series) else None
    if not named or len(classes) != 2 or named[1] not in (spelt := [str(k) for k in classes]):
        return series
    second = series if named[1] == spelt[1] else 1 - series
    return np.column_stack([1 - second, second])


def _plain(values: Any) -> Any:
    text = unescape_formulas(pd.Series(values).astype(str))
    has_fraction = text.str.contains(".", regex=False).any()  # Far quicker than the pattern.
    return text.str.replace(_WHOLE, r"\1", regex=True) if has_fraction else text


def _with_common_labels(outputs: dict[str, Any], y: Any, classes: Any) -> tuple[Any, Any]:
    """Spell every file's labels alike: as integers if all are, and otherwise as text."""

    def labels_of(series: Any) -> Any:
        if isinstance(series, pd.DataFrame):
            return _plain(series.columns)
        is_chance = series.dtype.kind == "f" and (
            (series % 1 != 0).any() or _PROBABILITY.match(series.name)
        )
        return None if is_chance else _plain(series)

    given = [*outputs.values(), *([] if y is None else [y])]
    labels = [labels_of(series) for series in given]
    are_whole = all(text is None or text.str.fullmatch(_WHOLE).all() for text in labels)
    kind = np.int64 if are_whole and (classes is None or classes.dtype.kind == "i") else object
    spelt = []
    for series, text in zip(given, labels, strict=True):
        if text is not None:
            common = text.astype(kind).to_numpy()
            series = series.set_axis(common, axis=1) if isinstance(series, pd.DataFrame) else common
        spelt.append(series)
    return dict(zip(outputs, spelt, strict=False)), None if y is None else spelt[-1]
