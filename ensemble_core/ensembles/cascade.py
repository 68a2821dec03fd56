"""The attentional cascade (Viola and Jones 2001): boosted stages, each of which may say no."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from typing import Annotated, Any, Self

import numpy as np
import pandas as pd
from pydantic import Field

from ensemble_core.data.dataset import Dataset, Task
from ensemble_core.data.splits import hold_back
from ensemble_core.data.table import Table
from ensemble_core.ensembles.base import ClassWeight, Ensemble, Jobs
from ensemble_core.ensembles.boosting.additive import Additive
from ensemble_core.ensembles.boosting.loop import Assembly, Loop
from ensemble_core.ensembles.boosting.training import SMALL_TABLE_ROWS, Share, assemble
from ensemble_core.parts.learner import Classifier
from ensemble_core.parts.links import probabilities
from ensemble_core.parts.part import Count, Fraction, LearnerSpec, Positive, SchemeSpec, Seed
from ensemble_core.parts.specs import name_of
from ensemble_core.runtime.arrays import Array
from ensemble_core.runtime.errors import InputError, suggestion
from ensemble_core.runtime.progress import steps
from ensemble_core.runtime.storable import storable
from ensemble_core.runtime.threads import thread_limit
from ensemble_core.scoring.sieve import Sieve, progress
from ensemble_core.trees.tree import CATEGORY, Tree

ROUNDING = 1e-9  # Scores that are summed in another order must still reach their threshold.


@storable
@dataclass(eq=False)
class Stage:
    """A row passes if `sign * score` reaches the threshold.

    The rates are those on the validation rows that reached the stage.
    """

    model: Additive
    threshold: float
    detection_rate: float
    false_positive_rate: float


@storable
@dataclass(eq=False)
class Stages:
    """A fitted cascade. `sign` is -1 if the class to detect is the first."""

    stages: list[Stage]
    sign: float

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_sieve"}

    def surplus(self, stage: Stage, table: Table) -> Array:
        """Return by how much each row passes a stage."""
        return np.asarray(self.sign * stage.model.scores(table)[:, 0] - stage.threshold)

    def progress(self, table: Table) -> Array:
        """Return how far each row gets; see `scoring.sieve.progress`."""
        if self._sieve is not None:
            return self._sieve(table.matrix)
        rows, result = np.arange(table.n_rows), np.zeros(table.n_rows)
        for number, stage in enumerate(self.stages, 1):
            surplus = self.surplus(stage, table)
            result[rows] = progress(surplus, len(self.stages) - number)
            if not len(passing := np.flatnonzero(surplus >= 0)):
                break
            rows, table = rows[passing], table.take(passing)
        return result

    @cached_property
    def _sieve(self) -> Sieve | None:
        trees: list[list[Tree]] = []
        for stage in self.stages:
            found = [stage.model.tree_of(term) for term in stage.model.counted]
            own = [pair[0] for pair in found if pair]
            if len(own) < len(found) or any((tree.flags & CATEGORY).any() for tree in own):
                return None
            trees.append([tree.with_values(self.sign * tree.values) for tree in own])
        return Sieve(trees, [self.sign * s.model.start[0] - s.threshold for s in self.stages])


class CascadeClassifier(Classifier, Ensemble):
    """Finds a rare class cheaply: most other rows are turned away by the first, small stages.

    A row is positive only if it passes every stage. The probabilities only rank the rows.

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
    ) -> Self:
        """Fit to a table X and its labels y, setting thresholds on `X_val` and `y_val` if given."""
        if X_val is None and y_val is None:
            return super().fit(X, y, sample_weight, groups)
        if X_val is None or y_val is None:
            raise InputError("Give both X_val and y_val, or neither.")
        self.check_parameters()
        data = Dataset.check(X, y, "classification", sample_weight, groups)
        validation = data.held_out(X_val, y_val, type(self).__name__)
        if not np.ptp(validation.y):
            raise InputError("y_val has one class, but the stages' rates need rows of both.")
        with self._training(data) as weighted:
            self._add_stages(weighted, validation)
            return self.mark_fitted(data.table.schema, data.classes)

    def check_parts(self, task: Task) -> None:
        self._assemble()

    def learn(self, data: Dataset) -> None:
        self._add_stages(data, None)

    def decision_function(self, X: Any) -> Array:
        """Return a score, above 0 for the second class, that orders rows by how far they got."""
        return self.conform(X).map_rows(self._scores)

    def predict_prepared(self, table: Table) -> Array:
        return probabilities(self._scores(table))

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

    @contextmanager
    def _training(self, data: Dataset) -> Iterator[Dataset]:
        # Stages balance the classes anyway, so class weights act on the rates and not the rows.
        with super()._training(data) as weighted:
            after, before = (np.bincount(d.y, d.weight, 2)[:2] for d in (weighted, data))
            self.class_factors_ = np.maximum(after, 1e-100) / np.maximum(before, 1e-100)
            yield data.without_empty_rows()

    def _assemble(self) -> Assembly:
        parts = assemble(self.learner, self.scheme, None, self.learning_rate, "classification")
        if parts.scheme.revises:
            raise InputError(
                f"A stage is grown by adding members, but the scheme {name_of(parts.scheme)} "
                "revises earlier ones. Use a scheme such as 'gentleboost' or 'adaboost'."
            )
        return parts

    def _add_stages(self, data: Dataset, validation: Dataset | None) -> None:
        parts, seed = self._assemble(), self._root_seed()
        rng, positive = np.random.default_rng(seed), self._find_positive(data)
        assert data.classes is not None
        self.positive_ = data.classes[positive]
        self.prior_ = float(np.average(data.y, weights=data.weight))
        if validation is None:
            data, validation = _split(data, self.validation_fraction, rng)
        stages: list[Stage] = []
        self.cascade_ = cascade = Stages(stages, 2.0 * positive - 1)
        self.stop_reason_, overall = "all stages were added", 1.0
        with steps("Adding stages", self.n_stages) as step_done:
            while len(stages) < self.n_stages:
                rows = _balanced(data, positive, self.max_negatives, rng)
                stage = self._grow(Loop(parts, rows, seed + len(stages)), validation, positive)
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
        if not stages:
            warnings.warn(
                "No stage could turn a negative away, so the cascade predicts the commoner class. "
                "A stronger learner or a lower detection_rate may work.",
                stacklevel=2,
            )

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

    def _grow(self, loop: Loop, validation: Dataset, positive: int) -> Stage | None:
        """Add members until few enough negatives pass; if they never do, keep the best stage."""
        model, is_positive = loop.model, validation.y == positive
        weight = np.ones(validation.n_rows) if validation.weight is None else validation.weight
        totals, best, best_n_rounds = np.tile(model.start, (validation.n_rows, 1)), None, 0
        leniency = self.class_factors_[1 - positive] / self.class_factors_[positive]
        detection_rate = max(0.0, 1 - (1 - self.detection_rate) * leniency)
        while loop.n_rounds < self.max_members and (added := loop.advance()):
            scores = self.cascade_.sign * model.add(totals, validation.table, added)[:, 0]
            threshold = _threshold(scores[is_positive], weight[is_positive], detection_rate)
            detected, false = (
                float(np.average(scores[own] >= threshold, weights=weight[own]))
                for own in (is_positive, ~is_positive)
            )
            if best is None or false < best.false_positive_rate:
                best, best_n_rounds = Stage(model, threshold, detected, false), loop.n_rounds
            if false <= self.false_positive_rate:
                break
        model.cut_back(best_n_rounds)
        return best

    def _scores(self, table: Table) -> Array:
        if not self.cascade_.stages:
            return np.full(table.n_rows, np.arctanh(np.clip(2 * self.prior_ - 1, -0.999, 0.999)))
        with thread_limit(self.n_jobs):
            scores = self.cascade_.progress(table)
        return scores if self.cascade_.sign > 0 else -scores


def _threshold(scores: Array, weight: Array, detection_rate: float) -> float:
    """Return the highest threshold that this share of the positives' weight reaches."""
    order = np.argsort(-scores)
    running = weight[order].cumsum()
    lowest = scores[order[np.searchsorted(running, (detection_rate - ROUNDING) * running[-1])]]
    return float(lowest - ROUNDING * max(np.abs(scores).max(), 1))


def _split(data: Dataset, fraction: float, rng: np.random.Generator) -> tuple[Dataset, Dataset]:
    """Return rows to train on and to set thresholds on; the same if there are too few for both."""
    kept, held = hold_back(data, fraction, rng)
    has_both = len(held) and np.ptp(data.y[held]) and np.ptp(data.y[kept])
    if data.n_rows < SMALL_TABLE_ROWS or not has_both:
        return data, data
    return data.take(kept), data.take(held)


def _balanced(data: Dataset, positive: int, limit: int | None, rng: np.random.Generator) -> Dataset:
    """Return the positives and at most `limit` negatives, with half the weight on each class."""
    negatives = np.flatnonzero(data.y != positive)
    if limit is not None and len(negatives) > limit:
        spare = rng.permutation(negatives)[limit:]
        data = data.take(np.delete(np.arange(data.n_rows), spare))
    return data.with_class_weight("balanced")
