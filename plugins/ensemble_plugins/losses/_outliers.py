"""What the losses for targets with outliers share."""

import math

import numpy as np

from ensemble_core.kit import Array, Line, Loss, Rows, Run

FAR = 5.0  # A step is far beyond this many typical deviations of the target.
FEW_ROWS = 10
ROWS_PER_LEAF = 20
CLIP, MAX_PASSES = 3.0, 50


class Resistant(Loss):
    """A loss on which an outlier has little pull.

    That alone does not stop a leaf that holds mostly outliers from jumping to them, so a far step
    needs many rows behind it.
    """

    tasks = ("regression",)
    is_curved = False
    reach_ = math.inf
    least_rows_ = 1

    @property
    def hints(self) -> dict[str, int]:  # type: ignore[override]
        """The quantile of a few rows says little of that of others."""
        return {"min_samples_leaf": self.least_rows_}

    def start(self, run: Run) -> float:
        start = float(self.plain_steps(Line(run))[0])
        self.reach_ = FAR * _typical_deviation(run, start)
        self.least_rows_ = min(max(run.n_rows // 50, 1), ROWS_PER_LEAF)
        return start

    def plain_steps(self, line: Line) -> Array:
        """Return the steps of least loss."""
        return line.search(self)

    def best_steps(self, line: Line) -> Array:
        steps = self.plain_steps(line)
        is_far = np.abs(steps) > self.reach_
        if not (line.is_flat and is_far.any()):
            return steps
        counts = line.n_rows * line.mean(lambda y, score: (y > score, y < score), steps / 2)
        beyond, short = np.where(steps > 0, counts, counts[::-1])
        steps = np.where(beyond > short, steps, steps.clip(-self.reach_, self.reach_))
        few = min(FEW_ROWS, line.n_rows / 20)
        return np.asarray(np.where(is_far & (beyond < few), 0.0, steps))


def _typical_deviation(run: Run, centre: float) -> float:
    """Return the mean distance of the targets that differ from a centre, with far ones clipped."""
    share, scale = run.mean(lambda rows: rows.y != centre), math.inf

    def clipped(rows: Rows) -> Array:
        return np.asarray(np.minimum(np.abs(rows.y - centre), CLIP * scale))

    for _ in range(MAX_PASSES if share else 0):
        before, scale = scale, run.mean(clipped) / share
        if scale > 0.9 * before:
            break
    return scale
