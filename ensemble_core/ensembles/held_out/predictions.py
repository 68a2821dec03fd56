"""`Predictions`: train the members once, and then try any combiner on their held-out outputs."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import fields, replace
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd

from ensemble_core.data.dataset import Dataset, DatasetReference
from ensemble_core.data.table import Table
from ensemble_core.data.targets import Task, infer_task
from ensemble_core.ensembles.combining import FittedCombiner, choose_combiner
from ensemble_core.ensembles.held_out import comparison
from ensemble_core.ensembles.held_out.folds import MemberSpec, held_rows, join_folds, train_on_folds
from ensemble_core.ensembles.held_out.imported import in_one_order, labels_in, read_member
from ensemble_core.ensembles.held_out.outputs import (
    HeldOutPredictions,
    MemberPredictions,
    check_new_name,
)
from ensemble_core.ensembles.held_out.prediction_files import (
    ROW,
    as_table,
    from_table,
    holds_a_table,
    id_column,
    names_a_table,
    read_table,
)
from ensemble_core.ensembles.member_settings import output_shape
from ensemble_core.ensembles.members import Members, counts_or_mean_one, select_columns
from ensemble_core.ensembles.preprocessing import with_preprocessing
from ensemble_core.ensembles.workers import map_members
from ensemble_core.files.writing import write_table
from ensemble_core.runtime.arrays import Array
from ensemble_core.runtime.errors import InputError, listed, suggestion
from ensemble_core.specs.resolve import resolve
from ensemble_core.storage import model_file
from ensemble_core.validation.metrics import MetricSpec
from ensemble_core.validation.plan import Split, ValidationPlan
from ensemble_core.validation.time_order import with_timeline


class Predictions(HeldOutPredictions):
    """The outputs of several members on rows that they were not trained on.

    A fitted ensemble gives one as `oof_` or from `predictions(X, y)`. Build one yourself to combine
    predictions that were made elsewhere. `predictions[name]` is one member's outputs.

    Parameters
    ----------
    outputs : mapping of str to array-like
        For each member's name, one of: a number for each row; a label for each row; probabilities
        with a column for each of the sorted classes; a DataFrame of probabilities whose columns
        are labels, in any order; or the probability of the second of two classes.
    y : array-like, optional
        The target. Without it, outputs can be combined, but not learned from or scored.
    task : {"classification", "regression"}, optional
        By default, it is inferred from the outputs and the target.
    classes : array-like, optional
        All labels, if `y` lacks some.
    sample_weight : array-like, optional
        The weight of each row.
    groups : array-like, optional
        Rows that share a group are never split between folds.
    folds : array-like, optional
        The fold in which each row was held out. By default, five random folds.

    Attributes
    ----------
    names : list of str
        The members' names.
    classes : ndarray or None
        The sorted labels, or None in regression.
    y : ndarray
        The target.
    rows : ndarray
        Each row's position in the input.
    ids : pandas.Index or None
        Each row's id: its label in the index of X, unless that only counts the rows.
    folds : ndarray
        The fold of each row.
    split : str
        Which rows these are, in a few words.

    Examples
    --------
    >>> from ensemble_core import Predictions
    >>> outputs = Predictions({"low": [0.5, 1.5, 2.5], "high": [1.5, 2.5, 3.5]})
    >>> outputs.with_combiner("average").predict(outputs).tolist()
    [1.0, 2.0, 3.0]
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
        task = task or (
            "classification" if classes is not None else infer_task(y, outputs.values())
        )
        n_rows = len(next(iter(outputs.values())) if y is None else y)
        target = np.zeros(n_rows, int) if y is None else y
        data = Dataset.check(np.zeros((n_rows, 1)), target, task, sample_weight, groups)
        if task == "classification":
            if classes is None:
                classes = labels_in(outputs, y)
            classes = np.unique(np.asarray(classes))
            if y is not None:
                data = replace(data, y=read_member("y", data.labels, data.n_rows, classes).values)
        data = replace(data, classes=classes)
        members = {name: read_member(name, v, n_rows, classes) for name, v in outputs.items()}
        self._describe(ValidationPlan(data), {})
        self.members = {name: member.take(self.rows) for name, member in members.items()}
        self.codes = None if y is None else self.codes
        if folds is not None:
            if np.shape(folds) != (n_rows,):
                raise InputError(f"folds must have one entry for each of the {n_rows} rows.")
            self.folds = np.unique(np.asarray(folds)[self.rows], return_inverse=True)[1]

    @classmethod
    def on_rows(
        cls, members: dict[str, MemberPredictions], plan: ValidationPlan, split: str
    ) -> Self:
        """Return members' outputs for all rows of a plan, which `split` describes."""
        predictions = cls.__new__(cls)
        predictions._describe(plan, members)
        predictions.split = split
        predictions._features = DatasetReference(plan.data)
        predictions._feature_rows = np.arange(plan.data.n_rows)
        if isinstance(source := plan.data.table.source, pd.DataFrame):
            index = source.index
            is_plain = index.name is None and np.array_equal(index, predictions.rows)
            predictions.ids = None if is_plain or index.nlevels > 1 else index
        return predictions

    @classmethod
    def out_of_fold(
        cls,
        by_fold: Mapping[str, Sequence[MemberPredictions]],
        plan: ValidationPlan,
        splits: Sequence[Split],
    ) -> Self:
        """Return members' outputs fold by fold, for the rows that are ever held out."""
        rows, folds = held_rows(splits)
        is_forward = plan.runs_forward(splits)
        kind = (
            "rows out of fold" if len(splits) == 1 or not is_forward else "later rows out of fold"
        )
        oof = cls.on_rows({}, plan, plan.describe(kind)).take(rows)
        oof.members = {name: join_folds(p, splits, oof.n_classes) for name, p in by_fold.items()}
        oof.folds, oof.splits, oof.ordered = folds, splits, is_forward and len(splits) > 1
        if len(splits) == 1 and plan.times is not None:
            later = ValidationPlan(plan.data.take(rows))
            oof.folds = later.fold_of_rows(np.random.default_rng(0))
            oof.ordered = later.times is not None
        return oof

    def _describe(self, plan: ValidationPlan, members: dict[str, MemberPredictions]) -> None:
        data = plan.data
        self.members, self.classes, self.codes = members, data.classes, data.y
        self.has_labels = data.task == "multilabel"
        weight = data.counts
        self.weight, self.groups, self.metric = counts_or_mean_one(weight), plan.units, data.metric
        self.rows = data.positions
        self.folds, self.ordered = (
            plan.fold_of_rows(np.random.default_rng(0)),
            plan.times is not None,
        )

    def __repr__(self) -> str:
        return f"Predictions({len(self):,} rows of {listed(self.names, 10)})"

    def with_combiner(self, combiner: Any = None) -> FittedCombiner:
        """Fit a combiner on these outputs, ready for the same members' outputs on new rows."""
        roster = self.roster()
        return FittedCombiner.train(choose_combiner(combiner, roster), roster, self)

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
        member = read_member(name, outputs, len(self), self.classes, self.output_shape)
        return self.with_outputs(name, member)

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
        data = Dataset.check(X, y, task, sample_weight, groups, multioutput=True)
        self.check_extension(name, data)
        data = replace(with_timeline(data, "auto" if self.ordered else False), metric=self.metric)
        resolved = resolve("learner", learner, task)
        if output_shape({name: resolved}, data) != self.output_shape:
            raise InputError(f"Member {name!r} would not predict the same columns as the others.")
        spec = MemberSpec(
            name, with_preprocessing(resolved, learner, data.table), None, (random_state,)
        )
        by_fold = train_on_folds([spec], data, self.splits, refitted=())[name].outputs
        return self.with_outputs(name, join_folds(by_fold, self.splits, self.n_classes))

    def validation_rows(self) -> Dataset | None:
        """Return the rows of these outputs, if they are no folds and their features are at hand."""
        return None if self.splits or self._features is None else self._features.get()

    def on_folds(self, name: str, plan: ValidationPlan, splits: Sequence[Split]) -> Self:
        """Return these outputs with the rows and folds that made them, which a file may lack."""
        if not splits:
            raise InputError("These outputs did not come from a committee's folds.")
        known, given = self.out_of_fold({}, plan, splits), self.take(self.rows.argsort())
        if len(known) != len(given) or (len(splits) > 1 and (known.folds != given.folds).any()):
            raise InputError("These outputs are from other rows or folds than the committee's.")
        codes = known.codes if given.codes is None else given.codes
        extended = known._with(members=given.members, codes=codes)
        extended.check_extension(name, plan.data)
        return extended

    def check_extension(self, name: str, data: Dataset) -> None:
        """Refuse a new member unless it can be fitted on the folds that made these outputs."""
        check_new_name(name, self.members)
        if not self.splits:
            raise InputError("These outputs did not come from a committee's folds.")
        n_rows = 1 + max(max(train.max(), test.max()) for train, test in self.splits)
        rows, _ = held_rows(self.splits)
        if data.n_rows < n_rows or not np.array_equal(data.labels[rows], self.y):
            raise InputError(f"Member {name!r} needs the rows that the others had, in that order.")

    def with_ids(self, ids: Any) -> Self:
        """Return the same outputs with ids, given one for each row of the input, in its order."""
        ids = pd.Index(ids)
        if len(ids) <= self.rows.max():
            raise InputError(
                f"There are {len(ids):,} ids for {self.rows.max() + 1:,} rows or more."
            )
        return self._with(ids=ids[self.rows])

    def to_frame(self) -> pd.DataFrame:
        """Return a table of the ids, positions, folds, targets and every member's outputs."""
        return as_table(self)

    @classmethod
    def from_frame(cls, frame: pd.DataFrame, id: str | None = None) -> Self:
        """Read a table like that of `to_frame`. `id` names the ids, if they do not come first."""
        if (id := id_column(frame.columns, id)) is not None and id not in frame:
            raise InputError(f"There is no column {id!r}. {suggestion(id, frame.columns)}")
        return cls(**from_table(frame))._placed(id and frame[id], frame.get(ROW))

    def _placed(self, ids: Any, rows: Any) -> Self:
        """Return outputs from a table with its ids and positions, where it has any."""
        placed = self if ids is None else self.with_ids(ids)
        if rows is not None:
            positions = pd.to_numeric(pd.Series(rows), errors="coerce").to_numpy()
            if positions.dtype.kind not in "iu":  # Another tool's table may have its ids there.
                return placed if ids is not None else self.with_ids(pd.Index(rows).rename(None))
            placed.rows = positions[self.rows]
        return placed

    def save(self, path: model_file.FilePath) -> None:
        """Write the outputs, ids, targets and folds, but not the features, to one file.

        A name that ends in .csv, .tsv, .parquet or .xlsx gives the table of `to_frame`.
        """
        plain, ids = self, self.ids
        if ids is not None and ids.dtype.kind not in "iufM":
            plain = self._with(ids=pd.Index(list(map(str, ids)), object, name=ids.name))
        if names_a_table(path):
            write_table([{name: c.to_numpy() for name, c in plain.to_frame().items()}], Path(path))
            return
        stored = {f.name: getattr(plain, f.name) for f in fields(self) if f.init}
        model_file.save(HeldOutPredictions(**stored), path)

    @classmethod
    def load(cls, path: model_file.FilePath, id: str | None = None) -> Self:
        """Read what `save` wrote. `id` is as for `from_frame`."""
        if holds_a_table(path):
            arguments, ids, rows = read_table(Path(path), id)
            return cls(**arguments)._placed(ids, rows)
        predictions = cls.__new__(cls)
        vars(predictions).update(vars(model_file.load_as(HeldOutPredictions, path)))
        return predictions


def predict_members(
    members: Members,
    table: Table,
    classes: Array | None,
    *,
    present: Callable[[str], Array] | None = None,
    labels_only: bool = False,
) -> dict[str, MemberPredictions]:
    """Run each member on a table or, given `present`, on the rows of the mask for its name."""

    def predict(name: str) -> MemberPredictions:
        estimator, columns = members[name]
        if present is None:
            seen = select_columns(table, columns)
            return MemberPredictions.of(estimator, seen, classes, labels_only)
        rows = np.flatnonzero(mask := present(name))
        # Estimators refuse a table without rows.
        seen = select_columns(table.take(rows if len(rows) else slice(1)), columns)
        outputs = MemberPredictions.of(estimator, seen, classes, labels_only)
        return (outputs if len(rows) else outputs.take(rows)).spread_over(mask)

    return dict(zip(members, map_members(predict, list(members)), strict=True))


def held_out_predictions(
    members: Members, data: Dataset, split: str, **options: Any
) -> Predictions:
    """Return the members' outputs on some rows. The options are those of `predict_members`."""
    outputs = predict_members(members, data.table, data.classes, **options)
    return Predictions.on_rows(outputs, ValidationPlan(data), split)
