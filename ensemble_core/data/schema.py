"""What a model knows about its columns."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from numbers import Integral
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy import sparse

from ensemble_core.data.alignment import align_columns, default_names, refuse_repeats
from ensemble_core.data.columns.cells import Cells
from ensemble_core.data.columns.formats import (
    MAX_LEVELS,
    ColumnFormat,
    Levels,
    attach_formats,
    attached_formats,
    count_levels,
    is_free_text,
    keep_levels,
)
from ensemble_core.data.columns.inference import (
    Evidence,
    choose_formats,
    has_long_integers,
    read_as_in_training,
    warn_of_merged,
)
from ensemble_core.data.columns.parsing import as_text
from ensemble_core.data.encoding import encode_columns, encode_rows
from ensemble_core.data.inputs import DOCUMENTS, FLOATS
from ensemble_core.data.reading_rules import ExactLevels, ReadingRules
from ensemble_core.runtime.arrays import Array
from ensemble_core.runtime.errors import InputError, suggestion
from ensemble_core.runtime.storable import storable

_SAMPLED_ROWS = 1_000  # For `missing_shares`, which only decide on a warning.
_NUMBER, _DATE, _CATEGORY = ColumnFormat(), ColumnFormat("date"), ColumnFormat("category")


@storable(name="schema")
@dataclass(frozen=True, eq=False)
class Schema:
    """The columns that a model was fitted on. Create one with `Schema.infer`.

    Parameters
    ----------
    names : tuple of str or None
        The column names if they are text, like scikit-learn's `feature_names_in_`.
    levels : tuple of array or None
        For each column, its categories as text, or None if it is encoded as a quantity.
    dates : tuple of int, default=()
        The positions of the columns that hold dates.
    other_names : tuple of str, optional
        Names of other types, such as 2019 or tuples, converted to text.
    formats : dict of int to ColumnFormat, optional
        By position, the formats that `levels` and `dates` do not already imply.
    missing_shares : array, optional
        About what share of each column was encoded as missing in training.
    is_extended : bool, default=False
        Whether levels were added later, which earlier members do not know.
    rules : ReadingRules, optional
        How the library that a model was imported from reads its input.

    Examples
    --------
    >>> import pandas as pd
    >>> from ensemble_core.kit import Schema
    >>> schema = Schema.infer(pd.DataFrame({"colour": ["red", "blue"], "size": [1.5, 2.5]}))
    >>> schema.names, schema.n_levels.tolist()
    (('colour', 'size'), [2, 0])
    """

    names: tuple[str, ...] | None
    levels: tuple[Array | None, ...]
    dates: tuple[int, ...] = ()
    other_names: tuple[str, ...] | None = None
    formats: dict[int, ColumnFormat] | None = None
    missing_shares: Array | None = None
    is_extended: bool = False
    rules: ReadingRules | None = None

    def check(self) -> None:
        """Refuse fields that do not belong together, as in a damaged file."""
        if self.rules is not None:
            self.rules.check_width(self.n_columns)

    @classmethod
    def infer(cls, X: Any, like: "Schema | None" = None) -> Self:
        """Infer the kind of each column from all rows of a DataFrame, array or sparse matrix.

        If the last columns of X come from a table whose schema is `like`, their text is read in
        the same formats as there.
        """
        is_frame, (n_rows, n_columns) = isinstance(X, pd.DataFrame), X.shape
        if sparse.issparse(X) and X.dtype.kind in "biuf":
            return cls(None, (None,) * n_columns)
        rows = slice(None, None, n_rows // _SAMPLED_ROWS + 1)
        if not is_frame and (
            X.dtype.kind in "bf" or (X.dtype.kind in "iu" and not has_long_integers(X))
        ):
            shares = np.isnan(X[rows]).mean(axis=0, dtype=np.float32)
            return cls(None, (None,) * n_columns, missing_shares=shares)
        frame = X if is_frame else pd.DataFrame(X)
        names = frame.columns.tolist()
        if names == [DOCUMENTS]:
            return cls((DOCUMENTS,), (None,))
        if all(isinstance(name, str) for name in names):
            refuse_repeats(frame)

        may_be_known = like is not None or bool(attached_formats(frame))
        columns = {
            position: Cells(column)
            for position, (_, column) in enumerate(frame.items())
            if not (column.dtype.kind in "bf" or (_are_short_integers(column) and not may_be_known))
        }
        known = _known_formats(frame, columns, like)
        evidence = {i: Evidence.of(cells) for i, cells in columns.items() if i not in known}
        formats = choose_formats(evidence) | known
        warn_of_merged(evidence, formats, names)

        levels: list[Array | None] = [None] * n_columns
        shares = frame.iloc[rows].isna().to_numpy().mean(axis=0, dtype=np.float32)
        for position, cells in columns.items():
            if (fmt := formats[position]).is_categorical:
                counts = count_levels(cells)
                levels[position], n_kept = keep_levels(
                    names[position], counts, is_text=fmt.kind == "text"
                )
                formats[position] = replace(fmt, is_free_text=is_free_text(counts))
                shares[position] = 1 - n_kept / n_rows
            elif fmt.was_text:
                shares[position] = np.isnan(fmt.read(cells)).mean()
        in_order = [formats.get(position, _NUMBER) for position in range(n_columns)]
        return cls.of_columns(names if is_frame else None, in_order, levels, shares)

    @classmethod
    def of_columns(
        cls,
        names: Sequence[Any] | None,
        formats: Sequence[ColumnFormat],
        levels: Sequence[Array | None],
        missing_shares: Array,
    ) -> Self:
        """Build a schema from the name, format and categories of each column."""
        text_names = tuple(map(as_text, names or ()))
        is_text = all(isinstance(name, str) for name in names or [None])
        return cls(
            text_names if is_text else None,
            tuple(levels),
            tuple(position for position, fmt in enumerate(formats) if fmt.kind == "date"),
            # Tables that were joined side by side may have 0, 1, 0, 1; those go by position.
            text_names if not is_text and len(set(text_names)) == len(formats) else None,
            {i: fmt for i, fmt in enumerate(formats) if fmt not in (_NUMBER, _DATE, _CATEGORY)},
            missing_shares,
        )

    @property
    def n_columns(self) -> int:
        return len(self.levels)

    @cached_property
    def n_levels(self) -> Array:
        """The number of categories of each column; 0 where it holds numbers."""
        return np.array([0 if levels is None else len(levels) for levels in self.levels])

    @property
    def column_names(self) -> tuple[str, ...] | None:
        """The names as text, whatever their type was."""
        return self.names or self.other_names

    @cached_property
    def is_numbered(self) -> bool:
        """Whether the columns had no names, or only the default names 0, 1, 2 and so on."""
        return self.names is None and self.other_names in (None, default_names(self.n_columns))

    @property
    def is_documents(self) -> bool:
        """Whether X was one-dimensional text."""
        return self.names == (DOCUMENTS,)

    @property
    def texts(self) -> tuple[int, ...]:
        """The positions of the columns that hold free text."""
        formats = (self.formats or {}).items()
        return (0,) if self.is_documents else tuple(sorted(i for i, f in formats if f.is_free_text))

    @cached_property
    def is_plain(self) -> bool:
        """Whether `encode` leaves the values of a table of numbers as they are."""
        has_rules = self.rules is not None and self.rules.changes_numbers
        return not (self.lookups or self.dates or self.is_documents or has_rules)

    @cached_property
    def lookups(self) -> dict[int, Levels]:
        """By position, what finds the codes of each column that `has_levels`."""
        lookup, formats = Levels if self.rules is None else ExactLevels, self.formats or {}
        ordered = {
            i: lookup(np.array(f.order, object), f.ranks) for i, f in formats.items() if f.order
        }
        return ordered | {
            i: lookup(levels) for i, levels in enumerate(self.levels) if levels is not None
        }

    @cached_property
    def text_number_columns(self) -> list[int]:
        """The columns that held numbers as text which Python's `float` may read."""
        formats = self.text_formats.items()
        return [i for i, f in formats if f.kind == "number" and f.decimal != ","]

    @property
    def text_formats(self) -> dict[int, ColumnFormat]:
        """The formats of the columns that held text, by position."""
        return {i: fmt for i, fmt in (self.formats or {}).items() if fmt.was_text}

    def attached_to(self, X: Any) -> Any:
        """Attach the formats of the text columns to a DataFrame.

        A member that infers a schema from a subset of the rows then reads them in the same way.
        """
        if not (isinstance(X, pd.DataFrame) and self.column_names and self.text_formats):
            return X
        formats = {X.columns[position]: fmt for position, fmt in self.text_formats.items()}
        return attach_formats(X.copy(deep=False), attached_formats(X) | formats)

    def has_levels(self, position: int) -> bool:
        """Return whether a column holds categories, with or without an order."""
        return position in self.lookups

    def apply_rules(self, matrix: Array) -> Array:
        """Apply an imported model's `rules`, if there are any, to a `Tensor` of all columns."""
        return matrix if self.rules is None else self.rules.apply(matrix)

    def format_of(self, position: int) -> ColumnFormat:
        """Return what a column holds, and how it was written."""
        if self.formats and position in self.formats:
            return self.formats[position]
        if self.levels[position] is not None:
            return _CATEGORY
        return _DATE if position in self.dates else _NUMBER

    @property
    def positions_by_name(self) -> dict[str, int]:
        """Each column's position, also by the name that LightGBM makes of it, without spaces."""
        names = {name: position for position, name in enumerate(self.column_names or ())}
        return {name.replace(" ", "_"): position for name, position in names.items()} | names

    def positions(self, columns: Iterable[Any], owner: str) -> Array:
        """Return the positions of some columns, each given by a name of any type or by position.

        `owner` names the parameter in error messages, such as "monotonic_cst".
        """
        columns, names = list(columns), self.column_names or ()
        by_name = self.positions_by_name
        numbers = [column for column in columns if isinstance(column, Integral)]
        are_names = self.names is None and all(as_text(number) in by_name for number in numbers)
        are_positions = all(0 <= int(number) < self.n_columns for number in numbers)
        if are_names and are_positions and any(by_name[as_text(n)] != n for n in numbers):
            raise InputError(
                f"{owner} has {numbers[0]}, which is both a column's name and a position. Give "
                f"names as text, as in '{numbers[0]}'."
            )
        found = []
        for column in columns:
            if isinstance(column, Integral) and are_positions:
                found.append(int(column))
            elif (name := as_text(tuple(column) if type(column) is list else column)) in by_name:
                found.append(by_name[name])
            elif isinstance(column, Integral) and 0 <= int(column) < self.n_columns:
                found.append(int(column))
            else:
                hint = suggestion(column, names or range(self.n_columns))
                raise InputError(f"{owner} wants the column {column!r}, not in X. {hint}")
        return np.array(found, np.intp)

    def select(self, columns: Array) -> Self:
        """Return the schema of some columns, given by position."""
        names, other_names = (
            given and tuple(given[column] for column in columns)
            for given in (self.names, self.other_names)
        )
        dates = tuple(np.flatnonzero(np.isin(columns, self.dates)).tolist()) if self.dates else ()
        formats = self.formats and {
            new: self.formats[old] for new, old in enumerate(columns) if old in self.formats
        }
        levels = tuple(self.levels[column] for column in columns)
        is_unique = other_names and len(set(other_names)) == len(levels)
        other_names = other_names if is_unique else None
        rules = self.rules and self.rules.select(columns)
        return type(self)(names, levels, dates, other_names, formats, None, self.is_extended, rules)

    def extended(self, X: Any) -> Self:
        """Return the schema with any new levels of aligned input. Known levels keep their codes."""
        if not self.lookups or sparse.issparse(X):
            return self
        frame, levels, formats = pd.DataFrame(X), list(self.levels), dict(self.formats or {})
        for position, known in self.lookups.items():
            column, fmt = frame.iloc[:, position], self.format_of(position)
            if (old := levels[position]) is None:
                formats[position] = fmt.with_order_of(column)
                continue
            known.encode(column)  # Refuses numbers in place of words.
            counts = count_levels(Cells(column))
            found, _ = keep_levels(column.name, counts, is_text=fmt.kind == "text")
            new = np.array([level for level in found if np.isnan(known.find(level))], object)
            levels[position] = np.concatenate([old, new])[:MAX_LEVELS]
        schema = replace(self, levels=tuple(levels), formats=formats)
        return (
            replace(schema, is_extended=True) if (schema.n_levels > self.n_levels).any() else schema
        )

    def is_encoded(self, X: Any) -> bool:
        """Check quickly whether input is already what `encode` would return."""
        is_rows = type(X) is np.ndarray and X.shape[1:] == (len(self.levels),) and len(X) > 0
        return is_rows and X.dtype in FLOATS and X.flags.c_contiguous and self.is_plain

    def align(self, X: Any, owner: str) -> Any:
        """Return X with exactly these columns, in this order."""
        return align_columns(self, X, owner)

    @cached_property
    def names_as_given(self) -> tuple[int | str, ...]:
        """`other_names` with whole numbers as int, to compare with a DataFrame's names quickly."""
        names = self.other_names or ()
        return tuple(int(n) if n.isdecimal() and n == str(int(n)) else n for n in names)

    def with_numbers(self, X: Any) -> Any:
        """Return aligned input in which columns of numbers that arrived as text are numbers."""
        if not isinstance(X, pd.DataFrame) or self.is_documents:
            return X
        for position, dtype in enumerate(X.dtypes):
            if dtype.kind not in "OU" or (fmt := self.format_of(position)).kind != "number":
                continue
            if not fmt.was_text and not Cells(column := X.iloc[:, position]).typed_column:
                X = X.copy(deep=False)
                X.isetitem(position, read_as_in_training(column, fmt))
        return X

    def encode(self, X: Any) -> Array:
        """Return aligned input as a C-ordered float matrix; float32 stays float32.

        A category becomes its position in `levels` or, if they have an order, its rank. A date
        becomes its seconds since 1970. Missing values and unseen categories are NaN.
        """
        return encode_rows(self, X)

    def decode_column(self, position: int, values: Array) -> Any:
        """Return cells that `encode` would turn into these values, or into the nearest levels."""
        if position in self.dates:
            return values.round().astype("datetime64[s]")
        if position not in self.lookups:
            return values
        levels, codes = map(
            np.array, zip(*self.lookups[position].codes.items(), ("", np.inf), strict=True)
        )
        nearest = (codes[:-1] + np.diff(codes) / 2).searchsorted(values)
        return pd.Categorical.from_codes(
            np.where(np.isnan(values), -1, nearest),
            levels[:-1],
            self.format_of(position).kind == "ordered",
        )

    def columns(self, X: Any) -> list[Array]:
        """Encode a DataFrame like `encode`, but as separate columns that keep their dtypes."""
        return encode_columns(self, X)


def _are_short_integers(column: Any) -> bool:
    """Return whether a column holds integers that floats can hold, which need no inspection."""
    is_plain = isinstance(column.dtype, np.dtype) and column.dtype.kind in "iu"
    return is_plain and not has_long_integers(column.to_numpy())


def _known_formats(
    frame: Any, columns: dict[int, Cells], like: Schema | None
) -> dict[int, ColumnFormat]:
    """Return, by position, the formats that were decided when the whole table was seen."""
    attached = attached_formats(frame)
    known = {i: attached[name] for i, name in enumerate(frame.columns) if name in attached}
    if like:
        offset = frame.shape[1] - like.n_columns
        known |= {position + offset: fmt for position, fmt in like.text_formats.items()}
    # A pipeline may have encoded a column of text since then.
    may_be_text = (i for i, c in columns.items() if not c.typed_column or c.column.dtype == object)
    text_columns = set(may_be_text) if known else set()
    return {i: fmt for i, fmt in known.items() if not fmt.was_text or i in text_columns}
