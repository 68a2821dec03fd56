"""Committees: different learners on the same rows, joined by a combiner."""

import copy
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, Literal, Self

import numpy as np

from ensemble_core.data.dataset import Dataset
from ensemble_core.data.targets import Task
from ensemble_core.ensembles.base import ClassWeight, Jobs
from ensemble_core.ensembles.blend import Blend, choose_combiner, must_learn
from ensemble_core.ensembles.combining import Combining
from ensemble_core.ensembles.committee.seating import columns_for
from ensemble_core.ensembles.committee.shared_loss import as_metric, with_loss
from ensemble_core.ensembles.committee.sizing import (
    Limits,
    check_cv,
    choose_splits,
    is_explicit,
    needs_refit,
    within_limits,
)
from ensemble_core.ensembles.held_out.comparison import cross_fit
from ensemble_core.ensembles.held_out.folds import Seat, Trained, join_folds, train_seats
from ensemble_core.ensembles.held_out.predictions import Predictions
from ensemble_core.ensembles.held_out.sheet import check_new_name
from ensemble_core.ensembles.members import richest_output, roster_of
from ensemble_core.ensembles.panel import ask_members
from ensemble_core.ensembles.preprocessing import suited
from ensemble_core.ensembles.recombining import Rejecting, ask_all, labelled
from ensemble_core.ensembles.shrinkage import Shrinkage, best_constant, fit_shrinkage
from ensemble_core.parts.combiner import STAND_IN_CLASSES, Combiner
from ensemble_core.parts.learner import Regressor
from ensemble_core.parts.part import (
    CombinerSpec,
    LossSpec,
    MembersSpec,
    Positive,
    Seed,
    named_specs,
)
from ensemble_core.parts.specs import name_of, resolve
from ensemble_core.runtime.arrays import Array
from ensemble_core.runtime.deadline import time_limit
from ensemble_core.runtime.errors import InputError, suggestion
from ensemble_core.runtime.threads import thread_limit
from ensemble_core.validation.given import GIVEN_ROWS, given_rows
from ensemble_core.validation.metrics import MetricSpec
from ensemble_core.validation.plan import SMALL_TABLE_ROWS, ValidationPlan
from ensemble_core.validation.splits import Split
from ensemble_core.validation.time_order import TimeSpec, with_timeline

Columns = dict[str, list[str] | list[int]] | None


class Committee(Combining):
    """Fits each member to the same rows, and a combiner to their out-of-fold outputs.

    Args:
        members: A `{name: part}` mapping, a list of parts, or a list of pairs. A member in a
            `FrozenEstimator` is used as it is.
        combiner: By default `average`, `soft`, or `plurality` if a member has no probabilities.
        cv: A number of folds, a scikit-learn splitter or a list of splits. By default, five
            folds if the combiner learns and none otherwise. "auto" is ten folds on a small
            table and else five, of which a large table uses only as many as hold out 10,000 rows.
        shuffle: Whether a number of folds deals the rows at random. By default it does unless
            `cv` is given, which then means what it does in scikit-learn.
        time: The column that orders the rows in time, True if they are in order as given, or
            False. "auto" takes a date column that the rows are sorted by, unless `cv` or `shuffle`
            says how to split them.
        metric: What the members stop on, the combiner optimises and comparisons show.
        loss: What every member fits. Only boosting can, by itself or inside another learner.
        refit: Fit each member again on all rows. If False, average its fold models instead;
            a member without probabilities is refitted all the same. "auto" averages if the
            folds leave out no more than about a tenth of the rows.
        columns: For some members' names, the names or positions of the columns that they see.
        limits: For some members' names, the tables on which they take part: a `min_` or `max_`
            of `rows`, `cells`, `classes` (0 in regression) or `levels` (of the largest column).
        time_budget: The seconds to spend on the members. They are then trained in order, those
            that can stop early do so, and those that time does not reach are left out.
        n_jobs: The threads that members and folds share; by default, every usable core.
        random_state: Seeds the folds, and each member that has no seed of its own.
        verbose: Show progress.
    """

    example = {"members": ["linear", "tree"]}
    _how_to_get_outputs = (
        "Fit with cv=5 to keep out-of-fold outputs, or pass rows X and y that no member was "
        "trained on."
    )

    def __init__(
        self,
        members: MembersSpec,
        combiner: CombinerSpec = None,
        cv: Any = None,
        *,
        shuffle: bool | None = None,
        time: TimeSpec = "auto",
        metric: MetricSpec = None,
        loss: LossSpec = None,
        refit: bool | Literal["auto"] = True,
        columns: Columns = None,
        limits: Limits = None,
        time_budget: Positive | None = None,
        n_jobs: Jobs = None,
        random_state: Seed = None,
        verbose: int | bool = False,
    ) -> None:
        self.members = members
        self.combiner = combiner
        self.cv = cv
        self.shuffle = shuffle
        self.time = time
        self.metric = metric
        self.loss = loss
        self.refit = refit
        self.columns = columns
        self.limits = limits
        self.time_budget = time_budget
        self.n_jobs = n_jobs
        self.random_state = random_state
        self.verbose = verbose

    def fit(
        self,
        X: Any,
        y: Any = None,
        sample_weight: Any = None,
        groups: Any = None,
        *,
        X_val: Any = None,
        y_val: Any = None,
        sample_weight_val: Any = None,
        groups_val: Any = None,
    ) -> Self:
        """Fit to a table X and its target y. `X_val` and `y_val` take the place of the folds."""
        self.check_parameters()
        given = given_rows(X_val, y_val, sample_weight_val, groups_val, groups)
        if given and is_explicit(self.cv, None):
            raise InputError("X_val takes the place of the folds, so leave cv out, or X_val.")
        return self._fit_in_memory(X, y, sample_weight, groups, given)

    def check_parameters(self) -> None:
        if isinstance(self.cv, Iterator):  # It could be neither copied nor used again.
            raise InputError("cv is a generator, which can be read only once. Pass list(cv).")
        super().check_parameters()

    def check_parts(self, task: Task) -> None:
        classes = None if task == "regression" else STAND_IN_CLASSES
        combiner = choose_combiner(self.combiner, roster_of(self._learners(task), classes))
        if self.shuffle and self.time not in ("auto", False):
            raise InputError("shuffle=True contradicts time. Leave one of them out.")
        is_steered = self.metric is not None or (self.loss is not None and classes is None)
        if is_steered and combiner.learns and not combiner.follows_metric:
            raise InputError(
                f"The combiner {name_of(combiner)} cannot optimise the committee's metric or loss. "
                "Use one that can, such as 'greedy', or give them to the members."
            )

    def _learners(self, task: Task) -> dict[str, Any]:
        learners = {}
        for name, spec in named_specs(self.members).items():
            try:
                learners[name] = resolve("learner", spec, task)
                if self.loss is not None:
                    learners[name] = with_loss(learners[name], self.loss, task)
            except InputError as error:
                raise InputError(f"Member {name!r}: {error}") from None
        if not learners:
            raise InputError("A committee needs members: a {name: part} mapping or a list.")
        for key, by_name in {"columns": self.columns, "limits": self.limits}.items():
            for name in (by_name or {}).keys() - learners.keys():
                hint = suggestion(name, learners)
                raise InputError(f"{key} names {name!r}, not a member. {hint}")
        check_cv(self.cv)
        return learners

    def _typical_members(self) -> Iterable[Any]:
        return vars(self).get("estimators_") or self._learners(self.tasks[0]).values()

    def _learn(self, data: Dataset, validation: Dataset | None) -> None:
        learners = within_limits(self._learners(data.task), self.limits, data)
        seed = self._root_seed()
        roster = roster_of(learners, data.classes, seed)
        combiner = choose_combiner(self.combiner, roster)
        seats = [
            self._plan(name, learner, data, (seed, position))
            for position, (name, learner) in enumerate(learners.items())
        ]
        is_overridden = self.time == "auto" and is_explicit(self.cv, self.shuffle)
        plan = ValidationPlan(with_timeline(data, False) if is_overridden else data)
        splits: Sequence[Split] = ()
        wants_folds = self.cv is not None or must_learn(combiner, roster) or not self.refit
        if wants_folds and validation is None:
            splits = choose_splits(self.cv, self.shuffle, plan, np.random.default_rng(seed))
        if is_overridden and not (splits and ValidationPlan(data).runs_forward(splits)):
            data = plan.data
        members, trained = self._train(seats, data, splits)
        if len(members) < len(learners):  # Time ran out.
            roster = roster_of({name: learners[name] for name in members}, data.classes, seed)
            combiner = choose_combiner(self.combiner, roster)
        self.forget_rows()
        if validation is not None:
            self._held_out = ask_all(members, validation, GIVEN_ROWS)
        elif splits:
            pieces = {name: own.answers for name, own in trained.items()}
            self._held_out = Predictions.out_of_fold(pieces, plan, splits)
        if self._held_out is not None:
            self._held_out.metric = data.metric or as_metric(learners.values(), data)
            self.validation_split_ = self._held_out.split
        self._seat_new(members, Blend.fit(combiner, roster, self._held_out), data.table.schema)
        if self._held_out is not None:
            self.shrinkage_ = _shrinkage(self._held_out, combiner, data)

    def with_member(
        self, name: str, learner: Any, X: Any, y: Any, sample_weight: Any = None, groups: Any = None
    ) -> Self:
        """Return a committee with one more member, which alone is trained, on the same rows."""
        task, held_out = self._roster().task, self._kept_outputs(labels_only=False)
        check_new_name(name, self.member_names_)
        classes = self._panel.blend.classes
        data = labelled(self.conform(X), y, classes, sample_weight, groups, needs_y=True)
        data = self._with_metric(self._class_weighted(data)).without_empty_rows()
        is_shuffled = self.time == "auto" and is_explicit(self.cv, self.shuffle)
        data = with_timeline(data, False if is_shuffled else self.time)
        validation = held_out.validation_rows() if held_out is not None else None
        if held_out is not None and validation is None:
            held_out.check_extension(name, data)
        elif held_out is None and (must_learn(self.combiner_, self._roster()) or not self.refit):
            raise InputError("The folds were not saved with this model; fit it again.")
        larger = copy.copy(self)
        specs = named_specs(self.members)
        larger.members = {kept: specs[kept] for kept in self.member_names_} | {name: learner}
        larger.columns = {k: v for k, v in (self.columns or {}).items() if k in larger.members}
        larger.limits = {k: v for k, v in (self.limits or {}).items() if k in self.member_names_}
        learners = larger._learners(task)
        roster = roster_of(learners, data.classes)
        combiner = choose_combiner(self.combiner, roster)
        seat = larger._plan(name, learners[name], data, (self._root_seed(), len(specs)))
        splits = held_out.splits if held_out else ()
        with thread_limit(self.n_jobs):
            added, trained = self._train([seat], data, splits)
        if held_out is not None and validation is not None:
            answers = ask_members(added, validation.table, classes)[name]
            larger._held_out = held_out.with_answers(name, answers)
        elif held_out is not None:
            answers = join_folds(trained[name].answers, splits, held_out.n_classes)
            larger._held_out = held_out.with_answers(name, answers)
        blend = Blend.fit(combiner, roster, larger._held_out)
        larger._seat_new({**self._members(), **added}, blend, self.schema_)
        return larger

    def _plan(self, name: str, learner: Any, data: Dataset, seed: tuple[int, int]) -> Seat:
        columns = columns_for(name, learner, (self.columns or {}).get(name), data)
        spec = named_specs(self.members)[name]
        return Seat(name, suited(learner, spec, data.select(columns).table), columns, seed)

    def _train(
        self, seats: Sequence[Seat], data: Dataset, splits: Sequence[Split]
    ) -> tuple[dict[str, tuple[Any, Array | None]], dict[str, Trained]]:
        refit = not splits or needs_refit(self.refit, data.n_rows, splits)
        refitted = {
            seat.name
            for seat in seats
            if refit or richest_output(seat.learner, data.task) not in ("proba", "value")
        }
        with time_limit(self.time_budget):
            trained, members = train_seats(seats, data, splits, refitted), {}
        for seat in (seat for seat in seats if seat.name in trained):
            model = trained[seat.name].whole
            if model is None:
                model = self._average(seat, trained[seat.name].by_fold, data.select(seat.columns))
            members[seat.name] = model, seat.columns
        return members, trained

    def _average(self, seat: Seat, models: list[Any], data: Dataset) -> "Committee":
        """Return one member's fold models as a committee of their own."""
        by_name = {f"fold_{fold}": model for fold, model in enumerate(models)}
        recipe = CommitteeRegressor if data.classes is None else CommitteeClassifier
        average = recipe(
            dict.fromkeys(by_name, named_specs(self.members).get(seat.name, seat.learner))
        )
        roster = roster_of(by_name, data.classes)
        blend = Blend.fit(choose_combiner(None, roster), roster, None)
        average._seat_new(
            {k: (model, None) for k, model in by_name.items()}, blend, data.table.schema
        )
        return average.mark_fitted(data.table.schema, data.classes)


def _shrinkage(held_out: Predictions, combiner: Combiner, data: Dataset) -> Shrinkage | None:
    """On a small table a combiner can learn noise, which shows on rows that it did not see."""
    is_squared_error = data.classes is None and held_out.metric is None
    if not (combiner.learns and is_squared_error and 1 < len(held_out) < SMALL_TABLE_ROWS):
        return None
    outputs, _, rows = cross_fit(held_out, combiner)
    constant = best_constant(data.y, data.weight, 0)
    return fit_shrinkage(outputs[rows], held_out.targets[rows], held_out.weight[rows], constant)


class CommitteeClassifier(Rejecting, Committee):
    __doc__ = f"""{Committee.__doc__}    class_weight: A weight for each label, or "balanced".
    """

    def __init__(
        self,
        members: MembersSpec,
        combiner: CombinerSpec = None,
        cv: Any = None,
        *,
        shuffle: bool | None = None,
        time: TimeSpec = "auto",
        metric: MetricSpec = None,
        loss: LossSpec = None,
        refit: bool | Literal["auto"] = True,
        columns: Columns = None,
        limits: Limits = None,
        time_budget: Positive | None = None,
        class_weight: ClassWeight = None,
        n_jobs: Jobs = None,
        random_state: Seed = None,
        verbose: int | bool = False,
    ) -> None:
        super().__init__(
            members,
            combiner,
            cv,
            shuffle=shuffle,
            time=time,
            metric=metric,
            loss=loss,
            refit=refit,
            columns=columns,
            limits=limits,
            time_budget=time_budget,
            n_jobs=n_jobs,
            random_state=random_state,
            verbose=verbose,
        )
        self.class_weight = class_weight


class CommitteeRegressor(Regressor, Committee):
    __doc__ = Committee.__doc__
