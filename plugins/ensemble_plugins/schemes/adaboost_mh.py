"""AdaBoost.MH (Schapire and Singer 1999), also in the factorised form of Kégl (2013)."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from ensemble_core.kit import (
    Array,
    Candidate,
    Problem,
    Rows,
    Run,
    Targets,
    Verdict,
    reweigh,
    shares,
)
from ensemble_plugins.schemes.adaboost import AdaBoostM1


class AdaBoostMH(AdaBoostM1):
    """AdaBoost on every pair of a row and a class: "is it this class or not?".

    Args:
        factorised: Whether a round keeps one member, which votes for or against every class.
            If not, it keeps one for each class.
    """

    has_binary_members = True

    def __init__(self, factorised: bool = False) -> None:
        self.factorised = factorised

    def pose(self, run: Run) -> Sequence[Problem]:
        if run.n_classes == 2:
            return super().pose(run)
        reweigh(run, self._log_weights)
        problems = [Targets(partial(_of_class, k), column=k) for k in range(run.n_classes)]
        constant = Targets(lambda rows: (np.ones_like(rows.y), 1.0))
        return [*problems, constant] if self.factorised else problems

    def weigh(self, run: Run, members: Sequence[Candidate]) -> Verdict:
        if run.n_classes == 2:
            return super().weigh(run, members)

        def agreement(rows: Rows) -> Array:
            """For each member and class: its edge, and its count of right less wrong rows."""
            signs, steps = _signs(rows), np.array([member.step(rows) for member in members])
            steps = steps if rows.weight is None else steps * rows.weight
            return np.array([steps @ (signs * rows.state["weight"]), steps @ signs])

        edges, plain = run.sum(agreement) / run.total_weight
        votes, kept = np.eye(run.n_classes), np.ones(len(members))
        if self.factorised:
            best = np.abs(edges).sum(axis=1).round(12).argmax()
            kept = 1.0 * (np.arange(len(members)) == best)
            votes = np.where(edges > 0, 1, -1) * kept[:, None]
            members[best].spread(votes[best])
        is_perfect = bool((votes * plain).sum() > run.n_classes - 1e-3 / run.n_rows)
        verdict = self.verdict(run, max(0.0, (1 - float((votes * edges).sum())) / 2), is_perfect)
        if verdict.coefficients is None:
            return verdict
        notes = dict(verdict.notes, bound=min(1.0, run.n_classes * verdict.notes["loss"]))
        return replace(verdict, coefficients=list(verdict.coefficients[0] * kept), notes=notes)

    def attention(self, rows: Rows, history: Sequence[Mapping[str, float]]) -> Array:
        if self.n_classes_ == 2:
            return -rows.margin
        return np.asarray(np.logaddexp.reduce(self._log_weights(rows), axis=1))

    def link(self, score: Array) -> Array:
        if score.ndim == 1:
            return super().link(score)
        logs = -np.logaddexp(0, math.log(self.n_classes_ - 1) - 2 * score)
        logs -= 1e-12 * (score < score.max(axis=1, keepdims=True))  # Where several round to 1.
        return shares(np.exp(logs - logs.max(axis=1, keepdims=True)))

    def _log_weights(self, rows: Rows) -> Array:
        signs = _signs(rows)
        return np.asarray(math.log(self.n_classes_ - 1) * (signs > 0) - signs * rows.score)


def _signs(rows: Rows) -> Array:
    return np.where(rows.y[:, None] == np.arange(rows.n_classes), 1.0, -1.0)


def _of_class(k: int, rows: Rows) -> tuple[Array, Array]:
    weight = rows.state["weight"][:, k] * rows.n_classes
    return (rows.y == k).view(np.int8), np.maximum(weight, np.finfo(float).tiny)
