"""A table file as input to a fitted model: its columns, found and read as in training."""

from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from ensemble_core.data.dataset import Dataset
from ensemble_core.files.notation import Kind
from ensemble_core.files.options import Format
from ensemble_core.files.reader import TableFile
from ensemble_core.files.targets import read_classes, read_numbers, read_weight, require_filled
from ensemble_core.files.training import fingerprint
from ensemble_core.runtime.errors import InputError, listed
from ensemble_core.runtime.notes import note


class ModelInput:
    """An open file that has the columns which a model needs.

    Args:
        roles: Further columns to read, such as `{"target": None}`. None stands for the column
            that had this role in training.

    Attributes:
        columns: The file's column for each of these roles, where it has one.
    """

    def __init__(self, path: Path, model: Any, form: Format, **roles: str | None) -> None:
        if not hasattr(model, "schema_"):
            raise InputError(
                f"The model is a bare {type(model).__name__}, which does not record its columns. "
                "Use it from Python, or save it as the one member of a committee."
            )
        self._schema = schema = model.schema_
        origin = getattr(model, "origin_", {})  # A model saved from Python has none.
        wanted = {role: name or origin.get(role) for role, name in roles.items()}
        known = [*(schema.names or ()), *filter(None, [*wanted.values(), origin.get("target")])]
        self.file = file = TableFile(path, known, form)
        if not file.has_header and schema.names:
            self._name_by_position(origin)
        elif not file.has_header:
            note(f"{file.label}: No header; taking the columns in order.")
        found = {
            role: file.column(given) if (given := roles[role]) else name and file.find(name)
            for role, name in wanted.items()
        }
        self.columns = {role: name for role, name in found.items() if name}
        self._features = self._find_features()
        levels = zip(self._features, schema.levels, strict=True)
        file.notation.levels = {name: own for name, own in levels if own is not None}
        if origin:
            names = dict(zip(schema.names, self._features, strict=True))
            if "target" in self.columns:
                names[origin["target"]] = self.columns["target"]
            file.notation.recall(origin["notation"], names)

    def frames(self) -> Iterator[tuple[Any, Any]]:
        """Yield the features, and beside them the columns with roles, a block at a time."""
        return map(self._split, self.file.frames(self._kinds()))

    def read(self) -> tuple[Any, Any]:
        """Return the features, and beside them the columns with roles."""
        return self._split(self.file.read(self._kinds()))

    def _kinds(self) -> dict[str, Kind | None]:
        kinds: dict[str, Kind | None] = dict.fromkeys(self.columns.values(), "text")
        for position, name in enumerate(self._features):
            plain: Kind = "date" if position in self._schema.dates else "number"
            kinds[name] = plain if self._schema.levels[position] is None else "category"
        return kinds

    def _split(self, frame: Any) -> tuple[Any, Any]:
        names = self._schema.names or range(self._schema.n_columns)
        X = frame[self._features].set_axis(list(names), axis=1)
        return X, frame[list(dict.fromkeys(self.columns.values()))]

    def _name_by_position(self, origin: dict[str, Any]) -> None:
        file, columns = self.file, origin.get("columns", [])
        unlabelled = [name for name in columns if name != origin["target"]]
        for names in (columns, unlabelled, list(self._schema.names)):
            if len(names) == len(file.names):
                note(f"{file.label}: No header; taking the columns as {listed(names, 5)}.")
                file.name_columns(names)
                return
        raise InputError(
            f"{file.label}: No row names the model's columns, {listed(self._schema.names)}, and "
            f"its {len(file.names)} columns cannot be matched by position. Add a header."
        )

    def _find_features(self) -> list[str]:
        file, schema = self.file, self._schema
        if schema.names is None:
            features = [name for name in file.names if name not in self.columns.values()]
            if len(features) != schema.n_columns:
                raise InputError(
                    f"{file.label}: The model was fitted on {schema.n_columns} columns without "
                    f"names, so it needs just those, in order; there are {len(features)}."
                )
            return features
        found = {name: file.find(name) for name in schema.names}
        uses = Counter(found.values())  # One column must not stand in for two with like names.
        if missing := [n for n, own in found.items() if not own or (own != n and uses[own] > 1)]:
            raise InputError(
                f"{file.label}: The model needs columns that are missing: {listed(missing)}. "
                f"The table has {listed(file.names)}."
            )
        return list(filter(None, found.values()))


def read_labelled(path: Path, model: Any, form: Format, target: str | None) -> Dataset:
    """Return rows to score a model on, weighted if the file has the weights of training."""
    source = ModelInput(path, model, form, target=target, weight=None, id=None)
    file, columns = source.file, source.columns
    if "target" not in columns:
        raise InputError(f"{file.label}: Which column has the true values? Name it with --target.")
    X, others = source.read()
    if "id" in columns:
        X = X.set_index(others[columns["id"]], append=True)
    with file.blamed():
        truth = others[columns["target"]]
        classes = getattr(model, "classes_", None)
        y = read_numbers(file, truth) if classes is None else read_classes(truth, classes)
        y = require_filled(y, "target")
        weight = None
        if "weight" in columns:
            note(f"Rows are weighted by {columns['weight']!r}, as in training.")
            weight = read_weight(file, others[columns["weight"]])
        return Dataset.for_model(model, X, y if classes is None else classes[y.astype(int)], weight)


def warn_of_training_rows(model: Any, data: Dataset) -> str | None:
    """Say and return a warning if these are the very rows that the model was fitted on."""
    if getattr(model, "origin_", {}).get("fingerprint") != fingerprint(data):
        return None
    warning = "The model was fitted on these very rows, so it will do worse on new ones."
    note(f"Warning: {warning}")
    return warning
