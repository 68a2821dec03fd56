"""What the recipes share as estimators."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from typing import Annotated, Any, Literal, Self

import numpy as np
from pydantic import Field
from sklearn.utils import estimator_html_repr

from ensemble_core.cluster.session import current_client, default_client, on_cluster
from ensemble_core.data.batches import is_stream, split_named_columns
from ensemble_core.data.dask_input import compute_all
from ensemble_core.data.dataset import Dataset
from ensemble_core.data.inputs import is_dask
from ensemble_core.ensembles.summary import Summary, summarise
from ensemble_core.parts.faults import reporting_all_faults
from ensemble_core.parts.learner import Learner
from ensemble_core.parts.part import Seed, unfitted
from ensemble_core.parts.registry import Courier
from ensemble_core.runtime.errors import InputError
from ensemble_core.runtime.progress import cancel_on_exit, show_progress
from ensemble_core.runtime.threads import thread_limit
from ensemble_core.storage import model_file
from ensemble_core.validation.given import GivenRows
from ensemble_core.validation.metrics import MetricSpec, resolve_metric
from ensemble_core.validation.time_order import TimeSpec, with_timeline

Jobs = Annotated[int, Field(ge=1)] | Annotated[int, Field(le=-1)] | None
ClassWeight = dict[Any, float] | Literal["balanced"] | None


class Ensemble(Learner):
    """Base of the recipes. An ensemble is a learner, so recipes nest."""

    n_jobs: Jobs
    random_state: Seed
    verbose: int | bool
    time: TimeSpec
    metric: MetricSpec = None

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None, groups: Any = None) -> Self:
        """Fit to a table X and its target y. Rows that share a group are never split up."""
        self.check_parameters()
        return self._fit_in_memory(X, y, sample_weight, groups, None)

    def _fit_in_memory(
        self, X: Any, y: Any, weight: Any, groups: Any, given: GivenRows | None
    ) -> Self:
        if is_stream(X):
            raise InputError(
                f"Only boosting fits a file or batches; {type(self).__name__} needs a table in "
                "memory. Read it first, as with pandas.read_parquet."
            )
        if not is_dask(X):
            return self._fit_checked(Dataset.check(X, y, self.tasks[0], weight, groups), given)
        X, *others = compute_all(X, y, weight, groups)  # Every member needs all rows.
        X, (y, weight, groups) = split_named_columns(X, others)
        client = current_client() or default_client()
        with on_cluster(client) if client else nullcontext():
            return self._fit_in_memory(X, y, weight, groups, given)

    def fit_prepared(self, data: Dataset) -> Self:
        return self._fit_checked(data, None)

    def _fit_checked(self, data: Dataset, given: GivenRows | None) -> Self:
        with self._training(data, given) as (data, validation):
            self._learn(data, validation)
            return self.mark_fitted(data.table.schema, data.classes)

    def _learn(self, data: Dataset, validation: Dataset | None) -> None:
        """Fit the model, with the validation rows that the user gave, if any."""
        raise NotImplementedError

    def save(self, path: model_file.FilePath) -> None:
        """Write the fitted model to one file, for `ensemble_core.load`."""
        model_file.save(self, path)

    def summary(self) -> Summary:
        """Return how the fitted model is put together, to print or to show in a notebook."""
        self._require_fitted()
        return summarise(self)

    def _repr_mimebundle_(self, **_: Any) -> dict[str, str]:
        """What a notebook shows: the summary or, before fitting, scikit-learn's diagram."""
        if not self.__sklearn_is_fitted__():
            return {"text/plain": repr(self), "text/html": estimator_html_repr(self)}
        return {"text/plain": repr(summary := self.summary()), "text/html": summary._repr_html_()}

    def check_parameters(self) -> None:
        """Refuse bad parameters and impossible assemblies at any depth, listing them all."""
        with reporting_all_faults(self, self.tasks[0]):
            super().check_parameters()
            self.check_parts(self.tasks[0])

    def __sklearn_clone__(self) -> Self:
        try:
            copy: Self = super().__sklearn_clone__()
        except RuntimeError:  # From a member; see `unfitted`.
            copy = type(self)(**unfitted(self.get_params(deep=False)))
        return copy

    def __getstate__(self) -> dict[str, Any]:
        state = dict(super().__getstate__())
        # An unfitted model may be on its way to a worker, which must know the names in it.
        if (courier := Courier()) and not self.__sklearn_is_fitted__():
            state["_courier"] = courier
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__({key: value for key, value in state.items() if key != "_courier"})

    @contextmanager
    def _training(
        self, data: Dataset, given: GivenRows | None, time: TimeSpec | None = None
    ) -> Iterator[tuple[Dataset, Dataset | None]]:
        """Yield the rows to learn from and to validate on; keep the earlier model if that fails."""
        if data.classes is not None and len(data.classes) < 2:
            raise InputError(f"y has one class, {data.classes[0]}; a classifier needs two or more.")
        data = with_timeline(data.with_lifted_weight(), self.time if time is None else time)
        weighted = self._class_weighted(data := self._with_metric(data))
        validation = given and replace(given.checked(data, type(self).__name__), metric=data.metric)
        if validation and weighted is not data:  # Balanced or not, a class weighs as in training.
            after, plain = (np.bincount(d.y, d.weight, d.n_classes) for d in (weighted, data))
            validation = validation.scaled((after / np.where(plain, plain, 1))[validation.y])
        before = dict(vars(self))
        for name in self.get_state():
            self.__dict__.pop(name, None)
        try:
            with thread_limit(self.n_jobs), show_progress(bool(self.verbose)), cancel_on_exit():
                yield weighted.without_empty_rows(), validation and validation.without_empty_rows()
        except BaseException:
            self.__dict__.clear()
            self.__dict__.update(before)
            raise

    def _class_weighted(self, data: Dataset) -> Dataset:
        return data.with_class_weight(getattr(self, "class_weight", None))

    def _with_metric(self, data: Dataset) -> Dataset:
        """Return the rows with this model's metric, or else the enclosing ensemble's."""
        if self.metric is None:
            return data
        return replace(data, metric=resolve_metric(self.metric, data.classes))

    def _root_seed(self) -> int:
        """Return the seed from which this fit derives all others."""
        if isinstance(self.random_state, np.random.RandomState):
            return int(self.random_state.randint(2**31 - 1))
        return int(np.random.default_rng(self.random_state).integers(2**31 - 1))
