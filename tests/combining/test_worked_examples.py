"""Small examples worked out independently of this code."""

import itertools
import json
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.dummy import DummyRegressor
from sklearn.model_selection import KFold

from ensemble_core import CommitteeRegressor, Predictions
from ensemble_core.analysis.diversity import majority_probability, pairwise
from ensemble_core.ensembles.combining import FittedCombiner, choose_combiner
from ensemble_core.kit import Dataset, Roster, calibrated, fit_curves, resolve

KNOWN = json.loads(Path(__file__).with_name("worked_examples.json").read_text())


def outputs(by_member, y=None, **options):
    return Predictions({f"m{t}": np.array(own) for t, own in enumerate(by_member)}, y, **options)


def test_bootstrap_holds_the_expected_share_of_distinct_rows():
    known, rng = KNOWN["bootstrap"], np.random.default_rng(0)
    sampler = resolve("sampler", "bootstrap", "regression")
    for n, expected in zip(known["n"], known["expected_unique_fraction"], strict=True):
        data = Dataset.check(np.zeros((n, 1)), np.zeros(n), "regression")
        counts = np.array([sampler.draw(data, rng).counts for _ in range(50_000 // n)])
        assert (counts.sum(axis=1) == n).all()
        assert (counts > 0).mean() == pytest.approx(expected, abs=0.005)


@pytest.mark.parametrize("case", KNOWN["hard_votes"])
def test_hard_votes(case):
    votes = outputs([[vote] for vote in case["votes"]], classes=[0, 1, 2, 3])
    majority = votes.with_combiner("majority")
    expected = majority.reject_label if case["majority"] == "reject" else case["majority"]
    assert majority.predict(votes) == [expected]
    assert votes.with_combiner("plurality").predict(votes) == [case["plurality"]]


@pytest.mark.parametrize("case", KNOWN["majority_probability"])
def test_majority_probability(case):
    assert majority_probability(case["T"], case["p"]) == pytest.approx(case["P"], abs=1e-9)


def test_log_odds_vote():
    known = KNOWN["log_odds_vote"]
    accuracies = np.array(known["accuracies"])
    is_right = np.array(list(itertools.product([1, 0], repeat=5)))
    chance = np.where(is_right, accuracies, 1 - accuracies).prod(axis=1)
    # So many repeats of each pattern that the smoothing of the accuracies is lost in them.
    votes = outputs(is_right.T, [1] * 32, classes=[0, 1], sample_weight=(chance * 1e12).round())
    weighted, plain = votes.with_combiner("weighted"), votes.with_combiner("plurality")
    assert_allclose(list(weighted.weights.values()), known["weights"], atol=1e-8)
    assert chance @ weighted.predict(votes) == pytest.approx(known["accuracy_weighted"])
    assert chance @ plain.predict(votes) == pytest.approx(known["accuracy_unweighted"])


@pytest.mark.parametrize("case", KNOWN["weighted_average"])
def test_optimal_average(case):
    errors = outputs(np.linalg.cholesky(case["C"]) * np.sqrt(3), np.zeros(3), task="regression")
    free = errors.with_combiner({"use": "average", "weights": "optimal", "nonnegative": False})
    convex = errors.with_combiner({"use": "average", "weights": "optimal"})
    assert_allclose(list(free.weights.values()), case["sum_to_one_weights"], atol=1e-8)
    assert_allclose(list(convex.weights.values()), case["simplex_weights"], atol=1e-8)
    assert (convex.predict(errors) ** 2).mean() == pytest.approx(case["simplex_mse"])
    plain = errors.with_combiner("average")
    assert (plain.predict(errors) ** 2).mean() == pytest.approx(case["uniform_mse"])


def test_weighted_median():
    known = KNOWN["weighted_median"]
    row = outputs([[value] for value in known["predictions"]], task="regression")
    median = row.with_combiner({"use": "median", "weights": known["alphas"]})
    assert median.predict(row) == [known["result"]]


def test_soft_vote():
    known = KNOWN["soft_vote"]
    row = outputs([[proba] for proba in known["proba_by_learner"]])
    assert_allclose(row.with_combiner("soft").predict_proba(row), [known["simple"]])
    weighted = row.with_combiner({"use": "soft", "weights": known["weights"]})
    assert_allclose(weighted.predict_proba(row), [known["weighted"]])
    crisp = row.with_combiner({"use": "soft", "crisp": True})
    assert_allclose(crisp.predict_proba(row)[0], np.bincount(known["crisp_labels"], None, 3) / 3)
    assert crisp.predict(row) == [known["crisp_plurality"]]


def test_per_class_weights():
    known = KNOWN["per_class_weights"]
    held_out = outputs(np.transpose(known["proba_class_1_rows_by_learner"]), known["y"])
    blend = held_out.with_combiner({"use": "soft", "weights": "per_class"})
    assert_allclose(blend.combiner.weights_.T, known["nonnegative_weights_by_class"], atol=1e-8)


def test_calibration():
    known = KNOWN["calibration"]
    scores, y = np.outer(known["scores"], [-1, 1]), np.array(known["y"])
    (platt,) = fit_curves(scores, y, np.ones(8), "platt")
    assert_allclose(platt, [known["platt_A"], known["platt_B"]], atol=known["tol"])
    isotonic = fit_curves(scores, y, np.ones(8), "isotonic")
    assert_allclose(calibrated(scores, isotonic)[:, 1], known["isotonic"], atol=1e-8)


def test_out_of_fold_features():
    known, X = KNOWN["stacking_out_of_fold"], np.zeros((6, 1))
    for cv in (3, KFold(3)):
        model = CommitteeRegressor({"mean": DummyRegressor()}, cv=cv).fit(X, known["y"])
        assert [test.tolist() for _, test in model.oof_.splits] == known["test_folds"]
        assert_allclose(model.oof_["mean"], known["meta_feature"])
        assert_allclose(model.predict(X), known["prediction_after_refit"])


def test_hedge():
    known = KNOWN["hedge"]
    steps = [
        outputs([[[loss, 1 - loss]] for loss in losses], [1], classes=[0, 1])
        for losses in known["losses_by_step"]
    ]
    hedge = steps[0].with_combiner({"use": "hedge", "rate": known["eta"], "pretrain": False})
    weights, total = [list(hedge.weights.values())], 0.0
    for step in steps:
        total += hedge.predict_proba(step)[0, 0]
        weights.append(list(hedge.update(step).weights.values()))
    assert_allclose(weights, known["weights_before_each_step_and_final"], atol=1e-8)
    assert total == pytest.approx(known["total_mixture_loss"])
    assert total <= known["bound"]


class TestPruning:
    known = KNOWN["pruning"]
    votes = outputs(known["predictions_by_learner"], known["y"])

    def prune(self, **parameters):
        roster = Roster(
            self.votes.names, ["label"] * 4, self.votes.classes, np.array(self.known["alphas"])
        )
        combiner = choose_combiner({"use": "prune", **parameters}, roster)
        return FittedCombiner.train(combiner, roster, self.votes)

    def test_weight(self):
        assert_array_equal(
            self.prune(by="weight", keep=3).combiner.kept_, self.known["weight_keep_3"]
        )
        assert self.prune(by="weight", threshold=0.65).names == ["m0", "m2"]

    def test_kappa_with_transfer(self):
        assert_allclose(pairwise(self.votes)["kappa"], self.known["kappa"], atol=1e-8)
        pruned = self.prune(by="kappa", keep=3).combiner
        assert_array_equal(pruned.kept_, self.known["kappa_keep_3"])
        assert_allclose(pruned.weights_, self.known["alphas_after_transfer"][1:])

    def test_reduced_error(self):
        for size, error in enumerate(self.known["reduce_error_errors"], start=1):
            pruned = self.prune(by="error", keep=size)
            assert set(pruned.combiner.kept_) == set(self.known["reduce_error_order"][:size])
            assert (pruned.predict(self.votes) != self.known["y"]).mean() == error

    def test_margin(self):
        def mean_margin(blend):
            right = blend.predict_proba(self.votes)[np.arange(8), self.known["y"]]
            return (2 * right - 1).mean()

        without_each = self.known["mean_margin_without_each"]
        assert mean_margin(self.prune(by="margin", keep=4)) == pytest.approx(
            self.known["mean_margin"]
        )
        pruned = self.prune(by="margin", keep=3)
        assert np.argmax(without_each) not in pruned.combiner.kept_
        assert mean_margin(pruned) == pytest.approx(max(without_each))
