"""arc-gv (Breiman 1999)."""

import math

from ensemble_core.kit import LEAST_ERROR, Array, Reweighting, Run, Verdict


class ArcGV(Reweighting):
    """AdaBoost with its steps shortened so as to raise the smallest margin."""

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
