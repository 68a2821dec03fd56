"""Probabilities for how far a row gets through a cascade."""

import numpy as np
from scipy.special import expit

from ensemble_core.ensembles.boosting.calibration import HeldScores, fit_calibration, pooled
from ensemble_core.runtime.arrays import Array
from ensemble_core.runtime.imports import deferred

isotonic = deferred("sklearn.isotonic")

N_POINTS = 256
SMOOTH_ROWS = 20  # How many rows of each class a step needs to count as much as the smooth curve.


def fit_curve(held: list[HeldScores], prior: float, n_stages: int) -> Array:
    """Return a row of scores above a row of the second class's probabilities, which rise.

    Steps follow the held-out rows best, but the thresholds were set on those, so that none of their
    positives is just below one. A logistic curve, mixed in, leaves such rows a chance.
    """
    columns, y, weight = pooled(held)
    scores = columns[:, 0]
    reach = n_stages + 1.0
    points = np.union1d(
        np.linspace(-reach, reach, N_POINTS), np.quantile(scores, np.linspace(0, 1, N_POINTS))
    )
    smooth = fit_calibration(held, np.array([1 - prior, prior]), keeps_labels=False)
    steps = isotonic.IsotonicRegression(out_of_bounds="clip").fit(scores, y, weight)
    n_rare = min(np.bincount(y, minlength=2))
    share = n_rare / (n_rare + SMOOTH_ROWS)
    logistic = expit(2 * smooth.decision(points[:, None])[:, 0])
    return np.array([points, share * steps.predict(points) + (1 - share) * logistic])
