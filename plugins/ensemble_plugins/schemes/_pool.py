"""The training rows as a shuffled stream, of which no row is read twice."""

import numpy as np

from ensemble_core.kit import Array, Run


class Pool:
    """A scheme that reads from it notes `n_read` as "rows_read", so that a run can go on.

    Attributes:
        luck: A uniform random number for each place in the stream.
        weight: The sample weights, by row.
        n_read: How many rows have gone by.
    """

    def __init__(self, run: Run) -> None:
        rng = np.random.default_rng(run.seed)
        self._order, self.luck = rng.permutation(run.n_rows), rng.random(run.n_rows)
        self.weight = run.gather(lambda rows: rows.counts)
        self.n_read = int(run.history[-1]["rows_read"]) if run.history else 0

    @staticmethod
    def of(run: Run) -> "Pool":
        """Return a run's pool."""
        if "pool" not in run.state:
            run.state["pool"] = Pool(run)
        pool: Pool = run.state["pool"]
        return pool

    @property
    def unread(self) -> Array:
        """The rows to come, in their order."""
        return self._order[self.n_read :]

    def read(self, n_rows: int) -> Array:
        """Return the next rows; fewer if the pool runs out."""
        rows = self.unread[:n_rows]
        self.n_read += len(rows)
        return rows

    def mask(self, rows: Array) -> Array:
        """Return a weight for every row: 1 for these, and 0 for the rest."""
        return np.bincount(rows, minlength=len(self._order)).astype(np.float64)
