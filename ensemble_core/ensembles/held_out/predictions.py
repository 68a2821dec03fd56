"""Members' held-out outputs as an object: train once, then try every combiner."""

import copy
from collections.abc import Mapping, Sequence
from dataclasses import replace
from os import PathLike
from typing import Any, Self

import numpy as np
import pandas as pd

from ensemble_core.data.dataset import Dataset, Task
from ensemble_core.data.remembered import Remembered
from ensemble_core.data.splits import Split, deal_folds
from ensemble_core.data.table import Table
from ensemble_core.ensembles.blend import Blend, can_mask, choose_combiner
from ensemble_core.ensembles.calibration import Curves, calibrated
from ensemble_core.ensembles.held_out import comparison
from ensemble_core.ensembles.held_out.answers import Answers
from ensemble_core.ensembles.held_out.folds import Seat, held_rows, join_folds, train_seats
from ensemble_core.ensembles.held_out.imported import infer_task, labels_in, read_answers
from ensemble_core.ensembles.members import counts_or_mean_one
from ensemble_core.parts.combiner import Combiner, OutputKind, Outputs, Roster
from ensemble_core.parts.specs import name_of, resolve
from ensemble_core.runtime.arrays import Array
from ensemble_core.runtime.errors import InputError, listed, suggestion
from ensemble_core.runtime.metrics import MetricSpec

N_FOLDS = 5
PER_ROW = ("codes", "weight", "groups", "folds", "rows", "_feature_rows")


class Predictions:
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

    Attributes:
        classes: The sorted labels, or None in regression.
        codes: The target, as positions in `classes` or as numbers; None if it is not known.
        rows: Each row's position in the user's input.
        ordered: Whether the folds follow in time, so that none may learn from a later one.
    """

    answers: dict[str, Answers]
    classes: Array | None
    codes: Array | None
    weight: Array
    groups: Array | None
    folds: Array
    rows: Array
    ordered = False
    by_votes = False  # As in `Roster`.
    splits: Sequence[Split] = ()  # What made the outputs, as positions in the training rows.
    _features: Remembered | None = None
    _feature_rows: Array | None = None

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
        self._describe(data, {})
        self.answers = {name: own.take(self.rows) for name, own in answers.items()}
        self.codes = None if y is None else self.codes
        if folds is not None:
            if np.shape(folds) != (n_rows,):
                raise InputError(f"folds must have one entry for each of the {n_rows} rows.")
            self.folds = np.unique(np.asarray(folds)[self.rows], return_inverse=True)[1]

    @classmethod
    def on_rows(cls, answers: dict[str, Answers], data: Dataset) -> Self:
        """Return members' answers for all rows of some data."""
        predictions = cls.__new__(cls)
        predictions._describe(data, answers)
        predictions._features = Remembered(data)
        predictions._feature_rows = np.arange(data.n_rows)
        return predictions

    @classmethod
    def out_of_fold(
        cls, pieces: Mapping[str, Sequence[Answers]], data: Dataset, splits: Sequence[Split]
    ) -> Self:
        """Return members' answers fold by fold, for the rows that are ever held out."""
        rows, folds = held_rows(splits)
        oof = cls.on_rows({}, data).take(rows)
        oof.answers = {name: join_folds(p, splits, oof.n_classes) for name, p in pieces.items()}
        oof.folds, oof.splits = folds, splits
        oof.ordered = len(splits) > 1 and all(train.max() < test.min() for train, test in splits)
        return oof

    def _describe(self, data: Dataset, answers: dict[str, Answers]) -> None:
        self.answers, self.classes, self.codes = answers, data.classes, data.y
        weight = np.ones(data.n_rows) if data.weight is None else data.weight
        self.weight, self.groups = counts_or_mean_one(weight), data.groups
        self.rows = np.arange(data.n_rows) if data.kept is None else data.kept
        strata = None if data.classes is None else data.y
        self.folds = deal_folds(data.n_rows, N_FOLDS, strata, data.groups, np.random.default_rng(0))

    @property
    def names(self) -> list[str]:
        return list(self.answers)

    @property
    def n_classes(self) -> int:
        return 0 if self.classes is None else len(self.classes)

    @property
    def targets(self) -> Array:
        """`codes`, for work that cannot be done without them."""
        if self.codes is None:
            raise InputError("Learning and scoring need the true targets, and none were given.")
        return self.codes

    @property
    def y(self) -> Array:
        """The target as the user gave it."""
        return self.targets if self.classes is None else self.classes[self.targets]

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, name: str) -> Array:
        """Return one member's values, labels, or probabilities or scores by class."""
        own = self.select([name]).answers[name]
        is_label = own.kind == "label" and self.classes is not None
        return np.asarray(self.classes)[own.values] if is_label else own.values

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

    def coverage(self, combiner: Any = "plurality") -> pd.DataFrame:
        """Tabulate how many rows a vote answers, and how well, as its quorum rises."""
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
        seat = Seat(name, resolve("learner", learner, task), None, (random_state,))
        pieces = train_seats([seat], data, self.splits, refitted=())[name].answers
        return self.with_answers(name, join_folds(pieces, self.splits, self.n_classes))

    def check_extension(self, name: str, data: Dataset) -> None:
        """Refuse a new member unless it can be fitted on the folds that made these outputs."""
        if name in self.answers:
            raise InputError(f"There is a member named {name!r} already; choose another name.")
        if not self.splits:
            raise InputError("These outputs did not come from a committee's folds.")
        n_rows = 1 + max(max(train.max(), test.max()) for train, test in self.splits)
        rows, _ = held_rows(self.splits)
        if data.n_rows < n_rows or not np.array_equal(data.labels[rows], self.y):
            raise InputError(f"Member {name!r} needs the rows that the others had, in that order.")

    def with_answers(self, name: str, answers: Answers) -> Self:
        """Add a member whose outputs are already checked."""
        if name in self.answers:
            raise InputError(f"There is a member named {name!r} already; choose another name.")
        return self._with(answers=self.answers | {name: answers})

    def select(self, names: Sequence[str]) -> Self:
        """Return some members, in this order."""
        for name in names:
            if name not in self.answers:
                hint = suggestion(name, self.names)
                raise InputError(f"There are no outputs of {name!r}. {hint}")
        return self._with(answers={name: self.answers[name] for name in names})

    def take(self, rows: Array) -> Self:
        """Return some rows, by position or mask."""
        per_row = {k: v[rows] for k in PER_ROW if (v := getattr(self, k)) is not None}
        answers = {name: own.take(rows) for name, own in self.answers.items()}
        return self._with(answers=answers, splits=(), **per_row)

    def seen_by(self, name: str) -> Self:
        """Return one member, on the rows that it has outputs for."""
        present = self.answers[name].present
        return self.select([name]) if present is None else self.select([name]).take(present)

    def with_classes(self, classes: Array | None) -> Self:
        """Return the same outputs lined up with a list of classes that may be longer."""
        if (classes is None) != (self.classes is None):
            raise InputError(f"The outputs of {listed(self.names, 5)} are for another task.")
        if classes is None or np.array_equal(classes, np.asarray(self.classes)):
            return self
        outputs = {
            name: pd.DataFrame(own, columns=self.classes) if (own := self[name]).ndim == 2 else own
            for name in self.names
        }
        return type(self)(outputs, None if self.codes is None else self.y, classes=classes)

    def roster(self) -> Roster:
        """Describe the members to a combiner."""
        own = self.answers.values()
        weights = np.array([answers.worth for answers in own])
        gives = [answers.kind for answers in own]
        return Roster(self.names, gives, self.classes, weights, by_votes=self.by_votes)

    def valued_as(self, roster: Roster) -> Self:
        """Return the same outputs, with what a recipe holds of their members."""
        worths = zip(self.answers.items(), roster.weights.tolist(), strict=True)
        answers = {name: replace(own, worth=worth) for (name, own), worth in worths}
        return self._with(answers=answers, by_votes=roster.by_votes)

    def check_usable(self, combiner: Combiner) -> None:
        """Refuse a combiner that wants what these outputs cannot give."""
        if self.is_masked and not can_mask(combiner):
            lack = "cannot use out-of-bag outputs"
        elif combiner.needs_features and self._features is None:
            lack = "needs the features, which were not kept with these outputs"
        else:
            return
        raise InputError(
            f"The combiner {name_of(combiner)} {lack}. Give the ensemble held-out rows X and y, "
            "or fit it with this combiner."
        )

    @property
    def is_masked(self) -> bool:
        """Whether some members have no output for some rows."""
        return any(own.present is not None for own in self.answers.values())

    def present(self) -> Array:
        """Return the mask (n_members, n_rows) of the outputs that exist."""
        everywhere = np.ones(len(self), bool)
        masks = [own.present for own in self.answers.values()]
        return np.array([everywhere if mask is None else mask for mask in masks])

    def outputs(
        self,
        kind: OutputKind,
        calibrators: Mapping[str, Curves] | None = None,
        *,
        features: bool = False,
        blind: bool = False,
    ) -> Outputs:
        """Return the outputs as a combiner takes them; if `blind`, without the targets."""
        values = []
        for name, own in self.answers.items():
            if calibrators and name in calibrators:
                proba = calibrated(own.values, calibrators[name])
                values.append(proba if own.present is None else proba * own.present[:, None])
            else:
                values.append(own.as_kind(kind, self.n_classes))
        table: Table | None = None
        if features and self._features is not None and self._feature_rows is not None:
            table = self._features.recall().table.take(self._feature_rows)
        present = self.present() if self.is_masked else None
        outputs = Outputs(np.array(values), self.n_classes, table, present)
        if blind:
            return outputs
        weight = counts_or_mean_one(self.weight)
        return replace(outputs, y=self.targets, weight=weight, groups=self.groups, folds=self.folds)

    def save(self, path: str | PathLike[str]) -> None:
        """Write the outputs, targets and folds, but not the features, to one file."""
        from ensemble_core.ensembles.held_out.predictions_file import write_predictions

        write_predictions(self, path)

    @staticmethod
    def load(path: str | PathLike[str]) -> "Predictions":
        """Read what `save` wrote."""
        from ensemble_core.ensembles.held_out.predictions_file import read_predictions

        return read_predictions(path)

    def _with(self, **changes: Any) -> Self:
        changed = copy.copy(self)
        vars(changed).update(changes)
        return changed
