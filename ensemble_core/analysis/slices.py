"""Finding the kinds of row on which a model does worst, beyond what chance explains."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import ndtri

from ensemble_core.data.dataset import Dataset
from ensemble_core.data.table import Table
from ensemble_core.runtime.arrays import Array

FALSE_ALARMS = 0.05  # The chance of showing any slice if the errors are spread evenly.
LEAST_ROWS = 30
LEAST_RATIO = 1.25  # Of a slice's error to that of the other rows.
MAX_SLICES, MAX_VALUES = 5, 20
CUTS = (0.1, 0.3, 0.5, 0.7, 0.9)


def worst_slices(
    data: Dataset,
    columns: dict[int, Array],
    errors: Array,
    of_guess: Array,
    clusterings: list[Array],
) -> pd.DataFrame:
    """Return a row for each slice, with its size and mean errors, the worst first.

    A slice is a category, a range or the missing values of one column. `columns` has the encoded
    columns by position, and each clustering numbers rows whose errors may depend on one another.
    """
    weight = data.counts
    ranks = pd.Series(errors).rank().to_numpy()  # One huge error must not condemn its slice.
    ranks = ranks - np.average(ranks, weights=weight)
    candidates, n_tried = [], 0
    for position, values in columns.items():
        for words, inside in _slices_of(data.table, position, values):
            if min(n_rows := inside.sum(), data.n_rows - n_rows) < LEAST_ROWS:
                continue
            n_tried += 1
            here, elsewhere = (np.average(errors, weights=weight * m) for m in (inside, ~inside))
            if here > LEAST_RATIO * elsewhere:
                z = _z_score(inside, ranks, weight, clusterings)
                candidates.append((z, position, words, inside, here, elsewhere))
    least, rows = -ndtri(FALSE_ALARMS / max(n_tried, 1)), []
    shown: dict[int, Array] = {}
    for z, position, words, inside, here, elsewhere in sorted(candidates, key=lambda c: -c[0]):
        if z < least or len(shown) == MAX_SLICES:
            break
        # Related columns pick out much the same rows.
        if position in shown or any(
            2 * (inside & s).sum() > (inside | s).sum() for s in shown.values()
        ):
            continue
        shown[position] = inside
        guess = np.average(of_guess, weights=weight * inside)
        rows.append((position, words, inside.mean(), here, elsewhere, guess))
    table = pd.DataFrame(rows, columns=["column", "values", "share", "error", "elsewhere", "guess"])
    return table.sort_values("error", ascending=False)


def _z_score(inside: Array, ranks: Array, weight: Array, clusterings: list[Array]) -> float:
    """Return by how many standard errors the slice's centred ranks are above the others'.

    The variance is the largest of several estimates, since each is too small for some errors.
    """
    contrast = weight * (inside - np.average(inside, weights=weight))
    terms = contrast * ranks
    sums = [terms, *(np.bincount(clusters, terms) for clusters in clusterings)]
    variance = max(contrast @ contrast * ranks.var(), *(each @ each for each in sums))
    return float(terms.sum() / variance**0.5)


def _slices_of(table: Table, position: int, values: Array) -> Iterator[tuple[str, Array]]:
    schema, is_missing = table.schema, np.isnan(values)
    yield "missing or new" if schema.has_levels(position) else "missing", is_missing
    distinct, counts = np.unique(known := values[~is_missing], return_counts=True)
    if schema.n_levels[position] or len(distinct) <= len(CUTS) + 1:
        for value in distinct[np.argsort(-counts, kind="stable")[:MAX_VALUES]]:
            yield value_in_words(table, position, value), values == value
        return
    bins = np.unique(np.quantile(known, CUTS, method="lower")).searchsorted(values)
    for number in np.unique(bins[~is_missing]):
        inside = (bins == number) & ~is_missing
        ends = values[inside].min(), values[inside].max()
        yield " to ".join(dict.fromkeys(value_in_words(table, position, v) for v in ends)), inside


def value_in_words(table: Table, position: int, value: Any) -> str:
    """Return an encoded cell as the user knows it."""
    schema, source = table.schema, table.take(slice(1)).source
    if isinstance(source, pd.DataFrame) and source.dtypes.iloc[position].kind == "b":
        return str(bool(value))
    cell = schema.decode_column(position, np.array([value], float))[0]
    if position in schema.dates:
        return f"{cell:%Y-%m-%d}"
    return number_in_words(cell, 4) if isinstance(cell, float) else str(cell)


def number_in_words(value: float, n_digits: int = 3) -> str:
    """Return a number with a few digits, and without an exponent unless it is extreme."""
    return f"{value:,.0f}" if 10**n_digits <= abs(value) + 0.5 < 1e15 else f"{value:.{n_digits}g}"
