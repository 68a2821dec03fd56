"""Reading a table file for a fitted model, with its columns found and read as in training."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from ensemble_core.data.columns.cells import Cells
from ensemble_core.data.columns.formats import ColumnFormat
from ensemble_core.data.columns.inference import Evidence, choose_formats
from ensemble_core.data.dataset import Dataset, fingerprint
from ensemble_core.files.options import ReadOptions
from ensemble_core.files.reader import Block, TableFile, as_frame, possible_names
from ensemble_core.files.targets import (
    check_offset,
    join_targets,
    read_classes,
    read_groups,
    read_targets,
    read_weight,
)
from ensemble_core.files.training import OFFSET_ROLES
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
    targets : list of str, optional
        The target columns to read. An empty list means those of training, and None means none.
    **roles : str or None
        Further columns to read, such as `id="customer"`. None means the column that had this
        role in training.

    Attributes
    ----------
    columns : dict of str to str
        The file's column for each of these roles, where it has one.
    targets : list of str
        The file's target columns, if it has them all.
    formats : dict of str to ColumnFormat
        How to read the features, and the targets and weights that are numbers.
    """

    def __init__(
        self,
        path: Path,
        model: Any,
        options: ReadOptions,
        targets: list[str] | None = None,
        **roles: str | None,
    ) -> None:
        if not hasattr(model, "schema_"):
            raise InputError(
                f"The model is a bare {type(model).__name__}, which does not record its columns. "
                "Use it from Python, or save it as the one member of a committee."
            )
        self._schema = schema = model.schema_
        origin = getattr(model, "origin_", {})  # A model saved from Python has none.
        wanted = {role: name or origin.get(role) for role, name in roles.items()}
        self._names = None if schema.is_numbered else schema.column_names
        self._trained = trained = _target_names(model)
        known = [
            *(self._names or ()),
            *filter(None, wanted.values()),
            *trained,
            *possible_names(targets),
        ]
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
        self.targets = [] if targets is None else self._find_targets(targets)
        self._others = list(dict.fromkeys([*self.targets, *self.columns.values()]))
        self._features = self._find_features()
        named = {role: getattr(model, role, None) for role in OFFSET_ROLES}
        self._offsets = {
            r: file.find(str(name)) for r, name in named.items() if name in (self._names or ())
        }
        self.formats = {
            name: _with_stored_notation(
                origin, schema.format_of(position), schema.names and schema.names[position]
            )
            for position, name in enumerate(self._features)
        }
        stored, numbers = origin.get("formats", {}), {}
        if name := self.columns.get("weight"):
            numbers[name] = stored.get("weight"), origin.get("weight")
        if not hasattr(model, "classes_"):
            known_formats = stored.get("target")
            known_formats = known_formats if isinstance(known_formats, list) else [known_formats]
            by_name = dict(zip(trained, known_formats, strict=False))
            is_survival = model.task_ == "survival"  # Its second column is yes or no.
            for k, name in enumerate(self.targets[: 1 if is_survival else None]):
                trained_name = trained[k] if k < len(trained) else None
                numbers[name] = by_name.get(trained_name or ""), trained_name
        for name, (fmt, trained_name) in numbers.items():
            fmt = _with_stored_notation(origin, fmt or ColumnFormat(), trained_name)
            self.formats.setdefault(name, fmt)
        self._evidence = {
            name: Evidence() for name, fmt in self.formats.items() if fmt.kind in ("number", "date")
        }
        self._wanted = list(dict.fromkeys([*self._features, *self._others]))
        id_column = self.columns.get("id")
        # A sheet's ids are copied as text, but a feature has to keep its typed cells.
        self._typed_id = id_column if file.is_sheet and id_column in self._features else None
        self._exact = {id_column} if id_column and not self._typed_id else set()
        if targets is None and (query := self.columns.get("group")) and query not in self._features:
            self._exact.add(query)  # It is copied into the predictions too.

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
        others = {name: block[name] for name in self._others}
        if name := self._typed_id:
            others[name] = Cells(others[name].column.map(str, na_action="ignore"))
        X = as_frame(block, {name: self.formats[name] for name in self._features}, "training")
        for role, name in self._offsets.items():
            check_offset(X[name], role)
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
        for name, fmt in choose_formats(self._evidence, self.file.notation, self.formats).items():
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
        unlabelled = [name for name in columns if name not in self._trained]
        for names in (columns, unlabelled, list(self._names or ())):
            if len(names) == len(file.names):
                note(f"{file.label}: No header; taking the columns as {listed(names, 5)}.")
                file.name_columns(names)
                return
        raise InputError(
            f"{file.label}: No row names the model's columns, {listed(self._names or ())}, and "
            f"its {len(file.names)} columns cannot be matched by position. Add a header."
        )

    def _find_targets(self, given: list[str]) -> list[str]:
        """Return the targets in the order of training, even if they are given in another."""
        trained = list(filter(None, map(self.file.find, self._trained)))
        trained = trained if len(trained) == len(self._trained) else []
        found = self.file.columns(given)
        return trained if not found or sorted(found) == sorted(trained) else found

    def _find_features(self) -> list[str]:
        file, schema = self.file, self._schema
        if self._names is None:
            features = [name for name in file.names if name not in self._others]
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


def _target_names(model: Any) -> list[str]:
    """Return the names that the model's targets had in training, as far as it knows them."""
    if not (names := getattr(model, "origin_", {}).get("target")):
        names = getattr(model, "target_names_", ())
        if names == tuple(map(str, range(len(names)))):  # These are the positions in an array.
            return []
    return [names] if isinstance(names, str) else list(names)


def _with_stored_notation(origin: dict[str, Any], fmt: ColumnFormat, name: Any) -> ColumnFormat:
    """Complete a format from `origin_`, where version 1 model files keep the notation."""
    if (notation := origin.get("notation")) is None:
        return fmt
    unit, day_first = notation["units"].get(name, ""), notation["days"].get(name)
    return replace(fmt, decimal=notation["decimal"], unit=unit, day_first=day_first)


def read_labelled(
    path: Path,
    model: Any,
    options: ReadOptions,
    targets: list[str] | None,
    group: str | None = None,
) -> Dataset:
    """Return rows to score a model on, weighted if the file has the weights of training."""
    is_ranking = getattr(model, "task_", None) == "ranking"
    source = ModelInput(path, model, options, targets or [], weight=None, id=None, group=group)
    file, columns, task = source.file, source.columns, model.task_
    n_targets = 2 if task == "survival" else len(getattr(model, "target_names_", [None]))
    if not source.targets and n_targets == 1:
        raise InputError(f"{file.label}: Which column has the true values? Name it with --target.")
    if len(source.targets) != n_targets:
        trained = (
            f" In training they were {listed(names)}." if (names := _target_names(model)) else ""
        )
        needed = "the duration and then the event" if task == "survival" else f"{n_targets} in all"
        raise InputError(
            f"{file.label}: Name the model's target columns with --target, {needed}.{trained}"
        )
    if is_ranking and "group" not in columns:
        raise InputError(f"{file.label}: Which column has the queries? Name it with --group.")
    X, others = source.read()
    if "id" in columns:
        X = X.set_index(pd.Index(others[columns["id"]].column), append=True)
    with file.naming_errors():
        truth = [others[name] for name in source.targets]
        if task == "classification":
            codes = join_targets([read_classes(truth[0].column, model.classes_)])
            y = model.classes_[codes.astype(int)]
        else:
            formats = [source.formats.get(name) for name in source.targets]
            y = np.asarray(join_targets(read_targets(truth, formats, task)))
        weight = None
        if name := columns.get("weight"):
            note(f"Rows are weighted by {name!r}, as in training.")
            weight = read_weight(others[name], source.formats[name])
        groups = read_groups(others[columns["group"]]) if "group" in columns else None
        return Dataset.for_model(model, X, y, weight, groups)


def warn_of_training_rows(model: Any, data: Dataset) -> str | None:
    """Log and return a warning if these are the rows that the model was fitted on."""
    known = getattr(model, "fingerprint_", getattr(model, "origin_", {}).get("fingerprint"))
    if known is None or known != fingerprint(data):
        return None
    warning = "The model was fitted on these very rows, so it will do worse on new ones."
    note(f"Warning: {warning}")
    return warning
