import pytest
from sklearn.linear_model import Ridge
from sklearn.naive_bayes import GaussianNB
from sklearn.tree import DecisionTreeClassifier
from sklearn.utils.estimator_checks import parametrize_with_checks

from ensemble_core import (
    BaggingClassifier,
    BaggingRegressor,
    CommitteeClassifier,
    CommitteeRegressor,
)

pytestmark = pytest.mark.filterwarnings("ignore")


def excused(estimator):
    if not isinstance(estimator, BaggingClassifier | BaggingRegressor):
        return {}
    reason = "Rows are drawn at random."
    return {
        f"check_sample_weight_equivalence_on_{kind}_data": reason for kind in ("dense", "sparse")
    }


@parametrize_with_checks(
    [
        BaggingClassifier("sklearn.DecisionTreeClassifier", n_estimators=5),
        BaggingClassifier(n_estimators=5),
        BaggingRegressor(n_estimators=5),
        CommitteeClassifier(["linear", "naive_bayes"]),
        CommitteeClassifier([GaussianNB(), DecisionTreeClassifier()], "stacking"),
        CommitteeRegressor(["linear", Ridge()], "stacking"),
    ],
    expected_failed_checks=excused,
)
def test_scikit_learn_checks(estimator, check):
    check(estimator)
