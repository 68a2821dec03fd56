"""LPBoost's linear program, in its dual form, solved again from its last basis."""

import numpy as np

from ensemble_core.kit import Array


class SoftMargin:
    """Finds the weights of the rows under which the best member so far has the least edge.

    Attributes:
        factors: What each row's sample weight is multiplied by; between 0 and `1 / nu`.
        objective: That least edge, which equals the best soft margin.
        coefficients: The members' shares of the vote that reaches it.
    """

    def __init__(self, weight: Array, nu: float) -> None:
        import highspy

        self._weight, n_rows = weight / weight.mean(), len(weight)
        self.factors, self.objective, self.coefficients = np.ones(n_rows), 0.0, np.empty(0)
        self._highs, self._optimal = highspy.Highs(), highspy.HighsModelStatus.kOptimal
        self._highs.setOptionValue("output_flag", False)
        self._highs.setOptionValue("presolve", "off")
        # A variable for each row's weight, with a mean of 1, and a last for the summed edge.
        self._columns = np.arange(n_rows + 1, dtype=np.int32)
        lower, upper = np.append(np.zeros(n_rows), -np.inf), np.append(self._weight / nu, np.inf)
        self._highs.addVars(n_rows + 1, lower, upper)
        self._highs.changeColCost(n_rows, 1.0)
        self._highs.addRow(n_rows, n_rows, n_rows, self._columns[:-1], np.ones(n_rows))

    def edge(self, agreement: Array) -> float:
        """Return the edge, under the present weights, of a member right (+1) or wrong (-1)."""
        return float(np.mean(self._weight * self.factors * agreement))

    def add(self, agreement: Array) -> None:
        """Take one more member into account."""
        # The edge is the total less twice the mistakes, and only those need be stored.
        columns = self._columns[np.append(agreement < 0, True)]
        values = np.append(np.full(len(columns) - 1, 2.0), 1.0)
        self._highs.addRow(len(agreement), np.inf, len(columns), columns, values)

    def solve(self) -> bool:
        """Update the attributes, and say whether that succeeded."""
        self._highs.run()
        if self._highs.getModelStatus() != self._optimal:
            return False
        solution = self._highs.getSolution()
        values, votes = np.array(solution.col_value), np.maximum(solution.row_dual[1:], 0)
        self.factors = np.maximum(values[:-1], 0) / self._weight
        self.objective = float(values[-1]) / len(self._weight)
        votes[votes < 1e-12] = 0
        self.coefficients = votes / votes.sum()
        return True
