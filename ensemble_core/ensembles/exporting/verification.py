"""Running an exported model beside the model itself, on made-up rows, before it is written."""

from collections import defaultdict
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from ensemble_core.contracts.learner import predict_table
from ensemble_core.data.columns.parsing import parse_dates
from ensemble_core.data.schema import Schema
from ensemble_core.ensembles.exporting.trees import thresholds_of
from ensemble_core.graph.functions import requirement_of
from ensemble_core.graph.onnx_format import in_order, run, serialise
from ensemble_core.graph.table import GraphTable
from ensemble_core.graph.tensor import TEXT, Tensor
from ensemble_core.runtime.arrays import Array
from ensemble_core.runtime.errors import InputError, ignore_warnings

TOLERANCE = 1e-5  # Of the output's scale.
MIN_ROWS, MAX_ROWS, MAX_CELLS = 32, 512, 1_000_000
MISSING_SHARE = 0.2  # Only rows of even number have gaps and new levels.
LARGEST_NUMBER, LARGEST_DATE = 1e37, 9e9  # Beyond these, scikit-learn and pandas refuse a cell.
UNSEEN = "(not seen in training)"


class Disagreement(InputError):
    """ONNX Runtime does not give the model's own outputs."""


def verify(model: Any, contents: bytes, table: GraphTable, outputs: Mapping[str, Tensor]) -> None:
    """Refuse the contents of a file unless they predict as the model does."""
    tensors = list(in_order(outputs.values()))
    X = _made_up_rows(model, [tensor for tensor in tensors if _is_split_of(table, tensor)])
    if masks := [mask for mask in map(requirement_of, tensors) if mask is not None]:
        is_valid: Any = np.stack(masks).all(axis=0)  # Such as that an exposure is positive.
        X = X[_last_output(serialise(table.inputs, {"label": is_valid}), table, X)]
    try:
        expected = _predictions(model, X)
    except Exception:  # Another library's member may refuse gaps or new levels.
        expected = _predictions(model, X := _complete_rows(X))
    found = _last_output(contents, table, X)
    if found.shape != expected.shape:
        raise Disagreement(
            f"The exported model gives the shape {found.shape}, not {expected.shape}."
        )
    sizes = np.abs(np.nan_to_num(expected, posinf=0, neginf=0))
    scale = (
        1.0 if "probabilities" in outputs else np.maximum(sizes, np.quantile(sizes, 0.9, axis=0))
    )
    with np.errstate(invalid="ignore"):
        gaps = np.abs(found - expected)
    is_same = (
        (gaps <= TOLERANCE * scale) | (found == expected) | (np.isnan(found) & np.isnan(expected))
    )
    if not is_same.all():
        n_rows = np.count_nonzero(~is_same.reshape(len(X), -1).all(axis=1))
        raise Disagreement(
            f"The exported model differs from this one on {n_rows} of {len(X)} made-up rows, by up "
            f"to {gaps[~is_same].max():.3g}, so one of its parts exports something other than it "
            "predicts."
        )


def _complete_rows(X: Any) -> Any:
    X = X[X.index % 2 == 1].copy()
    for name in X.select_dtypes("category"):
        X[name] = X[name].cat.remove_categories(UNSEEN)
    return X


def _predictions(model: Any, X: Any) -> Array:
    with ignore_warnings():
        return predict_table(model, model.conform(X, quietly=True))


def _last_output(contents: bytes, table: GraphTable, X: Any) -> Array:
    inputs = _inputs(table, X)
    try:
        return run(contents, inputs)[-1]
    except Exception as error:  # ONNX Runtime's errors have no common base.
        raise Disagreement(f"ONNX Runtime cannot run the exported model: {error}") from error


def _is_split_of(table: GraphTable, tensor: Tensor) -> bool:
    return tensor.operator == "TreeEnsemble" and tensor.inputs[0] is table.matrix


def _made_up_rows(model: Any, trees: list[Tensor]) -> Any:
    """Return rows with usual values, values on and just above thresholds, gaps and new levels."""
    schema: Schema = model.schema_
    rng, summary = np.random.default_rng(0), vars(model).get("column_summary_")
    n_rows = int(np.clip(MAX_CELLS // schema.n_columns, MIN_ROWS, MAX_ROWS))
    matrix = rng.normal(size=(n_rows, schema.n_columns))
    if summary is not None:
        chosen = rng.integers(summary.values.shape[1], size=matrix.shape)
        usual = np.take_along_axis(summary.values.T, chosen, axis=0)
        matrix = np.where(np.isfinite(usual), usual * (1 + matrix / 100), matrix)
    thresholds = defaultdict(list)
    for tensor in trees:
        for column, threshold in zip(*map(np.ndarray.tolist, thresholds_of(tensor)), strict=True):
            thresholds[column].append(threshold)
    for column, values in thresholds.items():
        on, where = rng.choice(values, n_rows), rng.integers(3, size=n_rows)
        matrix[:, column] = np.choose(where, [matrix[:, column], on, np.nextafter(on, np.inf)])
    matrix = matrix.clip(-LARGEST_NUMBER, LARGEST_NUMBER)
    matrix[::2][rng.random(matrix[::2].shape) < MISSING_SHARE] = np.nan
    X = pd.DataFrame(matrix)
    for position in schema.dates:
        seconds = matrix[:, position].clip(-LARGEST_DATE, LARGEST_DATE)
        X[position] = (np.round(2 * seconds) * 500).astype("datetime64[ms]")
    for position in filter(schema.has_levels, range(schema.n_columns)):
        levels = [level for level in schema.lookups[position].codes if level not in ("", UNSEEN)]
        codes = rng.integers(len(levels) or 1, size=n_rows)
        codes[::16] = len(levels)
        codes[np.isnan(matrix[:, position])] = -1
        X[position] = pd.Categorical.from_codes(codes, [*levels, UNSEEN])
    return X if schema.is_numbered else X.set_axis(list(schema.column_names or ()), axis=1)


def _inputs(table: GraphTable, X: Any) -> dict[str, Array]:
    """Return made-up rows as the file takes them."""
    if table.schema.is_numbered and table.schema.is_plain:
        return {"X": X.to_numpy()}
    columns = [
        parse_dates(cells) if cells.dtype.kind == "M" else np.asarray(cells)
        for _, cells in X.items()
    ]
    columns = [np.where(pd.isna(x), "", x) if x.dtype == TEXT else x for x in columns]
    if not table.schema.is_numbered:
        return {name: cells[:, None] for name, cells in zip(X.columns, columns, strict=True)}
    matrix = np.column_stack(columns)
    return {"X": matrix.astype(str).astype(object) if table.inputs[0].dtype == TEXT else matrix}
