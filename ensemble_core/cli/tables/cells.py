"""What a column of text holds: numbers, dates or categories, as people and programs write them."""

import unicodedata
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, Literal

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from ensemble_core.runtime.arrays import Array
from ensemble_core.runtime.errors import InputError

Kind = Literal["number", "date", "category", "text"]

_NO_WORD = frozenset({"", "?", "NA", "N/A", "n/a", "NaN", "nan", "NULL", "null", "<NA>", "#N/A"})
_SHEET_ERRORS = {"#DIV/0!", "#VALUE!", "#REF!", "#NAME?", "#NUM!", "#NULL!"}
MISSING = _NO_WORD | _SHEET_ERRORS | {"na", "None", "none", "NaT", "-", "--", ".", "\\N"}
FEW_VALUES = 10  # A column with no more numbers than this, and a word, holds categories.
MOSTLY = 0.9  # With this share of numbers or dates, the rest of a column are mistakes.

_GROUPED = r"(?:[1-9]\d{{0,2}}(?:[{0} ']\d{{3}})+|\d*)(?:[{1}]\d*)?(?:[eE][-+]?\d+)?"
_NUMBER = {".": _GROUPED.format(",", "."), ",": _GROUPED.format(".", ",")}
_AMOUNT = (
    r"^(?P<sign>[-+(]?)(?P<before>[$€£¥]?) ?(?P<inner>-?)(?P<digits>[.,]?\d(?:[\d.,' ]*\d)?\.?"
    r"(?:[eE][-+]?\d+)?)(?P<close>[-)]?) ?(?P<after>(?:[%$€£¥°\pL][\pL/]{0,7}[23]?)?)$"
)
_DATE_LIKE = r"^(\d{1,4}[-/. ]\w{1,9}[-/. ]\d{2,4}|\pL{3,9} \d\d?, \d{4})"
_DAYS = (
    *("%d/%m/%Y", "%m/%d/%Y", "%d/%m/%y", "%m/%d/%y", "%d-%m-%Y", "%m-%d-%Y", "%d.%m.%Y"),
    *("%d %b %Y", "%d %B %Y", "%d-%b-%Y", "%d-%b-%y", "%b %d, %Y", "%B %d, %Y"),
)
_TIMES = ("", " %H:%M", " %H:%M:%S", " %I:%M %p", " %I:%M:%S %p")


@dataclass(frozen=True)
class Cells:
    """One column as Arrow text, with the line of the file on which each cell stands."""

    name: str
    text: Any
    lines: Array
    line_word: str = "line"

    def refuse(self, is_bad: Any, problem: str) -> InputError:
        """Return an error about the first of some cells."""
        row = int(np.argmax(is_bad))
        place = f"{self.line_word} {self.lines[row]}"
        return InputError(
            f"Column {self.name!r} has {self.text[row].as_py()!r} in {place}, {problem}"
        )

    def without(self, markers: frozenset[str]) -> "Cells":
        """Return the column with these spellings made null."""
        is_marker = pc.is_in(self.text, pa.array(list(markers), self.text.type))
        if not pc.any(is_marker).as_py():
            return self
        return Cells(self.name, pc.if_else(is_marker, None, self.text), self.lines, self.line_word)

    @property
    def is_filled(self) -> Array:
        return np.asarray(self.text.is_valid())


@dataclass
class Notation:
    """Reads cells, and remembers how they were written.

    What one block of a file proves holds for the next, and what the training file proved settles
    a later file that could be read in two ways.

    Attributes:
        decimal: The decimal mark that the user gave, or that the file's numbers prove.
        day_first: Whether the user said that 01/02/2024 is in February.
        forms: The decimal mark or date format last seen in each column.
        units: The unit written beside the numbers of each column.
        comma_separates: Whether commas separate the cells, and so hardly mark decimals.
    """

    decimal: str | None = None
    day_first: bool | None = None
    forms: dict[str, str] = field(default_factory=dict)
    units: dict[str, str] = field(default_factory=dict)
    comma_separates: bool = False

    def notice_decimal(self, text: Any) -> None:
        """Take the decimal mark from cells of any columns, if they agree on one."""
        point, comma = (_matches(text, f"^-?{_NUMBER[mark]}$") for mark in ".,")
        has_digits = _matches(text, r"\d$")
        proves_point, proves_comma = (
            (a & ~b & has_digits).any() for a, b in [(point, comma), (comma, point)]
        )
        if self.decimal is None and proves_point != proves_comma:
            self.decimal = "." if proves_point else ","

    def infer(self, cells: Cells, remedy: str | None = None) -> Any:
        """Return the values of a column whose kind is not known.

        `remedy` is the option that makes it categories, if not `--categorical`.
        """
        present = cells.without(MISSING)
        if _matches(present.text[:1000], r"^0\d+$").any():  # Padded digits are codes.
            return self.categories(cells)
        for wanted, read in (("number", self._numbers), ("date", self._dates)):
            values = read(present)
            is_bad = pd.isna(values) & present.is_filled
            if not is_bad.any():
                return values
            is_mostly = is_bad.sum() <= (1 - MOSTLY) * present.is_filled.sum()
            if is_mostly and len(pd.unique(values[pd.notna(values)])) > FEW_VALUES:
                option = remedy or f"--categorical {cells.name!r}"
                problem = f"but otherwise holds {wanted}s. Correct or empty it, or pass {option}."
                raise cells.refuse(is_bad, problem)
        return self.categories(cells)

    def read(self, cells: Cells, kind: Kind) -> Any:
        """Return the values of a column whose kind is known."""
        if kind == "text":
            return cells.without(frozenset({""})).text.to_pandas().array
        if kind == "category":
            return self.categories(cells)
        cells = cells.without(MISSING)
        values = self._numbers(cells, is_known=True) if kind == "number" else self._dates(cells)
        if (is_bad := pd.isna(values) & cells.is_filled).any():
            unit = f" in {self.units[cells.name]}" if cells.name in self.units else ""
            raise cells.refuse(is_bad, f"where a {kind}{unit} is needed. Correct or empty it.")
        return values

    def categories(self, cells: Cells) -> Any:
        """Return a pandas Categorical. Among codes such as EU and AS, NA is one more code."""
        if cells.name not in self.forms:
            words = cells.without(_NO_WORD).text.unique().drop_null()
            self.forms[cells.name] = "codes" if _matches(words, "^[A-Z]{2}$").all() else "words"
        markers = _NO_WORD - {"NA"} if self.forms[cells.name] == "codes" else _NO_WORD
        text = pc.replace_substring(cells.without(markers).text, "\N{NO-BREAK SPACE}", " ")
        values = text.dictionary_encode().to_pandas().array
        return values.reorder_categories(values.categories.sort_values())

    def _numbers(self, cells: Cells, is_known: bool = False) -> Array:
        """Return floats, with NaN for what is no number."""
        if (self.decimal or self.forms.get(cells.name)) != "," or not _matches(
            cells.text, r"\."
        ).any():
            try:
                return np.asarray(cells.text.cast(pa.float64()))
            except pa.ArrowInvalid:
                pass
        rows, distinct = _distinct(cells.text)
        spelled = pc.utf8_lower(distinct)
        if not _matches(spelled, r"\d|^-?inf").any():
            truth = [{"true": 1.0, "false": 0.0}.get(word, np.nan) for word in spelled.to_pylist()]
            return np.array([*truth, np.nan]).take(rows)
        plain = [unicodedata.normalize("NFKC", cell) for cell in distinct.to_pylist()]
        plain = pc.replace_substring(pa.array(plain, pa.string()), "\N{MINUS SIGN}", "-")
        parts = pc.extract_regex(plain, _AMOUNT).flatten()
        sign, before, inner, digits, close, after = parts
        units = np.asarray(pc.binary_join_element_wise(before, after, "").fill_null(""))
        unit = self.units.get(cells.name, "")
        if not is_known:
            unit = pd.Series(units[rows[rows >= 0]]).mode()[0]
            unit = "" if unit.isalpha() and len(distinct) <= FEW_VALUES else unit  # As in 4G.
        values = self._choose_decimal(cells, digits, rows)
        values[(units != unit) & (units != "")] = np.nan
        marks = pc.binary_join_element_wise(sign, inner, close, "")
        values[_matches(marks, r"^(-|\(\))$")] *= -1
        values[~_matches(marks, r"^([-+]?|\(\))$")] = np.nan
        values[_matches(spelled, r"^\+?inf(inity)?$")] = np.inf
        values[_matches(spelled, r"^-inf(inity)?$")] = -np.inf
        if unit and not np.isnan(values).any():
            self.units[cells.name] = unit
        return np.append(values, np.nan).take(rows)

    def _choose_decimal(self, cells: Cells, digits: Any, rows: Array) -> Array:
        readings = {mark: _parse_digits(digits, mark) for mark in ".,"}
        best = _most_complete(readings)
        if len(best) == 1:
            if not np.isnan(readings[best[0]]).any():
                self.forms[cells.name] = best[0]
            return readings[best[0]]
        mark = self.decimal or self.forms.get(cells.name, "." if self.comma_separates else None)
        has_comma = _matches(digits, ",") & ~np.isnan(readings["."])
        if mark not in readings and has_comma.any() and np.isnan(readings["."]).mean() < 1 - MOSTLY:
            raise cells.refuse(
                np.append(has_comma, False)[rows],
                "whose comma may mark thousands or decimals. Pass --decimal . or --decimal ,",
            )
        self.forms.update({cells.name: ","} if mark == "," else {})
        return readings["," if mark == "," else "."]

    def _dates(self, cells: Cells) -> Array:
        """Return UTC times, with NaT for what is no date."""
        rows, distinct = _distinct(cells.text)
        is_date_like = _matches(distinct, _DATE_LIKE)
        text = pc.if_else(is_date_like, distinct, None).to_pandas()
        examples = text.dropna()[:3].tolist()
        forms = [day + time for day in _DAYS for time in _TIMES if _fits(examples, day + time)]
        readings = {form: _parse_dates(text, form) for form in ["ISO8601", *forms]}
        form, *others = _most_complete(readings)
        is_twofold = (
            (readings[form] != readings[others[0]]) & pd.notna(readings[form]) if others else []
        )
        if not any(is_twofold):
            if not others and pd.notna(readings[form]).all():
                self.forms[cells.name] = form
        elif self.day_first is not None or self.forms.get(cells.name, "").startswith(("%d", "%m")):
            is_day_first = (
                self.forms[cells.name][:2] == "%d" if self.day_first is None else self.day_first
            )
            form = self.forms[cells.name] = form if is_day_first else others[0]
        else:
            raise cells.refuse(
                np.append(is_twofold, False)[rows],
                "and no date there shows which part is the day. Pass --day-first or --month-first.",
            )
        return np.append(readings[form], np.datetime64("NaT", "us")).take(rows)


def _matches(text: Any, pattern: str) -> Array:
    return np.asarray(pc.match_substring_regex(text, pattern).fill_null(False))


def _distinct(text: Any) -> tuple[Array, Any]:
    encoded = text.dictionary_encode()
    return np.asarray(encoded.indices.fill_null(-1)), encoded.dictionary


def _most_complete(readings: dict[str, Array]) -> list[str]:
    counts = {form: pd.notna(values).sum() for form, values in readings.items()}
    return [form for form, count in counts.items() if count == max(counts.values())]


def _parse_digits(digits: Any, mark: str) -> Array:
    valid = pc.if_else(_matches(digits, f"^{_NUMBER[mark]}$"), digits, None)
    bare = pc.replace_substring_regex(valid, rf"[^\d{mark}eE+-]", "")
    return np.array(pc.replace_substring(bare, ",", ".").cast(pa.float64()))


def _fits(examples: list[str], form: str) -> bool:
    for example in examples:
        try:
            datetime.strptime(example, form)
        except ValueError:
            continue
        return True
    return False


def _parse_dates(text: Any, form: str) -> Array:
    if form == "ISO8601":  # Pandas would take 1.2.10 for one.
        text = text.where(text.str.match(r"\d{4}", na=False))
    dates = pd.to_datetime(text, format=form, utc=True, errors="coerce")
    return np.asarray(dates.dt.tz_localize(None).to_numpy("datetime64[us]"))
