"""The cascade as a scikit-learn estimator, and the loop that adds its stages."""

import warnings
from dataclasses import replace
from typing import Annotated, Any, Self

import numpy as np
import pandas as pd
from pydantic import Field

from ensemble_core.data.dataset import Dataset
from ensemble_core.data.table import Table
from ensemble_core.data.targets import Task
from ensemble_core.ensembles.base import ClassWeight, Ensemble, Jobs
from ensemble_core.ensembles.boosting.assembly import assemble
from ensemble_core.ensembles.boosting.calibration import HeldScores
from ensemble_core.ensembles.boosting.fitting import LEAST_TRIAL_ROWS
from ensemble_core.ensembles.boosting.loop import Assembly, Loop
from ensemble_core.ensembles.cascade.calibration import fit_curve
from ensemble_core.ensembles.cascade.growing import balanced, grow_stage, split_for_thresholds
from ensemble_core.ensembles.cascade.stages import Stage, Stages
from ensemble_core.ensembles.preprocessing import suited
from ensemble_core.parts.learner import Classifier
from ensemble_core.parts.links import probabilities
from ensemble_core.parts.part import Count, Fraction, LearnerSpec, Positive, SchemeSpec, Seed, Share
from ensemble_core.parts.specs import name_of
from ensemble_core.runtime.arrays import Array
from ensemble_core.runtime.errors import InputError, suggestion
from ensemble_core.runtime.progress import progress_steps
from ensemble_core.runtime.threads import thread_limit
from ensemble_core.validation.given import GIVEN_ROWS, given_rows
from ensemble_core.validation.plan import ENOUGH_HELD_ROWS, ValidationPlan
from ensemble_core.validation.time_order import TimeSpec

TRIAL_FRACTION = 0.2


class CascadeClassifier(Classifier, Ensemble):
    """Finds a rare class cheaply: most other rows are turned away by the first, small stages.

    A row is positive only if it passes every stage.

    Args:
        learner: What fits each member.
        scheme: How each stage is boosted.
        n_stages: The most stages.
        detection_rate: The share of the positives reaching a stage that it must let through.
        false_positive_rate: A stage grows until at most this share of the negatives pass.
        goal: The overall false-positive rate at which no more stages are added.
        max_members: The most rounds in a stage.
        max_negatives: The most negatives that a stage trains on. The rest are a pool, from
            which later stages are topped up. None for all.
        positive: The label to detect; None for the rarer.
        learning_rate: Scales each member; None for the scheme's default.
        time: The column that orders the rows in time, True if they are in order as given, or
            False. "auto" takes a date column that the rows are sorted by.
        validation_fraction: The share of rows that sets the thresholds, unless `fit` gets `X_val`.
        class_weight: Maps labels to weights. The share of positives that a stage may miss is
            divided by their weight over the negatives'.
        n_jobs: The number of threads; None for all the cores that this process may use.
        random_state: The seed.
        verbose: Whether to show a progress bar.

    Attributes:
        positive_: The label that is detected.
        stop_reason_: Why no further stage was added.
    """

    predicts_likeliest = False
    curve_: Array | None = None

    def __init__(
        self,
        learner: LearnerSpec = "stump",
        scheme: SchemeSpec = "gentleboost",
        n_stages: Count = 10,
        detection_rate: Fraction = 0.99,
        false_positive_rate: Share = 0.5,
        *,
        goal: Annotated[float, Field(ge=0, lt=1)] = 0.0,
        max_members: Count = 200,
        max_negatives: Count | None = None,
        positive: Any = None,
        learning_rate: Positive | None = None,
        time: TimeSpec = "auto",
        validation_fraction: Share = 0.3,
        class_weight: ClassWeight = None,
        n_jobs: Jobs = None,
        random_state: Seed = None,
        verbose: int | bool = 0,
    ) -> None:
        self.learner = learner
        self.scheme = scheme
        self.n_stages = n_stages
        self.detection_rate = detection_rate
        self.false_positive_rate = false_positive_rate
        self.goal = goal
        self.max_members = max_members
        self.max_negatives = max_negatives
        self.positive = positive
        self.learning_rate = learning_rate
        self.time = time
        self.validation_fraction = validation_fraction
        self.class_weight = class_weight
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
        """Fit to a table X and its labels y, setting thresholds on `X_val` and `y_val` if given."""
        self.check_parameters()
        given = given_rows(X_val, y_val, sample_weight_val, groups_val, groups)
        return self._fit_in_memory(X, y, sample_weight, groups, given)

    def check_parts(self, task: Task) -> None:
        self._assemble()

    def decision_function(self, X: Any) -> Array:
        """Return a score, above 0 for the second class, that orders rows by how far they got."""
        return self.conform(X).map_rows(self._scores)

    def predict_prepared(self, table: Table) -> Array:
        if self.curve_ is None:
            return probabilities(self._scores(table))
        second = np.interp(self._scores(table), *self.curve_)
        return np.column_stack([1 - second, second])

    def predict(self, X: Any) -> Array:
        """Return each row's label."""
        is_second = self.decision_function(X) > 0
        return np.asarray(self.classes_.take(is_second.view(np.int8)))

    def stages_passed(self, X: Any) -> Array:
        """Return how many stages each row passes."""
        n_failed = -np.floor(self.cascade_.sign * self.decision_function(X)).astype(np.intp)
        return np.asarray(np.maximum(len(self.cascade_.stages) - n_failed, 0))

    @property
    def stages_(self) -> pd.DataFrame:
        """A row for each stage: its members, its threshold and its rates on the validation rows."""
        rows = [
            (len(s.model.counted), s.threshold, s.detection_rate, s.false_positive_rate)
            for s in self.cascade_.stages
        ]
        columns = ["members", "threshold", "detection_rate", "false_positive_rate"]
        return pd.DataFrame(rows, pd.RangeIndex(1, len(rows) + 1, name="stage"), columns)

    @property
    def estimators_(self) -> list[Any]:
        """The members of all stages, in order."""
        return [term.member for stage in self.cascade_.stages for term in stage.model.counted]

    @property
    def estimator_weights_(self) -> Array:
        """Each member's coefficient within its stage."""
        return np.array(
            [t.coefficient for stage in self.cascade_.stages for t in stage.model.counted]
        )

    @property
    def feature_importances_(self) -> Array:
        """The mean of the stages' importances."""
        total = np.zeros(self.n_features_in_)
        for stage in self.cascade_.stages:
            total += stage.model.importances(stage.model.counted, len(total))
        return total / (total.sum() or 1)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_class = False
        return tags

    def _class_weighted(self, data: Dataset) -> Dataset:
        return data  # Stages balance the classes anyway; see `_detection_rate`.

    def _detection_rate(self, data: Dataset, positive: int) -> float:
        """Return the rate at which a stage must detect, given what class weights make of a miss."""
        weighted = data.with_class_weight(self.class_weight)
        after, before = (np.bincount(own.y, own.weight, 2) for own in (weighted, data))
        factors = np.maximum(after, 1e-100) / np.maximum(before, 1e-100)
        leniency = float(factors[1 - positive] / factors[positive])
        return max(0.0, 1 - (1 - self.detection_rate) * leniency)

    def _assemble(self) -> Assembly:
        parts = assemble(self.learner, self.scheme, None, self.learning_rate, "classification")
        if parts.scheme.revises:
            raise InputError(
                f"A stage is grown by adding members, but the scheme {name_of(parts.scheme)} "
                "revises earlier ones. Use a scheme such as 'gentleboost' or 'adaboost'."
            )
        return parts

    def _learn(self, data: Dataset, validation: Dataset | None) -> None:
        seed, positive, plan = self._root_seed(), self._find_positive(data), ValidationPlan(data)
        rng, rate = np.random.default_rng(seed), self._detection_rate(data, positive)
        assert data.classes is not None
        self.positive_ = data.classes[positive]
        self.prior_ = float(np.average(data.y, weights=data.weight))
        self.validation_split_ = GIVEN_ROWS if validation else plan.describe()
        may_try = validation is None and data.n_rows >= LEAST_TRIAL_ROWS
        if validation is None:
            data, validation = split_for_thresholds(plan, self.validation_fraction, rng)
        elif not np.ptp(validation.y):
            raise InputError("y_val has one class, but the stages' rates need rows of both.")
        if validation is data:
            self.validation_split_ = "the training rows"
        held = []
        # Stages are chosen to suit the validation rows, which on few of them would show.
        is_flattered = validation.n_rows < ENOUGH_HELD_ROWS
        for train, rows in plan.trials(TRIAL_FRACTION, rng) if is_flattered and may_try else ():
            if np.ptp(train.y):
                sides = split_for_thresholds(ValidationPlan(train), self.validation_fraction, rng)
                self._add_stages(*sides, positive, rate, seed, rng)
                held.append(self._held_scores(rows))
        self._add_stages(data, validation, positive, rate, seed, rng)
        if not self.cascade_.stages:
            warnings.warn(
                "No stage could turn a negative away, so the cascade predicts the commoner class. "
                "A stronger learner or a lower detection_rate may work.",
                stacklevel=2,
            )
        else:
            held = held or [self._held_scores(validation)]
            self.curve_ = fit_curve(held, self.prior_, len(self.cascade_.stages))

    def _held_scores(self, rows: Dataset) -> HeldScores:
        return HeldScores(rows.table.map_rows(self._scores)[:, None], rows.y, rows.weight)

    def _add_stages(
        self,
        data: Dataset,
        validation: Dataset,
        positive: int,
        detection_rate: float,
        seed: int,
        rng: np.random.Generator,
    ) -> None:
        parts, rates = self._assemble(), (detection_rate, self.false_positive_rate)
        parts = replace(parts, learner=suited(parts.learner, self.learner, data.table))
        stages: list[Stage] = []
        self.cascade_ = cascade = Stages(stages, 2.0 * positive - 1)
        self.stop_reason_, overall = "all stages were added", 1.0
        with progress_steps("Adding stages", self.n_stages) as step_done:
            while len(stages) < self.n_stages:
                rows = balanced(data, positive, self.max_negatives, rng)
                loop = Loop(parts, rows, seed + len(stages))
                stage = grow_stage(loop, validation, positive, *rates, self.max_members)
                if stage is None or stage.false_positive_rate == 1:
                    self.stop_reason_ = "a stage turned no negative away"
                    break
                stages.append(stage)
                step_done()
                if (overall := overall * stage.false_positive_rate) <= self.goal:
                    self.stop_reason_ = "the goal was reached"
                    break
                if stage.false_positive_rate > self.false_positive_rate:
                    self.stop_reason_ = "a stage could not reach false_positive_rate"
                    break
                passes, is_met = (
                    cascade.surplus(stage, own.table) >= 0 for own in (data, validation)
                )
                data = data.take(np.flatnonzero(passes | (data.y == positive)))
                validation = validation.take(np.flatnonzero(is_met))
                if not np.ptp(data.y):
                    self.stop_reason_ = "no negatives were left to train on"
                    break

    def _find_positive(self, data: Dataset) -> int:
        assert data.classes is not None
        labels = data.classes.tolist()
        if len(labels) > 2:
            raise InputError(
                "Only binary classification is supported. A cascade takes two classes, not "
                f"{len(labels)}: fit it to one class against the rest, or use boosting."
            )
        if self.positive is None:
            return int(np.average(data.y, weights=data.weight) <= 0.5)
        if self.positive not in labels:
            hint = suggestion(self.positive, labels)
            raise InputError(f"positive is {self.positive!r}, which is not a class. {hint}")
        return int(labels.index(self.positive))

    def _scores(self, table: Table) -> Array:
        if not self.cascade_.stages:
            return np.full(table.n_rows, np.arctanh(np.clip(2 * self.prior_ - 1, -0.999, 0.999)))
        with thread_limit(self.n_jobs):
            scores = self.cascade_.progress(table)
        return scores if self.cascade_.sign > 0 else -scores
