"""Bagging: one learner, fitted many times on samples of the rows and columns."""

import warnings
from collections.abc import Iterable
from dataclasses import replace
from typing import Annotated, Any

import numpy as np
from pydantic import Field

from ensemble_core.data.dataset import Dataset, DatasetReference
from ensemble_core.data.targets import Task
from ensemble_core.ensembles.bagging.bags import Bags
from ensemble_core.ensembles.bagging.noise_check import LEAST_MEMBERS, fit_checked
from ensemble_core.ensembles.base import ClassWeight, Jobs
from ensemble_core.ensembles.blend import (
    Blend,
    choose_combiner,
    kind_needed,
    must_learn,
)
from ensemble_core.ensembles.combining import Combining
from ensemble_core.ensembles.held_out.comparison import Verdicts, cross_fit
from ensemble_core.ensembles.held_out.predictions import Predictions
from ensemble_core.ensembles.held_out.sheet import can_mask
from ensemble_core.ensembles.members import is_frozen, roster_of
from ensemble_core.ensembles.preprocessing import suited
from ensemble_core.ensembles.recombining import Rejecting, ask_all
from ensemble_core.parts.combiner import STAND_IN_CLASSES, Combiner, Roster
from ensemble_core.parts.learner import Regressor
from ensemble_core.parts.part import CombinerSpec, LearnerSpec, SamplerSpec, Seed, Share
from ensemble_core.parts.sampler import Sampler
from ensemble_core.parts.specs import name_of, resolve
from ensemble_core.parts.tables import parameters_of
from ensemble_core.runtime.arrays import Array
from ensemble_core.runtime.errors import InputError
from ensemble_core.validation.metrics import resolve_metric
from ensemble_core.validation.plan import ValidationPlan
from ensemble_core.validation.time_order import TimeSpec

MAX_MEMBERS = 100_000

Size = Annotated[int, Field(ge=1, le=MAX_MEMBERS)]


class Bagging(Combining):
    """Fits one learner to many samples, and joins the members by a combiner.

    Args:
        learner: Any learner, an ensemble too.
        sampler: Draws each member's rows and columns.
        combiner: By default `average`, `soft`, or `plurality` if the learner has no
            probabilities. One that learns gets out-of-bag outputs if it can use them.
        n_estimators: The number of members.
        oob_score: Compute `oob_score_`: accuracy or R² of out-of-bag predictions or, for rows in
            time order, of a trial fit's predictions for the last rows.
        time: The column that orders the rows in time, True if they are in order as given, or
            False. "auto" takes a date column that the rows are sorted by.
        validation_fraction: The share of rows held back for a combiner that learns and cannot
            use out-of-bag outputs, or to be scored in time order.
        n_jobs: The threads that members share; by default, every usable core.
        random_state: Seeds the samples and the members.
        verbose: Show progress.
    """

    _remembered: DatasetReference | None = None
    _oob: Array | None = None

    def __init__(
        self,
        learner: LearnerSpec = "tree",
        sampler: SamplerSpec = "bootstrap",
        combiner: CombinerSpec = None,
        n_estimators: Size = 100,
        *,
        oob_score: bool = False,
        time: TimeSpec = "auto",
        validation_fraction: Share = 0.2,
        n_jobs: Jobs = None,
        random_state: Seed = None,
        verbose: int | bool = False,
    ) -> None:
        self.learner = learner
        self.sampler = sampler
        self.combiner = combiner
        self.n_estimators = n_estimators
        self.oob_score = oob_score
        self.time = time
        self.validation_fraction = validation_fraction
        self.n_jobs = n_jobs
        self.random_state = random_state
        self.verbose = verbose

    def check_parts(self, task: Task) -> None:
        self._parts(task, None if task == "regression" else STAND_IN_CLASSES)

    def _parts(self, task: Task, classes: Array | None) -> tuple[Any, Sampler, Combiner, Roster]:
        learner = resolve("learner", self.learner, task)
        if is_frozen(learner):
            raise InputError("Bagging fits its learner again and again, so it cannot be frozen.")
        usual = parameters_of(Bagging)[0]["sampler"].default
        sampler = resolve("sampler", self.sampler or usual, task)
        roster = roster_of({str(number): learner for number in range(self.n_estimators)}, classes)
        combiner = choose_combiner(self.combiner, roster)
        if self.oob_score and not (can_mask(combiner) or combiner.learns):
            raise InputError(
                f"The combiner {name_of(combiner)} needs every member's output on every row, so "
                "it has no out-of-bag score. Set oob_score=False."
            )
        return learner, sampler, combiner, roster

    def _typical_members(self) -> Iterable[Any]:
        fitted = vars(self).get("estimators_")
        return fitted[:1] if fitted else [resolve("learner", self.learner, self.tasks[0])]

    def _learn(self, data: Dataset, validation: Dataset | None) -> None:
        learner, sampler, combiner, roster = self._parts(data.task, data.classes)
        learner = suited(learner, self.learner, data.table)
        plan = ValidationPlan(data)
        bags = Bags(sampler, plan, self._root_seed())
        roster = replace(roster, seed=bags.seed)
        learns, held_back = must_learn(combiner, roster), None
        if learns or (self.oob_score and plan.times is None):
            misses_rows = any(bags.missed(name).any() for name in roster.names)
            if learns and not (misses_rows and can_mask(combiner)):
                bags, held_back = self._hold_back(bags)
            elif not misses_rows:
                raise InputError(
                    f"The sampler {name_of(sampler)} leaves no row out, so there is no "
                    "out-of-bag score. Draw fewer rows, or set oob_score=False."
                )
        is_checked = self.combiner is None and self.n_estimators >= LEAST_MEMBERS
        if is_checked and sampler.is_blind(False):  # Other samplers shift the classes on purpose.
            members, self.shrinkage_ = fit_checked(learner, bags, roster.names)
        else:
            members, _ = bags.fit(learner, roster.names)
        labels_only = kind_needed(combiner, data.classes) == "label"
        self.forget_rows()
        held_out: Predictions | None
        if held_back is not None:
            held_out = self._held_out = ask_all(members, held_back, plan.describe())
        else:
            self._remembered, self._drawn_by = DatasetReference(data), (sampler, bags.seed)
            held_out = bags.outputs(members, labels_only) if learns else None
        self._seat_new(members, Blend.fit(combiner, roster, held_out), data.table.schema)
        if self.oob_score and held_back is None and plan.times is not None:
            held_out = self._later_outputs(bags, roster.names)
        if held_out is not None or self.oob_score:
            self.validation_split_ = bags.split if held_out is None else held_out.split
        if self.oob_score and held_out is None:
            verdicts = bags.verdicts(members, self._panel.blend)
            rows = np.arange(data.n_rows) if data.kept is None else data.kept
            self._score_out_of_bag(verdicts, rows, data.y, data)
            if n_missed := np.count_nonzero(~verdicts.answered):
                warnings.warn(
                    f"{n_missed:,} rows were in every sample, and are left out of oob_score_. "
                    "More members would cover them.",
                    stacklevel=2,
                )
        elif self.oob_score and held_out is not None:
            verdicts = cross_fit(held_out, self.combiner_)
            self._score_out_of_bag(verdicts, held_out.rows, held_out.targets, data)

    def _recombine(self, X: Any, y: Any, weight: Any, groups: Any) -> None:
        super()._recombine(X, y, weight, groups)
        self._oob = None  # These belong to the old combiner.
        self.__dict__.pop("oob_score_", None)

    def forget_rows(self) -> None:
        super().forget_rows()
        self._remembered = self._oob = None

    def _hold_back(self, bags: Bags) -> tuple[Bags, Dataset]:
        rng = np.random.default_rng(bags.seed)
        train, held = bags.plan.hold_back(self.validation_fraction, rng)
        if not len(held):
            raise InputError("The combiner needs held-back rows, and 1 sample or group is too few.")
        return replace(bags, plan=ValidationPlan(bags.data.take(train))), bags.data.take(held)

    def _later_outputs(self, bags: Bags, names: list[str]) -> Predictions:
        """Fit the members again without the last rows, and return their outputs on those.

        Out of bag, a row is predicted by members that have seen what came after it.
        """
        data, (earlier, later) = bags.data, self._hold_back(bags)
        learner = suited(resolve("learner", self.learner, data.task), self.learner, data.table)
        return ask_all(earlier.fit(learner, names)[0], later, bags.plan.describe())

    def _bags(self) -> Bags | None:
        if self._remembered is None:
            return None
        sampler, seed = self._drawn_by
        return Bags(sampler, ValidationPlan(self._remembered.get()), seed)

    def _kept_outputs(self, labels_only: bool) -> Predictions | None:
        if (bags := self._bags()) is None:
            return super()._kept_outputs(labels_only)
        outputs = bags.outputs(self._members(), labels_only)
        return outputs if outputs.present().any() else None

    def _outputs_to_score(self) -> Predictions:
        if (bags := self._bags()) is None or bags.plan.times is None:
            return super()._outputs_to_score()
        return self._later_outputs(bags, self.member_names_)

    def _score_out_of_bag(self, verdicts: Verdicts, rows: Array, y: Array, data: Dataset) -> None:
        """Set `oob_score_`, from verdicts on some rows of the user's input."""
        combined, rejected, answered = verdicts
        combined = self._shrunk(combined)
        if not answered.any():
            raise InputError(
                "Too few rows or groups were left out to score the combiner on some that it did "
                "not learn from. Raise validation_fraction, or set oob_score=False."
            )
        n_given = data.n_rows if data.kept is None else data.kept.max() + 1
        weight = np.ones(n_given)
        if data.weight is not None:
            weight[slice(None) if data.kept is None else data.kept] = data.weight
        self._oob = np.full((n_given, *combined.shape[1:]), np.nan)
        self._oob[rows[answered]] = combined[answered]
        y, combined, weight = y[answered], combined[answered], weight[rows[answered]]
        if data.classes is None:
            self.oob_score_ = resolve_metric("r2", None).measure(y, combined, weight)
        else:
            is_right = (combined.argmax(axis=1) == y) & ~rejected[answered]
            self.oob_score_ = float(np.average(is_right, weights=weight))

    @property
    def oob_prediction_(self) -> Array:
        """Each training row's out-of-bag prediction or probabilities; NaN if it has none."""
        if self._oob is None:
            raise AttributeError("oob_prediction_ exists after a fit with oob_score=True.")
        return self._oob


class BaggingClassifier(Rejecting, Bagging):
    __doc__ = f"""{Bagging.__doc__}    class_weight: A weight for each label, or "balanced".
    """

    def __init__(
        self,
        learner: LearnerSpec = "tree",
        sampler: SamplerSpec = "bootstrap",
        combiner: CombinerSpec = None,
        n_estimators: Size = 100,
        *,
        oob_score: bool = False,
        time: TimeSpec = "auto",
        validation_fraction: Share = 0.2,
        class_weight: ClassWeight = None,
        n_jobs: Jobs = None,
        random_state: Seed = None,
        verbose: int | bool = False,
    ) -> None:
        super().__init__(
            learner,
            sampler,
            combiner,
            n_estimators,
            oob_score=oob_score,
            time=time,
            validation_fraction=validation_fraction,
            n_jobs=n_jobs,
            random_state=random_state,
            verbose=verbose,
        )
        self.class_weight = class_weight

    @property
    def oob_decision_function_(self) -> Array:
        """`oob_prediction_`, under scikit-learn's name."""
        return self.oob_prediction_


class BaggingRegressor(Regressor, Bagging):
    __doc__ = Bagging.__doc__
