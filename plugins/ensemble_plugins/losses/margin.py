"""Losses of the margin `y * score`, for two classes."""

import numpy as np

from ensemble_core.kit import Array, Loss, linear_probabilities, probabilities

MAX_EXPONENT = 300.0


class Exponential(Loss):
    """AdaBoost's loss, `exp(-margin)`.

    References
    ----------
    Friedman, Hastie and Tibshirani (2000), "Additive logistic regression: a statistical view of
    boosting".

    Examples
    --------
    >>> import numpy as np
    >>> from ensemble_core.kit import resolve
    >>> loss = resolve("loss", "exponential", "classification")
    >>> loss.value(y=np.array([1, 1, 1]), score=np.array([-2.0, 0.0, 2.0])).round(2)
    array([7.39, 1.  , 0.14])
    """

    calibration = "auto"
    tasks = ("classification",)
    is_curved = True

    def value(self, y: Array, score: Array) -> Array:
        return np.asarray(np.exp(np.minimum(-y * score, MAX_EXPONENT)))

    def derivatives(self, y: Array, score: Array) -> tuple[Array, Array]:
        value = self.value(y, score)
        return -y * value, value


class CappedExponential(Loss):
    """MadaBoost's loss: exponential for positive margins, and linear for negative ones.

    References
    ----------
    Domingo and Watanabe (2000), "MadaBoost: a modification of AdaBoost".

    Examples
    --------
    >>> import numpy as np
    >>> from ensemble_core.kit import resolve
    >>> loss = resolve("loss", "capped_exponential", "classification")
    >>> loss.value(y=np.array([1, 1, 1]), score=np.array([-2.0, 0.0, 2.0])).round(2)
    array([3.  , 1.  , 0.14])
    """

    calibration = "auto"
    tasks = ("classification",)
    is_curved = False

    def value(self, y: Array, score: Array) -> Array:
        margin = y * score
        return np.asarray(np.exp(-margin.clip(min=0)) - margin.clip(max=0))

    def derivatives(self, y: Array, score: Array) -> tuple[Array, Array]:
        margin = y * score
        weight = np.exp(-margin.clip(min=0))
        return -y * weight, weight * (margin >= 0)

    def link(self, score: Array) -> Array:
        return probabilities(score / 2)


class Hinge(Loss):
    """The loss of support vector machines, `max(1 - margin, 0)`.

    References
    ----------
    Cortes and Vapnik (1995), "Support-vector networks".

    Examples
    --------
    >>> import numpy as np
    >>> from ensemble_core.kit import resolve
    >>> loss = resolve("loss", "hinge", "classification")
    >>> loss.value(y=np.array([1, 1, 1]), score=np.array([-2.0, 0.0, 2.0])).round(2)
    array([3., 1., 0.])
    """

    calibration = "always"
    foreign_aliases = ("binary:hinge",)
    tasks = ("classification",)
    is_curved = False

    def value(self, y: Array, score: Array) -> Array:
        return np.asarray(np.maximum(1 - y * score, 0))

    def derivatives(self, y: Array, score: Array) -> tuple[Array, float]:
        return np.where(y * score < 1, -y, 0.0), 0.0


class ModifiedHuber(Loss):
    """The squared hinge loss, continued as a straight line below a margin of -1.

    References
    ----------
    Zhang (2004), on the modified Huber loss.

    Examples
    --------
    >>> import numpy as np
    >>> from ensemble_core.kit import resolve
    >>> loss = resolve("loss", "modified_huber", "classification")
    >>> loss.value(y=np.array([1, 1, 1]), score=np.array([-2.0, 0.0, 2.0])).round(2)
    array([8., 1., 0.])
    """

    calibration = "auto"
    tasks = ("classification",)
    is_curved = False

    def value(self, y: Array, score: Array) -> Array:
        margin = y * score
        return np.asarray(np.where(margin < -1, -4 * margin, np.maximum(1 - margin, 0) ** 2))

    def derivatives(self, y: Array, score: Array) -> tuple[Array, Array]:
        margin = y * score
        return -2 * y * np.clip(1 - margin, 0, 2), 2.0 * ((margin >= -1) & (margin < 1))

    def link(self, score: Array) -> Array:
        return linear_probabilities(score)
