"""Boosting by filtering (Schapire 1990), and its sum (Drucker, Schapire and Simard 1993)."""

import warnings
from collections.abc import Sequence
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import Field

from ensemble_core.kit import (
    Array,
    Candidate,
    Count,
    EndOfRun,
    OutputKind,
    Problem,
    Reweighting,
    Rows,
    Run,
    Scheme,
    Targets,
    Verdict,
    linear_probabilities,
)
from ensemble_plugins.schemes._pool import Pool

ROWS_PER_LEVEL = 10  # A triple is given this many times the rows that each of its members is.


class Filtering(Reweighting):
    """Three members: the second learns where the first is a coin toss, the third breaks ties.

    Args:
        by: Whether the three "vote", or their probabilities are added up ("sum").
        depth: Above 1, each member is itself such a triple: `3 ** depth` fits in all.
        sample_size: None to weight all rows. With a number, the rows are a pool that is read
            once, and each member gets this many that pass its filter.
    """

    revises = True
    takes_rate = False
    tree_depth = 1  # With no rate to slow them, deeper trees soon fit wrong labels.
    max_rounds = 3
    attention = Scheme.attention

    def __init__(
        self,
        by: Literal["vote", "sum"] = "vote",
        depth: Annotated[int, Field(ge=1, le=8)] = 2,
        sample_size: Count | None = None,
    ) -> None:
        self.by = by
        self.depth = depth
        self.sample_size = sample_size

    @property
    def needs(self) -> OutputKind:  # type: ignore[override]
        return "label" if self.by == "vote" else "proba"

    @property
    def needs_all_rows(self) -> bool:  # type: ignore[override]
        return self.sample_size is not None

    @property
    def calibration(self) -> Any:  # type: ignore[override]
        return "never" if self.by == "sum" else "training" if self.depth == 1 else "always"

    def member_spec(self, learner: Any) -> Any:
        if self.depth == 1:
            return learner
        inner = Filtering(self.by, self.depth - 1, self.sample_size)
        return {"use": "boosting", "learner": learner, "scheme": inner}

    def pose(self, run: Run) -> Sequence[Problem]:
        if len(run.members) == 3:
            raise EndOfRun("its three members were fitted")
        if self.sample_size is not None:
            chosen = Pool.of(run).mask(self._filter(run, self.sample_size))
            run.each(lambda rows: rows.state.update(weight=chosen[rows.span]))
        elif len(run.members) == 1:
            error = run.mean(lambda rows: _is_wrong(run.members[0], rows))
            halves = np.array([0.5 / max(1 - error, 1e-12), 0.5 / error])
            run.each(
                lambda rows: rows.state.update(weight=halves[1 * _is_wrong(run.members[0], rows)])
            )
        else:
            run.each(lambda rows: rows.state.update(weight=1.0 * _passes(run.members, rows)))
        shares = run.sum(lambda rows: np.bincount(rows.y, rows.state["weight"], 2))
        if not shares.any() or (self.sample_size is not None and run.members and not shares.all()):
            if self.sample_size is not None:
                warnings.warn(
                    "The pool ran dry, so filtering keeps its first member alone. Give it more "
                    "rows, a smaller sample_size, or sample_size=None.",
                    stacklevel=1,
                )
            raise EndOfRun("no rows were left for the next member")
        return [Targets(lambda rows: (rows.y, rows.state["weight"]))]

    def weigh(self, run: Run, members: Sequence[Candidate]) -> Verdict:
        wrong = run.mean(lambda rows: rows.state["weight"] * _is_wrong(members[0], rows))
        notes = {"error": wrong / run.mean(lambda rows: rows.state["weight"])}
        if self.sample_size is not None:
            notes["rows_read"] = Pool.of(run).n_read
        # The first member decides alone until there is a third to break ties.
        if len(run.members) == 2:
            return Verdict([1.0], "its three members were fitted", [1.0, 1.0], notes)
        is_perfect = not run.members and not run.mean(lambda rows: _is_wrong(members[0], rows))
        stop = "a member made no mistake" if is_perfect else None
        return Verdict([0.0 if run.members else 3.0], stop, notes=notes)

    def transform(self, output: Array) -> Array:
        return super().transform(output) if self.by == "vote" else output[:, 1] - output[:, 0]

    def link(self, score: Array) -> Array:
        return linear_probabilities(score / 3)

    def _filter(self, run: Run, size: int) -> Array:
        """Read the pool until enough rows have passed, and return those."""
        pool, size = Pool.of(run), size * ROWS_PER_LEVEL ** (self.depth - 1)
        # Each member leaves a fair share of the pool to those that follow it.
        stream = pool.unread[: max(1, len(pool.unread) // (3 - len(run.members)))]
        if len(run.members) == 1:
            is_wrong = run.gather(lambda rows: _is_wrong(run.members[0], rows))[stream]
            kinds, found = (np.flatnonzero(~is_wrong), np.flatnonzero(is_wrong)), [-1]
            for heads in pool.luck[:size] < 0.5:
                kind = kinds[int(heads)]
                if (index := np.searchsorted(kind, found[-1], "right")) == len(kind):
                    break
                found.append(kind[index])
            places = np.array(found[1:], np.intp)
        else:
            places = np.flatnonzero(run.gather(lambda rows: _passes(run.members, rows))[stream])
        places = places[:size]
        return np.asarray(pool.read(places[-1] + 1 if len(places) == size else len(stream))[places])


def _is_wrong(member: Candidate, rows: Rows) -> Array:
    return np.asarray((member.step(rows) > 0) != (rows.y == 1))


def _passes(members: Sequence[Candidate], rows: Rows) -> Array:
    """Return which rows the first member may see (all) or the third (where the others differ)."""
    if not members:
        return np.ones(len(rows.y), bool)
    return np.asarray(_is_wrong(members[0], rows) != _is_wrong(members[1], rows))
