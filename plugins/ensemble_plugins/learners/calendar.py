"""Calendar columns from dates, for any learner."""

from collections.abc import Iterator
from itertools import combinations
from typing import Literal

import numpy as np

from ensemble_core.kit import Array, Classifier, Dataset, LearnerSpec, Regressor, Schema, Seed
from ensemble_plugins.learners.dates import (
    DAY,
    DAYS_FOR_MONTHS,
    DAYS_FOR_YEARS,
    YEAR,
    civil_date,
    covered_days,
    seasons_hide_trend,
    waves,
)
from ensemble_plugins.learners.derived_columns import (
    DERIVED_COLUMNS_ATTRIBUTES,
    DerivedColumnsLearner,
)

MAX_GAP_DATES = 8  # Gaps are taken among this many date columns at most.


class _Calendar(DerivedColumnsLearner):
    __doc__: str | None = f"""A learner that also sees what the calendar says about each date.

    That is the weekday, the day of the month, the month, the day of the year, the time of day and
    the days between date columns, as far as they vary in training. Cycles are also given as sines
    and cosines, for learners that are not trees. A date with a monotonic constraint is left as it
    is.

    Parameters
    ----------
    learner : learner spec, default="boosting"
        The learner that is fitted to the columns.
    repeats : bool or "auto", default=True
        Whether dates that span less than two years are replaced by the number of the year, so that
        a later row is taken for one of the same season. That suits trees. False keeps the date.
        "auto" is for a learner that can extend a trend. It is like False, except over 9 to 18
        months, in which only a steady trend can be told from the seasons.
    random_state : int, RandomState, Generator or None, default=None
        The seed for the inner learner, unless that has one already.

    Attributes
    ----------
    spans_ : dict of int to tuple
        For each date column, the day from which its years are counted, in days since 1970, and the
        number of days that it covers.
    varying_ : ndarray
        The positions of the derived columns among all those that the dates could give.
    {DERIVED_COLUMNS_ATTRIBUTES}

    Examples
    --------
    >>> import pandas as pd
    >>> from ensemble_core import build
    >>> X = pd.DataFrame(dict(day=pd.date_range("2024-01-01", periods=140)))
    >>> model = build(dict(use="calendar", learner="tree")).fit(X, X["day"].dt.day_of_week >= 5)
    >>> model.predict(pd.DataFrame(dict(day=["2025-03-07", "2025-03-08"])))
    array([False,  True])
    """

    multioutput = True

    def __init__(
        self,
        learner: LearnerSpec = "boosting",
        repeats: bool | Literal["auto"] = True,
        random_state: Seed = None,
    ) -> None:
        self.learner = learner
        self.repeats = repeats
        self.random_state = random_state

    def applies_to(self, schema: Schema) -> bool:
        return bool(schema.dates)

    def learn_columns(self, data: Dataset, is_free: Array, rng: np.random.Generator) -> Array:
        schema, matrix = data.table.schema, data.table.matrix
        self.spans_: dict[int, tuple[float, float]] = {}
        for column in schema.dates:
            if is_free[column] and np.isfinite(matrix[:, column]).any():
                first, n_days = covered_days(matrix[:, column] / DAY)
                self.spans_[column] = first - float(civil_date(np.array(first))[3]), n_days
        found = list(self._columns(matrix))
        is_varying = [np.fmax.reduce(values) > np.fmin.reduce(values) for _, values in found]
        self.varying_ = np.flatnonzero(is_varying)
        self.origins_ = np.array([found[k][0] for k in self.varying_], np.intp).reshape(-1, 2)
        replaced = [
            column
            for column, (_, n_days) in self.spans_.items()
            if column in self.origins_ and self._is_replaced(data, column, n_days)
        ]
        self.kept_ = np.setdiff1d(np.arange(schema.n_columns), replaced)
        return self.derive(matrix)

    def _is_replaced(self, data: Dataset, column: int, n_days: float) -> bool:
        if self.repeats != "auto":
            return bool(self.repeats) and n_days < 2 * YEAR
        return seasons_hide_trend(data, column, n_days)

    def derive(self, matrix: Array) -> Array:
        columns = [values for _, values in self._columns(matrix)]
        return np.column_stack([matrix[:, :0], *(columns[k] for k in self.varying_)])

    def _columns(self, matrix: Array) -> Iterator[tuple[tuple[int, int], Array]]:
        """Yield each possible column, after the two columns that it comes from."""
        days = {column: matrix[:, column] / DAY for column in self.spans_}
        for column, (start, n_days) in self.spans_.items():
            for values in _calendar_columns(
                days[column], start, n_days, self.repeats not in (False, "auto")
            ):
                yield (column, column), values
        for first, second in combinations(list(days)[:MAX_GAP_DATES], 2):
            yield (first, second), (matrix[:, second] - matrix[:, first]) / DAY


class CalendarClassifier(Classifier, _Calendar):
    __doc__ = _Calendar.__doc__


class CalendarRegressor(Regressor, _Calendar):
    __doc__ = _Calendar.__doc__


def _calendar_columns(days: Array, start: float, n_days: float, repeats: bool) -> list[Array]:
    year, month, day_of_year, day_of_month = civil_date(days)
    weekday, minute = (days // 1 + 3) % 7, (days * 1_440 + 0.001) // 1 % 1_440
    columns = [weekday, minute, *waves(weekday / 7, 2), *waves(minute / 1_440, 2)]
    if repeats or n_days >= 2 * YEAR:
        # Years are counted from the first training month. Otherwise a January that training never
        # saw would be taken for the time before all rows, and not after them.
        first_year, first_month, first_day, _ = map(float, civil_date(np.array(start)))
        years, months = year - first_year + (month - first_month) // 12, (month - first_month) % 12
        columns += [years, months, (day_of_year - first_day) % 366]
    if n_days >= DAYS_FOR_MONTHS:
        columns.append(day_of_month)
    if n_days >= DAYS_FOR_YEARS:
        columns += waves(day_of_year / 366, 2)
    return columns
