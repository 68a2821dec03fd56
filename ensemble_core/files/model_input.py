"""Reading a table file for a fitted model, with its columns found and read as in training."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import pandas as pd

from ensemble_core.data.columns.cells import Cells
from ensemble_core.data.columns.formats import ColumnFormat
from ensemble_core.data.columns.inference import Evidence, choose_formats
from ensemble_core.data.dataset import Dataset
from ensemble_core.files.options import ReadOptions
from ensemble_core.files.reader import Block, TableFile, as_frame
from ensemble_core.files.targets import read_classes, read_numbers, read_weight, require_filled
from ensemble_core.files.training import fingerprint
from ensemble_core.runtime.errors import InputError, listed, note
from ensemble_core.runtime.threads import parallel_map


class ModelInput:
    """An open file that has the columns which a model needs.

    Parameters
    ----------
    path : Path
        The file.
    model : estimator
        The fitted model.
    options : ReadOptions
        How to read the file.
    **roles : str or None
        Further columns to read, such as `target="price"`. None means the column that had this
        role in training.

    Attributes
    ----------
    columns : dict of str to str
        The file's column for each of these roles, where it has one.
    formats : dict of str to ColumnFormat
        How to read the features, and the targets and weights that are numbers.
    """

    def __init__(self, path: Path, model: Any, options: ReadOptions, **roles: str | None) -> None:
        if not hasattr(model, "schema_"):
            raise InputError(
                f"The model is a bare {type(model).__name__}, which does not record its columns. "
                "Use it from Python, or save it as the one member of a committee."
            )
        self._schema = schema = model.schema_
        origin = getattr(model, "origin_", {})  # A model saved from Python has none.
        wanted = {role: name or origin.get(role) for role, name in roles.items()}
        self._names = None if schema.is_numbered else schema.column_names
        known = [*(self._names or ()), *filter(None, [*wanted.values(), origin.get("target")])]
        self.file = file = TableFile(path, known, options)
        if not file.has_header and self._names:
            self._name_by_position(origin)
        elif not file.has_header:
            note(f"{file.label}: No header; taking the columns in order.")
        found = {
            role: file.column(given) if (given := roles[role]) else name and file.find(name)
            for role, name in wanted.items()
        }
        self.columns = {role: name for role, name in found.items() if name}
        self._features = self._find_features()
        self.formats = {
            name: _with_stored_notation(
                origin, schema.format_of(position), schema.names and schema.names[position]
            )
            for position, name in enumerate(self._features)
        }
        for role in ("weight",) if hasattr(model, "classes_") else ("weight", "target"):
            if role in self.columns:
                fmt = origin.get("formats", {}).get(role) or ColumnFormat()
                self.formats.setdefault(
                    self.columns[role], _with_stored_notation(origin, fmt, origin.get(role))
                )
        self._evidence = {
            name: Evidence() for name, fmt in self.formats.items() if fmt.kind in ("number", "date")
        }
        self._wanted = list(dict.fromkeys([*self._features, *self.columns.values()]))
        id_column = self.columns.get("id")
        # A sheet's ids are copied as text, but a feature has to keep its typed cells.
        self._typed_id = id_column if file.is_sheet and id_column in self._features else None
        self._exact = {id_column} if id_column and not self._typed_id else set()

    def frames(self) -> Iterator[tuple[Any, Block]]:
        """Yield the features, and beside them the columns with roles, a block at a time."""
        with self.file.naming_errors():
            yield from map(self._split, self.file.blocks(self._wanted, self._exact))

    def read(self) -> tuple[Any, Block]:
        """Return the features, and beside them the columns with roles."""
        with self.file.naming_errors():
            return self._split(self.file.read(self._wanted, self._exact))

    def _split(self, block: Block) -> tuple[Any, Block]:
        self._update_notation(block)
        others = {name: block[name] for name in self.columns.values()}
        if name := self._typed_id:
            others[name] = Cells(others[name].column.map(str, na_action="ignore"))
        X = as_frame(block, {name: self.formats[name] for name in self._features}, "training")
        names = self._schema.names or self._names or range(self._schema.n_columns)
        return X.set_axis(list(names), axis=1), others

    def _update_notation(self, block: Block) -> None:
        """Adopt the decimal mark and the order of day and month that this file turns out to use."""
        earlier = self._evidence
        found = parallel_map(
            lambda name: earlier[name].merge(Evidence.of(block[name], is_kind_known=True)),
            list(earlier),
        )
        self._evidence = dict(zip(earlier, found, strict=True))
        for name, fmt in choose_formats(self._evidence, self.file.hints, self.formats).items():
            if fmt != self.formats[name] and "ambiguous" in earlier[name].seen:
                lines = block[name].column.index
                option = "--day-first or --month-first" if fmt.kind == "date" else "--decimal"
                raise InputError(
                    f"From {lines.name} {lines[0]} on, the file shows that the earlier "
                    f"{fmt.kind}s of column {name!r} were read in the wrong way. Pass {option}."
                )
            self.formats[name] = fmt

    def _name_by_position(self, origin: dict[str, Any]) -> None:
        file, columns = self.file, origin.get("columns", [])
        unlabelled = [name for name in columns if name != origin["target"]]
        for names in (columns, unlabelled, list(self._names or ())):
            if len(names) == len(file.names):
                note(f"{file.label}: No header; taking the columns as {listed(names, 5)}.")
                file.name_columns(names)
                return
        raise InputError(
            f"{file.label}: No row names the model's columns, {listed(self._names or ())}, and "
            f"its {len(file.names)} columns cannot be matched by position. Add a header."
        )

    def _find_features(self) -> list[str]:
        file, schema = self.file, self._schema
        if self._names is None:
            features = [name for name in file.names if name not in self.columns.values()]
            if schema.other_names and set(schema.other_names) <= set(features):
                return list(schema.other_names)
            if len(features) != schema.n_columns:
                raise InputError(
                    f"{file.label}: The model was fitted on {schema.n_columns} columns without "
                    f"names, so it needs just those, in order; there are {len(features)}."
                )
            return features
        found = {name: file.find(name) for name in self._names}
        uses = Counter(found.values())  # One column must not stand in for two with like names.
        if missing := [
            n for n, column in found.items() if not column or (column != n and uses[column] > 1)
        ]:
            raise InputError(
                f"{file.label}: The model needs columns that are missing: {listed(missing)}. "
                f"The table has {listed(file.names)}."
            )
        return list(filter(None, found.values()))


def _with_stored_notation(origin: dict[str, Any], fmt: ColumnFormat, name: Any) -> ColumnFormat:
    """Complete a format from `origin_`, where version 1 model files keep the notation."""
    if (notation := origin.get("notation")) is None:
        return fmt
    unit, day_first = notation["units"].get(name, ""), notation["days"].get(name)
    return replace(fmt, decimal=notation["decimal"], unit=unit, day_first=day_first)


def read_labelled(path: Path, model: Any, options: ReadOptions, target: str | None) -> Dataset:
    """Return rows to score a model on, weighted if the file has the weights of training."""
    source = ModelInput(path, model, options, target=target, weight=None, id=None)
    file, columns = source.file, source.columns
    if "target" not in columns:
        raise InputError(f"{file.label}: Which column has the true values? Name it with --target.")
    X, others = source.read()
    if "id" in columns:
        X = X.set_index(pd.Index(others[columns["id"]].column), append=True)
    with file.naming_errors():
        truth, classes = others[columns["target"]], getattr(model, "classes_", None)
        if classes is None:
            y = read_numbers(truth, source.formats[columns["target"]])
        else:
            y = read_classes(truth.column, classes)
        y = require_filled(y, "target")
        weight = None
        if name := columns.get("weight"):
            note(f"Rows are weighted by {name!r}, as in training.")
            weight = read_weight(others[name], source.formats[name])
        return Dataset.for_model(model, X, y if classes is None else classes[y.astype(int)], weight)


def warn_of_training_rows(model: Any, data: Dataset) -> str | None:
    """Log and return a warning if these are the rows that the model was fitted on."""
    if getattr(model, "origin_", {}).get("fingerprint") != fingerprint(data):
        return None
    warning = "The model was fitted on these very rows, so it will do worse on new ones."
    note(f"Warning: {warning}")
    return warning
