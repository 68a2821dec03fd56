"""L2Boost (Bühlmann and Yu 2003)."""

from collections.abc import Mapping, Sequence

from ensemble_core.kit import Array, Gradients, Problem, Rows, Run, Scheme, linear_probabilities


class L2Boost(Scheme):
    """Each member is fitted to the residuals. To classify, the targets are -1 and +1."""

    default_rate = 0.1
    calibration = "auto"
    hints = {"max_depth": 3, "category_smoothing": 10.0}

    def start(self, run: Run) -> float:
        return run.mean(lambda rows: rows.target)

    def pose(self, run: Run) -> Sequence[Problem]:
        return [Gradients(lambda rows: (rows.score - rows.target, 1.0))]

    def default_metric(self, n_classes: int) -> str | None:
        # Clipping gives some rows a probability of 0, which would rule a log loss.
        return None if n_classes == 0 else "roc_auc" if n_classes == 2 else "accuracy"

    def measure(self, rows: Rows) -> Mapping[str, Array]:
        return {"loss": (rows.score - rows.target) ** 2 / 2}

    def link(self, score: Array) -> Array:
        return linear_probabilities(score) if self.n_classes_ else score
