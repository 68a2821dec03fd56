"""Scoring combiners on rows that they did not learn from."""

import warnings
from collections.abc import Iterator
from contextlib import suppress
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pandas as pd

from ensemble_core.data.splits import Split, deal_folds
from ensemble_core.ensembles.blend import Blend, choose_combiner, must_learn
from ensemble_core.ensembles.workers import map_members
from ensemble_core.parts.combiner import Combiner
from ensemble_core.parts.part import named_specs
from ensemble_core.parts.registry import entries, shortest_name
from ensemble_core.runtime.arrays import Array
from ensemble_core.runtime.errors import InputError
from ensemble_core.runtime.metrics import Metric, MetricSpec, resolve_metric

if TYPE_CHECKING:
    from ensemble_core.ensembles.held_out.predictions import Predictions

MAX_FOLDS = 10  # More, as from leave-one-out, are merged with their neighbours.
_INNER_FOLDS = 4


class Verdicts(NamedTuple):
    """What a combiner or a member said about each row; `answered` is False where it had no say."""

    combined: Array
    rejected: Array
    answered: Array


def cross_fit(held_out: "Predictions", combiner: Combiner) -> Verdicts:
    """Combine every row, with a combiner that did not learn from that row."""
    roster, n_rows = held_out.roster(), len(held_out)
    held_out.check_usable(combiner)
    combined = np.zeros((n_rows, held_out.n_classes) if held_out.n_classes else n_rows)
    rejected, answered = np.zeros((2, n_rows), bool)

    def fill(blend: Blend, rows: Array) -> None:
        scored = held_out.select(blend.names).take(rows)
        combined[rows] = blend.combine(scored)
        rejected[rows] = blend.combiner.rejects(combined[rows])
        counts = blend.combiner.weights_.reshape(len(blend.names), -1).any(axis=1)
        answered[rows] = scored.present()[counts].any(axis=0) if scored.is_masked else True

    def fit_and_fill(split: Split) -> None:
        fill(Blend.fit(combiner, roster, held_out.take(split[0])), split[1])

    if must_learn(combiner, roster):
        splits = [split for split in _splits(held_out, combiner) if min(map(len, split))]
        map_members(fit_and_fill, splits)
    else:
        fill(Blend.fit(combiner, roster, None), np.arange(n_rows))
    return Verdicts(combined, rejected, answered)


def _folds(held_out: "Predictions") -> Array:
    """Return the folds to score by: at least two, and not too many."""
    names, folds = np.unique(held_out.folds, return_inverse=True)
    if len(names) == 1:
        return _inner_folds(held_out, np.arange(len(folds)))
    return np.asarray(folds * min(MAX_FOLDS, len(names)) // len(names))


def _inner_folds(held_out: "Predictions", rows: Array) -> Array:
    groups = None if held_out.groups is None else held_out.groups[rows]
    strata = held_out.targets[rows] if held_out.n_classes else None
    return deal_folds(len(rows), _INNER_FOLDS, strata, groups, np.random.default_rng(0))


def _splits(held_out: "Predictions", combiner: Combiner) -> Iterator[Split]:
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


def compare_combiners(held_out: "Predictions", combiners: Any, metric: MetricSpec) -> pd.DataFrame:
    """Return `score_all` with the best member alone among the members."""
    table = score_all(held_out, _usable(held_out) if combiners is None else combiners, metric)
    return table[(table["kind"] == "combiner") | ~table["kind"].duplicated()]


def score_all(held_out: "Predictions", combiners: Any, metric_spec: MetricSpec) -> pd.DataFrame:
    """Return a row for each combiner and member, best first."""
    metric, roster = resolve_metric(metric_spec, held_out.classes), held_out.roster()
    is_one = isinstance(combiners, str | Combiner) or (
        isinstance(combiners, dict) and "use" in combiners
    )
    specs = named_specs([combiners] if is_one else combiners)
    chosen = {name: choose_combiner(spec, roster) for name, spec in specs.items()}
    folds = _folds(held_out)
    # The first fold in time has nothing before it to learn from, so nobody is scored on it.
    is_scored = folds > 0 if held_out.ordered else np.ones(len(folds), bool)
    rows = []
    for name, combiner in chosen.items():
        verdicts = cross_fit(held_out, combiner)
        rows.append((name, "combiner", _score(verdicts, held_out, folds, is_scored, metric)))
    for name in held_out.names:
        verdicts = _member_verdicts(held_out, name)
        rows.append((name, "member", _score(verdicts, held_out, folds, is_scored, metric)))
    table = pd.DataFrame([{"name": name, "kind": kind, **row} for name, kind, row in rows])
    ascending = not metric.greater_is_better
    return table.set_index("name").sort_values(metric.name, ascending=ascending, kind="stable")


def _usable(held_out: "Predictions") -> dict[str, Any]:
    """Return the registered combiners and their variants that can join these outputs."""
    usable, roster = {}, held_out.roster()
    for entry in entries():
        variants: list[dict[str, Any]] = [{}, *getattr(entry.factory, "variants", ())]
        for variant in variants if entry.kind == "combiner" else ():
            spec = {"use": (name := shortest_name(entry)), **variant}
            with suppress(InputError):
                held_out.check_usable(choose_combiner(spec, roster))
                settings = ", ".join(f"{key}={value}" for key, value in variant.items())
                usable[f"{name}({settings})" if variant else name] = spec
    return usable


def _member_verdicts(held_out: "Predictions", name: str) -> Verdicts:
    own, alone = held_out.answers[name], held_out.select([name])
    if own.kind == "score":  # Scores become probabilities as they would in a soft vote.
        return cross_fit(alone, choose_combiner("soft", alone.roster()))
    combined = own.as_kind("proba" if held_out.n_classes else "value", held_out.n_classes)
    return Verdicts(combined, np.zeros(len(alone), bool), alone.present()[0])


def _score(
    verdicts: Verdicts, held_out: "Predictions", folds: Array, is_scored: Array, metric: Metric
) -> dict[str, float]:
    rows = np.flatnonzero(is_scored & verdicts.answered)
    if not len(rows):
        return {metric.name: np.nan}
    y, weight, folds = held_out.targets[rows], held_out.weight[rows], folds[rows]
    combined, rejected = verdicts.combined[rows], verdicts.rejected[rows]
    is_right = (combined.argmax(axis=1) == y) & ~rejected if held_out.n_classes else None

    def measure(part: Any) -> float:
        if is_right is not None and metric.name == "accuracy":
            return float(np.average(is_right[part], weights=weight[part]))
        return metric.measure(y[part], combined[part], weight[part])

    by_fold = []
    with warnings.catch_warnings(action="ignore"):  # A small fold may lack a class.
        for fold in np.unique(folds):
            try:
                by_fold.append(measure(folds == fold))
            except ValueError:
                by_fold.append(np.nan)
    row = {metric.name: measure(slice(None)), "spread": float(pd.Series(by_fold).std())}
    if is_right is not None:
        row["accuracy"] = float(np.average(is_right, weights=weight))
        row["coverage"] = float(np.average(~rejected, weights=weight))
    return row


def coverage(held_out: "Predictions", spec: Any) -> pd.DataFrame:
    """Return, for each quorum, the share of rows whose winner exceeds it and their accuracy."""
    if held_out.classes is None:
        raise InputError("Coverage is a property of votes, and these outputs are for regression.")
    verdicts = cross_fit(held_out, choose_combiner(spec, held_out.roster()))
    rows = verdicts.answered
    shares, weight = verdicts.combined[rows], held_out.weight[rows]
    is_right, top = shares.argmax(axis=1) == held_out.targets[rows], shares.max(axis=1)
    table = {}
    for quorum in (0.0, 0.5, 0.6, 0.7, 0.8, 0.9, 0.99):
        answered = weight * (top > quorum + 1e-12)
        accuracy = answered @ is_right / answered.sum() if answered.any() else np.nan
        table[quorum] = {"coverage": answered.sum() / weight.sum(), "accuracy": accuracy}
    return pd.DataFrame.from_dict(table, orient="index").rename_axis("quorum")
