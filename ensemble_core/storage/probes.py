"""Made-up rows on which a loaded model must predict as it did when it was saved."""

from dataclasses import dataclass
from functools import lru_cache
from threading import RLock
from typing import Any, Self

import numpy as np
import pandas as pd

from ensemble_core.data.schema import Schema
from ensemble_core.runtime.arrays import Array
from ensemble_core.runtime.errors import ignore_warnings
from ensemble_core.runtime.storable import storable

N_ROWS = 16
# Another processor rounds differently, and that can tip a near tie on a row or two.
TOLERANCE, MAX_ODD_ROWS = 1e-4, 2
METHODS = ("predict_proba", "decision_function", "predict")

# Scikit-learn and pandas swap the process's warning filters while they check input.
_predicting = RLock()


@storable(name="probe")
@dataclass(frozen=True, eq=False)
class Probe:
    """What one method of an estimator gave for `made_up_rows(columns)`."""

    name: str
    estimator: Any
    columns: Schema
    method: str
    outputs: Array

    @classmethod
    def record(cls, name: str, estimator: Any, outer: Schema) -> Self | None:
        """Probe an estimator inside a model on `outer`; None if it takes no made-up rows."""
        for columns in _likely_columns(estimator, outer):
            for method in METHODS:
                try:
                    return cls(
                        name, estimator, columns, method, _predict(estimator, method, columns)
                    )
                except Exception:  # Any library's way to refuse a method or these rows.
                    continue
        return None

    def check(self) -> None:
        if self.method not in METHODS or not isinstance(self.outputs, np.ndarray):
            raise ValueError("a probe is malformed")

    def mismatch(self) -> str | None:
        """Say what has changed, if the estimator no longer gives these outputs."""
        try:
            outputs = _predict(self.estimator, self.method, self.columns)
        except Exception as error:
            return f"fails to predict ({type(error).__name__}: {error!s:.300})"
        if outputs.shape != self.outputs.shape:
            return "gives answers of another shape"
        if outputs.dtype.kind == "f":
            usual_size = np.median(np.abs(np.nan_to_num(self.outputs)).max(axis=1))
            is_same = np.isclose(outputs, self.outputs, TOLERANCE, TOLERANCE * usual_size, True)
        else:
            is_same = outputs == self.outputs
        n_odd_rows = np.count_nonzero(~is_same.all(axis=1))
        return "gives other answers" if n_odd_rows > MAX_ODD_ROWS else None


def _predict(estimator: Any, method: str, columns: Schema) -> Array:
    with _predicting, ignore_warnings():  # Such as of values unlike the training rows.
        outputs = getattr(estimator, method)(made_up_rows(columns).copy())
    return np.array(outputs).reshape(N_ROWS, -1)


def _likely_columns(estimator: Any, outer: Schema) -> list[Schema]:
    """A member may see all of the model's columns, some of them, or other members' outputs."""
    names = tuple(getattr(estimator, "feature_names_in_", ()))
    width = getattr(estimator, "n_features_in_", 0)
    likely = [outer] if width == outer.n_columns else []
    if names and outer.names and names != outer.names and set(names) <= set(outer.names):
        likely.insert(0, outer.select(pd.Index(outer.names).get_indexer(names)))
    if width:
        likely.append(Schema(tuple(map(str, names)) or None, (None,) * width))
    return likely


@lru_cache(maxsize=1)
def made_up_rows(columns: Schema) -> Any:
    """Return rows that owe nothing to the training data. The format fixes them: do not edit.

    The columns' ranges are unknown, so the rows' sizes run from 0.1 to 10,000.
    """
    # Whole-number arithmetic and one multiplication give the same bits everywhere.
    cells = np.arange(1, N_ROWS * columns.n_columns + 1).reshape(-1, N_ROWS).T % 10_007
    draws = (cells**3 + 7_919 * cells) % 10_007
    sizes = np.array([0.1, 1, 1, 3, 10, 100, 1_000, 10_000] * (N_ROWS // 8))
    numbers = np.ascontiguousarray((draws + 1) / 10_007 * sizes[:, None])
    if columns.names is None and all(levels is None for levels in columns.levels):
        return numbers
    frame = pd.DataFrame(numbers)
    for position, levels in enumerate(columns.levels):
        if levels is not None:
            levels = levels if len(levels) else np.array(["?"], object)
            frame[position] = pd.Categorical.from_codes(draws[:, position] % len(levels), levels)
    for position in columns.dates:
        frame[position] = pd.to_datetime(10_000 + draws[:, position], unit="D")
    return frame if columns.names is None else frame.set_axis(list(columns.names), axis=1)
