"""A training file that is never whole in memory. Its first block settles how it is read."""

from collections.abc import Iterable, Iterator
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from ensemble_core.data.batches import Batch
from ensemble_core.files.options import Format, Roles
from ensemble_core.files.targets import (
    MAX_CLASSES,
    MAX_INFERRED_CLASSES,
    read_numbers,
    read_target,
    require_filled,
)
from ensemble_core.files.training import (
    is_identifier,
    open_training,
    origin_of,
    weights_and_groups,
)
from ensemble_core.runtime.arrays import Array
from ensemble_core.runtime.errors import InputError, listed
from ensemble_core.runtime.notes import note

WHOLE_NUMBER = r"[-+]?(0|[1-9]\d{0,14})([.,]0+)?"


class TrainingStream:
    """An open training file.

    Attributes:
        task: As given, or as the first block suggests.
        n_rows: How many `batches` has yielded.
    """

    def __init__(self, path: Path, roles: Roles, form: Format, keep: Iterable[str] = ()) -> None:
        file, special, kinds = open_training(path, roles, form)
        self._file, self._special, self._kinds = file, special, kinds
        self._roles, self.n_rows, self._labels = roles, 0, set[Any]()
        frames = file.frames(kinds)
        first = next(frames)
        self._frames = chain([first], frames)
        self.kept = [file.column(name) for name in keep]
        inferred = [name for name, kind in kinds.items() if kind is None and name not in self.kept]
        if keys := [name for name in inferred if is_identifier(first[name], file.has_header)]:
            note(f"Left out as identifiers, different in every row: {listed(keys)}.")
        self._features = [n for n, kind in kinds.items() if kind != "text" and n not in keys]
        with file.blamed():
            _, y, self.task = read_target(file, first, special["target"], roles)
        is_whole = (
            y.dtype.kind != "b"
            and pd.Series(pd.unique(y)).astype(str).str.fullmatch(WHOLE_NUMBER).all()
        )
        self._is_numeric = self.task == "regression" or bool(is_whole)
        how = "" if roles.task else " (inferred from the first rows; --task overrides it)"
        note(f"Task: {self.task} of {special['target']!r}{how}.")

    @property
    def origin(self) -> dict[str, Any]:
        """As `Training.origin`."""
        return origin_of(self._file, self._special)

    def batches(self) -> Iterator[Batch]:
        """Yield the rows, once."""
        file = self._file
        for frame in self._frames:
            self._settle_kinds(frame)
            with file.blamed():
                frame, y = self._read_target(frame)
                weight, groups = weights_and_groups(file, frame, self._special)
            self.n_rows += len(y)
            yield Batch(frame[self._features], y, weight, groups)

    def _settle_kinds(self, frame: Any) -> None:
        for name, column in frame.items():
            if isinstance(column.dtype, pd.CategoricalDtype) and column.notna().any():
                self._file.notation.levels.setdefault(name, column.cat.categories.to_numpy())
                self._kinds[name] = self._kinds[name] or "category"
            elif self._kinds[name] is None and column.notna().any():
                self._kinds[name] = "date" if column.dtype.kind == "M" else "number"

    def _read_target(self, frame: Any) -> tuple[Any, Array]:
        values = frame[self._special["target"]]
        if self._is_numeric:
            values = read_numbers(self._file, values)
        elif pd.api.types.infer_dtype(values) == "floating":
            values = values.astype(str).mask(values.isna())
        else:
            values = values.mask(values == "?")
        if self._roles.skip_unlabelled:
            frame, values = frame[values.notna()], values.dropna()
        y = require_filled(values, "target", " or pass --skip-unlabelled")
        if self.task == "regression":
            return frame, y
        self._labels.update(pd.unique(y))
        is_guess = self._is_numeric and self._roles.task is None
        is_whole = not self._is_numeric or not (y % 1).any()
        if not is_whole or len(self._labels) > (MAX_INFERRED_CLASSES if is_guess else MAX_CLASSES):
            raise InputError(
                f"Column {values.name!r} starts like classes, but has fractions or many values "
                f"by {frame.index.name} {frame.index[-1]}. Say what it holds with --task."
            )
        return frame, y.astype(np.int64) if self._is_numeric else y
