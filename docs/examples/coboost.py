"""CoBoosting (Collins and Singer 1999), as a scheme written outside the library."""

import numpy as np

from ensemble_core.kit import Scheme, Targets, Verdict, hookimpl, reweigh


class CoBoost(Scheme):
    """Two views of the columns take turns, and each labels the unlabelled rows for the other.

    Args:
        views: Two lists of column positions. Each must be able to predict the label alone.
    """

    tasks = ("classification",)
    needs = "label"
    takes_unlabelled = True  # Rows labelled -1 arrive with a target of 0.
    revises = True  # Keeps `run.members`, from which each view's score is summed.
    hints = {"max_depth": 1}

    def __init__(self, views: tuple[list[int], list[int]] | list[list[int]] = ([0], [1])):
        self.views = views

    def pose(self, run):
        view = len(run.members) % 2

        def score(rows, view):
            pairs = zip(run.coefficients[view::2], run.members[view::2], strict=True)
            return sum((c * member.step(rows) for c, member in pairs), np.zeros(len(rows.y)))

        def log_weight(rows):
            guess = np.sign(score(rows, 1 - view).round(12))
            label = rows.state["label"] = np.where(rows.target == 0, guess, rows.target)
            return np.where(label == 0, -np.inf, -label * score(rows, view))

        def values(rows):
            return (rows.state["label"] > 0).astype(int), rows.state["weight"]

        reweigh(run, log_weight)
        return [Targets(values, features=np.unique(self.views[view]))]

    def weigh(self, run, members):
        wrong = run.mean(lambda r: r.state["weight"] * (members[0].step(r) != r.state["label"]))
        smoothing = 0.5 / run.n_rows
        coefficient = max(0.0, 0.5 * np.log((1 - wrong + smoothing) / (wrong + smoothing)))
        both_skipped = not coefficient and run.coefficients[-1:] == [0]
        return Verdict([coefficient], "neither view improved" if both_skipped else None)


@hookimpl
def ensemble_schemes():
    return {"coboost": CoBoost}
