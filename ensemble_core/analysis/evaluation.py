"""A fitted model measured on labelled rows: the numbers behind each plot and the report."""

from contextlib import suppress
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from sklearn.inspection import permutation_importance

from ensemble_core.analysis.comparison import (
    N_BLOCKS,
    Comparison,
    paired_test,
    periods,
    plan_for,
    scorer_of,
)
from ensemble_core.analysis.diversity import pairwise
from ensemble_core.analysis.errors import NotApplicable, not_applicable
from ensemble_core.analysis.leaks import leaking_columns
from ensemble_core.analysis.margins import margins, suspicious_rows
from ensemble_core.analysis.members import boosted_members, learning_curves, member_predictions
from ensemble_core.analysis.samples import sample_for_members, sample_of, sampled_positions
from ensemble_core.analysis.scores import (
    class_of_interest,
    decisions,
    guess_without_features,
    labelled_metric,
    levels_of,
    loss_of,
    main_metric,
    score_table,
    usual_scores,
)
from ensemble_core.analysis.slices import worst_slices
from ensemble_core.data.dataset import Dataset
from ensemble_core.data.table import take_rows
from ensemble_core.ensembles.boosting.estimators import Boosting
from ensemble_core.ensembles.held_out.predictions import Predictions
from ensemble_core.runtime.arrays import Array
from ensemble_core.runtime.errors import InputError, ignore_warnings
from ensemble_core.validation.plan import ValidationPlan

# What runs the members one by one, or the model many times, takes a random sample of the rows.
SAMPLE_ROWS = 10_000
SHUFFLED_ROWS = 50_000  # Over all columns.
MAX_PAIRED_MEMBERS = 30
N_CALIBRATION_BINS = 10
TESTED_ROWS = 50_000  # For the tests against chance, and the search for slices and leaks.
MAX_SEARCHED_COLUMNS = 100
EXPLAINED_ROWS, EXPLAINED_VALUES = 500, 1 << 22
SAMPLED_CELLS = 2_000  # Explaining a cell by sampling takes over a hundred predictions.
LEAST_EXPLAINED_ROWS = 20
MAX_CURVES = 6
COVERAGE = 0.9


class Event(NamedTuple):
    """A class or label that each row has or lacks, with the model's view of it."""

    name: str
    is_true: Array
    chance: Array
    is_flagged: Array
    threshold: float | None

    def rates(self, weight: Array) -> tuple[float, float, float]:
        """Return the false positive rate, recall and precision of the model's decisions."""
        found, flagged = weight @ (self.is_true & self.is_flagged), weight @ self.is_flagged
        false_rate = (flagged - found) / (weight @ ~self.is_true)
        return false_rate, found / (weight @ self.is_true), found / flagged if flagged else np.nan


class Coverage(NamedTuple):
    """How often intervals or sets held the target, and their mean width or number of classes."""

    overall: float
    by_part: Any
    size: float


class Evaluation:
    """Measures a model on rows that it should not have been fitted on. Each figure is made once.

    Attributes
    ----------
    metric
        The main metric, such as "log_loss" or "rmse". It is the unit of curves and importances.
    """

    def __init__(self, model: Any, data: Dataset) -> None:
        if data.task == "ranking" and data.groups is None:
            raise InputError("A ranker is scored by query, so this needs the groups.")
        self.model, self.data = model, data.without_empty_rows()
        self._loss = loss_of(model)
        self.metric, self.levels = main_metric(data, self._loss), levels_of(self._loss)
        self.weight = self.data.counts
        schema = data.table.schema
        self.column_names = schema.column_names or [f"x{i}" for i in range(schema.n_columns)]

    @cached_property
    def outputs(self) -> Array:
        return self.data.table.map_rows(self.model.predict_prepared)

    @cached_property
    def scores(self) -> Any:
        return score_table(self.model, self.data, self.outputs)

    @cached_property
    def guess(self) -> Array:
        return guess_without_features(self.model, self.data, self.outputs.shape)

    @property
    def has_offset(self) -> bool:
        return bool(np.ptp(self.guess, axis=0).any())

    @cached_property
    def against_guess(self) -> list[Comparison]:
        """The model against the guess by the main metric, and for classes also by a coarser one.

        A vote, or a model with class weights, may decide well with poor probabilities.
        """
        rows, plan = self._tested
        metrics = [self.metric]
        if hasattr(self.model, "classes_"):
            metrics.append(
                labelled_metric("accuracy" if self.data.n_classes > 2 else "roc_auc", self.data)
            )
        both = self.outputs[rows], self.guess[rows]
        return [
            paired_test(plan, metric, *(scorer_of(metric, None, plan.data, each) for each in both))
            for metric in metrics
        ]

    @cached_property
    def events(self) -> list[Event]:
        """The one of two classes to detect, or else the commonest classes or labels."""
        data, decided = self.data, decisions(self.model, self.outputs)
        if decided is None:
            raise NotApplicable("This needs a model that predicts classes or labels.")
        names: Any = data.target_names or data.classes
        counts = (
            data.y.sum(axis=0) if data.classes is None else np.bincount(data.y, None, len(names))
        )
        usable = [k for k in np.argsort(-counts, kind="stable") if 0 < counts[k] < data.n_rows]
        if not usable:
            raise NotApplicable("All these rows have the same target.")
        thresholds = np.full(len(names), getattr(self.model, "threshold_", None))

        def has(codes: Array, k: int) -> Array:
            return np.asarray(codes[:, k] > 0 if data.classes is None else codes == k)

        return [
            Event(str(names[k]), has(data.y, k), self.outputs[:, k], has(decided, k), thresholds[k])
            for k in (
                [class_of_interest(self.model)] if data.n_classes == 2 else usable[:MAX_CURVES]
            )
        ]

    @cached_property
    def gains(self) -> dict[str, tuple[Array, Array]]:
        """Shares of the rows, from the highest prediction down, and of the outcome in them."""
        data, y = self.data, self.data.y
        if hasattr(self.model, "classes_"):
            return {e.name: _gains(e.chance, e.is_true, self.weight) for e in self.events}
        if data.task == "survival":
            name, order, outcome = "the events that were seen", self.outputs, y[:, 1]
        elif data.task == "ranking":
            places = pd.Series(self.outputs).groupby(data.groups).rank(ascending=False)
            sizes = places.groupby(data.groups).transform("size")
            name, order, outcome = "the relevance", ((0.5 - places) / sizes).to_numpy(), y
        else:
            self._require_one_prediction("lift")
            name, order, outcome = "the target's total", self.outputs, y
        if outcome.min() < 0 or not outcome.any():
            raise NotApplicable("Lift needs a target that adds up to a total, with none below 0.")
        return {name: _gains(order, outcome, self.weight)}

    @cached_property
    def coverage(self) -> Coverage:
        """That of intervals by quarter of the predictions or by target, and of sets by class."""
        if self.data.task not in ("regression", "classification"):
            raise NotApplicable("There are intervals only for numbers, and sets only for classes.")
        if not hasattr(self.model, "predict_set"):
            raise NotApplicable("Only an ensemble has intervals and sets.")
        rows, data = self._tested[0], self._tested[1].data
        weight, method = self.weight[rows], self.model.predict_interval
        try:
            found = (self.model.predict_set if data.n_classes else method)(
                data.table.source, COVERAGE
            )
        except InputError as error:
            raise not_applicable(error) from None
        if data.classes is not None:
            is_held, sizes = found[np.arange(data.n_rows), data.y], found.sum(axis=1)
            parts, names = data.y, list(data.classes)
        else:
            low, high = found[..., 0], found[..., 1]
            is_held, sizes = ((low <= data.y) & (data.y <= high)).ravel(), (high - low).ravel()
            parts = periods(self.outputs[rows].reshape(len(rows), -1).mean(axis=1), 4)
            names = [f"{which} predictions" for which in ("lowest", "low", "high", "highest")]
            if data.target_names:
                names = list(data.target_names)
                parts, weight = np.tile(range(len(names)), len(rows)), weight.repeat(len(names))
        sums = pd.DataFrame({"held": is_held * weight, "all": weight}).groupby(parts).sum()
        by_part = (sums["held"] / sums["all"]).rename(names.__getitem__)
        overall, size = (float(np.average(each, weights=weight)) for each in (is_held, sizes))
        return Coverage(overall, by_part, size)

    @cached_property
    def explanation(self) -> Any:
        """The Shapley values of a sample, or None if the model has none or they take too long."""
        n_columns = len(self.column_names)
        n_rows = min(EXPLAINED_ROWS, EXPLAINED_VALUES // (n_columns * self.outputs[0].size))
        if hasattr(self.model, "background_"):  # It is more than a sum of trees.
            n_rows = min(n_rows, SAMPLED_CELLS // n_columns)
        if hasattr(self.model, "explain") and n_rows >= LEAST_EXPLAINED_ROWS:
            rows = np.random.default_rng(0).permutation(self.data.n_rows)[:n_rows]
            with suppress(InputError):
                return self.model.explain(self.data.table.take(np.sort(rows)).source)
        return None

    @cached_property
    def influence(self) -> Any:
        """Each column's share of the Shapley values, or else of `importances`, by position."""
        if self.explanation is None:
            names = self.data.table.schema.column_names or range(len(self.column_names))
            sizes = self.importances[list(names)].to_numpy().clip(0)
        else:
            values = self.explanation.values
            # An offset's values are not centred, and several targets may have unlike units.
            by_output = (
                np.abs(values - values.mean(axis=0)).mean(axis=0).reshape(values.shape[1], -1)
            )
            totals = by_output.sum(axis=0) if self.data.target_names else np.ones(1)
            sizes = (by_output / np.where(totals, totals, 1)).sum(axis=1)
        return pd.Series(sizes / (sizes.sum() or 1)).sort_values(ascending=False, kind="stable")

    @cached_property
    def slices(self) -> tuple[str, Any]:
        """The name of a measure of each row's error, and the slices in which it is worst."""
        rows, plan = self._tested
        if self.data.task in ("ranking", "survival"):
            raise NotApplicable(f"In {self.data.task}, a single row has no error.")
        measure, errors = self._errors(plan.data, self.outputs[rows], self.model)
        of_guess = self._errors(plan.data, self.guess[rows], None)[1]
        clusterings = [] if plan.units is None else [plan.units]
        if plan.times is not None:
            clusterings.append(periods(plan.times, N_BLOCKS))
        return measure, worst_slices(plan.data, self._searched, errors, of_guess, clusterings)

    @cached_property
    def leaks(self) -> Any:
        """The share of the target that a column explains alone, for those that give it away."""
        plan, names = self._tested[1], self.column_names
        # A series that moves slowly is close to its neighbours in time, and that is no leak.
        time = plan.data.timeline and plan.data.timeline.column
        columns = {names[p]: values for p, values in self._searched.items() if names[p] != time}
        return leaking_columns(plan.data, columns, plan.units)

    @cached_property
    def drift(self) -> Any:
        """The columns that have changed since training. It is empty if the model cannot tell."""
        if getattr(self.model, "column_summary_", None) is None:
            return pd.DataFrame()
        table, groups = self.data.table, self.data.groups
        # A model that was fitted without groups takes rows to be independent, so use one of each.
        if groups is not None and self.model.column_summary_.group_size == 1:
            shuffled = np.random.default_rng(0).permutation(len(groups))
            table = table.take(shuffled[np.unique(groups[shuffled], return_index=True)[1]])
        found = self.model.drift(table.source)
        return found[found["changed"]]

    @cached_property
    def predictions(self) -> Predictions:
        """The members' outputs on a sample."""
        return member_predictions(self.model, self._member_sample)

    @cached_property
    def members(self) -> Any:
        """The scores of the whole, in the first row, and of each member."""
        data = self._member_sample
        outputs = data.table.map_rows(self.model.predict_prepared)
        whole = pd.DataFrame(
            usual_scores(data, outputs, decisions(self.model, outputs), self._loss), ["whole"]
        )
        return pd.concat([whole, self.predictions.scores(metric=self.metric)], join="inner")

    @cached_property
    def pairs(self) -> tuple[str, Any]:
        """The name of a measure of how alike two members are, and its table."""
        names = self.predictions.names[:MAX_PAIRED_MEMBERS]
        if len(names) < 2:
            raise NotApplicable("Diversity needs at least two members.")
        measure = "correlation" if self.data.classes is None else "disagreement"
        return measure, pairwise(self.predictions.select(names))[measure]

    @cached_property
    def curves(self) -> dict[str, list[float]]:
        """The metric after each round or member: of the model, or of a committee's members."""
        curves = dict(learning_curves(self.model, self._sample(SAMPLE_ROWS), self.metric))
        if not curves:
            raise NotApplicable("Only boosting and bagging grow member by member.")
        return curves

    @cached_property
    def margins(self) -> Array:
        """Each row's margin, from -1 to 1, or its residual."""
        if self.data.task == "multilabel":  # That of the label on which the model does worst.
            return np.asarray(1 - 2 * np.abs(self.data.y - self.outputs).max(axis=1))
        if self.data.classes is None:
            self._require_one_prediction("residual")
            return np.asarray(self.data.y - self.outputs)
        return margins(self.model, self.data.table.source, self.data.labels)

    @cached_property
    def boosted(self) -> tuple[str, Boosting]:
        """The model if it is boosted, or else its first boosted member; and that one's name."""
        for name, run in boosted_members(self.model, ""):
            if run.n_estimators_:
                return name, run
        raise NotApplicable("Only boosting records its training.")

    @cached_property
    def calibration(self) -> Any:
        """The mean prediction and mean outcome in bins of equally many rows.

        That is the second class's probability if there are two, and with more the winner's.
        Several labels are pooled. For quantiles, it is each level and the share of rows up to it.
        """
        predicted, observed = self.outputs, self.data.y
        weight = self.weight
        if levels := self.levels:
            is_below = observed.reshape(-1, 1) <= predicted.reshape(-1, len(levels))
            shares = np.average(is_below, axis=0, weights=weight.repeat(observed[0].size))
            return pd.DataFrame({"predicted": levels, "observed": shares})
        if self.data.task == "multilabel":
            weight = weight.repeat(observed.shape[1])
            predicted, observed = predicted.ravel(), observed.ravel()
        elif self.data.classes is None:
            self._require_one_prediction("calibration curve")
        elif predicted.shape[1] == 2:
            predicted = predicted[:, 1]
        else:
            predicted, observed = predicted.max(axis=1), predicted.argmax(axis=1) == observed
        edges = np.quantile(predicted, np.linspace(0, 1, N_CALIBRATION_BINS + 1)[1:-1])
        terms = {"predicted": predicted * weight, "observed": observed * weight, "weight": weight}
        sums = pd.DataFrame(terms).groupby(edges.searchsorted(predicted)).sum()
        return sums[["predicted", "observed"]].div(sums["weight"], axis=0)

    @cached_property
    def importances(self) -> Any:
        """By how much the metric worsens when each column is shuffled, largest first.

        Unlike split gains, this means the same for every kind of member.
        """
        schema = self.data.table.schema
        names = schema.column_names or range(schema.n_columns)
        data = self._sample(min(SHUFFLED_ROWS // schema.n_columns + 1, SAMPLE_ROWS))
        if data.n_rows < min(50, self.data.n_rows):
            if (built_in := getattr(self.model, "feature_importances_", None)) is None:
                raise NotApplicable("There are too many columns to shuffle each in turn.")
            return pd.Series(built_in, names, name="the model's own measure").sort_values(
                ascending=False
            )

        def gain(model: Any, X: Any, _: Any) -> float:
            outputs = model.predict_prepared(model.conform(X))
            return -self.metric(data.y, outputs, data.weight, data.groups)

        with ignore_warnings(UserWarning):  # One about a column would come with every shuffle.
            result = permutation_importance(
                self.model,
                data.table.matrix if data.table.is_sparse else data.table.source,
                data.y,
                scoring=gain,
                n_repeats=3,
                random_state=0,
            )
        return pd.Series(result.importances_mean, names).sort_values(ascending=False)

    def suspicious(self, n_rows: int = 15) -> tuple[Any, Any]:
        """Return the predictions and features of the rows that the model contradicts most."""
        data, outputs = self.data, self.outputs
        is_regression = data.classes is None
        if data.task == "multilabel":
            return self._suspicious_labels(n_rows)
        rows = np.argsort(-np.abs(self.margins) if is_regression else self.margins, kind="stable")
        if isinstance(self.model, Boosting) and not is_regression:
            # Boosting learns even a wrong label in the end, but its weights show the effort.
            worst = data.take(rows := rows[:SAMPLE_ROWS])
            X = worst.table.source
            X = X.reset_index(drop=True) if isinstance(X, pd.DataFrame) else X
            rows = rows[suspicious_rows(self.model, X, worst.labels, n_rows).index]
        else:
            rows = rows[:n_rows] if is_regression else rows[self.margins[rows] < 0][:n_rows]
        predictions = {"label": data.labels[rows], "predicted": outputs[rows]}
        if data.classes is not None:
            predictions["predicted"] = data.classes[outputs[rows].argmax(axis=1)]
            predictions["probability of label"] = outputs[rows, data.y[rows]]
        return self._with_features(predictions, rows)

    def _suspicious_labels(self, n_rows: int) -> tuple[Any, Any]:
        rows = np.argsort(self.margins, kind="stable")[:n_rows]
        rows = rows[self.margins[rows] < 0]
        y, proba = self.data.y[rows], self.outputs[rows]
        worst = np.arange(len(rows)), np.abs(y - proba).argmax(axis=1)
        names = np.array(self.data.target_names)[worst[1]]
        columns = {"label": names, "given": y[worst].astype(int), "probability": proba[worst]}
        return self._with_features(columns, rows)

    @cached_property
    def _tested(self) -> tuple[Array, ValidationPlan]:
        """The positions of a large sample, and how its rows depend on one another."""
        rows = sampled_positions(self.data, TESTED_ROWS)
        return rows, plan_for(self.model, self.data.take(rows))

    @cached_property
    def _searched(self) -> dict[int, Array]:
        """The columns in which to look for slices and leaks: all, or the most influential."""
        table, positions = self._tested[1].data.table, list(range(len(self.column_names)))
        if table.schema.is_documents:
            return {}
        if len(positions) > MAX_SEARCHED_COLUMNS:
            with suppress(NotApplicable):
                positions = self.influence.index.tolist()
        return {position: table.column(position) for position in positions[:MAX_SEARCHED_COLUMNS]}

    def _errors(self, data: Dataset, outputs: Array, model: Any) -> tuple[str, Array]:
        """Return the name of a measure and each row's error, by the model's decisions if given."""
        decided, y = decisions(model, outputs), data.y
        if data.classes is not None:
            return "share of rows wrong", 1.0 * (
                y != (outputs.argmax(axis=1) if decided is None else decided)
            )
        if data.task == "multilabel":
            return "share of labels wrong", (
                y != (outputs > 0.5 if decided is None else decided)
            ).mean(axis=1)
        y = y.reshape(len(y), -1, 1)
        errors = y - outputs.reshape(*y.shape[:2], -1)
        measure, levels = "pinball loss" if self.levels else "average error", np.array(self.levels)
        errors = np.maximum(levels * errors, (levels - 1) * errors) if self.levels else abs(errors)
        if data.target_names:
            spread = y.std(axis=0)
            measure, errors = (
                f"{measure}, in standard deviations",
                errors / np.where(spread, spread, 1),
            )
        return measure, errors.mean(axis=(1, 2))

    def _require_one_prediction(self, what: str) -> None:
        """Refuse models whose predictions cannot be set against the target, row by row."""
        if self.data.task != "regression":
            raise NotApplicable(
                f"Predictions in {self.data.task} only order the rows, so they have no {what}."
            )
        if self.outputs.ndim > 1:
            raise NotApplicable(
                f"This model predicts several numbers for a row, so it has no one {what}."
            )

    def _with_features(self, predictions: dict[str, Array], rows: Array) -> tuple[Any, Any]:
        data = self.data
        features = take_rows(data.table.source, rows)
        if not isinstance(features, pd.DataFrame):
            positions = rows if data.kept is None else data.kept[rows]
            features = pd.DataFrame(
                features.toarray() if data.table.is_sparse else features, positions
            )
        return pd.DataFrame(predictions, features.index), features

    @cached_property
    def _member_sample(self) -> Dataset:
        return sample_for_members(self.model, self._sample(SAMPLE_ROWS))

    def _sample(self, n_rows: int) -> Dataset:
        return sample_of(self.data, n_rows)


def _gains(order: Array, outcome: Array, weight: Array) -> tuple[Array, Array]:
    _, ranks = np.unique(-order, return_inverse=True)  # Tied rows are taken together.
    rows, found = (np.append(0, np.bincount(ranks, w).cumsum()) for w in (weight, weight * outcome))
    return rows / rows[-1], found / found[-1]
