"""The usual scores of a model's outputs: probabilities (n_rows, n_classes) or predictions."""

from typing import Any

import numpy as np
import pandas as pd

from ensemble_core.data.dataset import Dataset
from ensemble_core.runtime.arrays import Array
from ensemble_core.validation.metrics import resolve_metric


def score_table(model: Any, data: Dataset, outputs: Array) -> Any:
    """Return the scores of a model's outputs, beside those of the best constant."""
    rows = {
        "model": usual_scores(data, outputs, rejections(model, outputs)),
        "no features": usual_scores(data, _constant_outputs(data)),
    }
    return pd.DataFrame.from_dict(rows, orient="index")


def usual_scores(data: Dataset, outputs: Array, rejected: Array | None = None) -> dict[str, float]:
    """Return scores by name, a loss first. A row that a vote `rejected` counts as wrong."""
    y, weight = data.y, data.weight
    loss = resolve_metric(None, data.classes)(y, outputs, weight)
    if data.classes is None:
        return {
            "rmse": loss**0.5,
            "mae": float(np.average(np.abs(outputs - y), weights=weight)),
            "r2": resolve_metric("r2", None).measure(y, outputs, weight),
        }
    is_right = _decisions(outputs, rejected) == y
    scores = {"log_loss": loss, "accuracy": float(np.average(is_right, weights=weight))}
    if len(data.classes) == 2 and np.ptp(y) > 0:
        scores["auc"] = resolve_metric("roc_auc", data.classes).measure(y, outputs, weight)
    if rejected is not None and rejected.any():
        scores["coverage"] = float(np.average(~rejected, weights=weight))
    return scores


def class_scores(data: Dataset, proba: Array, rejected: Array | None = None) -> Any:
    """Return each class's number of rows, precision and recall."""
    n_classes, decisions = proba.shape[1], _decisions(proba, rejected)
    weight = np.ones(data.n_rows) if data.weight is None else data.weight
    right = pd.Series(np.bincount(data.y, weight * (decisions == data.y), n_classes))
    columns = {
        "rows": np.bincount(data.y, minlength=n_classes),
        "precision": right / np.bincount(decisions + 1, weight, n_classes + 1)[1:],
        "recall": right / np.bincount(data.y, weight, n_classes),
    }
    return pd.DataFrame(columns).set_axis(data.classes)


def may_reject(model: Any) -> bool:
    """Say whether a model can leave a row unanswered."""
    return bool(getattr(getattr(model, "combiner_", None), "may_reject", False))


def rejections(model: Any, outputs: Array) -> Array:
    """Return the mask of the rows that a model leaves unanswered."""
    return model.combiner_.rejects(outputs) if may_reject(model) else np.zeros(len(outputs), bool)


def _decisions(proba: Array, rejected: Array | None) -> Array:
    winners: Array = proba.argmax(axis=1)
    return winners if rejected is None else np.where(rejected, -1, winners)


def _constant_outputs(data: Dataset) -> Array:
    if data.classes is None:
        return np.full(data.n_rows, np.average(data.y, weights=data.weight))
    totals = np.bincount(data.y, data.weight, len(data.classes))
    return np.tile(totals / totals.sum(), (data.n_rows, 1))
