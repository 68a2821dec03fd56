"""Linear and logarithmic opinion pools (Genest and Zidek, 1986), fitted for the least log loss."""

import numpy as np
from scipy.special import log_softmax, softmax

from ensemble_combiners._search import best_shares, has_other_metric, is_clearly_better, loss_of
from ensemble_core.kit import Array, Combiner, NonNegative, Outputs, deferred

optimize = deferred("scipy.optimize")

# Shares of a class's prior that are added to its probability before a logarithm is taken.
MEMBER_FLOOR = 2e-2  # So that one member which rules a class out cannot veto the others.
MIXTURE_FLOOR = 1e-4
MAX_EXPONENT = 5.0
MAX_OFFSET = 20.0
PULL = 20.0  # On the exponents and the offsets, per unit of shrinkage.
SHARPENINGS = (1.0, 0.8, 1.25, 0.5, 2.0)  # A tie goes to the first.


class Pool(Combiner):
    """A weighted mean of the probabilities, multiplied by powers of each member's.

    A mean hedges between members, and is too timid where they agree. The powers sharpen or
    soften it, so the result is calibrated. Two numbers per member and one per class are fitted
    for log loss, and then moved to where the ensemble's metric is clearly better.

    Args:
        shrinkage: The pull towards the plain mean, in rows' worth of evidence.

    Attributes:
        mixture_: Each member's share of the mean.
        exponents_: The power of each member's probabilities and, last, of the mean.
        offsets_: Added to each class's score, for members that all lean one way.
        priors_: The classes' shares of the rows. Powers apply to ratios to these.
    """

    tasks = ("classification",)
    follows_metric = True

    offsets_: Array = np.zeros(1)

    def __init__(self, shrinkage: NonNegative = 1.0) -> None:
        self.shrinkage = shrinkage

    def learn(self, outputs: Outputs) -> None:
        counts = np.bincount(outputs.y, outputs.weight, outputs.n_classes)
        counts += 0.5 * outputs.weight.mean() * (counts == 0)
        self.priors_ = counts / counts.sum()
        ratios = self._ratios(outputs)
        self.mixture_ = self._fit_mixture(ratios, outputs)
        self.exponents_, self.offsets_ = self._fit_exponents(self._evidence(ratios), outputs)
        if has_other_metric(outputs):
            self._follow_metric(ratios, outputs)
        self.weights_ = self.exponents_[:-1] + self.exponents_[-1] * self.mixture_

    def combine(self, outputs: Outputs) -> Array:
        return self._pooled(self._evidence(self._ratios(outputs)), self.exponents_, self.offsets_)

    def _pooled(self, evidence: Array, exponents: Array, offsets: Array) -> Array:
        scores = np.tensordot(exponents, evidence, 1) + offsets[:, None]
        return np.ascontiguousarray(softmax(scores + np.log(self.priors_)[:, None], axis=0).T)

    def _follow_metric(self, ratios: Array, outputs: Outputs) -> None:
        """Search the mixture and then the exponents, and try each member alone."""
        evidence, total = self._evidence(ratios), self.exponents_.sum() or 1.0

        def pooled(mixture: Array, exponents: Array, offsets: Array) -> Array:
            evidence[-1] = np.log(np.tensordot(mixture, ratios, 1) + MIXTURE_FLOOR)
            return self._pooled(evidence, exponents, offsets)

        mixture, exponents, offsets = before = self.mixture_, self.exponents_, self.offsets_
        mixture = best_shares(outputs, lambda own: pooled(own, exponents, offsets), mixture)
        exponents = total * best_shares(
            outputs, lambda own: pooled(mixture, total * own, offsets), exponents / total
        )
        candidates = [(mixture, factor * exponents, offsets) for factor in SHARPENINGS]
        candidates += [(own, np.eye(len(evidence))[-1], 0 * offsets) for own in np.eye(len(ratios))]
        best = min(candidates, key=lambda own: round(loss_of(outputs, pooled(*own)), 12))
        if is_clearly_better(outputs, pooled(*best), pooled(*before)):
            self.mixture_, self.exponents_, self.offsets_ = best

    def _ratios(self, outputs: Outputs) -> Array:
        """Return (n_members, n_classes, n_rows): sums over a short last axis would be slow."""
        by_class = outputs.values.swapaxes(1, 2)
        return np.asarray(np.divide(by_class, self.priors_[:, None], order="C"))

    def _evidence(self, ratios: Array) -> Array:
        mixed = np.tensordot(self.mixture_, ratios, 1) + MIXTURE_FLOOR
        return np.asarray(np.log(np.concatenate([ratios + MEMBER_FLOOR, mixed[None]])))

    def _log_loss(self, scores: Array, outputs: Outputs) -> tuple[float, Array]:
        """Return the total loss of scores (n_classes, n_rows), and its slopes by them."""
        logs = log_softmax(scores + np.log(self.priors_)[:, None], axis=0)
        truth = outputs.y, np.arange(outputs.n_rows)
        slopes = np.exp(logs)
        slopes[truth] -= 1
        return float(-logs[truth] @ outputs.weight), slopes * outputs.weight

    def _fit_mixture(self, ratios: Array, outputs: Outputs) -> Array:
        """Fit the shares together with a power, lest they be spent on calibration."""

        def loss(logs: Array) -> tuple[float, Array]:
            shares, power = softmax(logs[:-1]), np.exp(logs[-1])
            mixed = np.tensordot(shares, ratios, 1) + MIXTURE_FLOOR
            scores = power * np.log(mixed)
            value, slopes = self._log_loss(scores, outputs)
            by_share = np.tensordot(ratios, slopes * power / mixed, 2)
            gradient = np.append(shares * (by_share - shares @ by_share), np.vdot(slopes, scores))
            value += self.shrinkage * (2 * logs[-1] ** 2 - np.log(shares).mean())
            return value, gradient + self.shrinkage * np.append(
                shares - shares.mean(), 4 * logs[-1]
            )

        start, bounds = np.zeros(len(ratios) + 1), [(-15, 15)] * len(ratios) + [(-2, 2)]
        return np.asarray(
            softmax(optimize.minimize(loss, start, jac=True, bounds=bounds, tol=1e-7).x[:-1])
        )

    def _fit_exponents(self, evidence: Array, outputs: Outputs) -> list[Array]:
        """Return the exponents and the offsets."""
        size, pull = len(evidence), PULL * self.shrinkage
        start = np.eye(1, size + outputs.n_classes, size - 1)[0]

        def loss(both: Array) -> tuple[float, Array]:
            scores = np.tensordot(both[:size], evidence, 1) + both[size:, None]
            value, slopes = self._log_loss(scores, outputs)
            gradient, away = (
                np.append(np.tensordot(evidence, slopes, 2), slopes.sum(1)),
                both - start,
            )
            return value + pull * away @ away / 2, gradient + pull * away

        bounds = [(0.0, MAX_EXPONENT)] * size + [(-MAX_OFFSET, MAX_OFFSET)] * outputs.n_classes
        return np.split(optimize.minimize(loss, start, jac=True, bounds=bounds, tol=1e-7).x, [size])
