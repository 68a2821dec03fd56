"""Checking on held-out rows that the mean of bagged members is better than a constant."""

from dataclasses import replace
from itertools import islice
from typing import Any

import numpy as np

from ensemble_core.contracts.combiner import OutputKind
from ensemble_core.data.dataset import Dataset
from ensemble_core.ensembles.bagging.samples import MemberSamples
from ensemble_core.ensembles.calibration import Shrinkage, best_constant, fit_shrinkage
from ensemble_core.ensembles.members import Members, member_output, select_columns
from ensemble_core.runtime.arrays import Array
from ensemble_core.validation.held_out_summary import ScoredRows
from ensemble_core.validation.plan import ValidationPlan

LEAST_MEMBERS = 50  # Fewer leave each row too few out-of-bag outputs for their mean to be scored.
MAX_CHECKED_MEMBERS = 100
LEAST_ROWS, CHECKED_ROWS = 20, 2_000
TRIAL_MEMBERS, HELD_BACK = 20, 0.3  # Where no row is out of bag.


def fit_checked(
    learner: Any, samples: MemberSamples, names: list[str]
) -> tuple[Members, Shrinkage | None, ScoredRows | None]:
    """Return the fitted members, any shrinkage that their mean needs, and its held-out outputs."""
    data, rng = samples.data, np.random.default_rng(samples.seed)
    if data.n_rows < LEAST_ROWS:
        return samples.fit(learner, names)[0], None, None
    positions, rows = _sample(data, rng)
    members, missed = samples.fit(learner, names, positions)
    checked: Members = dict(islice(members.items(), MAX_CHECKED_MEMBERS))
    if not any(missed[name].any() for name in checked):  # Every member saw every row.
        if not (sides := samples.plan.sides(samples.plan.hold_back(HELD_BACK, rng))):
            return members, None, None
        trial = replace(samples, plan=ValidationPlan(sides[0]))
        checked, rows = trial.fit(learner, names[:TRIAL_MEMBERS])[0], _sample(sides[1], rng)[1]
        missed = dict.fromkeys(checked, np.ones(rows.n_rows, bool))
    outputs, y, weight, _ = _mean_outputs(checked, missed, rows)
    constant = best_constant(data.y, data.weight, data.n_classes)
    shrinkage = fit_shrinkage(outputs, y, weight, constant, data.task == "multilabel")
    return members, shrinkage, ScoredRows(shrinkage(outputs) if shrinkage else outputs, y, weight)


def _sample(data: Dataset, rng: np.random.Generator) -> tuple[Array, Dataset]:
    """Return the positions of a sample of the rows, and the sample, weighted to stand for all.

    Rare classes and far targets decide the loss, so they are the likeliest to be drawn.
    """
    if data.n_rows <= CHECKED_ROWS:
        return np.arange(data.n_rows), data
    if data.classes is None:
        squares = ((column - column.mean()) ** 2 for column in np.atleast_2d(data.y.T))
        chances = 1 + np.mean([square / (square.mean() or 1) for square in squares], axis=0)
    else:
        chances = 1 / np.bincount(data.y)[data.y]
    chances = np.minimum(CHECKED_ROWS * chances / chances.sum(), 1)
    rows = np.flatnonzero(rng.random(data.n_rows) < chances)
    return rows, data.take(rows).scaled(1 / chances[rows])


def _mean_outputs(members: Members, missed: dict[str, Array], rows: Dataset) -> ScoredRows:
    """Return the mean output for each row, of those members that missed it."""
    total = np.zeros((rows.n_rows, rows.n_classes) if rows.n_classes else rows.y.shape)
    kind: OutputKind = "proba" if rows.n_classes else "value"
    counts, table = np.zeros(rows.n_rows), rows.table
    for name, (member, columns) in members.items():
        mask = missed[name]
        seen = select_columns(table, columns)
        total += (member_output(member, seen, kind, rows.classes).T * mask).T
        counts += mask
    scored = rows.take(np.flatnonzero(counts))
    outputs = (total[counts > 0].T / counts[counts > 0]).T
    return ScoredRows(outputs, scored.y, scored.weight)
