"""A whole model as an ONNX file: its inputs, its outputs, and writing it once it is checked."""

import json
from pathlib import Path
from typing import Any

import numpy as np

from ensemble_core.ensembles.exporting.refusal import exporting
from ensemble_core.ensembles.exporting.verification import verify
from ensemble_core.ensembles.members import member_output
from ensemble_core.graph.onnx_format import DISTRIBUTION, is_installed, serialise
from ensemble_core.graph.table import GraphTable
from ensemble_core.graph.tensor import INT, take
from ensemble_core.runtime.arrays import Array
from ensemble_core.runtime.errors import InputError
from ensemble_core.storage.model_file import FilePath
from ensemble_core.storage.replacing import replacing
from ensemble_core.validation.thresholds import codes_over, labels_over


def to_onnx(model: Any, path: FilePath) -> None:
    """Write a fitted ensemble to an ONNX file, or refuse and leave the path as it was."""
    contents = checked_onnx(model)
    with replacing(Path(path)) as file:
        file.write(contents)


def checked_onnx(model: Any) -> bytes:
    """Return the contents of a model's ONNX file, once ONNX Runtime has agreed with the model."""
    is_classifier = model.task_ in ("classification", "multilabel")
    if not is_installed():
        raise InputError(f"Exporting needs two more packages: pip install '{DISTRIBUTION}[onnx]'.")
    table, metadata = GraphTable.of(model.schema_), {"task": model.task_}
    outputs: dict[str, Any] = {"prediction": member_output(model, table, "value", None)}
    if is_classifier:
        with exporting(model):
            proba = outputs["prediction"]
            outputs = {"label": _labels(model, table, proba), "probabilities": proba}
    if names := getattr(model, "target_names_", None):
        metadata["targets"] = json.dumps(names)
    elif is_classifier:
        metadata["classes"] = json.dumps(_plain(model.classes_).tolist())
    for name in {tensor.attributes["name"] for tensor in table.inputs} & {"", *outputs}:
        raise InputError(
            f"X has a column named {name!r}, but an input of an ONNX file needs a name that is "
            "not empty and that no output has. Rename the column, and fit again."
        )
    contents = serialise(table.inputs, outputs, metadata)
    verify(model, contents, table, outputs)
    return contents


def _labels(model: Any, table: GraphTable, proba: Array) -> Array:
    """Return what `predict` gives: the counterpart of `Ensemble.labels_from`."""
    threshold, combiner = vars(model).get("threshold_"), model.model_.combiner
    if model.task_ == "multilabel":
        return labels_over(proba, threshold).astype(INT)
    labels, codes = model.classes_, proba.argmax(axis=1)
    if not model.predicts_likeliest:
        codes = (model.model_.export_decision(table) > 0).astype(INT)
    elif threshold is not None:
        positive = labels.tolist().index(model.positive_class_)
        codes = codes_over(proba, threshold, positive)
    elif combiner is not None and combiner.combiner.may_reject:
        codes = np.where(combiner.combiner.rejects(proba), len(labels), codes)
        labels = combiner.classes_then_reject_label
    return take(_plain(labels), codes)


def _plain(labels: Array) -> Array:
    """Return labels as booleans, numbers or else text, which are the types that ONNX has."""
    values = labels.tolist()
    is_numeric = labels.dtype.kind not in "Mm" and np.array(values).dtype.kind in "bif"
    return np.array(values) if is_numeric else np.array([str(x) for x in labels], object)
