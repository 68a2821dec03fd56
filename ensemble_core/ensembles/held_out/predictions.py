"""Members' held-out outputs as an object: train once, then try every combiner."""

from collections.abc import Mapping, Sequence
from dataclasses import fields, replace
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd

from ensemble_core.data.dataset import Dataset, DatasetReference
from ensemble_core.data.targets import Task
from ensemble_core.ensembles.blend import Blend, choose_combiner
from ensemble_core.ensembles.held_out import comparison
from ensemble_core.ensembles.held_out.answers import Answers
from ensemble_core.ensembles.held_out.folds import Seat, held_rows, join_folds, train_seats
from ensemble_core.ensembles.held_out.imported import (
    in_one_order,
    infer_task,
    labels_in,
    read_answers,
)
from ensemble_core.ensembles.held_out.prediction_files import (
    holds_a_table,
    names_a_table,
    read_predictions,
    save_table,
)
from ensemble_core.ensembles.held_out.sheet import AnswerSheet, check_new_name
from ensemble_core.ensembles.members import counts_or_mean_one
from ensemble_core.ensembles.preprocessing import suited
from ensemble_core.parts.specs import resolve
from ensemble_core.runtime.errors import InputError, listed
from ensemble_core.storage import model_file
from ensemble_core.validation.metrics import MetricSpec
from ensemble_core.validation.plan import ValidationPlan
from ensemble_core.validation.splits import Split
from ensemble_core.validation.time_order import with_timeline


class Predictions(AnswerSheet):
    """The outputs of several members on rows that they were not trained on.

    Args:
        outputs: For each member's name, one of: a number a row; a label a row; probabilities
            with a column for each of the sorted classes; a DataFrame of probabilities whose
            columns are labels, in any order; the probability of the second of two classes.
        y: The target. Without it, outputs can be combined but not learned from or scored.
        task: "classification" or "regression"; by default it is guessed.
        classes: All labels, if `y` lacks some.
        sample_weight: The rows' weights.
        groups: Rows that share a group are never split between folds.
        folds: The fold in which each row was held out; by default five random folds.
    """

    def __init__(
        self,
        outputs: Mapping[str, Any],
        y: Any = None,
        *,
        task: Task | None = None,
        classes: Any = None,
        sample_weight: Any = None,
        groups: Any = None,
        folds: Any = None,
    ) -> None:
        if not isinstance(outputs, Mapping | pd.DataFrame) or not len(outputs):
            raise InputError("Give the outputs as a mapping from each member's name to an array.")
        outputs = {str(name): values for name, values in outputs.items()}
        outputs, y, sample_weight, groups, folds = in_one_order(
            outputs, y=y, sample_weight=sample_weight, groups=groups, folds=folds
        )
        task = task or ("classification" if classes is not None else infer_task(outputs, y))
        n_rows = len(next(iter(outputs.values())) if y is None else y)
        target = np.zeros(n_rows, int) if y is None else y
        data = Dataset.check(np.zeros((n_rows, 1)), target, task, sample_weight, groups)
        if task == "classification":
            if classes is None:
                classes = labels_in(outputs, y)
            classes = np.unique(np.asarray(classes))
            if y is not None:
                data = replace(data, y=read_answers("y", data.labels, data.n_rows, classes).values)
        data = replace(data, classes=classes)
        answers = {name: read_answers(name, v, n_rows, classes) for name, v in outputs.items()}
        self._describe(ValidationPlan(data), {})
        self.answers = {name: own.take(self.rows) for name, own in answers.items()}
        self.codes = None if y is None else self.codes
        if folds is not None:
            if np.shape(folds) != (n_rows,):
                raise InputError(f"folds must have one entry for each of the {n_rows} rows.")
            self.folds = np.unique(np.asarray(folds)[self.rows], return_inverse=True)[1]

    @classmethod
    def on_rows(cls, answers: dict[str, Answers], plan: ValidationPlan, split: str) -> Self:
        """Return members' answers for all rows of a plan, which `split` describes."""
        predictions = cls.__new__(cls)
        predictions._describe(plan, answers)
        predictions.split = split
        predictions._features = DatasetReference(plan.data)
        predictions._feature_rows = np.arange(plan.data.n_rows)
        return predictions

    @classmethod
    def out_of_fold(
        cls, pieces: Mapping[str, Sequence[Answers]], plan: ValidationPlan, splits: Sequence[Split]
    ) -> Self:
        """Return members' answers fold by fold, for the rows that are ever held out."""
        rows, folds = held_rows(splits)
        is_forward = plan.runs_forward(splits)
        kind = (
            "rows out of fold" if len(splits) == 1 or not is_forward else "later rows out of fold"
        )
        oof = cls.on_rows({}, plan, plan.describe(kind)).take(rows)
        oof.answers = {name: join_folds(p, splits, oof.n_classes) for name, p in pieces.items()}
        oof.folds, oof.splits, oof.ordered = folds, splits, is_forward and len(splits) > 1
        if len(splits) == 1 and plan.times is not None:
            later = ValidationPlan(plan.data.take(rows))
            oof.folds = later.fold_of_rows(np.random.default_rng(0))
            oof.ordered = later.times is not None
        return oof

    def _describe(self, plan: ValidationPlan, answers: dict[str, Answers]) -> None:
        data = plan.data
        self.answers, self.classes, self.codes = answers, data.classes, data.y
        weight = np.ones(data.n_rows) if data.weight is None else data.weight
        self.weight, self.groups, self.metric = counts_or_mean_one(weight), plan.units, data.metric
        self.rows = np.arange(data.n_rows) if data.kept is None else data.kept
        self.folds, self.ordered = (
            plan.fold_of_rows(np.random.default_rng(0)),
            plan.times is not None,
        )

    def __repr__(self) -> str:
        return f"Predictions({len(self):,} rows of {listed(self.names, 10)})"

    def with_combiner(self, combiner: Any = None) -> Blend:
        """Fit a combiner on these outputs, ready for the same members' outputs on new rows."""
        roster = self.roster()
        return Blend.fit(choose_combiner(combiner, roster), roster, self)

    def compare_combiners(self, combiners: Any = None, metric: MetricSpec = None) -> pd.DataFrame:
        """Score combiners on rows that they did not learn from, beside the best member.

        `combiners` is a list or a mapping of parts; by default, every one that can be used.
        """
        return comparison.compare_combiners(self, combiners, metric)

    def scores(self, combiners: Any = (), metric: MetricSpec = None) -> pd.DataFrame:
        """Like `compare_combiners`, with a row for every member."""
        return comparison.score_all(self, combiners, metric)

    def coverage(self, combiner: Any = None) -> pd.DataFrame:
        """Tabulate how many rows a vote answers, and how well, as its quorum rises.

        By default the vote is a count of the members' labels.
        """
        return comparison.coverage(self, combiner)

    def with_member(self, name: str, outputs: Any) -> Self:
        """Add a member from its held-out outputs on these rows, in the constructor's forms."""
        return self.with_answers(name, read_answers(name, outputs, len(self), self.classes))

    def with_learner(
        self,
        name: str,
        learner: Any,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        groups: Any = None,
        random_state: int = 0,
    ) -> Self:
        """Add a member by fitting it, and no other, on the same folds of the same rows."""
        task = self.roster().task
        data = Dataset.check(X, y, task, sample_weight, groups)
        self.check_extension(name, data)
        data = replace(with_timeline(data, "auto" if self.ordered else False), metric=self.metric)
        seat = Seat(
            name,
            suited(resolve("learner", learner, task), learner, data.table),
            None,
            (random_state,),
        )
        pieces = train_seats([seat], data, self.splits, refitted=())[name].answers
        return self.with_answers(name, join_folds(pieces, self.splits, self.n_classes))

    def validation_rows(self) -> Dataset | None:
        """Return the rows of these outputs, if they are no folds and their features are at hand."""
        return None if self.splits or self._features is None else self._features.get()

    def check_extension(self, name: str, data: Dataset) -> None:
        """Refuse a new member unless it can be fitted on the folds that made these outputs."""
        check_new_name(name, self.answers)
        if not self.splits:
            raise InputError("These outputs did not come from a committee's folds.")
        n_rows = 1 + max(max(train.max(), test.max()) for train, test in self.splits)
        rows, _ = held_rows(self.splits)
        if data.n_rows < n_rows or not np.array_equal(data.labels[rows], self.y):
            raise InputError(f"Member {name!r} needs the rows that the others had, in that order.")

    def save(self, path: model_file.FilePath) -> None:
        """Write the outputs, targets and folds, but not the features, to one file.

        A name that ends in .csv, .tsv, .parquet or .xlsx gives a table.
        """
        if names_a_table(path):
            save_table(self, path)
            return
        stored = {own.name: getattr(self, own.name) for own in fields(self) if own.init}
        model_file.save(AnswerSheet(**stored), path)

    @classmethod
    def load(cls, path: model_file.FilePath) -> Self:
        """Read what `save` wrote."""
        if holds_a_table(path):
            return cls(**read_predictions([Path(path)])[1])
        predictions = cls.__new__(cls)
        vars(predictions).update(vars(model_file.load_as(AnswerSheet, path)))
        return predictions
