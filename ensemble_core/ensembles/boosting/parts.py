"""Step 1 of a boosting fit: from specs to parts that can work together."""

import copy
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Literal, Self

import numpy as np

from ensemble_core.contracts.part import LearnerSpec, LossSpec, SamplerSpec, SchemeSpec, slots
from ensemble_core.contracts.sampler import Sampler
from ensemble_core.contracts.scheme import Scheme
from ensemble_core.data.dataset import Dataset
from ensemble_core.data.offsets import ColumnName, OffsetColumns
from ensemble_core.data.table import Table
from ensemble_core.data.targets import Target, Task
from ensemble_core.ensembles.adapter.seeds import seed_parameters
from ensemble_core.ensembles.adapter.weights import takes_weights
from ensemble_core.ensembles.boosting.member_fitting import takes_vectors
from ensemble_core.ensembles.members import is_prepared
from ensemble_core.ensembles.preprocessing import with_preprocessing
from ensemble_core.runtime.errors import InputError
from ensemble_core.specs.resolve import UnsupportedTask, name_of, resolve

Multiclass = Literal["auto", "native", "one_vs_rest"]

# A full step reaches the bottom of a parabola, so more than two leave the loss higher than it was.
MAX_RATE = 2.0


@dataclass(frozen=True)
class BoostingParts:
    """The resolved parts of a boosting ensemble.

    Attributes
    ----------
    learner_spec : object
        The learner as the user gave it.
    given_rate : float or None
        The learning rate, if the user gave one.
    one_vs_rest : bool
        Whether more than two classes are each boosted against the rest.
    offset, exposure : str, int or None
        The columns as the user named them.
    offsets : OffsetColumns or None
        Their positions, once `for_data` has seen the table.
    chooses_rounds : bool
        Whether the user left the number of rounds at "auto".
    n_table_rows : int
        The number of rows that it saw.
    """

    learner: Any
    learner_spec: Any
    scheme: Scheme
    sampler: Sampler | None
    given_rate: float | None
    one_vs_rest: bool
    offset: ColumnName = None
    exposure: ColumnName = None
    offsets: OffsetColumns | None = None
    chooses_rounds: bool = False
    n_table_rows: int = 0

    @property
    def rate(self) -> float:
        """The learning rate. The scheme's may depend on the target that it has accepted."""
        scheme, factor = self.scheme, self.sampler.rate_factor if self.sampler else 1
        if self.given_rate is None and self.chooses_rounds and scheme.takes_rate:
            return (scheme.auto_rate or scheme.default_rate) * factor
        return self.given_rate or scheme.default_rate

    @property
    def is_random(self) -> bool:
        """Whether fitting a member again may give another."""
        resamples = not (is_prepared(self.learner) or takes_weights(self.learner))
        return self.sampler is not None or resamples or bool(seed_parameters(self.learner))

    @property
    def learner_task(self) -> Task | None:
        """The task of the user's learner; None if the scheme wraps it in another ensemble."""
        is_wrapped = self.scheme.member_spec(self.learner_spec) is not self.learner_spec
        return None if is_wrapped else self.scheme.member_task

    def for_table(self, table: Table) -> Self:
        """Return the parts with the preprocessing, if any, that the learner needs for a table."""
        return replace(self, learner=with_preprocessing(self.learner, self.learner_spec, table))

    def for_data(self, data: Dataset) -> Self:
        """Return the parts adapted to some columns and a kind of target, or refuse those."""
        offsets = OffsetColumns.find(data.table.schema, self.offset, self.exposure)
        scheme, n_columns = copy.deepcopy(self.scheme), len(data.target_names or [None])
        has_exposure = self.exposure is not None
        target = Target(data.task, data.n_classes, n_columns, bool(offsets), has_exposure)
        is_free = self.chooses_rounds and self.given_rate is None and not self.one_vs_rest
        may_share = is_free and takes_vectors(self.learner)
        scheme.accept(
            target._replace(chooses_rounds=self.chooses_rounds, may_share_members=may_share)
        )
        seen = data.table if offsets is None else data.table.select(offsets.features)
        return replace(
            self.for_table(seen), scheme=scheme, offsets=offsets, n_table_rows=data.n_rows
        )

    def prepare(self, data: Dataset) -> Dataset:
        """Return rows in memory with their offsets, and in the order that the scheme needs."""
        data = replace(
            data, offset=None if self.offsets is None else self.offsets.values(data.table)
        )
        if not self.scheme.needs_groups:
            return data
        if data.groups is None:
            raise InputError("This scheme or loss works on groups of rows, so fit needs groups.")
        return data.sorted_by_group()

    def with_choice(self, choice: Mapping[str, Any]) -> Self:
        """Return the parts with some of the scheme's parameters set."""
        return replace(self, scheme=copy.deepcopy(self.scheme).set_params(**choice))


def resolve_parts(
    task: Task,
    learner: LearnerSpec,
    scheme: SchemeSpec,
    sampler: SamplerSpec = None,
    *,
    loss: LossSpec = None,
    rate: float | None = None,
    chooses_rounds: bool = False,
    multiclass: Multiclass = "auto",
    offset: ColumnName = None,
    exposure: ColumnName = None,
) -> BoostingParts:
    """Resolve the parts, and refuse those that cannot work together."""
    # Each label has two classes. To a sampler, a target without classes is just numbers.
    of_sampler: Task = task if task == "classification" else "regression"
    task = "classification" if task == "multilabel" else task
    scheme = resolve("scheme", scheme, task) if loss is None else _with_loss(scheme, loss, task)
    try:
        sampler = None if sampler is None else resolve("sampler", sampler, of_sampler)
    except UnsupportedTask:
        if task == of_sampler:
            raise
        raise InputError(
            "This sampler draws by each row's class, and with several labels, in ranking and in "
            "survival a row has none. Choose one such as 'subsample'."
        ) from None
    if rate not in (None, 1) and not scheme.takes_rate:
        raise InputError(
            f"The scheme {name_of(scheme)} sets its own steps, so it takes no learning_rate. "
            "Leave that out, or use a scheme such as 'adaboost' or 'newton'."
        )
    if rate is not None and rate > MAX_RATE:
        raise InputError(
            f"learning_rate is {rate:g}, but above {MAX_RATE:g} each round overshoots by more than "
            "it corrects. Values from 0.01 to 1 are usual."
        )
    try:
        resolved = resolve("learner", scheme.member_spec(learner), scheme.member_task)
    except UnsupportedTask as error:
        if scheme.member_task == task:
            raise
        raise InputError(
            f"{error} The scheme {name_of(scheme)} fits regressors, even to classify; to "
            "boost a classifier, choose a scheme whose members vote, such as 'adaboost'."
        ) from None
    one_vs_rest = multiclass == "one_vs_rest" or not scheme.multiclass
    return BoostingParts(
        resolved,
        learner,
        scheme,
        sampler,
        rate,
        one_vs_rest,
        offset,
        exposure,
        chooses_rounds=chooses_rounds,
    )


def _with_loss(spec: SchemeSpec, loss: LossSpec, task: Task) -> Scheme:
    scheme = resolve("scheme", spec, task)
    factory: Any = type(scheme)
    name = next((name for name, slot in slots(factory).items() if slot.kind == "loss"), None)
    if name is None:
        raise InputError(
            f"The scheme {name_of(scheme)} has a loss of its own, so it takes no other. Leave loss "
            "out, or use the scheme 'newton' or 'gradient'."
        )
    if getattr(scheme, name) is not None:
        raise InputError("A loss is given both to the scheme and as loss=. Keep one of them.")
    with_loss: Scheme = resolve("scheme", copy.copy(scheme).set_params(**{name: loss}), task)
    return with_loss


def mark_unlabelled(data: Dataset, scheme: Scheme) -> Dataset:
    """For a scheme that takes them, turn the class -1 into rows without a class."""
    assert data.classes is not None
    is_class = np.array([label not in (-1, "-1") for label in data.classes.tolist()])
    if is_class.sum() < 2:
        raise InputError(
            f"To the scheme {name_of(scheme)}, -1 means that a row has no label, which leaves "
            "fewer than two classes. Give the classes other labels, such as 0 and 1."
        )
    positions = np.where(is_class, is_class.cumsum() - 1, -1).astype(np.int32)
    return replace(data, y=positions[data.y], classes=data.classes[is_class])
