"""Boosting on rows that never meet in one memory: out of core, or spread over a cluster.

The table is surveyed and then binned where it will stay. From there on it is the usual fit, run
in this process or, on a cluster, by every worker at once.
"""

import copy
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any

import numpy as np

from ensemble_core.cluster.session import current_client, default_client
from ensemble_core.data.backends import Backend, MappedBackend
from ensemble_core.data.batches import Batch, LocatedBatch, locate_batches
from ensemble_core.data.dataset import Dataset
from ensemble_core.data.inputs import is_dask
from ensemble_core.data.streaming import (
    TableSummary,
    bin_batches,
    one_row_per_class,
    summarise_batches,
)
from ensemble_core.data.targets import Task
from ensemble_core.ensembles.boosting.additive import Additive
from ensemble_core.ensembles.boosting.fitting import (
    SMALL_TABLE_ROWS,
    Record,
    is_open,
    wants_held_rows,
)
from ensemble_core.ensembles.boosting.loop import Assembly
from ensemble_core.ensembles.boosting.stopping import on_all_workers
from ensemble_core.ensembles.boosting.training import Training
from ensemble_core.files.sources import open_batches
from ensemble_core.parts.specs import name_of
from ensemble_core.runtime.errors import InputError
from ensemble_core.runtime.progress import progress_steps, show_progress
from ensemble_core.runtime.threads import thread_limit
from ensemble_core.validation.given import GivenRows
from ensemble_core.validation.metrics import Metric, resolve_metric
from ensemble_core.validation.stream_plan import StreamPlan, plan_stream
from ensemble_core.validation.time_order import TimeSpec, time_column


class LargeTraining(Training):
    """The part of `Boosting` that takes files, batches and Dask collections.

    Attributes:
        validation_scores_: The number of "rows" that were held back and had no say in the model,
            and their score.
    """

    validation_scores_: dict[str, float]

    def fit_in_batches(self, given: Batch, validation: GivenRows | None) -> None:
        """Fit out of core or, if there is a cluster, on its workers."""
        parts, seed = self._assemble(self.tasks[0]), self._root_seed()
        client = current_client() or (default_client() if is_dask(given.X) else None)
        self._check_fits_in_batches(parts, given, is_shared=client is not None)
        learn = partial(self._learn_from, parts, seed, validation)
        with thread_limit(self.n_jobs), show_progress(bool(self.verbose)):
            if client is None:
                _out_of_core(given, self.tasks[0], parts.learner.max_bins, learn)
            else:
                _on_workers(client, given, self.tasks[0], parts.learner.max_bins, learn)

    def _check_fits_in_batches(self, parts: Assembly, given: Batch, is_shared: bool) -> None:
        scheme, sampler, fault = parts.scheme, parts.sampler, None
        nests = scheme.member_spec(self.learner) is not self.learner
        if nests or scheme.takes_unlabelled or (is_shared and scheme.needs_all_rows):
            fault = f"The scheme {name_of(scheme)}"
        elif not getattr(parts.learner, "learns_from_sums", False):
            fault = f"The learner {name_of(parts.learner)}"
        elif sampler and (given.groups is not None or (is_shared and not sampler.is_blind(False))):
            fault = f"The sampler {name_of(sampler)}"
        elif is_shared and self._combiner_learns(parts, None):
            fault = "A combiner that learns"
        elif self.warm_start and self.__sklearn_is_fitted__():
            fault = "warm_start"
        if fault:
            where = "on a cluster" if is_shared else "out of core"
            raise InputError(
                f"{fault} needs all rows at once with these settings, so it cannot work {where}. "
                "Choose another, or fit a table in memory."
            )

    def _learn_from(
        self,
        parts: Assembly,
        seed: int,
        validation: GivenRows | None,
        summary: TableSummary,
        run: Any,
    ) -> None:
        """Have `run` call the fit wherever the rows are, and take over what it learned."""
        with self._training(one_row_per_class(summary), validation, time=False) as (classes, given):
            settings = self._settings(parts, classes, can_stop=bool(given or self.callback))
            judges = wants_held_rows(parts, settings, classes.n_classes)
            judges, plan = judges and summary.n_rows >= SMALL_TABLE_ROWS, None
            if given is None and (judges or settings.combiner_learns):
                plan = run(partial(_plan_here, summary, self.time, self.validation_fraction, seed))
            elif not isinstance(self.time, bool) and self.time != "auto":
                time_column(summary.schema, self.time)
            learn = partial(copy.copy(self)._learn_here, parts, summary, seed, given)
            state = run(partial(learn, plan, None))
            # A second run costs as much again. It pays for the latest rows, and a run of given
            # rounds must be the one that memory would give.
            refits = plan and (
                not is_open(parts, settings) or (plan.cut is not None and self.refit)
            )
            if refits and not settings.combiner_learns:
                state |= run(partial(learn, None, (state["model_"], state["record_"])))
            self.__dict__.update(state)
            self._warn_if_constant()

    def _learn_here(
        self,
        parts: Assembly,
        summary: TableSummary,
        seed: int,
        given: Dataset | None,
        plan: StreamPlan | None,
        trial: tuple[Additive, Record] | None,
        pieces: Iterable[LocatedBatch],
        n_rows: int,
        backend: Backend,
    ) -> dict[str, Any]:
        model, class_weight = copy.copy(self), getattr(self, "class_weight", None)
        if (
            given and not backend.is_first_worker
        ):  # The workers' rows are pooled, so these must count once.
            given = given.take(np.empty(0, np.intp))
        with thread_limit(self.n_jobs):
            sides = plan.sides if plan else None
            data, held, scored = bin_batches(summary, class_weight, sides, pieces, n_rows, backend)
            data = model._with_metric(data)
            if backend.is_distributed and self.callback:
                model.callback = partial(_ask_first_worker, self.callback, backend)
            model._boost(parts, data, given, None, seed, held, trial)
            if plan and held:
                model.validation_split_ = plan.describe()
            if plan and scored:
                model.validation_scores_ = _scores(model, scored, data.metric, backend)
        parameters = self.get_params(deep=False)
        return {name: value for name, value in vars(model).items() if name not in parameters}


def _plan_here(
    summary: TableSummary,
    time: TimeSpec,
    fraction: float,
    seed: int,
    pieces: Iterable[LocatedBatch],
    _: int,
    backend: Backend,
) -> StreamPlan:
    return plan_stream(summary, time, fraction, seed, pieces, backend)


def _scores(model: Any, rows: Dataset, metric: Metric | None, backend: Backend) -> dict[str, float]:
    """Return the number of rows, and their score by the metric or else the likelihood."""
    metric = on_all_workers(metric or resolve_metric(None, rows.classes), backend)
    width = (rows.n_classes,) if rows.n_classes else ()
    outputs = model.predict_prepared(rows.table) if rows.n_rows else np.empty((0, *width))
    score = metric.measure(rows.y, outputs, rows.weight)
    return {"rows": sum(backend.all_gather(rows.n_rows)), metric.name: score}


def _ask_first_worker(callback: Callable[..., Any], backend: Backend, notes: Any) -> bool:
    return any(backend.all_gather(backend.is_first_worker and bool(callback(notes))))


def _out_of_core(given: Batch, task: Task, max_bins: int, learn: Any) -> None:
    with open_batches(given, task) as batches, MappedBackend() as backend:
        summary = summarise_batches(lambda: _shown("Reading", batches()), task, max_bins)
        learn(
            summary,
            lambda job: job(locate_batches(_shown("Binning", batches())), summary.n_rows, backend),
        )


def _on_workers(client: Any, given: Batch, task: Task, max_bins: int, learn: Any) -> None:
    from ensemble_core.cluster.partitions import Partitions
    from ensemble_core.cluster.tasks import retry_on_worker_loss

    def attempt(place: Callable[[], Partitions]) -> None:
        with progress_steps("Boosting on the cluster", None):
            partitions = place()
            learn(partitions.summarise(max_bins), partitions.run)

    if is_dask(given.X):
        retry_on_worker_loss(
            lambda: attempt(lambda: Partitions.from_collections(client, given, task))
        )
        return
    with open_batches(given, task) as batches:
        retry_on_worker_loss(
            lambda: attempt(lambda: Partitions.from_batches(client, batches(), task))
        )


def _shown(description: str, batches: Iterator[Batch]) -> Iterator[Batch]:
    with progress_steps(description, None) as advance:
        for batch in batches:
            yield batch
            advance()
