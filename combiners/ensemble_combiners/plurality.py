"""One member, one vote."""

import numpy as np

from ensemble_core.kit import Roster, WeightedSum


class Plurality(WeightedSum):
    """The class with the most votes wins; a tie goes to the first of the sorted classes."""

    tasks = ("classification",)
    needs = "label"
    natural_for = ("label",)

    def start(self, roster: Roster) -> None:
        self.weights_ = np.ones(len(roster.names))
