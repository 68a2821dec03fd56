"""Rules for schemes. Each docstring tells an author how to mend the mistake."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from ensemble_core.data.home import SHARD_ROWS
from ensemble_core.parts.problems import Problem
from ensemble_core.parts.rounds import Rows, Run
from ensemble_core.testing.subject import (
    N_ROWS,
    Subject,
    only_if,
    require,
    require_close,
    require_predictions,
    unchanged,
)

FAR = 1000.0  # Scores of thousands of rounds; exp(FAR) overflows.

Pose = Callable[[Run], Sequence[Problem]]


class _SeenEnough(Exception):
    pass


def _watch(subject: Subject, watcher: Callable[[Pose, Run], Sequence[Problem]]) -> None:
    """Run the real loop, with a watcher standing between it and the scheme's `pose`."""
    scheme = subject.part()

    def pose(self: Any, run: Run) -> Sequence[Problem]:
        return watcher(lambda run: type(scheme).pose(self, run), run)

    watched = type(type(scheme).__name__, (type(scheme),), {"pose": pose})
    host = {"scheme": watched(**scheme.get_params(deep=False)), "n_jobs": 1}
    with suppress(_SeenEnough), np.errstate(all="ignore"):
        subject.fit(subject.hosts()[0] | host)


def _posed(problems: Sequence[Problem], run: Run, when: str) -> Sequence[Problem]:
    def look(rows: Rows) -> None:
        for problem in problems:
            values, weights = problem.values(rows)
            require(np.shape(values) == rows.y.shape, "A problem must give one number a row.")
            require(np.isfinite(values), f"{when}, targets or gradients are not finite.")
            require(np.isfinite(weights), f"{when}, weights or Hessians are not finite.")
            require(np.greater_equal(weights, 0), f"{when}, weights or Hessians are negative.")

    run.each(look)
    return problems


def poses_finite_weights(subject: Subject) -> None:
    """Work with logarithms and let `reweigh` turn them into weights; bound what you divide by."""

    def far_out(pose: Pose, run: Run) -> Sequence[Problem]:
        rng = np.random.default_rng(0)
        run.each(lambda rows: np.copyto(rows.score, rng.choice([-FAR, FAR], rows.score.shape)))
        _posed(pose(run), run, f"At scores of ±{FAR:g}, as late in a long run")
        raise _SeenEnough

    _watch(subject, lambda pose, run: _posed(pose(run), run, "In an ordinary run"))
    _watch(subject, far_out)


def leaves_the_rows_alone(subject: Subject) -> None:
    """The loop owns `rows.score` and `rows.y`. Keep your own arrays in `rows.state`."""

    def watcher(pose: Pose, run: Run) -> Sequence[Problem]:
        rows = run.each(lambda rows: rows)[0]
        with unchanged("pose", score=rows.score, y=rows.y):
            problems = pose(run)
            run.each(lambda rows: [problem.values(rows) and None for problem in problems])
        return problems

    _watch(subject, watcher)


def links_any_score(subject: Subject) -> None:
    """Subtract the largest score before `exp`, or call `probabilities`."""
    scheme, n_classes = subject.part(), subject.n_classes
    only_if(n_classes <= 2 or scheme.multiclass, "Boosting fits it to one class against the rest.")
    with subject.may_refuse():
        scheme.setup(n_classes)
    score = np.random.default_rng(0).uniform(-FAR, FAR, (N_ROWS, n_classes or 1))
    with np.errstate(all="ignore"):
        linked = scheme.link(score if n_classes > 2 else score[:, 0])
    require_predictions(linked, N_ROWS, n_classes, f"link's output for scores up to ±{FAR:g}")


def works_on_any_shards(subject: Subject) -> None:
    """A function of `rows` sees one shard. Take sums, means and extremes through `run`."""
    only_if(subject.n_classes <= 2, "Two classes show this too.")
    only_if(not subject.part().needs_all_rows, "It gathers the rows.")
    host = subject.hosts()[0] | {"n_estimators": 3}
    first, reseeded = (subject.outputs(subject.fit(host, seed=seed)) for seed in (0, 1))
    only_if(np.allclose(first, reseeded), "It draws rows at random, so their order matters.")
    X, y = subject.rows(SHARD_ROWS + N_ROWS)
    order = np.lexsort((X[:, 0], y))
    mixed, ordered = (subject.fit(host, rows) for rows in ((X, y), (X[order], y[order])))
    mistake = "On many rows, sorting them changes the model"
    require_close(subject.outputs(ordered), subject.outputs(mixed), mistake, 1e-4)


RULES = [poses_finite_weights, leaves_the_rows_alone, links_any_score, works_on_any_shards]
