"""`ensemble predict`."""

import sys
from collections import deque
from collections.abc import Iterator
from contextlib import nullcontext
from functools import partial
from typing import Annotated, Any

from typer import Option

from ensemble_core.cli.console import say
from ensemble_core.cli.options import DataPath, Format, ModelPath, Scheduler, TableOut, with_groups
from ensemble_core.runtime.errors import InputError
from ensemble_core.runtime.progress import progress_steps, show_progress


@with_groups
def predict(
    model_path: ModelPath,
    data_path: DataPath,
    proba: Annotated[bool, Option("--proba", help="Add each class's probability.")] = False,
    out: TableOut = None,
    id: Annotated[
        str | None, Option(metavar="COL", help="A column to copy; by default the --id of the fit.")
    ] = None,
    scheduler: Scheduler = None,
    *,
    form: Format,
) -> None:
    """Predict each row of a table, as CSV on standard output."""
    from ensemble_core import load, on_cluster
    from ensemble_core.files.model_input import ModelInput
    from ensemble_core.files.writing import check_output, write_table

    check_output(out, model_path, data_path)
    model = load(model_path)
    if proba and not hasattr(model, "classes_"):
        raise InputError(f"{model_path} predicts a number and has no classes; leave out --proba.")
    source = ModelInput(data_path, model, form, id=id)
    if "id" not in source.columns and (lost := getattr(model, "origin_", {}).get("id")):
        say(f"{source.file.label}: There is no column {lost!r}, so the predictions have no id.")
    is_shown = sys.stderr.isatty() and (out is not None or not sys.stdout.isatty())
    with on_cluster(scheduler) if scheduler else nullcontext() as client, show_progress(is_shown):
        write_table(_predictions(model, proba, source, client), out)


def _predictions(
    model: Any, with_proba: bool, source: Any, client: Any
) -> Iterator[dict[str, Any]]:
    waiting_ids: deque[Any] = deque()

    def blocks() -> Iterator[Any]:
        for X, ids in source.frames():
            waiting_ids.append({name: cells.column for name, cells in ids.items()})
            if client is not None:  # A warning about a column would stay on the worker.
                model.conform(X)
            yield X

    job = partial(_predict_block, model, with_proba, source.file.label)
    if client is None:
        results: Iterator[Any] = map(job, blocks())
    else:
        from ensemble_core.cluster.tasks import stream_on_workers

        results = stream_on_workers(client, job, blocks())
    with progress_steps("Predicting", None) as advance:
        for columns in results:
            ids = waiting_ids.popleft()
            yield {"id" if name in columns else name: ids[name] for name in ids} | columns
            advance()


def _predict_block(model: Any, with_proba: bool, label: str, X: Any) -> dict[str, Any]:
    from ensemble_core.analysis.scores import may_reject

    try:
        proba = model.predict_proba(X) if with_proba else None
        if proba is None or may_reject(model) or not getattr(model, "predicts_likeliest", True):
            columns = {"prediction": model.predict(X)}
        else:
            columns = {"prediction": model.classes_[proba.argmax(axis=1)]}
    except InputError as error:
        raise InputError(f"{label}: {error}") from None
    if proba is not None:
        columns |= {f"proba_{name}": proba[:, k] for k, name in enumerate(model.classes_)}
    return columns
