"""Each conformance rule catches a part with the mistake that it is there for."""

import inspect

import numpy as np
import pytest

from ensemble_core import build, register
from ensemble_core.cli.starters import combiner, learner, loss, sampler, scheme
from ensemble_core.kit import Combiner, Sample, Targets, WeightedSum, shares
from ensemble_core.testing import checks_for, rules, training_rules
from ensemble_core.testing.suite import RULES
from support.command_line import ensemble

CASES = []


def breaks(rule, kind, message, n_classes=2):
    def record(part):
        CASES.append(pytest.param(rule, kind, part, message, n_classes, id=part.__name__))
        return part

    return record


@breaks(rules.keeps_its_parameters, "sampler", "constructor changes 'rate'")
class ConvertsItsParameter(sampler.Starter):
    def __init__(self, rate=1):
        self.rate = rate + 0.5


@breaks(rules.keeps_its_parameters, "sampler", "cannot be built.*'rate'")
class RenamesItsParameter(sampler.Starter):
    def __init__(self, rate=1):
        self.mean = rate


@breaks(rules.beats_a_constant, "combiner", "scores 0.[0-4]")
class PicksTheLoser(combiner.Starter):
    def combine(self, outputs):
        return shares(1 - super().combine(outputs))


@breaks(rules.follows_its_seed, "sampler", "one seed differ")
class IgnoresItsSeed(sampler.Starter):
    def draw(self, data, rng):
        return super().draw(data, np.random.default_rng())


@breaks(rules.predicts_each_row_alone, "learner", "depends on the other rows")
class CentresTheBatch(learner.StarterClassifier):
    def predict_prepared(self, table):
        proba = super().predict_prepared(table)
        return shares(proba / proba.mean(axis=0))


@breaks(rules.survives_saving, "combiner", "Once restored")
class HidesWhatItLearned(Combiner):
    best = 0

    def learn(self, outputs):
        self.best = outputs.n_members - 1

    def combine(self, outputs):
        return outputs.values[self.best]


@breaks(rules.leaves_the_data_alone, "learner", "wrote to weight")
class NormalisesInPlace(learner.StarterClassifier):
    def learn(self, data):
        data.weight[:] /= data.weight.sum()
        super().learn(data)


@breaks(rules.ignores_rows_of_weight_zero, "learner", "weight 0 change", 0)
class ForgetsWeights(learner.StarterRegressor):
    def learn(self, data):
        super().learn(data)
        self.offset_ = data.y.mean()


@breaks(rules.gives_a_column_for_every_class, "learner", r"shape \(150, 2\)", 3)
class CountsItsOwnClasses(learner.StarterClassifier):
    def learn(self, data):
        super().learn(data)
        seen = np.unique(data.y)
        self.slopes_, self.offset_ = self.slopes_[:, seen], self.offset_[seen]


@breaks(rules.equals_its_tree, "learner", "tree's predictions differ", 0)
class ShiftsItsTree(type(build("tree", "regression"))):
    def as_tree(self):
        return self.tree_.with_values(self.tree_.values + 1)

    def predict_prepared(self, table):
        return np.zeros(table.n_rows)


@breaks(training_rules.draws_valid_samples, "sampler", "counts has the shape")
class ReturnsPositions(sampler.Starter):
    def draw(self, data, rng):
        return Sample(rng.choice(data.n_rows, data.n_rows // 2))


@breaks(training_rules.draws_valid_samples, "sampler", "columns is")
class ShufflesColumns(sampler.Starter):
    def draw(self, data, rng):
        return Sample(None, rng.permutation(4))


@breaks(training_rules.draws_from_its_generator, "sampler", "gave one sample")
class SeedsItself(sampler.Starter):
    def draw(self, data, rng):
        return super().draw(data, np.random.default_rng(42))


@breaks(training_rules.keeps_groups_whole, "sampler", "part of a group")
class SplitsGroups(sampler.Starter):
    def draw(self, data, rng):
        return Sample(rng.poisson(1, data.n_rows))


@breaks(training_rules.leaves_the_data_alone, "sampler", "wrote to y")
class ShufflesTargets(sampler.Starter):
    def draw(self, data, rng):
        rng.shuffle(data.y)
        return super().draw(data, rng)


@breaks(training_rules.gradient_matches_the_value, "loss", "gradient disagrees")
class DropsAFactor(loss.Starter):
    def value(self, y, score):
        return 2 * super().value(y, score)


@breaks(training_rules.hessian_matches_the_gradient, "loss", "Hessian disagrees")
class GuessesItsHessian(loss.Starter):
    def derivatives(self, y, score):
        return super().derivatives(y, score)[0], 1.0


@breaks(training_rules.starts_at_the_best_constant, "loss", "less loss")
class StartsWithoutWeights(loss.Starter):
    def start(self, run):
        return np.arctanh(self.trust * run.gather(lambda rows: rows.target).mean())


@breaks(training_rules.stays_finite_far_out, "loss", "not finite")
class TakesTheLogOfZero(loss.Starter):
    def value(self, y, score):
        return -np.log((1 + y * np.tanh(score)) / 2)


@breaks(training_rules.leaves_its_input_alone, "loss", "wrote to score")
class OverwritesScores(loss.Starter):
    def derivatives(self, y, score):
        expected = np.tanh(score, out=score)
        return expected - y, 1 - expected**2


class OwnWeights(scheme.Starter):
    def pose(self, run):
        run.each(lambda rows: rows.state.update(weight=self.weight(rows)))
        return [Targets(lambda rows: (rows.y, rows.state["weight"]))]


@breaks(
    training_rules.poses_finite_weights, "scheme", "long run, weights or Hessians are not finite"
)
class Overflows(OwnWeights):
    def weight(self, rows):
        return np.exp(-rows.margin)


@breaks(training_rules.leaves_the_rows_alone, "scheme", "wrote to score")
class ClipsScores(OwnWeights):
    def weight(self, rows):
        rows.score.clip(-0.1, 0.1, out=rows.score)
        return np.exp(-rows.margin)


@breaks(training_rules.works_on_any_shards, "scheme", "sorting them changes")
class NormalisesEachShard(OwnWeights):
    def weight(self, rows):
        return np.exp(-rows.margin) / np.exp(-rows.margin).mean()


@breaks(training_rules.links_any_score, "scheme", "not finite")
class LinksNaively(scheme.Starter):
    def link(self, score):
        odds = np.exp(np.column_stack([-score, score]))
        return odds / odds.sum(axis=1, keepdims=True)


@breaks(rules.gives_valid_predictions, "combiner", "miss a sum of 1", 3)
class ForgetsToNormalise(Combiner):
    def combine(self, outputs):
        return np.median(outputs.values, axis=0)


@breaks(rules.leaves_its_input_alone, "combiner", "wrote to values")
class SortsInPlace(Combiner):
    def combine(self, outputs):
        outputs.values.sort(axis=0)
        return shares(outputs.values[1:-1].sum(axis=0))


@breaks(rules.ignores_the_order_of_classes, "combiner", "Renaming the classes", 3)
class AveragesLabels(Combiner):
    needs = "label"

    def combine(self, outputs):
        return np.eye(outputs.n_classes)[outputs.values.mean(axis=0).round().astype(int)]


@breaks(rules.heeds_the_mask, "combiner", "not present change", 0)
class ClaimsTheMask(combiner.Starter):
    takes_mask = True


@breaks(rules.equals_its_sum, "combiner", "differs from the weighted sum")
class OverridesCombine(WeightedSum):
    def combine(self, outputs):
        return shares(super().combine(outputs) ** 2)


@pytest.mark.parametrize(("rule", "kind", "part", "message", "n_classes"), CASES)
def test_a_rule_names_the_mistake_and_the_remedy(
    clean_registry, rule, kind, part, message, n_classes
):
    register(kind, "wrong", part)
    (check,) = (
        c for c in checks_for("wrong") if (c.rule, c.subject.n_classes) == (rule, n_classes)
    )
    with pytest.raises(AssertionError, match=message) as caught:
        check()
    assert " ".join(inspect.getdoc(rule).split()) in str(caught.value)


def test_every_rule_has_a_wrong_part():
    every_rule = {rule for of_kind in RULES.values() for rule in of_kind}
    assert {case.values[0] for case in CASES} == every_rule


def test_the_command_fails_with_the_remedy(clean_registry):
    register("sampler", "wrong", SplitsGroups)
    result = ensemble("check", "wrong")
    assert result.status == 1 and "3 failed" in result.out
    assert "FAIL  sampler wrong, regression: keeps_groups_whole" in result.out


def test_a_crash_is_located(clean_registry):
    class Crashes(sampler.Starter):
        def draw(self, data, rng):
            return data.rows

    register("sampler", "wrong", Crashes)
    out = " ".join(ensemble("check", "wrong").out.split())
    assert "AttributeError" in out and f"in draw, {__file__}:" in out


def test_the_command_takes_a_kind_and_parameters_and_suggests_names():
    result = ensemble("check", "weighted", "--kind", "sampler", "--set", "fraction=0.5")
    assert result.status == 0 and "combiner" not in result.out
    assert "'fraction'" in ensemble("check", "subsample", "--set", "fraction=7").out
    assert "Did you mean 'subsample'" in ensemble("check", "subsampel").err
