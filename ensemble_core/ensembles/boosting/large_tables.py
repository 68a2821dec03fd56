"""Boosting on a table that is never in one memory: out of core, or spread over a cluster.

The table is read once for its column statistics, and then binned where it will stay. From there
on the usual trainer runs, in this process or on every worker at once.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np

from ensemble_core.cluster.session import current_client, default_client
from ensemble_core.contracts.sampler import GradientSampler
from ensemble_core.data.backends import Backend, MappedBackend
from ensemble_core.data.batch_binning import bin_batches
from ensemble_core.data.batches import Batch, LocatedBatch, locate_batches
from ensemble_core.data.dataset import Dataset, Timeline
from ensemble_core.data.inputs import is_dask
from ensemble_core.data.table_statistics import TableSummary, one_row_per_class, summarise_batches
from ensemble_core.data.targets import Task
from ensemble_core.ensembles.boosting.early_stopping import on_all_workers
from ensemble_core.ensembles.boosting.fitted import FittedBoosting
from ensemble_core.ensembles.boosting.parts import BoostingParts
from ensemble_core.ensembles.boosting.rounds import Callback
from ensemble_core.ensembles.boosting.settings import BoostingSettings
from ensemble_core.ensembles.boosting.training import TINY_TABLE_ROWS, BoostingTrainer
from ensemble_core.ensembles.checkpoints.digest import Digest
from ensemble_core.ensembles.model import TrainingResult
from ensemble_core.files.sources import open_batches
from ensemble_core.registry.lookup import RegistrySnapshot
from ensemble_core.runtime.errors import InputError
from ensemble_core.runtime.progress import progress_steps
from ensemble_core.runtime.threads import thread_limit
from ensemble_core.specs.resolve import name_of
from ensemble_core.validation.held_out_summary import Dependence, HeldOutSummary
from ensemble_core.validation.metrics import Metric, MetricSpec, metric_for
from ensemble_core.validation.plan import ValidationPlan, with_metric
from ensemble_core.validation.stream_plan import StreamPlan, plan_stream
from ensemble_core.validation.time_order import TimeSpec, time_column

# Calls a job with the batches, their number of rows and their backend, wherever the rows are.
Runner = Callable[[Callable[[Iterable[LocatedBatch], int, Backend], Any]], Any]
# Opens the checkpoint for some data and the objects that members share, and gives the seed.
Resumable = Callable[[Any, Sequence[Any]], AbstractContextManager[int]]


@dataclass(frozen=True)
class LargeTableTrainer:
    """Trains on a file, an iterator of batches or a Dask collection. Workers get a copy of it."""

    parts: BoostingParts
    settings: BoostingSettings
    task: Task
    seed: int
    time: TimeSpec
    metric: MetricSpec
    class_weight: Any
    n_jobs: int | None
    resumable: Resumable | None = None
    # Never read: unpickling it on a worker registers the parts that only the user's process has.
    registry: RegistrySnapshot = field(default_factory=RegistrySnapshot)

    def train(
        self, source: Batch, plan_for: Callable[[Dataset], ValidationPlan], is_warm_start: bool
    ) -> TrainingResult:
        """Train out of core or, if there is a cluster, on its workers.

        `plan_for` checks the user's validation rows against a table's columns and classes.
        """
        client = current_client() or (default_client() if is_dask(source.X) else None)
        source = source.with_target_names()
        self._check(source, is_warm_start, on_workers=client is not None)
        learn = partial(self._learn, plan_for)
        reading = self.task, self.parts.scheme.needs_groups, self.parts.learner.max_bins
        if client is None:
            learn = partial(self._learn_resumably, plan_for) if self.resumable else learn
            return _out_of_core(source, *reading, learn)
        return _on_workers(client, source, *reading, learn)

    def _check(self, source: Batch, is_warm_start: bool, on_workers: bool) -> None:
        if on_workers and self.resumable:
            raise InputError(
                "Boosting on a cluster cannot keep a checkpoint. Leave checkpoint out, or fit on "
                "one machine, out of core if need be."
            )
        parts, culprit = self.parts, None
        scheme, sampler = parts.scheme, parts.sampler
        nests = parts.learner_task is None
        if nests or scheme.takes_unlabelled or (on_workers and scheme.needs_all_rows):
            culprit = f"The scheme {name_of(scheme)}"
        elif not getattr(parts.learner, "learns_from_sums", False):
            culprit = f"The learner {name_of(parts.learner)}"
        elif (
            sampler
            and not isinstance(sampler, GradientSampler)
            and (source.groups is not None or (on_workers and not sampler.is_blind(False)))
        ):
            culprit = f"The sampler {name_of(sampler)}"
        elif on_workers and self.settings.combiner_learns(parts, self.task, None):
            culprit = "A combiner that learns"
        elif is_warm_start:
            culprit = "warm_start"
        if culprit:
            where = "on a cluster" if on_workers else "out of core"
            raise InputError(
                f"{culprit} needs all rows at once with these settings, so it cannot work {where}. "
                "Choose another, or fit a table in memory."
            )

    def _learn_resumably(
        self, plan_for: Callable[[Dataset], ValidationPlan], summary: TableSummary, run: Runner
    ) -> TrainingResult:
        """Read the batches once more, to tell whether the checkpoint is of the same rows."""
        assert self.resumable is not None
        outline = plan_for(one_row_per_class(summary))
        rows = run(_digest_of_batches), outline.validation
        with self.resumable(rows, [summary.schema]) as seed:
            return replace(self, seed=seed)._learn(plan_for, summary, run)

    def _learn(
        self, plan_for: Callable[[Dataset], ValidationPlan], summary: TableSummary, run: Runner
    ) -> TrainingResult:
        """Plan the split, train, and train again on all rows where that is needed."""
        settings, outline = self.settings, plan_for(one_row_per_class(summary))
        parts = self.parts.for_data(outline.data)
        if parts.scheme.needs_groups and not summary.target.has_groups:
            raise InputError("This scheme or loss works on groups of rows, so fit needs groups.")
        n_classes, validation = outline.data.n_classes, outline.validation
        validation = validation and parts.prepare(validation)
        settings.check(parts, n_classes, has_validation=validation is not None)
        combiner_learns = settings.combiner_learns(parts, outline.data.task, outline.data.classes)
        chooses = settings.needs_held_rows(parts, n_classes) and summary.n_rows >= TINY_TABLE_ROWS
        plan: StreamPlan | None = None
        if validation is None and (chooses or combiner_learns):
            plan = run(partial(self._plan_split, summary))
        elif not isinstance(self.time, bool) and self.time != "auto":
            time_column(summary.schema, self.time)
        train = partial(replace(self, parts=parts)._train_here, summary)
        result: TrainingResult = run(partial(train, validation, plan, None))
        if plan is None or combiner_learns:
            return result
        # A second run costs as much again. It is worth that for the latest rows, and a run of a
        # given number of rounds must be the same as in memory.
        if settings.acts_as_auto(parts) and not (plan.cut is not None and settings.refit):
            return result
        final: TrainingResult = run(partial(train, None, None, result.model))
        return final._replace(attributes=result.attributes | final.attributes)

    def _plan_split(
        self, summary: TableSummary, batches: Iterable[LocatedBatch], _: int, backend: Backend
    ) -> StreamPlan:
        fraction = self.settings.validation_fraction
        return plan_stream(summary, self.time, fraction, self.seed, batches, backend)

    def _train_here(
        self,
        summary: TableSummary,
        validation: Dataset | None,
        plan: StreamPlan | None,
        trial: FittedBoosting | None,
        batches: Iterable[LocatedBatch],
        n_rows: int,
        backend: Backend,
    ) -> TrainingResult:
        """Bin this process's rows and train on them, in step with any other workers."""
        parts, settings = self.parts, self.settings
        if backend.is_distributed and settings.callback:
            callback = partial(_call_on_first_worker, settings.callback, backend)
            settings = replace(settings, callback=callback)
        # The workers' validation rows are pooled, so only one of them may have the user's.
        if validation and not backend.is_first_worker:
            validation = validation.take(np.empty(0, np.intp))
        with thread_limit(self.n_jobs):
            sides = plan.sides if plan else None
            data, held, scored = bin_batches(
                summary,
                self.class_weight,
                sides,
                batches,
                n_rows,
                backend,
                parts.offsets,
                parts.scheme.needs_groups,
            )
            horizon = plan.horizon if plan else None
            if held and horizon:
                held = replace(held, timeline=Timeline(horizon.times(held.table)))
            held = held and parts.prepare(held)
            data = with_metric(data, self.metric)
            trainer = BoostingTrainer(
                parts, settings, ValidationPlan(data, validation), self.seed, held_back=held
            )
            result = trainer.repeat(trial) if trial else trainer.train()
            if plan and held:
                result.attributes["validation_split_"] = plan.describe()
            if plan and scored:
                scores = _scores(result.model, scored, data.metric, backend)
                result.attributes["validation_scores_"] = scores
            if result.scored and (rows := result.scored()):
                dependence = Dependence(is_in_time=horizon is not None)
                kept = HeldOutSummary.of(rows, data.task, None, dependence, horizon)
                result.attributes.update(held_out_summary_=kept, horizon_=horizon)
        return result._replace(scored=None)


def _digest_of_batches(batches: Iterable[LocatedBatch], *_: Any) -> str:
    digest = Digest()
    for located in batches:
        digest.add(located.batch)
    return digest.text


def _scores(
    model: FittedBoosting, rows: Dataset, metric: Metric | None, backend: Backend
) -> dict[str, float]:
    """Return the number of rows, and their score by the metric, the loss's or the default one."""
    loss = model.boosted.schemes[0].fitted_loss
    outputs = model.predict(rows.table) if rows.n_rows else np.empty(0)
    spec = metric or (loss and loss.reported_metric)
    # Only the loss could say what several predictions of one number mean.
    has_several = rows.task == "regression" and outputs.ndim > rows.y.ndim
    if spec is None and any(backend.all_gather(has_several)):
        return {}
    metric = on_all_workers(metric_for(spec, rows), backend)
    score = metric.score(rows.y, outputs, rows.weight, rows.groups)
    return {"rows": sum(backend.all_gather(rows.n_rows)), metric.name: score}


def _call_on_first_worker(callback: Callback, backend: Backend, notes: Any) -> bool:
    return any(backend.all_gather(backend.is_first_worker and bool(callback(notes))))


def _out_of_core(
    source: Batch,
    task: Task,
    whole_groups: bool,
    max_bins: int,
    learn: Callable[[TableSummary, Runner], TrainingResult],
) -> TrainingResult:
    with open_batches(source, task, whole_groups) as batches, MappedBackend() as backend:
        summary = summarise_batches(lambda: _with_progress("Reading", batches()), task, max_bins)

        def run(job: Callable[..., Any]) -> Any:
            return job(
                locate_batches(_with_progress("Binning", batches())), summary.n_rows, backend
            )

        return learn(summary, run)


def _on_workers(
    client: Any,
    source: Batch,
    task: Task,
    whole_groups: bool,
    max_bins: int,
    learn: Callable[[TableSummary, Runner], TrainingResult],
) -> TrainingResult:
    from ensemble_core.cluster.partitions import Partitions
    from ensemble_core.cluster.tasks import retry_on_worker_loss

    def attempt(place: Callable[[], Partitions]) -> TrainingResult:
        with progress_steps("Boosting on the cluster", None):
            partitions = place()
            return learn(partitions.summarise(max_bins), partitions.run)

    if is_dask(source.X):
        place = partial(Partitions.from_collections, client, source, task, whole_groups)
        return retry_on_worker_loss(partial(attempt, place))
    with open_batches(source, task, whole_groups) as batches:
        return retry_on_worker_loss(
            partial(attempt, lambda: Partitions.from_batches(client, batches(), task))
        )


def _with_progress(description: str, batches: Iterator[Batch]) -> Iterator[Batch]:
    with progress_steps(description, None) as advance:
        for batch in batches:
            yield batch
            advance()
