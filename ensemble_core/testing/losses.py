"""Rules for losses. Each docstring tells an author how to mend the mistake."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from ensemble_core.parts.rounds import Run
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

STEP = 1e-6
FAR = 300.0  # Scores of long runs; exp(2 * FAR) is still a float.


class _Point(NamedTuple):
    """A started loss, its rows' targets, and scores: the constant ones, and others near them."""

    loss: Any
    y: Array
    start: Array
    score: Array


def _point(subject: Subject, weight: Array | None = None) -> _Point:
    loss, n_classes = subject.part(), subject.n_classes
    only_if(n_classes <= 2 or loss.multiclass, "Boosting fits it to one class against the rest.")
    run = Run(subject.data(weight=weight), 1.0)
    start = np.zeros((N_ROWS, n_classes) if n_classes > 2 else N_ROWS) + loss.start(run)
    noise = np.random.default_rng(0).normal(size=start.shape)
    return _Point(loss, run.each(lambda rows: rows.target)[0], start, start + noise)


def _directions(score: Array) -> Array:
    return np.eye(score.shape[1]) if score.ndim == 2 else np.ones(1)


def _slopes(function: Callable[[Array], Array], score: Array) -> Array:
    """Return central differences along each column of the score, in the last axis."""
    rises = [function(score + STEP * d) - function(score - STEP * d) for d in _directions(score)]
    return np.asarray((np.stack(rises, axis=-1) if score.ndim == 2 else rises[0]) / (2 * STEP))


def gradient_matches_the_value(subject: Subject) -> None:
    """Differentiate `value` by the score, row by row. Mind the sign, and any factor of 2."""
    loss, y, _, score = _point(subject)
    require(np.shape(loss.value(y, score)) == (N_ROWS,), "value must give one number a row.")
    expected = _slopes(lambda moved: loss.value(y, moved), score)
    mistake = "The gradient disagrees with finite differences"
    require_close(loss.derivatives(y, score)[0], expected, mistake, 1e-5)


def hessian_matches_the_gradient(subject: Subject) -> None:
    """Differentiate the gradient by the score. If that is not positive, set `is_curved = False`."""
    loss, y, _, score = _point(subject)
    only_if(loss.is_curved, "Its Hessian is not used.")
    expected = _slopes(lambda moved: loss.derivatives(y, moved)[0], score)
    expected = expected.diagonal(axis1=1, axis2=2) if score.ndim == 2 else expected
    hessian = np.broadcast_to(loss.derivatives(y, score)[1], score.shape)
    require_close(hessian, expected, "The Hessian disagrees with finite differences", 1e-5)
    require(hessian > 0, "The Hessian is not positive.")


def starts_at_the_best_constant(subject: Subject) -> None:
    """Heed the sample weights, as `run.mean` does, or leave `start` to the base class."""
    y = subject.data().y
    weight = np.where(y > y.mean(), 4.0, 1.0)
    loss, y, start, _ = _point(subject, weight)
    least = weight @ loss.value(y, start)
    for step in np.concatenate([_directions(start), -_directions(start)]) / 20:
        is_best = least <= weight @ loss.value(y, start + step) + 1e-9 * abs(least)
        require(is_best, "A constant near the start has less loss.")


def stays_finite_far_out(subject: Subject) -> None:
    """Long runs reach such scores. Use `np.logaddexp` or `np.tanh`; avoid `log` of a rounded 0."""
    loss, y, _, score = _point(subject)
    far = FAR * np.sign(score - score.mean())
    with np.errstate(all="ignore"):
        for values in (loss.value(y, far), *loss.derivatives(y, far)):
            require(np.isfinite(values), f"At scores of ±{FAR:g} a result is not finite.")
        require_predictions(loss.link(far), N_ROWS, subject.n_classes, "link's output")


def leaves_its_input_alone(subject: Subject) -> None:
    """These are the run's own arrays. Write `score - y`, not `score -= y`."""
    loss, y, _, score = _point(subject)
    for method in (loss.value, loss.derivatives, lambda _, score: loss.link(score)):
        with unchanged("The loss", y=y, score=score):
            method(y, score)


RULES = [
    gradient_matches_the_value,
    hessian_matches_the_gradient,
    starts_at_the_best_constant,
    stays_finite_far_out,
    leaves_its_input_alone,
]
