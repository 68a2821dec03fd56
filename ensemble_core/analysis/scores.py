"""The usual scores of predictions, by name."""

import numpy as np
from sklearn.metrics import r2_score, roc_auc_score

from ensemble_core.data.dataset import Dataset
from ensemble_core.runtime.arrays import Array
from ensemble_core.runtime.metrics import resolve_metric


def usual_scores(data: Dataset, outputs: Array, rejected: Array | None = None) -> dict[str, float]:
    """Score probabilities (n_rows, n_classes) or predictions (n_rows,); the first is a loss.

    A row that a vote `rejected` counts as wrong.
    """
    y, weight = data.y, data.weight
    loss = resolve_metric(None, data.classes)(y, outputs, weight)
    if data.classes is None:
        return {
            "rmse": loss**0.5,
            "mae": float(np.average(np.abs(outputs - y), weights=weight)),
            "r2": r2_score(y, outputs, sample_weight=weight) if len(y) > 1 else np.nan,
        }
    is_right = outputs.argmax(axis=1) == y
    if rejected is not None:
        is_right &= ~rejected
    scores = {"log_loss": loss, "accuracy": float(np.average(is_right, weights=weight))}
    if len(data.classes) == 2:
        has_both = np.ptp(y) > 0
        scores["auc"] = (
            roc_auc_score(y, outputs[:, 1], sample_weight=weight) if has_both else np.nan
        )
    return scores


def constant_outputs(data: Dataset) -> Array:
    """Return the outputs of a model that ignores the features: the mean, or the class shares."""
    if data.classes is None:
        return np.full(data.n_rows, np.average(data.y, weights=data.weight))
    totals = np.bincount(data.y, data.weight, len(data.classes))
    return np.tile(totals / totals.sum(), (data.n_rows, 1))
