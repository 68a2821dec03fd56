"""Fitting a member to a problem, and what it then says of the training rows."""

from dataclasses import replace
from typing import Any

import numpy as np

from ensemble_core.data.dataset import Dataset
from ensemble_core.ensembles.members import fit_member, from_prepared, member_output
from ensemble_core.parts.problems import Gradients, Problem, Solution, Solver
from ensemble_core.parts.rounds import Rows, Run
from ensemble_core.parts.sampler import Sampler
from ensemble_core.parts.scheme import Scheme
from ensemble_core.runtime.arrays import Array
from ensemble_core.runtime.intrinsics import pointer
from ensemble_core.runtime.jit import kernel

LEAST_HESSIAN_SHARE = 1e-2  # Of the mean. Keeps -g/h finite where the loss is nearly flat.


class Fitted:
    """A member with its outputs on the training rows: a `Candidate`.

    A tree's outputs are kept per leaf, with each row's leaf; any other member's, per row.
    """

    def __init__(
        self,
        problem: Problem,
        solution: Solution,
        features: Array | None,
        outputs: Array,
        scheme: Scheme,
    ) -> None:
        self.problem, self.features = problem, features
        self.member, self._leaves = solution
        self._outputs, self._steps = outputs, scheme.transform(outputs)

    def output(self, rows: Rows) -> Array:
        return self._on_rows(self._outputs, rows)

    def step(self, rows: Rows) -> Array:
        return self._on_rows(self._steps, rows)

    def add_to_score(self, rows: Rows, coefficient: float) -> None:
        if self._steps.ndim == 2:
            rows.score += coefficient * self.step(rows)
            return
        score = rows.score if rows.score.ndim == 1 else rows.score[:, self.problem.column]
        if self._leaves is None:
            score += coefficient * self.step(rows)
        else:
            _add_by_leaf(score, self._leaves[rows.span], coefficient * self._steps)

    def _on_rows(self, values: Array, rows: Rows) -> Array:
        if self._leaves is None:
            return values[rows.span]
        return values.take(self._leaves[rows.span], axis=0)


@kernel
def _add_by_leaf(score: Array, leaves: Array, values: Array) -> None:
    scores, leaf, value = pointer(score, 0), pointer(leaves, 0), pointer(values, 0)
    for row in range(len(score)):
        scores[row] += value[leaf[row]]


class AnyLearner:
    """The `Solver` for a learner that has none: every problem becomes weighted targets."""

    def __init__(self, learner: Any, data: Dataset) -> None:
        self._learner, self._data = learner, data

    def solve(
        self, problem: Problem, run: Run, weight: Array | None, rng: np.random.Generator
    ) -> Solution:
        parts = run.each(lambda rows: np.broadcast_arrays(*problem.values(rows)))
        target, own_weight = (np.concatenate(arrays) for arrays in zip(*parts, strict=True))
        if isinstance(problem, Gradients):
            least = LEAST_HESSIAN_SHARE * np.average(np.abs(own_weight), weights=weight)
            own_weight = np.maximum(own_weight, least or 1.0)
            target = -target / own_weight
        own_weight = own_weight if weight is None else own_weight * weight
        data = replace(self._data, y=target, weight=own_weight / own_weight.mean())
        return Solution(fit_member(self._learner, data, rng))


class MemberFitter:
    """Takes a problem through the sampler and the learner. Threads may share it."""

    def __init__(
        self, learner: Any, sampler: Sampler | None, scheme: Scheme, data: Dataset
    ) -> None:
        self._learner, self._sampler, self._scheme, self._data = learner, sampler, scheme, data
        self._classes = data.classes if scheme.member_task == "classification" else None
        self._idle_solvers: list[Solver] = []  # Those that see every column.

    def fit(self, problem: Problem, run: Run, rng: np.random.Generator) -> Fitted:
        posed, weight, features = self._sample(problem, run, rng)
        data = replace(self._data.select(features), classes=self._classes)
        try:
            solver = (self._idle_solvers if features is None else []).pop()
        except IndexError:
            solver = self._new_solver(data)
        solution = solver.solve(posed, run, weight, rng)
        if features is None:
            self._idle_solvers.append(solver)
        if solution.leaves is None:
            outputs = member_output(solution.member, data.table, self._scheme.needs, self._classes)
        else:
            outputs = from_prepared(solution.member.as_tree().values, self._scheme.needs)
        return Fitted(problem, solution, features, outputs, self._scheme)

    def _new_solver(self, data: Dataset) -> Solver:
        if hasattr(self._learner, "solver"):
            solver: Solver = self._learner.solver(data, self._scheme.hints)
            return solver
        return AnyLearner(self._learner, data)

    def _sample(
        self, problem: Problem, run: Run, rng: np.random.Generator
    ) -> tuple[Problem, Array | None, Array | None]:
        """Return the problem, the rows' multipliers and the columns, as the sampler left them."""
        weight, features = self._data.weight, problem.features
        if self._sampler is None:
            return problem, weight, features
        data, has_weights = self._data.select(features), not isinstance(problem, Gradients)
        if has_weights:
            data = data.scaled(
                run.gather(lambda rows: np.broadcast_arrays(*problem.values(rows))[1])
            )
        sample = self._sampler.draw(data, rng)
        if sample.columns is not None:
            features = sample.columns if features is None else features[sample.columns]
        if sample.counts is not None:
            is_plain = sample.spends_weight or weight is None
            weight = sample.counts * (1.0 if is_plain else weight)
        if sample.spends_weight and has_weights:
            return (
                replace(problem, values=lambda rows: (problem.values(rows)[0], 1.0)),
                weight,
                features,
            )
        return problem, weight, features
