"""Small made-up tables and targets, one of each type that a kernel is compiled for."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse

from ensemble_core.data.targets import Task

N_ROWS, N_COLUMNS = 900, 4
MANY_LEVELS = 300  # A column with so many takes two bytes for each bin.


class ExampleTarget(NamedTuple):
    """A task, its y, and any groups that it needs."""

    task: Task
    y: Any
    groups: Any = None


def tables() -> dict[str, Any]:
    """Return tables of the same rows. Every other input is converted to one of these types."""
    rng = np.random.default_rng(0)
    numbers = rng.normal(size=(N_ROWS, N_COLUMNS))
    numbers[::7, 2] = np.nan
    levels = [f"level {k % MANY_LEVELS}" for k in range(N_ROWS)]
    found: dict[str, Any] = {}
    for dtype in ("float64", "float32"):
        found[dtype] = dense = numbers.astype(dtype)
        found[f"{dtype} frame"] = pd.DataFrame(dense).add_prefix("x").assign(kind=levels)
        for index in ("int32", "int64"):
            shape = N_ROWS, 10 * N_COLUMNS
            cells = sparse.csr_array(
                rng.normal(size=shape) * (rng.random(shape) < 0.02), dtype=dtype
            )
            cells = sparse.hstack([sparse.csr_array(dense * (dense > 0.5)), cells], "csr")
            cells.indices, cells.indptr = cells.indices.astype(index), cells.indptr.astype(index)
            found[f"{dtype} sparse, {index}"] = cells
    return found


def targets() -> dict[str, ExampleTarget]:
    """Return a target of each kind, which the first columns of the tables predict."""
    first, second = tables()["float64"][:, :2].T
    signal = first + np.random.default_rng(1).normal(0, 0.5, N_ROWS)
    grades, both = np.digitize(signal, [-0.5, 0.5]), np.column_stack([signal, second])
    return {
        "two classes": ExampleTarget("classification", signal > 0),
        "three classes": ExampleTarget("classification", grades),
        "labels": ExampleTarget("classification", (both > 0).astype(int)),
        "number": ExampleTarget("regression", np.exp(signal / 2)),
        "numbers": ExampleTarget("regression", np.exp(both / 2)),
        "ranking": ExampleTarget("ranking", grades, np.arange(N_ROWS) % 30),
        "survival": ExampleTarget("survival", np.column_stack([np.exp(-signal), second < 1])),
    }
