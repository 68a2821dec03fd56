"""The one boosting loop. It knows no scheme, learner or sampler, only their contracts."""

import copy
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ensemble_core.data.dataset import Dataset
from ensemble_core.ensembles.boosting.additive import AGAINST_REST, Additive, Term
from ensemble_core.ensembles.boosting.candidates import Fitted, MemberFitter
from ensemble_core.ensembles.members import seed_parameters
from ensemble_core.parts.rounds import Rows, Run
from ensemble_core.parts.sampler import Sampler
from ensemble_core.parts.scheme import Scheme, Verdict
from ensemble_core.runtime.errors import InputError
from ensemble_core.runtime.threads import parallel_map

N_RETRIES = 10


@dataclass(frozen=True)
class Assembly:
    """The resolved parts of a boosting ensemble."""

    learner: Any
    scheme: Scheme
    sampler: Sampler | None


class Chain:
    """One scheme boosting on one target.

    Attributes:
        stop_reason: Why it has ended, or None while it goes on.
    """

    def __init__(self, parts: Assembly, data: Dataset, rate: float, column: int | None) -> None:
        self.scheme = copy.deepcopy(parts.scheme)
        self.run = Run(data, rate)
        self.scheme.setup(self.run.n_classes)
        self.start = np.broadcast_to(self.scheme.start(self.run), max(1, self._width)).copy()
        self.run.each(lambda rows: np.copyto(rows.score, self.start))
        self.stop_reason: str | None = None
        self._fitter = MemberFitter(parts.learner, parts.sampler, self.scheme, data)
        is_random = parts.sampler is not None or bool(seed_parameters(parts.learner))
        self._n_tries = 1 + N_RETRIES * is_random
        self._column = column
        self._revisable: list[tuple[Fitted, Term]] = []

    @property
    def _width(self) -> int:
        return self.run.n_classes if self.run.n_classes > 2 else 1

    def advance(self, number: int, seed: int) -> tuple[list[Term], Verdict]:
        """Run one round, and return the terms that it adds."""
        problems = self.scheme.pose(self.run)
        for attempt in range(self._n_tries):

            def fit(index: int, attempt: int = attempt) -> Fitted:
                rng = np.random.default_rng([seed, number, attempt, self._column or 0, index])
                return self._fitter.fit(problems[index], self.run, rng)

            if len(problems) > 1:  # Their threads must not race to update the score.
                self.run.each(lambda rows: None)
            members = parallel_map(fit, range(len(problems)))
            verdict = self.scheme.weigh(self.run, members)
            if verdict.coefficients is not None:
                self.stop_reason = verdict.stop
                return self._keep(members, verdict, number), verdict
        self.stop_reason = verdict.stop or "the scheme rejected its member"
        return [], verdict

    def _keep(self, members: list[Fitted], verdict: Verdict, number: int) -> list[Term]:
        assert verdict.coefficients is not None
        coefficients = [self.run.learning_rate * float(value) for value in verdict.coefficients]
        if not np.isfinite(coefficients).all():
            raise InputError(f"The scheme gave a member the coefficient {coefficients}.")
        changes = list(zip(members, coefficients, strict=True))
        terms = [
            Term(new.member, value, number, self._column or new.problem.column, new.features)
            for new, value in changes
        ]
        if verdict.revised is not None:
            for (earlier, term), value in zip(self._revisable, verdict.revised, strict=True):
                if value != term.coefficient:
                    changes.append((earlier, value - term.coefficient))
                    term.coefficient = float(value)
            self.run.coefficients[:] = map(float, verdict.revised)
        if self.scheme.revises:
            self._revisable += zip(members, terms, strict=True)
        self.run.coefficients += coefficients

        def update(rows: Rows) -> None:
            for member, change in changes:
                member.add_to_score(rows, change)

        self.run.defer(update)
        return terms


class Loop:
    """Advances one chain or, for a two-class scheme on more classes, one per class.

    Attributes:
        model: The model so far.
        history: For each round, the notes of its verdicts, averaged over the chains.
    """

    def __init__(self, parts: Assembly, data: Dataset, rate: float, seed: int) -> None:
        if data.classes is not None and len(data.classes) > 2 and not parts.scheme.multiclass:
            self._chains = [
                Chain(
                    parts,
                    replace(data, y=(data.y == k).view(np.int8), classes=AGAINST_REST),
                    rate,
                    k,
                )
                for k in range(len(data.classes))
            ]
        else:
            self._chains = [Chain(parts, data, rate, None)]
        schemes = [chain.scheme for chain in self._chains]
        start = np.concatenate([chain.start for chain in self._chains])
        self.model = Additive(schemes, data.classes, start, [])
        self.history: list[dict[str, float]] = []
        self._seed = seed

    @property
    def stop_reason(self) -> str | None:
        """Why the schemes have ended the run, or None while any goes on."""
        reasons = [chain.stop_reason or "" for chain in self._chains]
        return "; ".join(dict.fromkeys(reasons)) if all(reasons) else None

    def advance(self) -> list[Term]:
        """Run one round of every chain that has not ended, and return the terms added."""
        number = len(self.history)
        going = [chain for chain in self._chains if chain.stop_reason is None]
        results = parallel_map(lambda chain: chain.advance(number, self._seed), going)
        terms = [term for added, _ in results for term in added]
        if terms:
            notes = [verdict.notes for added, verdict in results if added]
            self.model.terms += terms
            self.history.append({key: sum(n[key] for n in notes) / len(notes) for key in notes[0]})
        return terms
