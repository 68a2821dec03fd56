"""The rules for the parts that steer training: schemes, losses and samplers.

A rule is a function of a `Subject`. Its docstring is shown to the author when the rule fails, so
it says how to fix the mistake.
"""

from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from ensemble_core.contracts.run import Problem, Rows, Run
from ensemble_core.contracts.sampler import Sample
from ensemble_core.data.backends import SHARD_ROWS
from ensemble_core.data.dataset import Dataset
from ensemble_core.runtime.arrays import Array
from ensemble_core.testing.subject import (
    N_ROWS,
    Subject,
    only_if,
    require,
    require_close,
    require_predictions,
    unchanged,
)

HUGE_SCORE = 1000.0  # Thousands of rounds can reach this. Its exponential overflows.
Pose = Callable[[Run], Sequence[Problem]]
STEP = 1e-6  # For finite differences.
LARGE_SCORE = 300.0  # Long runs reach this. The exponential of twice this is still finite.
N_DRAWS = 10


class _StopRun(Exception):
    """Raised by a watcher to end the boosting loop early."""


def _watch(subject: Subject, watcher: Callable[[Pose, Run], Sequence[Problem]]) -> None:
    """Run the real boosting loop, with `watcher` called in place of the scheme's `pose`."""
    scheme = subject.part()

    def pose(self: Any, run: Run) -> Sequence[Problem]:
        return watcher(lambda run: type(scheme).pose(self, run), run)

    watched = type(type(scheme).__name__, (type(scheme),), {"pose": pose})
    host = {"scheme": watched(**scheme.get_params(deep=False)), "n_jobs": 1}
    with suppress(_StopRun), np.errstate(all="ignore"):
        subject.fit(subject.hosts()[0] | host)


def _checked(problems: Sequence[Problem], run: Run, when: str) -> Sequence[Problem]:
    def check_shard(rows: Rows) -> None:
        for problem in problems:
            values, weights = problem.values(rows)
            require(np.shape(values) == rows.y.shape, "A problem must give one number a row.")
            require(np.isfinite(values), f"{when}, targets or gradients are not finite.")
            require(np.isfinite(weights), f"{when}, weights or Hessians are not finite.")
            require(np.greater_equal(weights, 0), f"{when}, weights or Hessians are negative.")

    run.each(check_shard)
    return problems


def poses_finite_weights(subject: Subject) -> None:
    """Work with logarithms and let `reweigh` turn them into weights. Keep divisors above 0."""

    def far_out(pose: Pose, run: Run) -> Sequence[Problem]:
        rng = np.random.default_rng(0)
        run.each(
            lambda rows: np.copyto(
                rows.score, rng.choice([-HUGE_SCORE, HUGE_SCORE], rows.score.shape)
            )
        )
        _checked(pose(run), run, f"At scores of ±{HUGE_SCORE:g}, as late in a long run")
        raise _StopRun

    _watch(subject, lambda pose, run: _checked(pose(run), run, "In an ordinary run"))
    _watch(subject, far_out)


def leaves_the_rows_alone(subject: Subject) -> None:
    """`rows.score` and `rows.y` belong to the loop. Keep your arrays in `rows.state`."""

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
    score = np.random.default_rng(0).uniform(-HUGE_SCORE, HUGE_SCORE, (N_ROWS, n_classes or 1))
    with np.errstate(all="ignore"):
        linked = scheme.link(score if n_classes > 2 else score[:, 0])
    require_predictions(
        linked, N_ROWS, n_classes, f"link's output for scores up to ±{HUGE_SCORE:g}"
    )


def works_on_any_shards(subject: Subject) -> None:
    """A function of `rows` sees one shard. Take sums, means and extremes through `run`."""
    only_if(subject.n_classes <= 2, "The check with two classes covers this.")
    only_if(not subject.part().needs_all_rows, "It gathers the rows.")
    host = subject.hosts()[0] | {"n_estimators": 3}
    first, reseeded = (subject.outputs(subject.fit(host, seed=seed)) for seed in (0, 1))
    only_if(np.allclose(first, reseeded), "It draws rows at random, so their order matters.")
    X, y = subject.rows(SHARD_ROWS + N_ROWS)
    order = np.lexsort((X[:, 0], y))
    mixed, ordered = (subject.fit(host, rows) for rows in ((X, y), (X[order], y[order])))
    mistake = "On many rows, sorting them changes the model"
    require_close(subject.outputs(ordered), subject.outputs(mixed), mistake, 1e-4)


class _LossCase(NamedTuple):
    """A started loss, the targets, the constant start scores, and random scores near those."""

    loss: Any
    y: Array
    start: Array
    score: Array


def _loss_case(subject: Subject, weight: Array | None = None) -> _LossCase:
    loss, n_classes = subject.part(), subject.n_classes
    only_if(n_classes <= 2 or loss.multiclass, "Boosting fits it to one class against the rest.")
    run = Run(subject.data(weight=weight), 1.0)
    start = np.zeros((N_ROWS, n_classes) if n_classes > 2 else N_ROWS) + loss.start(run)
    noise = np.random.default_rng(0).normal(size=start.shape)
    return _LossCase(loss, run.each(lambda rows: rows.target)[0], start, start + noise)


def _directions(score: Array) -> Array:
    return np.eye(score.shape[1]) if score.ndim == 2 else np.ones(1)


def _finite_differences(function: Callable[[Array], Array], score: Array) -> Array:
    """Return central differences along each column of the score, in the last axis."""
    differences = [
        function(score + STEP * d) - function(score - STEP * d) for d in _directions(score)
    ]
    return np.asarray(
        (np.stack(differences, axis=-1) if score.ndim == 2 else differences[0]) / (2 * STEP)
    )


def gradient_matches_the_value(subject: Subject) -> None:
    """Differentiate `value` by the score, row by row. Mind the sign, and any factor of 2."""
    loss, y, _, score = _loss_case(subject)
    require(np.shape(loss.value(y, score)) == (N_ROWS,), "value must give one number a row.")
    expected = _finite_differences(lambda moved: loss.value(y, moved), score)
    mistake = "The gradient disagrees with finite differences"
    require_close(loss.derivatives(y, score)[0], expected, mistake, 1e-5)


def hessian_matches_the_gradient(subject: Subject) -> None:
    """Differentiate the gradient by the score. If that is not positive, set `is_curved = False`."""
    loss, y, _, score = _loss_case(subject)
    only_if(loss.is_curved, "Its Hessian is not used.")
    expected = _finite_differences(lambda moved: loss.derivatives(y, moved)[0], score)
    expected = expected.diagonal(axis1=1, axis2=2) if score.ndim == 2 else expected
    hessian = np.broadcast_to(loss.derivatives(y, score)[1], score.shape)
    require_close(hessian, expected, "The Hessian disagrees with finite differences", 1e-5)
    require(hessian > 0, "The Hessian is not positive.")


def starts_at_the_best_constant(subject: Subject) -> None:
    """Use the sample weights, as `run.mean` does, or leave `start` to the base class."""
    y = subject.data().y
    weight = np.where(y > y.mean(), 4.0, 1.0)
    loss, y, start, _ = _loss_case(subject, weight)
    start_loss = weight @ loss.value(y, start)
    for step in np.concatenate([_directions(start), -_directions(start)]) / 20:
        is_best = start_loss <= weight @ loss.value(y, start + step) + 1e-9 * abs(start_loss)
        require(is_best, "A constant near the start has less loss.")


def stays_finite_far_out(subject: Subject) -> None:
    """Long runs reach such scores. Use `np.logaddexp` or `np.tanh`; avoid `log` of a rounded 0."""
    loss, y, _, score = _loss_case(subject)
    far = LARGE_SCORE * np.sign(score - score.mean())
    with np.errstate(all="ignore"):
        for values in (loss.value(y, far), *loss.derivatives(y, far)):
            require(np.isfinite(values), f"At scores of ±{LARGE_SCORE:g} a result is not finite.")
        require_predictions(loss.link(far), N_ROWS, subject.n_classes, "link's output")


def leaves_its_input_alone(subject: Subject) -> None:
    """The boosting loop goes on using these arrays. Write `score - y`, not `score -= y`."""
    loss, y, _, score = _loss_case(subject)
    for method in (loss.value, loss.derivatives, lambda _, score: loss.link(score)):
        with unchanged("The loss", y=y, score=score):
            method(y, score)


def _draws(subject: Subject, data: Dataset) -> list[Sample]:
    sampler = subject.part()
    return [sampler.draw(data, np.random.default_rng(seed)) for seed in range(N_DRAWS)]


def draws_valid_samples(subject: Subject) -> None:
    """`counts` says how often each row was drawn: `np.bincount(drawn, minlength=data.n_rows)`.

    `columns` is sorted positions, none twice.
    """
    data = subject.data()
    for counts, columns, *_ in _draws(subject, data):
        if counts is not None:
            require(counts.shape == (N_ROWS,), f"counts has the shape {counts.shape}.")
            require(counts.dtype.kind in "iu", f"counts has the type {counts.dtype}.")
            require(counts.min() >= 0 and counts.any(), "counts is negative or all 0.")
        if columns is not None:
            known = np.intersect1d(columns, np.arange(data.table.schema.n_columns))
            require(len(known) and np.array_equal(known, columns), f"columns is {columns}.")


def draws_from_its_generator(subject: Subject) -> None:
    """Take all randomness from `rng`. A fixed seed gives every member the same sample."""
    samples = _draws(subject, subject.data())
    takes_all = (s.columns is None and (s.counts is None or (s.counts == 1).all()) for s in samples)
    only_if(not all(takes_all), "It takes every row and column.")
    distinct = {str([np.asarray(field).tolist() for field in sample]) for sample in samples}
    require(len(distinct) > 1, f"{N_DRAWS} generators gave one sample.")


def keeps_groups_whole(subject: Subject) -> None:
    """If `data.groups` is given, draw groups and return `counts[data.groups]`.

    Otherwise out-of-bag rows share a group with training rows, and score too well.
    """
    data = subject.data(groups=np.arange(N_ROWS) // 3)
    for counts, *_ in _draws(subject, data):
        is_in = np.ones(N_ROWS) if counts is None else counts > 0
        require(is_in.reshape(-1, 3) == is_in[::3, None], "A sample holds part of a group.")


def leaves_the_data_alone(subject: Subject) -> None:
    """All members share these arrays. Write `w = w / w.sum()`, not `w /= w.sum()`."""
    data = subject.data(weight=np.linspace(0.5, 1.5, N_ROWS))
    with unchanged("draw", X=data.table.source, y=data.y, weight=data.weight):
        _draws(subject, data)


SCHEME_RULES = [poses_finite_weights, leaves_the_rows_alone, links_any_score, works_on_any_shards]
LOSS_RULES = [
    gradient_matches_the_value,
    hessian_matches_the_gradient,
    starts_at_the_best_constant,
    stays_finite_far_out,
    leaves_its_input_alone,
]
SAMPLER_RULES = [
    draws_valid_samples,
    draws_from_its_generator,
    keeps_groups_whole,
    leaves_the_data_alone,
]
