"""Conformal intervals and sets: they hold a new row's target as often as a held-out row's."""

import math
from numbers import Real
from typing import Any

import numpy as np

from ensemble_core.data.table import Table
from ensemble_core.runtime.arrays import Array
from ensemble_core.runtime.errors import InputError
from ensemble_core.validation.held_out_summary import (
    LEVELS,
    Chances,
    Distribution,
    Errors,
    HeldOutSummary,
    centres_and_spreads,
)

MOST_COVERAGE = 0.999
CROWD, CLEARANCE = 0.12, 3.0  # A share of a class's rows, and standard errors of a probability.
# Skewed errors give a shorter interval if more of the misses are in the long tail. Choosing the
# split on few rows would fit their noise.
LOWER_SHARES, ROWS_TO_CHOOSE = (0.1, 0.3, 0.5, 0.7, 0.9), 300


def intervals(summary: HeldOutSummary, table: Table, outputs: Array, coverage: float) -> Array:
    """Return the lower and upper ends, shape (n_rows, n_targets, 2)."""
    errors, horizon = summary.errors, summary.horizon
    misses, (centres, spreads) = _misses(coverage), centres_and_spreads(outputs, len(errors))
    ends = np.empty((*centres.shape, 2))
    factors = np.ones(centres.shape)
    if horizon is not None:
        deviations = np.column_stack(list(map(Errors.deviations, errors, centres.T, spreads.T)))
        factors = horizon.widening(table, np.array([of.lasting for of in errors]), deviations)
    for k, of_target in enumerate(errors):
        relative = np.array(_shortest(of_target.relative, of_target.n_independent, misses))
        relative = np.outer(factors[:, k], relative)
        low, high = of_target.targets_at(relative, centres[:, k], spreads[:, k]).T
        low, high = np.minimum(low, centres[:, k]), np.maximum(high, centres[:, k])
        if of_target.are_whole:  # One between two whole numbers could hold no target.
            low = np.minimum(low, np.floor(high))
        # An interval below all earlier targets shows that their floor may not hold for its row.
        ends[:, k, 0] = np.where(high > of_target.least, np.maximum(low, of_target.least), low)
        ends[:, k, 1] = high
    return ends


def _shortest(errors: Distribution, n_independent: float, misses: float) -> tuple[float, float]:
    # The scales and the split were fitted to these same errors. This margin allows for that.
    margin = math.sqrt(misses * (1 - misses) / n_independent) / 2
    aim = max(misses - margin, min(misses, max(2 / (errors.size + 1), 1 - MOST_COVERAGE)))
    shares = LOWER_SHARES if n_independent >= ROWS_TO_CHOOSE else (0.5,)
    tried = [(errors.bound(aim * s), errors.bound(1 - aim * (1 - s))) for s in shares]
    low, high = min(tried, key=lambda ends: ends[1] - ends[0])
    if math.isinf(high - low):
        needed = math.ceil(2 / misses - 1 - 1e-9)
        raise InputError(
            f"A coverage of {1 - misses:g} needs {needed:,} held-out rows, and the model has "
            f"{errors.size:,.0f}. Ask for less, or call conformalize with more rows."
        )
    return low, high


def sets(chances: Chances, proba: Array, coverage: float) -> Array:
    """Return the mask of the classes in each row's set. Each class has its own cut-off."""
    misses, n_rows = _misses(coverage), sum(of_class.size for of_class in chances.of_classes)
    return np.asarray(proba >= [_cut_off(of, misses, n_rows) for of in chances.of_classes])


def _cut_off(of_class: Distribution, misses: float, n_rows: float) -> float:
    """Return the least probability for a class to be in a set.

    The model differs a little from those that predicted the held-out rows. Where many rows have
    about the same probability, that could move them all across the cut-off, so it keeps clear.
    """
    if math.isinf(cut := of_class.bound(misses)):
        return cut
    error = math.sqrt(max(cut * (1 - cut), 0) / n_rows)
    below, above = of_class.values.searchsorted([cut - error, cut + error]).clip(
        max=len(LEVELS) - 1
    )
    return cut - CLEARANCE * error if LEVELS[above] - LEVELS[below] > CROWD else cut


def _misses(coverage: Any) -> float:
    if not (isinstance(coverage, Real) and 0 < float(coverage) <= MOST_COVERAGE):
        raise InputError(
            f"coverage must be between 0 and {MOST_COVERAGE}, such as 0.9, not {coverage!r:.80}."
        )
    return 1 - float(coverage)
