"""Slow, obvious learners with the textbook's tie rules, for worked examples of boosting."""

from itertools import permutations

import numpy as np

from ensemble_core.kit import Classifier, Regressor

TIE = 1e-12


def cuts(matrix):
    for column in range(matrix.shape[1]):
        values = np.unique(matrix[:, column])
        yield from ((column, threshold) for threshold in (values[1:] + values[:-1]) / 2)


def first_best(candidates, tolerance=TIE):
    best, least = None, np.inf
    for cost, candidate in candidates:
        if cost < least - tolerance:
            best, least = candidate, cost
    return best


class Stump:
    """`rule_` is [column, threshold, left, right]; `weight_` is what it was fitted under."""

    def learn(self, data):
        weight = np.ones(data.n_rows) if data.weight is None else data.weight
        self.weight_ = weight / weight.sum()
        self.rule_ = self.search(data.table.matrix, data, self.weight_)

    def sides(self, matrix):
        return (np.asarray(matrix)[:, self.rule_[0]] > self.rule_[1]).astype(int)


class VotingStump(Stump, Classifier):
    def search(self, matrix, data, weight):
        classes = range(len(data.classes))
        rules = [[*cut, a, b] for cut in cuts(matrix) for a, b in permutations(classes, 2)]
        rules += [[0, np.inf, a, a] for a in classes]
        return first_best(
            (weight @ (np.where(matrix[:, j] <= at, a, b) != data.y), [j, at, a, b])
            for j, at, a, b in rules
        )

    def predict_prepared(self, table):
        return np.eye(len(self.classes_))[self.rule_[2:]][self.sides(table.matrix)]


class ConfidentStump(Stump, Classifier):
    """Splits as Real AdaBoost does."""

    def search(self, matrix, data, weight):
        def judge(j, at):
            totals = np.bincount(2 * (matrix[:, j] > at) + data.y, weight, 4).reshape(2, 2)
            return np.sqrt(totals.prod(axis=1)).sum(), [j, at, *totals / totals.sum(1)[:, None]]

        return first_best(judge(*cut) for cut in cuts(matrix))

    def predict_prepared(self, table):
        return np.array(self.rule_[2:])[self.sides(table.matrix)]

    def apply(self, X):
        return self.sides(X)


class MeanStump(Stump, Regressor):
    def search(self, matrix, data, weight):
        def judge(j, at):
            side = (matrix[:, j] > at).astype(int)
            means = np.bincount(side, weight * data.y) / np.bincount(side, weight)
            return weight @ (data.y - means[side]) ** 2, [j, at, *means]

        return first_best((judge(*cut) for cut in cuts(matrix)), TIE * (weight @ data.y**2))

    def predict_prepared(self, table):
        return np.array(self.rule_[2:])[self.sides(table.matrix)]

    def apply(self, X):
        return self.sides(X)


class Scripted:
    """Gives fixed outputs for the rows 0, 1, 2... of a column of row numbers: a list per fit."""

    def __init__(self, script=None):
        self.script = script

    def learn(self, data):
        self.weight_ = None if data.weight is None else data.weight / data.weight.sum()
        self.outputs_ = np.array(self.script())

    def predict_prepared(self, table):
        return self.outputs_[table.matrix[:, 0].astype(int)]


class ScriptedClassifier(Scripted, Classifier):
    pass


class ScriptedRegressor(Scripted, Regressor):
    pass


class ScriptedLeaves(ScriptedRegressor):
    """Its outputs are also its leaves."""

    def apply(self, X):
        return self.outputs_[np.asarray(X)[:, 0].astype(int)]


def in_turn(*outputs):
    """Return a script that gives these outputs one after another, and then the last again."""
    remaining = list(outputs)
    return lambda: remaining.pop(0) if len(remaining) > 1 else remaining[0]


def row_numbers(n_rows):
    return np.arange(n_rows, dtype=float)[:, None]
