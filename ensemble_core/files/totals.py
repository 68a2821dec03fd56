"""Finding a row of totals, by its label or by its sum. Trained on, it would be a huge outlier."""

import math

import numpy as np

from ensemble_core.data.columns.cells import Cells
from ensemble_core.data.columns.formats import ColumnFormat
from ensemble_core.data.columns.numbers import MARKS
from ensemble_core.files.header import is_quantity
from ensemble_core.files.rows import Rows

LEAST_ROWS = 10  # In fewer, a value may be the sum of the others by chance.
ROUNDING = 1e-3  # The cells may show fewer digits than were added up.
_LABELS = ("total", "totals", "grand total", "sum")


def ends_with_totals(last_blocks: list[Rows]) -> bool:
    """Say whether the last row's first word is a label such as "Total", which no other row has."""
    if sum(map(len, last_blocks)) < 3:
        return False
    cells = enumerate(last_blocks[-1].row(-1).to_pylist())
    position, word = next((pair for pair in cells if pair[1] and not is_quantity(pair[1])), (0, ""))
    if word.casefold().rstrip(":") not in _LABELS:
        return False
    return sum(rows.column(position).to_pylist().count(word) for rows in last_blocks) == 1


class RunningSum:
    """Watches, block by block, whether a column ends with its own sum."""

    def __init__(self) -> None:
        self._n_rows, self._line = 0, 0
        self._readings = dict.fromkeys(MARKS, (0.0, 0.0, math.nan))  # Sum, largest, last.

    def watch(self, cells: Cells) -> None:
        """Take in the next block, with either decimal mark, since that is settled later."""
        self._n_rows, self._line = self._n_rows + len(cells.column), cells.column.index[-1]
        for mark, (total, largest, last) in self._readings.items():
            values = cells.stored[1] if cells.stored else cells.plain
            if values is None:
                values = cells.spread(np.fmax(cells.amounts.by_mark[mark], cells.typed["number"]))
            earlier = np.append(last, values[:-1])
            earlier = earlier[np.isfinite(earlier)]
            largest = np.abs(earlier).max(initial=largest)
            self._readings[mark] = total + earlier.sum(), largest, float(values[-1])

    def line_of_sum(self, form: ColumnFormat) -> int | None:
        """Return the last line, if it holds the sum of the others and stands far above them."""
        total, largest, last = self._readings[form.decimal or "."]
        is_sum = abs(last) > 2 * largest and math.isclose(last, total, rel_tol=ROUNDING)
        return self._line if is_sum and self._n_rows > LEAST_ROWS else None
