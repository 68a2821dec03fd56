"""Scoring combiners on rows that they did not learn from."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from ensemble_core.contracts.combiner import Combiner, WeightedSum
from ensemble_core.contracts.part import named_specs
from ensemble_core.ensembles.combining import (
    FittedCombiner,
    choose_combiner,
    must_learn,
    natural_combiner,
    startable_combiners,
)
from ensemble_core.ensembles.held_out.outputs import HeldOutPredictions
from ensemble_core.ensembles.workers import map_members
from ensemble_core.runtime.arrays import Array
from ensemble_core.runtime.errors import InputError, ignore_warnings
from ensemble_core.runtime.numerics import row_argmax
from ensemble_core.validation.metrics import MetricSpec
from ensemble_core.validation.plan import Split, deal_folds

MAX_FOLDS = 10  # More, as from leave-one-out, are merged with their neighbours.
FEW_MEMBERS = 10  # Among no more than these, the best one's own score is hardly flattered.
_INNER_FOLDS = 4


class CombinedOutputs(NamedTuple):
    """The outputs of a combiner or a member. `is_present` is False for rows that have none."""

    combined: Array
    rejected: Array
    is_present: Array


def cross_fit(held_out: HeldOutPredictions, combiner: Combiner) -> CombinedOutputs:
    """Combine every row, with a combiner that did not learn from that row."""
    roster, n_rows = held_out.roster(), len(held_out)
    held_out.check_usable(combiner)
    width = (held_out.n_classes,) if held_out.n_classes else held_out.output_shape
    combined = np.zeros((n_rows, *width))
    rejected, is_present = np.zeros((2, n_rows), bool)

    def fill(fitted: FittedCombiner, rows: Array) -> None:
        scored = held_out.select(fitted.names).take(rows)
        combined[rows] = outputs = fitted.combine(scored)
        rejected[rows] = fitted.combiner.rejects(outputs)
        counts = fitted.combiner.weights_.reshape(len(fitted.names), -1).any(axis=1)
        is_present[rows] = scored.present()[counts].any(axis=0) if scored.is_masked else True

    def fit_and_fill(split: Split) -> None:
        fill(FittedCombiner.train(combiner, roster, held_out.take(split[0])), split[1])

    if must_learn(combiner, roster):
        splits = [split for split in _splits(held_out, combiner) if min(map(len, split))]
        map_members(fit_and_fill, splits)
    else:
        fill(FittedCombiner.train(combiner, roster, None), np.arange(n_rows))
    return CombinedOutputs(combined, rejected, is_present)


def _folds(held_out: HeldOutPredictions) -> Array:
    """Return the folds to score by: at least two, and not too many."""
    names, folds = np.unique(held_out.folds, return_inverse=True)
    if len(names) == 1:
        return _inner_folds(held_out, np.arange(len(folds)))
    return np.asarray(folds * min(MAX_FOLDS, len(names)) // len(names))


def _inner_folds(held_out: HeldOutPredictions, rows: Array) -> Array:
    groups = None if held_out.groups is None else held_out.groups[rows]
    strata = held_out.targets[rows] if held_out.n_classes else None
    return deal_folds(len(rows), _INNER_FOLDS, strata, groups, np.random.default_rng(0))


def _splits(held_out: HeldOutPredictions, combiner: Combiner) -> Iterator[Split]:
    folds = _folds(held_out)
    for fold in range(folds.max() + 1):
        rows = np.flatnonzero(folds == fold)
        if held_out.ordered:
            yield np.flatnonzero(folds < fold), rows
        elif not (combiner.needs_features and held_out.splits):
            yield np.flatnonzero(folds != fold), rows
        else:
            # The other folds' outputs come from models that saw these rows. A combiner that
            # can find a row's neighbours could read its label there, so it stays in the fold.
            inner = _inner_folds(held_out, rows)
            yield from ((rows[inner != k], rows[inner == k]) for k in range(_INNER_FOLDS))


def compare_combiners(
    held_out: HeldOutPredictions, combiners: Any, metric: MetricSpec
) -> pd.DataFrame:
    """Return a row for each combiner and one for the best member, best first."""
    scorer = _Scorer(held_out, metric)
    rows = scorer.combiner_rows(_usable(held_out) if combiners is None else combiners)
    if len(held_out.names) > FEW_MEMBERS:
        return scorer.table([*rows, scorer.row("best member", "member", scorer.best_member())])
    table = scorer.table(rows + scorer.member_rows())
    return table[(table["kind"] == "combiner") | ~table["kind"].duplicated()]


def score_all(held_out: HeldOutPredictions, combiners: Any, metric: MetricSpec) -> pd.DataFrame:
    """Return a row for each combiner and member, best first."""
    scorer = _Scorer(held_out, metric)
    return scorer.table(scorer.combiner_rows(combiners) + scorer.member_rows())


def cross_fitted_loss(held_out: HeldOutPredictions, combiner: Combiner) -> float:
    """Return the metric of `cross_fit`'s outputs, such that less is better."""
    metric = held_out.resolve_metric(None)
    score = _Scorer(held_out, None).row("", "", cross_fit(held_out, combiner))[metric.name]
    return float(-score if metric.greater_is_better else score)


def score_ensemble(
    held_out: HeldOutPredictions,
    combiner: Combiner,
    finish: Callable[[Array], Array],
    metric: MetricSpec,
) -> pd.DataFrame:
    """Like `score_all`, for the one combiner of a model, whose results it passes to `finish`."""
    scorer, outputs = _Scorer(held_out, metric), cross_fit(held_out, combiner)
    whole = scorer.row("ensemble", "combiner", outputs._replace(combined=finish(outputs.combined)))
    return scorer.table([whole, *scorer.member_rows()])


class _Scorer:
    """Scores outputs by one metric, overall and fold by fold."""

    def __init__(self, held_out: HeldOutPredictions, metric: MetricSpec) -> None:
        self._held_out, self._folds = held_out, _folds(held_out)
        self._metric = held_out.resolve_metric(metric)

    def combiner_rows(self, combiners: Any) -> list[dict[str, Any]]:
        is_table = isinstance(combiners, dict) and "use" in combiners
        is_one = is_table or isinstance(combiners, str | Combiner)
        specs, roster = named_specs([combiners] if is_one else combiners), self._held_out.roster()
        chosen = {name: choose_combiner(spec, roster) for name, spec in specs.items()}
        return [
            self.row(name, "combiner", cross_fit(self._held_out, combiner))
            for name, combiner in chosen.items()
        ]

    def member_rows(self) -> list[dict[str, Any]]:
        held_out = self._held_out
        return [self.row(n, "member", _member_outputs(held_out, n)) for n in held_out.names]

    def best_member(self) -> CombinedOutputs:
        """Predict each fold by the member that is best on the others, to discount luck."""
        folds, best = self._folds, None
        sign = -1 if self._metric.greater_is_better else 1
        least = np.full(folds.max() + 1, np.inf)
        for name in self._held_out.names:
            outputs = _member_outputs(self._held_out, name)
            best = best or CombinedOutputs(*map(np.zeros_like, outputs))
            for fold in range(len(least)):
                others = folds < fold if self._held_out.ordered else folds != fold
                if (loss := sign * self._measure(outputs, others)) < least[fold]:
                    least[fold] = loss
                    for chosen, array in zip(best, outputs, strict=True):
                        chosen[folds == fold] = array[folds == fold]
        assert best is not None
        return best

    def row(self, name: str, kind: str, outputs: CombinedOutputs) -> dict[str, Any]:
        # The first fold in time has nothing before it to learn from, so nobody is scored on it.
        folds = self._folds
        rows = outputs.is_present & (folds >= self._held_out.ordered)
        by_fold = [self._measure(outputs, folds == fold) for fold in np.unique(folds[rows])]
        row = {"name": name, "kind": kind, self._metric.name: self._measure(outputs, rows)}
        row["spread"] = pd.Series(by_fold, dtype=float).std()
        if self._held_out.n_classes and rows.any():
            row["accuracy"] = self._accuracy(outputs, rows)
            weight = self._held_out.weight[rows]
            row["coverage"] = np.average(~outputs.rejected[rows], weights=weight)
        return row

    def table(self, rows: list[dict[str, Any]]) -> pd.DataFrame:
        table, ascending = pd.DataFrame(rows).set_index("name"), not self._metric.greater_is_better
        n_rows = int(np.count_nonzero(self._folds >= self._held_out.ordered))
        table.attrs.update(split=self._held_out.split, n_rows=n_rows)
        table.columns.name = self._held_out.split
        return table.sort_values(self._metric.name, ascending=ascending, kind="stable")

    def _measure(self, outputs: CombinedOutputs, rows: Array) -> float:
        """Return the metric on some rows; NaN if they are too few for it, or lack a class."""
        if not (rows := rows & outputs.is_present).any():
            return np.nan
        if self._metric.is_accuracy and self._held_out.n_classes:
            return self._accuracy(outputs, rows)
        y, weight = self._held_out.targets[rows], self._held_out.weight[rows]
        groups = None if self._held_out.groups is None else self._held_out.groups[rows]
        try:
            with ignore_warnings():
                return self._metric.score(
                    y, outputs.combined.compress(rows, axis=0), weight, groups
                )
        except InputError:
            raise
        except ValueError:
            return np.nan

    def _accuracy(self, outputs: CombinedOutputs, rows: Array) -> float:
        is_right = row_argmax(outputs.combined)[rows] == self._held_out.targets[rows]
        weight = self._held_out.weight[rows]
        return float(np.average(is_right & ~outputs.rejected[rows], weights=weight))


def _usable(held_out: HeldOutPredictions) -> dict[str, Any]:
    """Return the registered combiners and their variants that can join these outputs."""
    usable, roster = {}, held_out.roster()
    for name, combiner in startable_combiners(roster):
        for variant in ({}, *combiner.variants):
            with suppress(InputError):
                held_out.check_usable(choose_combiner(spec := {"use": name, **variant}, roster))
                settings = ", ".join(f"{key}={value}" for key, value in variant.items())
                usable[f"{name}({settings})" if variant else name] = spec
    return usable


def _member_outputs(held_out: HeldOutPredictions, name: str) -> CombinedOutputs:
    member, alone = held_out.members[name], held_out.select([name])
    if member.kind == "score":  # A sum wants probabilities, so the scores get calibrated.
        return cross_fit(alone, WeightedSum())
    combined = member.as_kind("proba" if held_out.n_classes else "value", held_out.n_classes)
    return CombinedOutputs(combined, np.zeros(len(alone), bool), alone.present()[0])


def coverage(held_out: HeldOutPredictions, spec: Any) -> pd.DataFrame:
    """Return, for each quorum, the share of rows whose winner exceeds it and their accuracy."""
    if held_out.classes is None:
        raise InputError("Coverage is a property of votes, and these outputs are not for classes.")
    spec = natural_combiner("label") if spec is None else spec
    outputs = cross_fit(held_out, choose_combiner(spec, held_out.roster()))
    rows = outputs.is_present
    shares, weight = outputs.combined[rows], held_out.weight[rows]
    is_right, top = shares.argmax(axis=1) == held_out.targets[rows], shares.max(axis=1)
    table = {}
    for quorum in (0.0, 0.5, 0.6, 0.7, 0.8, 0.9, 0.99):
        decided = weight * (top > quorum + 1e-12)
        accuracy = decided @ is_right / decided.sum() if decided.any() else np.nan
        table[quorum] = {"coverage": decided.sum() / weight.sum(), "accuracy": accuracy}
    return pd.DataFrame.from_dict(table, orient="index").rename_axis("quorum")
