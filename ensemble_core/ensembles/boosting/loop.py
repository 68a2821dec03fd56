"""The one boosting loop. It knows no scheme, learner or sampler, only their contracts."""

import copy
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ensemble_core.data.dataset import Dataset
from ensemble_core.ensembles.adapter.seeds import seed_parameters
from ensemble_core.ensembles.adapter.weights import takes_weights
from ensemble_core.ensembles.boosting.additive import AGAINST_REST, Additive, Term
from ensemble_core.ensembles.boosting.candidates import Fitted, MemberFitter
from ensemble_core.ensembles.members import is_prepared
from ensemble_core.parts.problems import Problem
from ensemble_core.parts.rounds import Rows, Run
from ensemble_core.parts.sampler import Sampler
from ensemble_core.parts.scheme import EndOfRun, Scheme, Verdict
from ensemble_core.runtime.errors import InputError

N_RETRIES = 10


@dataclass(frozen=True)
class Assembly:
    """The resolved parts of a boosting ensemble, and its learning rate.

    Attributes:
        one_vs_rest: Whether more than two classes are each boosted against the rest.
    """

    learner: Any
    scheme: Scheme
    sampler: Sampler | None
    rate: float
    one_vs_rest: bool

    @property
    def is_random(self) -> bool:
        """Whether fitting a member again may give another."""
        resamples = not (is_prepared(self.learner) or takes_weights(self.learner))
        return self.sampler is not None or resamples or bool(seed_parameters(self.learner))


def tasks_of(data: Dataset, one_vs_rest: bool) -> list[Dataset]:
    """Return the data or, if asked and there are more than two, each class against the rest."""
    if data.classes is None or len(data.classes) <= 2 or not one_vs_rest:
        return [data]
    return [
        replace(data, y=np.where(data.y < 0, -1, data.y == k).astype(np.int8), classes=AGAINST_REST)
        for k in range(len(data.classes))
    ]


class Chain:
    """One scheme boosting on one target.

    Attributes:
        stop_reason: Why it has ended, or None while it goes on.
    """

    def __init__(self, parts: Assembly, data: Dataset, seed: int, index: int, n_runs: int) -> None:
        self.scheme = scheme = copy.deepcopy(parts.scheme)
        self.run = run = Run(
            data,
            parts.rate,
            seed,
            n_runs,
            may_gather=scheme.needs_all_rows,
            by_column=scheme.needs == "value",
        )
        scheme.setup(run.n_classes)
        width = run.n_classes if run.n_classes > 2 else 1
        self.start = np.broadcast_to(scheme.start(run), width).astype(np.float64)
        run.each(lambda rows: np.copyto(rows.score, self.start))
        self.stop_reason: str | None = None
        self._fitter = MemberFitter(parts.learner, parts.sampler, scheme, data)
        self._n_tries = 1 + N_RETRIES * parts.is_random
        self._index, self._backend = index, data.table.backend
        self._revisable: list[tuple[Fitted, Term]] = []

    def resume(self, model: Additive) -> None:
        """Take up this chain's part of an earlier model."""
        run, is_alone = self.run, self.run.n_runs == 1
        self.scheme.set_state(copy.deepcopy(model.schemes[self._index].get_state()))
        self.start = model.start if is_alone else model.start[self._index, None]
        run.each(lambda rows: np.copyto(rows.score, self.start))
        run.history += model.notes[self._index]
        for term in model.terms:
            if is_alone or term.column == self._index:
                member = self._fitter.recall(term, term.column if is_alone else 0)
                self._note(member, term)
                self._move([(member, term.coefficient)], {})
                run.settle()

    def advance(self, number: int) -> list[Term]:
        """Run one round, and return the terms that it adds."""
        try:
            return self._try_members(self.scheme.pose(self.run), number)
        except EndOfRun as end:
            self.stop_reason = str(end)
            return []

    def _try_members(self, problems: Sequence[Problem], number: int) -> list[Term]:
        for attempt in range(self._n_tries):

            def fit(index: int, attempt: int = attempt) -> Fitted:
                key = np.array([self.run.seed, number, attempt, self._index, index], np.uint32)
                rng = np.random.default_rng(key)
                return self._fitter.fit(problems[index], self.run, rng)

            if len(problems) > 1:  # Their threads must not race to update the score.
                self.run.settle()
            members = self._backend.map(fit, range(len(problems)))
            verdict = self.scheme.weigh(self.run, members)
            if verdict.coefficients is not None and (
                self.scheme.revises or any(verdict.coefficients)
            ):
                self.stop_reason = verdict.stop
                return self._keep(members, verdict, number)
        self.stop_reason = verdict.stop or "the scheme rejected its member"
        return []

    def _keep(self, members: list[Fitted], verdict: Verdict, number: int) -> list[Term]:
        assert verdict.coefficients is not None
        coefficients = [self.run.learning_rate * float(value) for value in verdict.coefficients]
        if not all(map(math.isfinite, coefficients)):
            raise InputError(f"The scheme gave a member the coefficient {coefficients}.")
        changes = [] if verdict.revised is None else self._revise(verdict)
        terms = []
        for new, value in zip(members, coefficients, strict=True):
            if value or self.scheme.revises:
                column = self._index or new.problem.column
                term = Term(new.member, value, number, column, new.features, new.reach, new.factors)
                self._note(new, term)
                terms.append(term)
                changes.append((new, value))
        weight = sum(term.coefficient for term in terms) / len(terms)
        self.run.history.append({"weight": weight, **verdict.notes})
        self._move(changes, self.run.history[-1])
        return terms

    def _revise(self, verdict: Verdict) -> list[tuple[Fitted, float]]:
        assert verdict.revised is not None
        changes, n_rounds = [], len(self.run.history)
        for (earlier, term), value in zip(self._revisable, verdict.revised, strict=True):
            if value != term.coefficient:
                changes.append((earlier, value - term.coefficient))
                past = np.empty(0) if term.past is None else term.past
                since = np.full(n_rounds - term.round - len(past), term.coefficient)
                term.coefficient, term.past = float(value), np.concatenate([past, since])
        self.run.coefficients[:] = map(float, verdict.revised)
        return changes

    def _note(self, member: Fitted, term: Term) -> None:
        self.run.coefficients.append(term.coefficient)
        if self.scheme.revises:
            self._revisable.append((member, term))
            self.run.members.append(member)

    def _move(self, changes: list[tuple[Fitted, float]], notes: dict[str, float]) -> None:
        """Add members to the scores, and then what the scheme measures to `notes`."""

        def update(rows: Rows) -> dict[str, float]:
            for member, change in changes:
                member.add_to_score(rows, change)
            return {name: rows.total(values) for name, values in self.scheme.measure(rows).items()}

        def record(totals: list[dict[str, float]]) -> None:
            for name in totals[0]:
                notes[name] = sum(own[name] for own in totals) / self.run.total_weight

        self.run.defer(update, record)


class Loop:
    """Advances one chain or, for each class against the rest, one per class.

    Attributes:
        model: The model so far.
        n_rounds: How many have been run.
    """

    def __init__(
        self, parts: Assembly, data: Dataset, seed: int, earlier: Additive | None = None
    ) -> None:
        tasks, self._backend = tasks_of(data, parts.one_vs_rest), data.table.backend
        self._chains = [Chain(parts, own, seed, k, len(tasks)) for k, own in enumerate(tasks)]
        terms = []
        if earlier is not None:
            terms = [replace(term) for term in earlier.terms]
            for chain in self._chains:
                chain.resume(replace(earlier, terms=terms))
        schemes = [chain.scheme for chain in self._chains]
        start = np.concatenate([chain.start for chain in self._chains])
        notes = [chain.run.history for chain in self._chains]
        self.model = Additive(schemes, data.classes, start, terms, notes)
        self.n_rounds = max(map(len, notes))
        for chain in self._chains:
            if len(chain.run.history) < self.n_rounds:
                chain.stop_reason = "an earlier fit had ended it"

    @property
    def stop_reason(self) -> str | None:
        """Why the schemes have ended the run, or None while any goes on."""
        reasons = [chain.stop_reason or "" for chain in self._chains]
        return "; ".join(dict.fromkeys(reasons)) if all(reasons) else None

    def advance(self) -> list[Term]:
        """Run one round of every chain that has not ended, and return the terms added."""
        number = self.n_rounds
        going = [chain for chain in self._chains if chain.stop_reason is None]
        results = self._backend.map(lambda chain: chain.advance(number), going)
        terms = [term for added in results for term in added]
        if terms:
            self.model.terms += terms
            self.n_rounds += 1
        return terms

    def notes_of(self, number: int) -> dict[str, float]:
        """Return a round's notes, averaged over the chains. One that has ended repeats its last."""
        for chain in self._chains:
            chain.run.settle()
        notes = [own[min(number, len(own) - 1)] for own in self.model.notes if own]
        names = [name for name in notes[0] if all(name in own for own in notes)]
        return {name: float(sum(own[name] for own in notes)) / len(notes) for name in names}
