"""Looking inside an ensemble: its members' outputs, and its score as members are added."""

from collections.abc import Iterator
from itertools import accumulate, islice
from typing import Any

import numpy as np

from ensemble_core.analysis.errors import NotApplicable, not_applicable
from ensemble_core.analysis.samples import sample_for_members
from ensemble_core.contracts.combiner import OutputKind
from ensemble_core.data.dataset import Dataset
from ensemble_core.ensembles.bagging.estimators import Bagging
from ensemble_core.ensembles.boosting.estimators import Boosting
from ensemble_core.ensembles.committee.estimators import Committee
from ensemble_core.ensembles.held_out.predictions import Predictions
from ensemble_core.runtime.arrays import Array
from ensemble_core.runtime.errors import InputError
from ensemble_core.validation.metrics import Metric


def member_predictions(model: Any, data: Dataset) -> Predictions:
    if not hasattr(model, "predictions"):
        raise NotApplicable("This model has no members that each predict the target.")
    try:
        predictions: Predictions = model.predictions(data.table.source)
    except InputError as error:
        raise not_applicable(error) from None
    predictions.codes = data.y  # Given to the model, they would be weighted by its class_weight.
    predictions.weight = predictions.weight if data.weight is None else data.weight
    return predictions


def boosted_members(model: Any, name: str) -> Iterator[tuple[str, Boosting]]:
    if isinstance(model, Boosting):
        yield name, model
    for inner, member in getattr(model, "named_estimators_", {}).items():
        yield from boosted_members(member, f"{name} {inner}".strip())


def learning_curves(model: Any, data: Dataset, metric: Metric) -> Iterator[tuple[str, list[float]]]:
    def score(outputs: Array) -> float:
        return metric.score(data.y, outputs, data.weight, data.groups)

    if isinstance(model, Boosting):
        staged = model.staged_predict_proba if hasattr(model, "classes_") else model.staged_predict
        yield "rounds", list(map(score, staged(data.table.source)))
    elif isinstance(model, Bagging):
        data = sample_for_members(model, data)
        kind: OutputKind = "value" if data.classes is None else "proba"
        each = member_predictions(model, data)
        totals = accumulate(
            member.as_kind(kind, each.n_classes) for member in each.members.values()
        )
        yield "mean of members", [score(total / n) for n, total in enumerate(totals, 1)]
    elif isinstance(model, Committee):
        for name, member, columns in zip(
            model.member_names_, model.estimators_, model.member_columns_, strict=True
        ):
            # A frozen member may have seen other classes.
            if data.classes is None or np.array_equal(member.classes_, data.classes):
                for _, curve in islice(learning_curves(member, data.select(columns), metric), 1):
                    yield name, curve
