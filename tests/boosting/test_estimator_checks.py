import pytest
from sklearn.utils.estimator_checks import parametrize_with_checks

from ensemble_core import BoostingClassifier, BoostingRegressor, CascadeClassifier

pytestmark = pytest.mark.filterwarnings("ignore")


def excused(estimator):
    if not isinstance(estimator, CascadeClassifier):
        return {}
    return {
        "check_class_weight_classifiers": "It turns rows away however heavy a class is.",
        "check_sample_weight_equivalence_on_dense_data": "It holds rows back at random.",
        "check_sample_weight_equivalence_on_sparse_data": "It holds rows back at random.",
    }


@parametrize_with_checks(
    [
        BoostingClassifier(),
        BoostingClassifier(scheme="adaboost"),
        BoostingRegressor(n_estimators=50),
        BoostingRegressor(scheme="adaboost_r2", n_estimators=5),
        CascadeClassifier(),
    ],
    expected_failed_checks=excused,
)
def test_scikit_learn_checks(estimator, check):
    check(estimator)
