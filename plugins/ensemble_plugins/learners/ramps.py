"""Piecewise-linear codes of numbers, through which a network can learn sharp steps."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from ensemble_core.kit import Array, storable
from ensemble_plugins.learners.base import MIN_ROWS

MAX_PER_COLUMN, MAX_IN_ALL = 32, 256
MIN_ROWS_PER_RAMP = 300
MAX_SAMPLE = 50_000
HEIGHT = 0.5


@storable(name="piecewise_linear_encoding")
@dataclass(frozen=True, eq=False)
class Ramps:
    """Inputs that each rise across one stretch of one column, and are flat on either side.

    After Gorishniy, Rubachev and Babenko (2022), "On embeddings for numerical features in
    tabular deep learning".

    Attributes:
        columns: The column of each ramp.
        starts, widths: Its stretch.
        offsets: What to subtract for a mean of about 0.
    """

    columns: Array
    starts: Array
    widths: Array
    offsets: Array

    @classmethod
    def of(cls, numbers: Array) -> Self:
        """Cut each column of float32 `numbers` into as many stretches as the rows can support."""
        n_rows, n_columns = numbers.shape
        n_ramps = min(MAX_PER_COLUMN, MAX_IN_ALL // max(n_columns, 1), n_rows // MIN_ROWS_PER_RAMP)
        sample = numbers[:: 1 + n_rows // MAX_SAMPLE]
        ramps = []
        for column, values in enumerate(sample.T if n_ramps > 1 else ()):
            distinct, counts = np.unique(values, return_counts=True)
            if len(distinct) > 2:
                # Half by rows and half by distinct values, so one common value cannot take all.
                ends = np.cumsum(counts + len(values) / len(distinct))
                places = np.searchsorted(ends[:-1], np.linspace(0, ends[-1], n_ramps + 1))
                # A value that few rows have is not kept, but the mean of the rows around it.
                firsts = (counts.cumsum() - counts)[places] - MIN_ROWS // 2
                runs = firsts.clip(0, len(values) - MIN_ROWS)[:, None] + np.arange(MIN_ROWS)
                around = np.sort(values)[runs].mean(axis=1)
                knots = np.unique(np.where(counts[places] < MIN_ROWS, around, distinct[places]))
                for start, width in zip(knots[:-1], np.diff(knots), strict=True):
                    ramps.append((column, start, width, HEIGHT * np.mean(values > start)))
        columns, starts, widths, offsets = np.array(ramps, np.float32).reshape(-1, 4).T.copy()
        return cls(columns.astype(np.intp), starts, widths, offsets)

    def __call__(self, numbers: Array) -> Array:
        """Return the height of each ramp, (n_rows, n_ramps)."""
        heights: Array = numbers.take(self.columns, axis=1)
        heights -= self.starts
        heights *= HEIGHT / self.widths
        heights.clip(0, HEIGHT, out=heights)
        heights -= self.offsets
        return heights
