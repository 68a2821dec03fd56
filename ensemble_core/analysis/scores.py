"""The scores by which each field judges a model, beside those of a guess without features."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from ensemble_core.contracts.loss import Loss, SumOfLosses
from ensemble_core.contracts.part import Part, unfitted
from ensemble_core.contracts.run import Run
from ensemble_core.data.dataset import Dataset
from ensemble_core.data.table import Table
from ensemble_core.data.targets import yes_or_no
from ensemble_core.ensembles.bagging.estimators import Bagging
from ensemble_core.ensembles.boosting.estimators import Boosting
from ensemble_core.ensembles.committee.estimators import Committee
from ensemble_core.runtime.arrays import Array
from ensemble_core.runtime.errors import InputError
from ensemble_core.specs.resolve import resolve
from ensemble_core.validation.metrics import (
    Metric,
    MetricSpec,
    metric_for,
    resolve_metric,
    with_settings_of,
)

GUESS = "no features"
INTERVALS = (50, 90)  # The central intervals of a predicted distribution to check, in percent.
SHORT_NAMES = {"root_mean_squared_error": "rmse", "mean_absolute_error": "mae", "roc_auc": "auc"}


def evaluate(
    model: Any,
    X: Any,
    y: Any,
    sample_weight: Any = None,
    groups: Any = None,
    *,
    metric: Any = None,
    in_detail: bool = False,
) -> pd.DataFrame:
    """Score a fitted model on rows that it was not fitted on, by the metrics of its field.

    Parameters
    ----------
    model : estimator
        A fitted model of this library.
    X, y, sample_weight, groups
        As for `fit`. In ranking, `groups` gives each row's query.
    metric : metric spec or list of them, optional
        Further metrics to show.
    in_detail : bool, default=False
        Whether to return a row for each class, label, target or quantile instead.

    Returns
    -------
    DataFrame
        A column for each metric, with the rows "model" and "no features". The second is a guess
        that ignores the features, but not an offset or exposure.

    Examples
    --------
    >>> import numpy as np
    >>> from ensemble_core import BoostingRegressor, evaluate
    >>> X = np.arange(200.0)[:, None] % 7
    >>> model = BoostingRegressor(loss="poisson", n_estimators=50).fit(X[:100], X[:100, 0])
    >>> evaluate(model, X[100:], X[100:, 0]).columns.tolist()
    ['poisson_deviance', 'rmse', 'mae', 'r2']
    """
    if not hasattr(model, "predict_prepared"):
        raise InputError(
            f"A bare {type(model).__name__} does not record its columns. Fit it as the one member "
            "of a committee, or use scikit-learn's metrics."
        )
    data = Dataset.for_model(model, X, y, sample_weight, groups).without_empty_rows()
    metrics = [] if metric is None else metric if isinstance(metric, list) else [metric]
    outputs = data.table.map_rows(model.predict_prepared)
    if not in_detail:
        return score_table(model, data, outputs, metrics)
    if (details := detailed_scores(model, data, outputs)) is None:
        raise InputError("This model predicts one number for each row, so it has no details.")
    return details[1]


def score_table(
    model: Any, data: Dataset, outputs: Array, metrics: Iterable[MetricSpec] = ()
) -> Any:
    """Return the scores of a model's outputs, beside those of a guess without features."""
    loss, guess = loss_of(model), guess_without_features(model, data, outputs.shape)
    rows = {
        "model": usual_scores(data, outputs, decisions(model, outputs), loss),
        GUESS: usual_scores(data, guess, None, loss),
    }
    if hasattr(model, "threshold_") and data.classes is not None:
        for name, decided in (("model", decisions(model, outputs)), (GUESS, guess.argmax(axis=1))):
            of_class = class_scores(data, outputs, decided).iloc[class_of_interest(model)]
            rows[name] |= of_class[["precision", "recall"]].to_dict()
    if "r2" in rows[GUESS]:  # That of the mean is 0, but for a rounding error.
        rows[GUESS]["r2"] = round(rows[GUESS]["r2"], 12) + 0.0
    if describes_distribution(model):
        boosted = model.model_.boosted
        rows["model"] = distribution_scores(data, boosted.scores(data.table), loss) | rows["model"]
        rows[GUESS] = (
            distribution_scores(data, *_constant_distribution(boosted, data)) | rows[GUESS]
        )
    for spec in filter(None, [getattr(model, "metric", None), *metrics]):
        metric = labelled_metric(with_settings_of(spec, loss and loss.reported_metric), data)
        for name, predicted in (("model", outputs), (GUESS, guess)):
            rows[name].setdefault(metric.name, score_decided(metric, model, data, predicted))
    return pd.DataFrame.from_dict(rows, orient="index")


def labelled_metric(spec: MetricSpec, data: Dataset) -> Metric:
    """Return a user's metric, under a name that is short and shows any parameters."""
    metric = metric_for(spec, data)
    given = spec.get_params() if hasattr(spec, "as_metric") else spec
    given = given if isinstance(given, Mapping) else {}
    settings = ",".join(f"{key}={value}" for key, value in given.items() if key != "use")
    name = SHORT_NAMES.get(metric.name, metric.name)
    return replace(metric, name=f"{name}({settings})".replace(" ", "") if settings else name)


def loss_of(model: Any) -> Loss | None:
    """Return the loss that a model without classes was fitted by, if it has just one."""
    if hasattr(model, "classes_"):
        return None
    if isinstance(model, Boosting):
        fitted = model.scheme_.fitted_loss
        is_repeated = isinstance(fitted, SumOfLosses) and hasattr(model, "target_names_")
        return fitted.losses[0] if is_repeated else fitted  # type: ignore[union-attr]
    if isinstance(model, Part) and hasattr(model, "estimator_"):  # It wraps another learner.
        return loss_of(model.estimator_)
    if not isinstance(model, Bagging | Committee):
        return None
    if isinstance(model, Committee) and model.loss is not None:
        loss: Loss = resolve("loss", model.loss, "regression")
        return loss
    if (first := loss_of(model.estimators_[0])) is None:
        return None
    others = map(loss_of, model.estimators_[1:])
    is_shared = all(other and other.reported_metric == first.reported_metric for other in others)
    return first if is_shared else None


def levels_of(loss: Loss | None) -> tuple[float, ...]:
    """Return the quantiles that a model is judged on. By absolute error, it is just a number."""
    return loss.levels or () if loss is not None and loss.reported_metric else ()


def main_metric(data: Dataset, loss: Loss | None) -> Metric:
    """Return the one metric by which to compare outputs: the loss's choice, or else the task's."""
    spec = loss and loss.reported_metric
    if spec is None and data.task == "regression" and data.y.ndim == 1:
        spec = "neg_root_mean_squared_error"
    metric = metric_for(spec, data)
    return replace(metric, name=SHORT_NAMES.get(metric.name, metric.name))


def usual_scores(
    data: Dataset, outputs: Array, decided: Array | None = None, loss: Loss | None = None
) -> dict[str, float]:
    """Return scores by name, the main one first. `decided` is the result of `decisions`."""
    y, main = data.y, main_metric(data, loss)
    if data.task == "regression" and outputs.ndim > y.ndim and not (loss and loss.reported_metric):
        return {}  # Only the loss could say what its several predictions mean.
    scores = {main.name: _score(main, data, outputs)}
    if data.classes is not None:
        decided = outputs.argmax(axis=1) if decided is None else decided
        scores["accuracy"] = _mean(data, decided == y)
        if len(data.classes) == 2 and np.ptp(y) > 0:
            scores["auc"] = _score("roc_auc", data, outputs)
        if (decided < 0).any():
            scores["coverage"] = _mean(data, decided >= 0)
    elif data.task == "multilabel":
        is_right = (outputs > 0.5 if decided is None else decided) == y
        scores["labels_right"] = _mean(data, is_right)
        scores["rows_right"] = _mean(data, is_right.all(axis=1))
        scores["auc"] = _score("roc_auc", data, outputs)
    elif data.task != "regression":
        return scores
    elif y.ndim == 2:
        scores["r2"] = _score("r2", data, outputs)
    elif levels := levels_of(loss):
        outputs = outputs.reshape(len(y), -1)
        lowest = outputs.min(axis=1) if len(levels) > 1 else -np.inf
        scores["coverage"] = _mean(data, (lowest <= y) & (y <= outputs.max(axis=1)))
    elif outputs.ndim == 1:
        scores["rmse"] = _score("neg_root_mean_squared_error", data, outputs)
        scores |= {"mae": _mean(data, np.abs(outputs - y)), "r2": _score("r2", data, outputs)}
    return scores


def describes_distribution(model: Any) -> bool:
    """Return whether a model's raw scores give a density for each row's target."""
    loss = loss_of(model) if isinstance(model, Boosting) else None
    return loss is not None and loss.is_likelihood and model.task_ == "regression"


def distribution_scores(data: Dataset, scores: Array, loss: Any) -> dict[str, float]:
    """Return the mean log-likelihood of raw scores, and how often their intervals hold y."""
    scores = scores[:, 0] if scores.shape[1] == 1 else scores
    found = {"log_likelihood": -_mean(data, loss.value(data.y, scores))}
    for percent in INTERVALS:
        low, high = loss.quantiles(scores, 0.5 + np.array([-percent, percent]) / 200).T
        found[f"coverage_{percent}"] = _mean(data, (low <= data.y) & (data.y <= high))
    return found


def _constant_distribution(boosted: Any, data: Dataset) -> tuple[Array, Loss]:
    """Return the best raw scores without features for these rows, and the loss that reads them."""
    loss, offsets = (
        unfitted(boosted.schemes[0].fitted_loss),
        boosted.starts(data.table) - boosted.start,
    )
    run = Run(data, 1.0, n_scores=loss.n_scores)
    run.each(lambda rows: np.copyto(rows.score, offsets[rows.here].reshape(rows.score.shape)))
    return offsets + loss.start(run), loss


def detailed_scores(model: Any, data: Dataset, outputs: Array) -> tuple[str, Any] | None:
    """Return a table with a row for each class, label, target or quantile, and which of those."""
    loss = loss_of(model)
    if data.classes is not None:
        return "class", class_scores(data, outputs, decisions(model, outputs))
    if data.target_names is not None:
        guess, rows = guess_without_features(model, data, outputs.shape), {}
        decided = decisions(model, outputs)
        for k, name in enumerate(data.target_names):
            scores = _column_scores(data, k, outputs, decided, loss)
            of_guess = _column_scores(data, k, guess, None, loss)
            main = next(key for key in scores if key != "rows")
            rows[name] = scores | {f"{main}, {GUESS}": of_guess[main]}
        table = pd.DataFrame.from_dict(rows, orient="index")
        return "label" if data.task == "multilabel" else "target", table
    if len(levels := levels_of(loss)) > 1:
        shares = [_mean(data, data.y <= column) for column in outputs.T]
        return "quantile", pd.DataFrame({"coverage": shares}, list(map(str, levels)))
    return None


def _column_scores(
    data: Dataset, k: int, outputs: Array, decided: Array | None, loss: Loss | None
) -> dict[str, float]:
    """Score one of several targets or labels as if it were alone."""
    outputs, decided = outputs[:, k], None if decided is None else decided[:, k]
    if data.task == "regression":
        return usual_scores(replace(data, y=data.y[:, k], target_names=None), outputs, None, loss)
    alone = Dataset(data.table, data.y[:, k].astype(np.intp), np.arange(2), data.weight)
    proba = np.column_stack([1 - outputs, outputs])
    of_label: dict[str, float] = class_scores(alone, proba, decided).iloc[1].to_dict()
    return {"rows": int(of_label.pop("rows"))} | usual_scores(alone, proba, decided) | of_label


def class_scores(data: Dataset, proba: Array, decided: Array | None = None) -> Any:
    """Return each class's number of rows, precision and recall."""
    n_classes, decided = proba.shape[1], proba.argmax(axis=1) if decided is None else decided
    weight = data.counts
    right = pd.Series(np.bincount(data.y, weight * (decided == data.y), n_classes))
    columns = {
        "rows": np.bincount(data.y, minlength=n_classes),
        "precision": right / np.bincount(decided + 1, weight, n_classes + 1)[1:],
        "recall": right / np.bincount(data.y, weight, n_classes),
    }
    return pd.DataFrame(columns).set_axis(data.classes)


def class_of_interest(model: Any) -> int:
    """Return the position of the one of two classes that a user most likely wants to detect."""
    labels, shares = model.classes_.tolist(), getattr(model, "class_shares_", None)
    if hasattr(model, "positive_class_"):
        return int(labels.index(model.positive_class_))
    is_unordered = isinstance(labels[1], str) and not yes_or_no(labels[1])
    return int(not (is_unordered and shares is not None and shares[0] < shares[1]))


def decisions(model: Any, outputs: Array) -> Array | None:
    """Return the position of each row's predicted class, or 0 or 1 for each of its labels.

    It is -1 for a row that a vote rejects, and None for a model without classes.
    """
    if not hasattr(model, "classes_"):
        return None
    labels: Array = model.labels_from(outputs)
    return labels if labels.ndim == 2 else np.asarray(pd.Index(model.classes_).get_indexer(labels))


def score_decided(metric: Metric, model: Any, data: Dataset, outputs: Array) -> float:
    """Score a model's outputs. A metric of decisions gets those of the model's threshold."""
    score = _score(metric, data, outputs)
    if not hasattr(model, "threshold_") or metric.only_ranks:
        return score
    likeliest, decided = outputs > 0.5, decisions(model, outputs)
    # A scorer does not say what it reads. One that reads decisions cannot tell these apart.
    if _score(metric, data, likeliest.astype(float)) != score:
        return score
    if data.classes is None:
        return _score(metric, data, np.asarray(decided, float))
    order = np.array([0, 1] if class_of_interest(model) else [1, 0])  # Scorers detect the second.
    return _score(metric, replace(data, y=order[data.y]), np.eye(2)[order[decided]])


def _score(metric: MetricSpec, data: Dataset, outputs: Array) -> float:
    resolved = resolve_metric(metric, data.classes, data.task)
    return resolved.score(data.y, outputs, data.weight, data.groups)


def _mean(data: Dataset, values: Array) -> float:
    return float(np.average(values, axis=0, weights=data.weight).mean())


def guess_without_features(model: Any, data: Dataset, shape: tuple[int, ...]) -> Array:
    """Return the best constant for these rows or, with an offset, the model before any member."""
    if data.task in ("ranking", "survival"):
        return np.zeros(shape)
    if (from_offsets := _before_any_member(model, data.table)) is not None:
        return from_offsets
    if data.classes is not None:
        totals = np.bincount(data.y, data.weight, len(data.classes))
        constant = totals / totals.sum()
    elif levels := levels_of(loss_of(model)):
        constant = np.quantile(data.y, levels, 0, weights=data.weight, method="inverted_cdf").T
    else:
        constant = np.average(data.y, axis=0, weights=data.weight)
    return np.full(shape, np.reshape(constant, -1))


def _before_any_member(model: Any, table: Table) -> Array | None:
    """Return what a model with an offset or exposure predicts from that alone; otherwise None."""
    if isinstance(model, Bagging | Committee):  # All its members have the same one.
        columns = model.member_columns_[0]
        return _before_any_member(
            model.estimators_[0], table if columns is None else table.select(columns)
        )
    if isinstance(model, Boosting) and (boosted := model.model_.boosted).offsets is not None:
        return boosted.link(boosted.starts(table) - model.model_.record.shift)
    return None
