"""Boosting by filtering and FilterBoost. Both can read the rows once, as a stream."""

import math
import warnings
from collections.abc import Sequence
from dataclasses import replace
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
    Share,
    Targets,
    Verdict,
    linear_probabilities,
    probabilities,
)

ROWS_PER_LEVEL = 10  # A nested triple gets this many times as many rows as each of its members.


class Filtering(Reweighting):
    """The first boosting algorithm, which combines three members.

    The second member learns from rows on which the first is right half of the time. The third
    learns from the rows on which the first two disagree.

    Parameters
    ----------
    by : "vote" or "sum", default="vote"
        Whether the three members vote, or their probabilities are added up.
    depth : int, default=2
        Above 1, each member is itself such a triple, which makes `3 ** depth` fits in all.
    sample_size : int, optional
        By default, all rows are weighted. With a number, the rows are a pool that is read once,
        and each member gets this many rows that pass its filter.

    Attributes
    ----------
    row_weight_ : float
        The mean weight of a training row.
    n_classes_ : int
        The number of classes in the run, or 0 in regression.

    References
    ----------
    Schapire (1990), "The strength of weak learnability".

    Drucker, Schapire and Simard (1993), on adding up the probabilities.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from ensemble_core import BoostingClassifier
    >>> X, y = load_iris(return_X_y=True)
    >>> model = BoostingClassifier(scheme={"use": "filtering", "depth": 1}, random_state=0)
    >>> model.fit(X, y).predict(X[::50])
    array([0, 1, 2])
    """

    revises = True
    takes_rate = False
    tree_depth = 1  # Without a learning rate, deeper trees would soon fit wrong labels.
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
            chosen = _RowPool.of(run).mask(self._filter(run, self.sample_size))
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
            notes["rows_read"] = _RowPool.of(run).n_read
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
        pool, size = _RowPool.of(run), size * ROWS_PER_LEVEL ** (self.depth - 1)
        # Each member leaves a fair share of the pool for the later ones.
        stream = pool.unread[: max(1, len(pool.unread) // (3 - len(run.members)))]
        if len(run.members) == 1:
            # Toss a coin for each row, and read on to the next right or wrong one.
            is_wrong = run.gather(lambda rows: _is_wrong(run.members[0], rows))[stream]
            kinds, found = (np.flatnonzero(~is_wrong), np.flatnonzero(is_wrong)), [-1]
            for heads in pool.uniforms[:size] < 0.5:
                kind = kinds[int(heads)]
                if (index := np.searchsorted(kind, found[-1], "right")) == len(kind):
                    break
                found.append(kind[index])
            positions = np.array(found[1:], np.intp)
        else:
            positions = np.flatnonzero(run.gather(lambda rows: _passes(run.members, rows))[stream])
        positions = positions[:size]
        return np.asarray(
            pool.read(positions[-1] + 1 if len(positions) == size else len(stream))[positions]
        )


def _is_wrong(member: Candidate, rows: Rows) -> Array:
    return np.asarray((member.step(rows) > 0) != (rows.y == 1))


def _passes(members: Sequence[Candidate], rows: Rows) -> Array:
    """Return the rows for the first member (all) or the third (where the other two disagree)."""
    if not members:
        return np.ones(len(rows.y), bool)
    return np.asarray(_is_wrong(members[0], rows) != _is_wrong(members[1], rows))


class FilterBoost(Reweighting):
    """Boosting on the log loss. A row's weight is the probability given to the wrong class.

    Parameters
    ----------
    sample_size : int, optional
        By default, all rows are weighted. With a number, the rows are a pool that is read once.
        The member of round t then gets `sample_size * ln(t + 1)` rows that pass the filter, and is
        scored on as many fresh rows. The paper uses 300.
    target_error : float, default=0.01
        With a pool, training stops when the filter shows that the error is below this.
    risk : float, default=0.05
        The probability that it stops for that reason by mistake.

    Attributes
    ----------
    row_weight_ : float
        The mean weight of a training row.
    n_classes_ : int
        The number of classes in the run, or 0 in regression.

    References
    ----------
    Bradley and Schapire (2007), "FilterBoost: regression and classification on large datasets".

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from ensemble_core import BoostingClassifier
    >>> X, y = load_iris(return_X_y=True)
    >>> model = BoostingClassifier(scheme="filterboost", n_estimators=10, random_state=0)
    >>> model.fit(X, y).predict(X[::50])
    array([0, 1, 2])
    """

    def __init__(
        self, sample_size: Count | None = None, target_error: Share = 0.01, risk: Share = 0.05
    ) -> None:
        self.sample_size = sample_size
        self.target_error = target_error
        self.risk = risk

    @property
    def needs_all_rows(self) -> bool:  # type: ignore[override]
        return self.sample_size is not None

    def log_weight(self, margin: Array) -> Array:
        return np.asarray(-np.log1p(np.exp(np.minimum(margin, 700))))

    def link(self, score: Array) -> Array:
        return probabilities(score / 2)

    def pose(self, run: Run) -> Sequence[Problem]:
        if self.sample_size is None:
            return super().pose(run)
        pool, round_number = _RowPool.of(run), len(run.history) + 1
        size = math.ceil(self.sample_size * math.log(round_number + 1))
        # A row passes the filter with the probability that the model gives to the wrong class.
        chance = run.state["chance"] = np.exp(self.log_weight(run.gather(lambda rows: rows.margin)))
        positions = np.flatnonzero(pool.uniforms[pool.n_read :] < chance[pool.unread])[:size]
        # A long run of rejected rows shows that the error is small.
        rejected = np.diff(positions, prepend=-1, append=len(pool.unread))[:size] - 1
        rank = np.arange(1, len(rejected) + 1)
        risks = self.risk / (3 * round_number * (round_number + 1) * rank * (rank + 1))
        if run.history and (rejected >= -2 / self.target_error * np.log(risks)).any():
            raise EndOfRun("the filter showed the error to be below target_error")
        if len(positions) < size:
            raise EndOfRun("the pool ran out")
        run.state["size"], chosen = size, pool.mask(pool.read(positions[-1] + 1)[positions])
        return [Targets(lambda rows: (rows.y, chosen[rows.span]))]

    def weigh(self, run: Run, members: Sequence[Candidate]) -> Verdict:
        if self.sample_size is None:
            return super().weigh(run, members)
        pool, size = _RowPool.of(run), run.state["size"]
        if len(fresh := pool.read(size)) < size:
            raise EndOfRun("the pool ran out")
        is_wrong = run.gather(lambda rows: members[0].output(rows) != rows.y)[fresh]
        error = np.average(is_wrong, weights=run.state["chance"][fresh] * pool.weight[fresh])
        verdict = self.verdict(run, max(float(error), 0.5 / size), is_perfect=False)
        return replace(verdict, notes={**verdict.notes, "rows_read": pool.n_read})


class _RowPool:
    """The training rows as a shuffled stream in which no row is read twice.

    A scheme records `n_read` in the history as "rows_read", so that a warm start can continue.

    Attributes
    ----------
    uniforms : ndarray of shape (n_rows,)
        A uniform random number for each position in the stream.
    weight : ndarray of shape (n_rows,)
        The sample weight of each row.
    n_read : int
        The number of rows read so far.
    """

    def __init__(self, run: Run) -> None:
        rng = np.random.default_rng(run.seed)
        self._order, self.uniforms = rng.permutation(run.n_rows), rng.random(run.n_rows)
        self.weight = run.gather(lambda rows: rows.counts)
        self.n_read = int(run.history[-1]["rows_read"]) if run.history else 0

    @staticmethod
    def of(run: Run) -> "_RowPool":
        """Return a run's pool, creating it on first use."""
        if "pool" not in run.state:
            run.state["pool"] = _RowPool(run)
        pool: _RowPool = run.state["pool"]
        return pool

    @property
    def unread(self) -> Array:
        """The rows that have not been read yet, in order."""
        return self._order[self.n_read :]

    def read(self, n_rows: int) -> Array:
        """Return the next rows; fewer if the pool runs out."""
        rows = self.unread[:n_rows]
        self.n_read += len(rows)
        return rows

    def mask(self, rows: Array) -> Array:
        """Return a weight for every row: 1 for these, and 0 for the rest."""
        return np.bincount(rows, minlength=len(self._order)).astype(np.float64)
