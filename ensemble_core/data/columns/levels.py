"""The categories of a column: which to keep, and finding values among them."""

import re
import unicodedata
from collections import Counter
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from ensemble_core.data.columns.cells import Cells, distinct
from ensemble_core.data.columns.text import NO_WORD, as_text
from ensemble_core.runtime.arrays import Array
from ensemble_core.runtime.errors import InputError
from ensemble_core.runtime.notes import note

MAX_LEVELS = 65_535  # A level's bin must fit 16 bits. Rarer levels count as missing.
MIN_IDENTIFIERS = 20  # Fewer distinct values than this do not show that a column names its rows.
MAX_KEYWORDS = 100
_TRUTH = {"true": 1.0, "false": 0.0}
_CODE = re.compile(r"[A-Z]{2,5}|0\d+")
_KEYWORD = re.compile(r"[^\W\d]{2}\D+|[Nn][Oo]\.?")  # Case matters in short codes and in keys.


class Levels:
    """Finds values among known categories or class labels.

    Attributes:
        codes: The number for each level, by its text; by default its position.
    """

    def __init__(self, levels: Array, codes: Sequence[float] | None = None) -> None:
        pairs = zip(levels.tolist(), codes or range(len(levels)), strict=True)
        self.codes = {as_text(level): float(code) for level, code in pairs}

    @cached_property
    def _by_meaning(self) -> dict[str | float, float]:
        meanings = [meaning_of(level) for level in self.codes]
        counts = Counter(meanings)
        pairs = zip(meanings, self.codes.values(), strict=True)
        return {meaning: code for meaning, code in pairs if counts[meaning] == 1}

    @cached_property
    def _are_words(self) -> bool:
        return bool(self.codes) and all(isinstance(meaning_of(level), str) for level in self.codes)

    def encode(self, column: Any) -> Array:
        """Return the position of each value, or NaN if it is missing or unknown."""
        rows, values = distinct(column)
        is_numeric = column.dtype.kind in "biuf" or all(str(v).lower() in _TRUTH for v in values)
        if values and is_numeric and self._are_words:
            raise InputError(
                f"Column {column.name!r} held text such as {next(iter(self.codes))!r} in "
                f"training, but now holds values such as {values[0]!r}. Pass the original text."
            )
        known = self.codes
        codes = [known[v] if v in known else self.find(as_text(v)) for v in values]
        return np.array([*codes, np.nan], np.float32).take(rows)

    def find(self, text: str) -> float:
        """Return the number for one value, or NaN."""
        if text in self.codes or (text := _tidy(text)) in self.codes:
            return self.codes[text]
        if text.endswith("%") and not isinstance(percent := meaning_of(text[:-1]), str):
            text = f"{percent / 100:.15g}"  # A spreadsheet shows as 64% what others save as 0.64.
        return np.nan if text in NO_WORD else self._by_meaning.get(meaning_of(text), np.nan)


def count_levels(cells: Cells) -> Any:
    """Return a Series of how often each value occurs."""
    counts = pd.Series(cells.counts, pd.Index(cells.values, dtype=object, tupleize_cols=False))
    return counts[cells.counts > 0]


def are_identifiers(n_distinct: int, n_rows: int) -> bool:
    """Say whether a column has so many values that they are names or keys."""
    return n_distinct >= max(MIN_IDENTIFIERS, n_rows / 2)


def keep_levels(
    name: Any, counts: Any, n_rows: int, *, is_text: bool, n_forgotten: int = 0
) -> tuple[Array, int]:
    """Return the categories that are worth a bin, sorted and as text, and how many rows have one.

    Args:
        counts: As from `count_levels`, perhaps without the `n_forgotten` rarest values.
        is_text: Whether spaces, slips and words for missing are to be tidied away.
    """
    spelt: dict[str, int] = {}
    for value, count in zip(counts.index.tolist(), counts.tolist(), strict=True):
        text = value if type(value) is str else as_text(value)
        text = _tidy(text) if is_text else text
        spelt[text] = spelt.get(text, 0) + count
    if is_text:
        # Among codes such as EU and AS, NA is one more code.
        words = (text for text in spelt if text not in NO_WORD)
        are_codes = not spelt.keys() <= NO_WORD and all(map(_CODE.fullmatch, words))
        for marker in NO_WORD - {"NA"} if are_codes else NO_WORD:
            spelt.pop(marker, None)
        for slip, usual in find_slips(name, spelt).items():
            spelt[usual] += spelt.pop(slip)
    # In a column of names or keys, a value seen once teaches nothing, and keeping it would put
    # the training rows into the model.
    least = 1 + are_identifiers(len(spelt) + n_forgotten, n_rows)
    kept = [text for text, count in spelt.items() if count >= least]
    if len(kept) > MAX_LEVELS:
        kept = sorted(kept, key=spelt.__getitem__, reverse=True)[:MAX_LEVELS]
    return np.array(sorted(kept), dtype=object), sum(map(spelt.__getitem__, kept))


def find_slips(name: Any, counts: dict[str, int]) -> dict[str, str]:
    """Among few words, map slips such as "Male" and "male." to the commoner "male"."""
    if len(counts) > MAX_KEYWORDS:
        return {}
    spellings: dict[str | float, list[str]] = {}
    for word in sorted(counts, key=lambda word: (-counts[word], word)):
        if _KEYWORD.fullmatch(word):
            spellings.setdefault(meaning_of(word), []).append(word)
    # Capitals here and there within words, as in AaBb and AABb, are meant.
    if any(sum(map(_has_mixed_case, words)) > 1 for words in spellings.values()):
        return {}
    slips = {slip: usual for usual, *others in spellings.values() for slip in others}
    if slips:
        changes = ", ".join(f"{slip!r} as {usual!r}" for slip, usual in slips.items())
        note(f"Column {name!r}: Read {changes}.")
    return slips


def meaning_of(text: str) -> str | float:
    """Return what stays the same when a value is typed again or saved in another format."""
    text = unicodedata.normalize("NFKC", text).strip().casefold()
    try:
        return int(text) if text.lstrip("+-").isdecimal() else float(text)
    except ValueError:
        return _TRUTH.get(text, text.removesuffix("."))


def _has_mixed_case(word: str) -> bool:
    return word not in (word.lower(), word.upper(), word.title(), word.capitalize())


def _tidy(text: str) -> str:
    if not text.isascii():
        text = unicodedata.normalize("NFC", text).replace("\N{NO-BREAK SPACE}", " ")
    return text.strip()
