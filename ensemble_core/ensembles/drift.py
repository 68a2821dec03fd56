"""Comparing new rows with the summary of the training rows, column by column."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import chdtrc

from ensemble_core.data.column_summary import (
    LEAST_ROWS,
    MAX_SPARSE_COLUMNS,
    MISSING,
    OTHER,
    ColumnSummary,
    count_bins,
    edges,
    sample,
    sorted_columns,
)
from ensemble_core.data.schema import Schema
from ensemble_core.data.table import Table
from ensemble_core.runtime.arrays import Array
from ensemble_core.runtime.errors import InputError

MAX_ROWS, MAX_CELLS = 20_000, 5_000_000
FALSE_ALARMS = 0.001  # The chance of reporting any column of fresh rows from the same source.
LEAST_SHIFT = 0.05
EFFECT_ROWS, MAX_EFFECTS = 1_000, 50


def drift_of(model: Any, X: Any, reference: Any) -> pd.DataFrame:
    """Compare some rows with a fitted model's summary of its columns, or with other rows."""
    table, summary = model.conform(X, quietly=True), vars(model).get("column_summary_")
    if reference is not None:
        other = ColumnSummary.of(model.conform(reference, quietly=True))
        summary = other and replace(other, group_size=summary.group_size if summary else 1.0)
    if summary is None:
        raise InputError(
            "This model has no summary of its columns. One that was fitted in batches or by an "
            "earlier release needs some of its training rows as reference. Documents, and "
            f"sparse matrices of over {MAX_SPARSE_COLUMNS:,} columns, cannot be compared."
        )
    return drift_table(summary, table, model.predict_prepared)


def drift_table(
    summary: ColumnSummary, table: Table, predict: Callable[[Table], Array]
) -> pd.DataFrame:
    """Return a row for each column; see `Ensemble.drift`."""
    schema = table.schema
    rows = sample(table, min(MAX_ROWS, max(MAX_CELLS // schema.n_columns, EFFECT_ROWS)))
    before, now = (
        summary.counts,
        count_bins(sorted_columns(rows), summary.values, schema.n_levels > 0),
    )
    # New rows are taken to come in groups as the training rows did, and a group to count as one.
    independent = [
        counts / (1 + (summary.group_size - 1) * counts[0].sum() / n_rows)
        for counts, n_rows in ((before, summary.n_rows), (now, table.n_rows))
    ]
    changes = _shares(now) - _shares(before)
    shift, p_value = np.abs(changes).sum(axis=1) / 2, np.array(list(map(_p_value, *independent)))
    is_changed = (p_value < FALSE_ALARMS / schema.n_columns) & (shift >= LEAST_SHIFT)
    changed = np.argsort(-shift * is_changed, kind="stable")[: is_changed.sum()].tolist()
    effect, how = np.where(is_changed, np.nan, 0.0), [""] * schema.n_columns
    if changed:
        rows = sample(rows, EFFECT_ROWS)
        outputs = rows.map_rows(predict)
        for position in changed[:MAX_EFFECTS]:
            undone = _with_column(rows, position, _as_in_training(summary, rows, position))
            effect[position] = np.abs(undone.map_rows(predict) - outputs).mean()
    for position in changed:
        how[position] = _in_words(schema, position, summary.values[position], changes[position])
    found = {
        "changed": is_changed,
        "how": how,
        "shift": shift,
        "effect": effect,
        "p_value": p_value,
    }
    frame = pd.DataFrame(
        found, pd.Index(schema.column_names or range(schema.n_columns), name="column")
    )
    return frame.sort_values(["changed", "effect", "shift"], ascending=False)


def _shares(counts: Array) -> Array:
    return np.asarray(counts / counts.sum(axis=-1, keepdims=True))


def _p_value(before: Array, now: Array) -> float:
    """Return Pearson's test of two samples, with neighbouring bins joined until they are large."""
    totals, n_before, n_now = before + now, before.sum(), now.sum()
    least, size, bins = LEAST_ROWS * (n_before + n_now) / min(n_before, n_now), 0, [0]
    for total, left in zip(totals[:-1], totals.sum() - totals.cumsum()[:-1], strict=True):
        size += total
        is_full = size >= least and left >= least
        bins.append(bins[-1] + int(is_full))
        size *= not is_full
    observed = np.array([np.bincount(bins, before), np.bincount(bins, now)])
    expected = np.outer([n_before, n_now], observed.sum(axis=0)) / (n_before + n_now)
    return (
        float(chdtrc(bins[-1], ((observed - expected) ** 2 / expected).sum())) if bins[-1] else 1.0
    )


def _as_in_training(summary: ColumnSummary, rows: Table, position: int) -> Array:
    """Return a column with just enough rows moved to have its distribution in training."""
    column, values = rows.column(position), summary.values[position]
    wanted, rng = _shares(summary.counts[position]), np.random.default_rng(0)
    is_category = rows.schema.n_levels[position] > 0
    if is_category:
        matches = column[:, None] == values
        bins = np.where(matches.any(axis=1), matches.argmax(axis=1), OTHER)
    else:
        bins = edges(values).searchsorted(column)
    bins[np.isnan(column)] = MISSING
    # Rows leave the bins that have too many, at random, for those that have too few.
    found = np.bincount(bins, minlength=len(wanted)) / len(bins)
    moves, lacking = rng.random(len(bins)) * found[bins] > wanted[bins], (wanted - found).clip(0)
    new_bins = bins.copy()
    new_bins[moves] = rng.choice(len(wanted), moves.sum(), p=_shares(lacking + 1e-12 * wanted))
    if not is_category:  # Numbers keep their order.
        both = np.flatnonzero((bins != MISSING) & (new_bins != MISSING))
        new_bins[both[np.argsort(column[both], kind="stable")]] = np.sort(new_bins[both])
    rare = rng.choice(column[bins == OTHER]) if (bins == OTHER).any() else np.nan
    return np.where(new_bins == bins, column, np.append(values, [rare, np.nan])[new_bins])


def _with_column(rows: Table, position: int, values: Array) -> Table:
    """Return the rows with one column replaced, in the form that the user gave them."""
    schema = rows.schema
    if not isinstance(rows.source, pd.DataFrame):
        matrix = rows.matrix.copy()
        matrix[:, position] = values
        return Table.encoded(matrix, schema)
    frame = rows.source.copy()
    frame.isetitem(position, schema.decode_column(position, values))
    return Table(frame, schema)


def _in_words(schema: Schema, position: int, values: Array, changes: Array) -> str:
    if abs(changes[MISSING]) >= np.abs(changes).sum() / 4:
        what = "missing or new values" if schema.has_levels(position) else "missing values"
        return f"{'more' if changes[MISSING] > 0 else 'fewer'} {what}"
    if (levels := schema.levels[position]) is not None:
        most = int(changes[:MISSING].argmax())
        return "more rare values" if most == OTHER else f"more {str(levels[int(values[most])])!r}"
    below = changes[:OTHER].cumsum()  # How much the share of the rows up to each value has grown.
    if abs(below.sum()) < np.abs(below).sum() / 2:
        lower, upper = np.array_split(below, 2)
        return "more spread out" if lower.sum() > upper.sum() else "less spread out"
    words = ("later", "earlier") if position in schema.dates else ("higher", "lower")
    return words[int(below.sum() > 0)]
