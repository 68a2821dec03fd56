"""The arithmetic of dates, which are given as days since 1970."""

import numpy as np

from ensemble_core.kit import Array, Dataset

DAY = 86_400.0  # In seconds, which is how a table holds dates.
YEAR = 365.2425  # In days.
# A cycle that the training rows hardly repeat would only stand in for the passing of time.
DAYS_FOR_MONTHS, DAYS_FOR_YEARS = 90, 270
N_PERIODS, STEADY_CORRELATION = 10, 0.95  # Of time with the target's mean in each period.
DAYS_FOR_SEASONS = 1.5 * YEAR  # In less time, seasons cannot be told from a trend.
WAVE_STEPS = 2.0**20
OUTLYING_SHARE = 0.01  # The dates at each end that may be placeholders, such as 1900 or 9999.


def civil_date(days: Array) -> tuple[Array, Array, Array, Array]:
    """Return the year, and the month, the day of the year and the day of the month, from 0.

    Years begin in March, so that a leap day moves no other day.
    """
    since_year_0 = days // 1 + 719_468
    in_era = since_year_0 % 146_097  # The calendar repeats every 400 years.
    year = (in_era - in_era // 1_460 + in_era // 36_524 - in_era // 146_096) // 365
    day_of_year = in_era - (365 * year + year // 4 - year // 100)
    month = (5 * day_of_year + 2) // 153
    day_of_month = day_of_year - (153 * month + 2) // 5
    return year + since_year_0 // 146_097 * 400, month, day_of_year, day_of_month


def waves(turns: Array, n_harmonics: int) -> list[Array]:
    """Return the sine and the cosine of each harmonic of a cycle."""
    angles = [turns % 1 * (2 * np.pi * harmonic) for harmonic in range(1, n_harmonics + 1)]
    # Values that should be equal must be, or a tree would split between their rounding errors.
    return [np.rint(wave(a) * WAVE_STEPS) / WAVE_STEPS for a in angles for wave in (np.sin, np.cos)]


def covered_days(days: Array) -> tuple[float, float]:
    """Return the first day and the number of days that some dates cover, without placeholders."""
    days = days[np.isfinite(days)]
    low, high = np.quantile(days, [OUTLYING_SHARE, 1 - OUTLYING_SHARE])
    days = days[(days >= low - (high - low)) & (days <= high + (high - low))]
    return float(days.min() // 1), float(days.max() // 1 - days.min() // 1 + 1)


def seasons_hide_trend(data: Dataset, column: int, n_days: float) -> bool:
    """Return whether rows span about a year, and what looks like a trend may be the seasons.

    Fitted together, the two could then cancel in training, and run wild afterwards.
    """
    return DAYS_FOR_YEARS <= n_days < DAYS_FOR_SEASONS and not _has_trend(data, column)


def _has_trend(data: Dataset, column: int) -> bool:
    """Return whether a target, or the share of one of two classes, rises or falls steadily."""
    times = data.table.column(column)
    rows = np.argsort(times)[: np.isfinite(times).sum()]
    if data.n_classes > 2 or len(rows) < N_PERIODS:
        return False
    y = data.y.reshape(data.n_rows, -1)
    periods = np.array_split(rows, N_PERIODS)
    means = np.array([[np.median(times[period]), *y[period].mean(axis=0)] for period in periods])
    with np.errstate(invalid="ignore", divide="ignore"):  # A constant target has no trend.
        return bool((np.abs(np.corrcoef(means.T)[0, 1:]) > STEADY_CORRELATION).any())
