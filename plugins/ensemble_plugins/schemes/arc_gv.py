"""arc-gv, which maximises the smallest margin."""

import math

from ensemble_core.kit import LEAST_ERROR, Array, Reweighting, Run, Verdict


class ArcGV(Reweighting):
    """AdaBoost with shorter steps, chosen to raise the smallest margin.

    Attributes
    ----------
    row_weight_ : float
        The mean weight of a training row.
    n_classes_ : int
        The number of classes in the run, or 0 in regression.

    References
    ----------
    Breiman (1999), "Prediction games and arcing algorithms".

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from ensemble_core import BoostingClassifier
    >>> X, y = load_iris(return_X_y=True)
    >>> model = BoostingClassifier(scheme="arc_gv", n_estimators=10, random_state=0)
    >>> model.fit(X, y).predict(X[::50])
    array([0, 1, 2])
    """

    calibration = "always"

    def log_weight(self, margin: Array) -> Array:
        return -margin

    def coefficient(self, run: Run, error: float) -> float:
        smallest = run.min(lambda rows: rows.margin) / (sum(run.coefficients) or 1)
        return super().coefficient(run, error) - math.atanh(min(max(smallest, 0), 1 - LEAST_ERROR))

    def verdict(self, run: Run, error: float, is_perfect: bool) -> Verdict:
        verdict = super().verdict(run, error, is_perfect)
        if verdict.coefficients and verdict.coefficients[0] <= LEAST_ERROR:
            return Verdict(None, "no member could raise the smallest margin")
        return verdict
