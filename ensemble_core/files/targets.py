"""Reading the columns of a file that are not features: the target, the weights and the groups."""

import re
from collections import Counter
from typing import Any

import numpy as np
import pandas as pd

from ensemble_core.data.columns.cells import Cells
from ensemble_core.data.columns.formats import ColumnFormat, Levels, find_misspellings
from ensemble_core.data.columns.inference import Evidence
from ensemble_core.data.columns.parsing import MISSING_NUMBER, as_text
from ensemble_core.data.targets import MAX_INFERRED_CLASSES, Task, are_whole, infer_task
from ensemble_core.files.writing import unescape_formulas
from ensemble_core.runtime.arrays import Array
from ensemble_core.runtime.errors import InputError, listed

MAX_CLASSES = 1_000
MAX_SPELLINGS = 4 * MAX_CLASSES
_WHOLE = re.compile(r"[-+]?\d{1,15}([.,]0+)?")
_NO_LABEL = ("", "?")
_BOOLEANS = {"true": True, "false": False}


class TargetColumn:
    """The target of a file. Call `update` with every block, then `decide`, and then `read`.

    Parameters
    ----------
    name : str
        The name of the column.
    task : str or None
        The task that the user asked for, if any.
    like_pandas : bool
        Whether to read true and false as booleans, and to allow any number of classes.

    Attributes
    ----------
    task : {"classification", "regression"}
        Set by `decide`.
    format : ColumnFormat or None
        Set by `decide`. It is None if the labels are not numbers.
    """

    task: Task
    format: ColumnFormat | None

    def __init__(self, name: str, task: str | None, like_pandas: bool) -> None:
        self._name, self._requested_task, self._like_pandas = name, task, like_pandas
        self._counts = Counter[Any]()
        self._n_rows, self._has_too_many, self._is_categorical = 0, False, False
        self._labels: dict[Any, Any] = {}

    def update(self, cells: Cells) -> None:
        """Take in the next block."""
        self._n_rows += len(cells.column)
        self._is_categorical |= isinstance(cells.column.dtype, pd.CategoricalDtype)
        if self._has_too_many or self._requested_task == "regression":
            return
        used = np.flatnonzero(cells.counts)[: None if self._like_pandas else MAX_SPELLINGS + 1]
        counts = zip(cells.some_values(used), cells.counts[used].tolist(), strict=True)
        self._counts.update(dict(counts))
        self._has_too_many = len(self._counts) > MAX_SPELLINGS and not self._like_pandas

    def decide(self, evidence: Evidence, inferred: ColumnFormat, as_number: ColumnFormat) -> None:
        """Choose the task and the labels.

        `inferred` is the format that this column would get as a feature, and `as_number` the
        format in which most of its cells are numbers.
        """
        if evidence.is_empty and not self._counts.keys() - set(_NO_LABEL):
            raise InputError(f"Column {self._name!r} is empty, so there is nothing to learn.")
        is_text = "text" in evidence.seen
        if inferred.kind in ("date", "time") and not is_text:
            raise InputError(f"The target {self._name!r} holds times; make them numbers or labels.")
        self.task, self.format = "regression", as_number
        if self._requested_task == "regression":
            return
        labels: dict[Any, Any] = {value: value for value in self._counts}
        if self._are_numbers(is_text, inferred):
            examples = Cells(pd.Series(list(labels), dtype=object))
            numbers = examples.per_row(as_number.read_distinct(examples))
            values = np.unique(numbers[~np.isnan(numbers)])
            task = self._requested_task or infer_task(values, n_rows=evidence.n_filled)
            if task == "regression":
                return
            is_whole = are_whole(values)
            convert = int if is_whole else str
            labels = {
                # An int is taken as it is, because a long one has been rounded in `numbers`.
                value: convert(value if type(value) is int and is_whole else number)
                for value, number in zip(labels, numbers.tolist(), strict=True)
                if not np.isnan(number)
            }
        else:
            self.format = None
            labels = self._text_labels() if is_text else labels
        self.task, self._labels = "classification", labels
        self._refuse_many_classes()

    def read(self, cells: Cells) -> Any:
        """Return a block's targets as a Series, with gaps where they are missing."""
        column = cells.column
        if self.format is not None:
            try:
                numbers = read_numbers(cells, self.format)
            except InputError as error:
                remedy = (
                    ""
                    if self._requested_task
                    else " If it holds classes, pass --task classification."
                )
                raise InputError(f"{error}{remedy}") from None
            _refuse(numbers, np.isinf(numbers.to_numpy()), "a target must be finite")
            if self.task == "regression":
                return numbers
        labels = np.array([self._labels.get(value) for value in cells.values], object)
        return pd.Series(cells.per_row(labels, None), column.index, object, column.name)

    def _are_numbers(self, is_text: bool, inferred: ColumnFormat) -> bool:
        """Return whether the column clearly holds numbers. If not, its labels stay as written."""
        if self._is_categorical or all(isinstance(value, bool) for value in self._counts):
            return False
        if not is_text:
            return inferred.kind == "number"
        words = [word for word in map(as_text, self._counts) if word not in MISSING_NUMBER]
        if len(words) < 2 or not any(re.search(r"\d", word) for word in words):
            return False
        if not self._has_too_many:
            if any(re.fullmatch(r"0\d+|\d{16,}", word) for word in words):
                return inferred.kind == "number" and len(words) > MAX_INFERRED_CLASSES
            if all(map(_WHOLE.fullmatch, words)):
                return True
        has_letters = any(re.search("[^-+.,eE0-9]", word) for word in words)
        is_short_list = has_letters and len(words) <= MAX_INFERRED_CLASSES
        return self._requested_task is None and inferred.kind == "number" and not is_short_list

    def _text_labels(self) -> dict[Any, Any]:
        labels: dict[Any, Any] = {v: as_text(v).strip() for v in self._counts}
        labels = {value: label for value, label in labels.items() if label not in _NO_LABEL}
        if self._like_pandas and all(label.lower() in _BOOLEANS for label in labels.values()):
            return {value: _BOOLEANS[label.lower()] for value, label in labels.items()}
        if self._like_pandas or any(re.search(r"\d", label) for label in labels.values()):
            return labels
        counts = Counter[str]()
        for value, label in labels.items():
            counts[label] += self._counts[value]
        corrections = find_misspellings(self._name, counts)
        return {value: corrections.get(label, label) for value, label in labels.items()}

    def _refuse_many_classes(self) -> None:
        n_classes = len(set(self._labels.values()))
        limit = min(MAX_CLASSES, max(MAX_INFERRED_CLASSES, self._n_rows / 2))
        if (self._has_too_many or n_classes > limit) and not self._like_pandas:
            at_least = "at least " if self._has_too_many else ""
            raise InputError(
                f"Column {self._name!r} has {at_least}{n_classes:,} different "
                f"values in {self._n_rows:,} rows, too many to be classes. Choose another "
                "--target or, for a quantity, pass --task regression."
            )


def read_numbers(cells: Cells, fmt: ColumnFormat) -> Any:
    """Return a column that has to hold numbers as a Series of floats."""
    values = fmt.read(cells, basis="role").astype(np.float64)
    return pd.Series(values, cells.column.index, name=cells.column.name)


def read_classes(column: Any, classes: Array) -> Any:
    """Return each label's position among a model's classes, or NaN where it is missing."""
    levels = Levels(classes)
    codes = pd.Series(levels.encode(column), column.index, name=column.name)
    if codes.hasnans:
        codes[codes.isna()] = levels.encode(
            unescape_formulas(column[codes.isna()].astype("string"))
        )
    is_unknown = codes.isna() & column.notna() & ~column.isin(MISSING_NUMBER)
    _refuse(column, is_unknown.to_numpy(), f"the model's classes are {listed(classes, 12)}")
    return codes


def read_weight(cells: Cells, fmt: ColumnFormat) -> Array:
    """Return a column of weights."""
    values = read_numbers(cells, fmt)
    weight = require_filled(values, "weight")
    _refuse(values, np.isinf(weight) | (weight < 0), "a weight must be finite and not negative")
    return weight


def read_groups(cells: Cells, *, are_ids: bool = False) -> Array:
    """Return a column of groups. If they are ids, a row without one is a group by itself."""
    column = cells.column
    if are_ids:
        text = np.asarray(cells.as_categories(), object)
        is_missing = ~cells.per_row(cells.is_filled, False)
        text[is_missing] = [f"no id in row {line}" for line in column.index[is_missing]]
        return text
    if not cells.typed_column or column.dtype == object:  # Each block must spell a group alike.
        column = pd.Series(cells.as_categories(), column.index, name=column.name)
        column = column.mask(column == "")
    return require_filled(column, "group")


def require_filled(column: Any, role: str, alternative: str = "") -> Array:
    """Return the values of a column that every row needs."""
    refuse_missing(column, role, alternative)
    return np.asarray(column.astype(object).infer_objects() if column.dtype.kind == "O" else column)


def refuse_missing(column: Any, role: str, alternative: str = "") -> None:
    """Raise `InputError` if a column that every row needs has missing values."""
    if (is_missing := column.isna()).any():
        raise InputError(
            f"The {role} {column.name!r} is missing in {is_missing.sum():,} of {len(column):,} "
            f"rows, first in {column.index.name} {is_missing.idxmax()}. Fill it in{alternative}."
        )


def _refuse(column: Any, is_bad: Array, rule: str) -> None:
    if is_bad.any():
        row = is_bad.argmax()
        place = f"{column.index.name} {column.index[row]}"
        raise InputError(f"Column {column.name!r} has {column.iloc[row]} in {place}, but {rule}.")
