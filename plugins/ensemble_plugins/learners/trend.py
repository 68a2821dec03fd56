"""A trend in time, under any regressor."""

from dataclasses import replace

import numpy as np

from ensemble_core.kit import (
    Array,
    Dataset,
    GraphTable,
    LearnerSpec,
    Regressor,
    Schema,
    Seed,
    Table,
    Task,
    fit_member,
    member_output,
    resolve,
)
from ensemble_plugins.learners.base import LEARNER_ATTRIBUTES, make_rng, relative_weights
from ensemble_plugins.learners.dates import (
    DAY,
    DAYS_FOR_SEASONS,
    YEAR,
    covered_days,
    seasons_hide_trend,
    waves,
)

BENDS = np.linspace(0.1, 0.8, 8)  # Where the trend may bend, as shares of the training span.
BEND_PENALTY = 3e-3  # For each row, and each unit of the share of variance that is left.
MAX_SPANS = 3.0  # The trend stays level this far from the training rows, as for the year 9999.


class Trend(Regressor):
    __doc__ = f"""A learner of what a trend in time leaves.

    The trend is a line with a few bends. It goes straight on past the last training day, which
    trees cannot, for up to three times the span of the training rows. It follows the date column
    that orders the rows, or else the first, and is fitted beside weekly and yearly cycles.
    Over 9 to 18 months only a steady trend can be told from the seasons, so any other is left out.

    Parameters
    ----------
    learner : learner spec, default="calendar"
        The learner that is fitted to the target minus the trend.
    random_state : int, RandomState, Generator or None, default=None
        The seed for the inner learner, unless that has one already.

    Attributes
    ----------
    column_ : int or None
        The position of the date column, or None if the table has none.
    span_ : tuple of float
        The first day of that column, in days since 1970, and the number of days that it covers.
    slopes_ : ndarray
        The trend's rise over that span at first, and then how it changes at each bend.
    estimator_ : estimator
        The fitted inner learner.
    feature_importances_ : ndarray of shape (n_features_in_,)
        The inner learner's importances.
    {LEARNER_ATTRIBUTES}

    Examples
    --------
    >>> import pandas as pd
    >>> from ensemble_core import build
    >>> X = pd.DataFrame(dict(day=pd.date_range("2024-01-01", periods=100)))
    >>> model = build(dict(use="trend", learner="tree"), task="regression").fit(X, range(100))
    >>> model.predict(pd.DataFrame(dict(day=["2024-07-19"]))).round()
    array([200.])
    """

    def __init__(self, learner: LearnerSpec = "calendar", random_state: Seed = None) -> None:
        self.learner = learner
        self.random_state = random_state

    def applies_to(self, schema: Schema) -> bool:
        return bool(schema.dates)

    def learner_task(self, task: Task) -> Task:
        return task

    def check_parts(self, task: Task) -> None:
        resolve("learner", self.learner, task)

    def learn(self, data: Dataset) -> None:
        learner, data = resolve("learner", self.learner, data.task), data.without_empty_rows()
        self.column_ = _time_column(data)
        if self.column_ is not None:
            self._fit_trend(data.table.column(self.column_) / DAY, data)
        rest = replace(data, y=data.y - self._trend(data.table))
        self.estimator_ = fit_member(learner, rest, make_rng(self.random_state), as_given=True)

    def predict_prepared(self, table: Table) -> Array:
        rest = member_output(self.estimator_, table, "value", None)
        trend = self._trend(table)
        return rest + (trend if rest.ndim == 1 else trend[:, None])

    def export_prepared(self, table: GraphTable) -> Array:
        return self.predict_prepared(table)

    @property
    def feature_importances_(self) -> Array:
        return np.asarray(self.estimator_.feature_importances_)

    def _fit_trend(self, days: Array, data: Dataset) -> None:
        first, n_days = self.span_ = covered_days(days)
        assert self.column_ is not None
        if seasons_hide_trend(data, self.column_, n_days):
            self.slopes_: Array = np.zeros(1 + len(BENDS))
            return
        is_inside = (days >= first) & (days <= first + n_days)
        days, y, weight = days[is_inside], data.y[is_inside], relative_weights(data)[is_inside]
        cycles = waves(days // 1 / 7, 3) + waves(days / YEAR, 3 * (n_days >= DAYS_FOR_SEASONS))
        design = np.column_stack([self._ramps(days), *cycles])
        design -= np.average(design, axis=0, weights=weight)
        y = y - np.average(y, weights=weight)
        weighted = design.T * (weight / weight.sum())
        is_bend = np.isin(np.arange(design.shape[1]), 1 + np.arange(len(BENDS)))

        def fitted(penalty: float) -> Array:
            products = weighted @ design + np.diag(penalty * is_bend + 1e-10)
            return np.asarray(np.linalg.solve(products, weighted @ y))

        # The less noise there is, the more freely the trend may bend.
        left = weight @ (y - design @ fitted(0.0)) ** 2 / (weight @ y**2 or 1.0)
        self.slopes_ = fitted(BEND_PENALTY * left)[: 1 + len(BENDS)]

    def _ramps(self, days: Array) -> Array:
        first, n_days = self.span_
        # A row without a date is put in the middle.
        shares = np.nan_to_num((days - first) / n_days, nan=0.5).clip(-MAX_SPANS, 1 + MAX_SPANS)
        return np.column_stack([shares, np.maximum(shares[:, None] - BENDS, 0)])

    def _trend(self, table: Table) -> Array:
        if self.column_ is None:
            return np.full_like(table.matrix[:, 0], 0.0)
        return self._ramps(table.matrix[:, self.column_] / DAY) @ self.slopes_


def _time_column(data: Dataset) -> int | None:
    schema, timeline = data.table.schema, data.timeline
    dates = [column for column in schema.dates if np.isfinite(data.table.column(column)).any()]
    names = schema.column_names
    named = [column for column in dates if names and timeline and names[column] == timeline.column]
    return next(iter(named + dates), None)
