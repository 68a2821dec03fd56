"""How much wider an interval must be for rows that lie long after those that the model knows.

What the model misses is taken for a random walk. Its steps are as large as those of the target's
mean from period to period in training, times the share of the held-out errors that lasted.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from ensemble_core.data.dataset import Dataset
from ensemble_core.data.table import Table
from ensemble_core.runtime.arrays import Array
from ensemble_core.runtime.storable import storable

N_PERIODS = 10
STRAY_SHARE = 0.002  # Of the times at either end, which may be mistyped.
# A step's variance, for each unit of the error's and of the target's step's. They were chosen so
# that 90% intervals cover 90% of the later rows of public daily and hourly series.
BY_ERROR, BY_STEP = 0.7, 2.5
MAX_STEP = 2.0  # In errors. Of a larger step, the model has shown that it follows the rest.
USUAL_DISTANCE, MAX_DISTANCE = 0.15, 3.0  # In spans. The first is for a row of unknown time.


@storable(name="horizon")
@dataclass(frozen=True, eq=False)
class Horizon:
    """Where the known rows end in time.

    Attributes
    ----------
    column : int or None
        The position of the time column, or None if new rows do not say when they happened.
    last, span : float
        The time of the last known row, and the time that the training rows cover.
    steps : ndarray or float
        For each target, the usual change of its mean from one period of the span to the next.
    ranges : ndarray or float
        For each target, how far apart the highest and the lowest of those means are.
    """

    column: int | None = None
    last: float = 0.0
    span: float = 1.0
    steps: Array | float = 0.0
    ranges: Array | float = 0.0

    @classmethod
    def of(cls, column: int | None, times: Array, y: Array | None) -> Self:
        """Return the horizon of rows with these times and, if they are numbers, these targets."""
        steps, ranges = (0.0, 0.0) if y is None else _moves(y[np.argsort(times, kind="stable")])
        first, last = np.nanquantile(times, [STRAY_SHARE, 1 - STRAY_SHARE])
        if column is None or last == first:
            return cls(steps=steps)
        return cls(column, float(last), float(last - first), steps, ranges)

    @classmethod
    def of_rows(cls, data: Dataset) -> Self | None:
        """Return the horizon of training rows, or None if they are not in time order."""
        if data.timeline is None or data.times is None:
            return None
        schema = data.table.schema
        names = [str(name) for name in schema.column_names or range(schema.n_columns)]
        column = names.index(data.timeline.column) if data.timeline.column in names else None
        return cls.of(column, data.times, data.y)

    def times(self, table: Table) -> Array | None:
        """Return when some rows happened, if they say so."""
        return None if self.column is None else table.column(self.column).astype(float)

    def including(self, times: Array | None) -> "Horizon":
        """Return the horizon once rows of these times are known too."""
        if times is None or not np.isfinite(times).any():
            return self
        return replace(self, last=max(self.last, float(np.nanquantile(times, 1 - STRAY_SHARE))))

    def widening(self, table: Table, lasting: Array, deviations: Array) -> Array:
        """Return the factor on the errors, whose standard `deviations` are (n_rows, n_targets)."""
        spans = np.full(table.n_rows, USUAL_DISTANCE)
        if (times := self.times(table)) is not None:
            spans = (times - self.last) / self.span
        n_steps = N_PERIODS * np.nan_to_num(spans.clip(0, MAX_DISTANCE), nan=USUAL_DISTANCE)
        each = lasting * (BY_ERROR + BY_STEP * np.minimum(self.steps / deviations, MAX_STEP) ** 2)
        # A row whose time is missing may be taken for any row of the training.
        undated = np.isnan(spans)[:, None] * (self.ranges / deviations) ** 2
        return np.asarray(np.sqrt(1 + n_steps[:, None] * each + undated))


def _moves(y: Array) -> tuple[Array | float, Array | float]:
    if len(y) < 2 * N_PERIODS:
        return 0.0, 0.0
    y = y.clip(*np.quantile(y, [0.01, 0.99], axis=0))  # One wild target must not decide.
    means = [period.mean(axis=0) for period in np.array_split(y, N_PERIODS)]
    steps = np.sqrt(np.mean(np.diff(means, axis=0) ** 2, axis=0))
    return np.atleast_1d(steps), np.atleast_1d(np.ptp(means, axis=0))


def lasting_share(errors: Array, weight: Array) -> float:
    """Return the share of the squared errors that whole periods have in common.

    The errors are in time order. The share is near 0 if they are noise, and near 1 if the target
    wanders off from the model.
    """
    if len(errors) < 2 * N_PERIODS:
        return 0.0
    errors = errors.clip(*np.quantile(errors, [0.01, 0.99]))
    shared = []
    for values, weights in zip(
        *(np.array_split(a, N_PERIODS) for a in (errors, weight)), strict=True
    ):
        parts = values * weights / weights.sum()
        # Products of two different rows' errors, in which noise cancels.
        pairs = 1 - (weights @ weights) / weights.sum() ** 2
        shared.append((parts.sum() ** 2 - parts @ parts) / max(pairs, 1e-9))
    return float(np.clip(np.mean(shared) / (np.average(errors**2, weights=weight) or 1.0), 0, 1))
