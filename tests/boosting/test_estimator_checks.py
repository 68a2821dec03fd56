import pytest
from sklearn.utils.estimator_checks import parametrize_with_checks

from ensemble_core import BoostingClassifier, BoostingRegressor, CascadeClassifier

pytestmark = pytest.mark.filterwarnings("ignore")


def excused(estimator):
    if not isinstance(estimator, CascadeClassifier) and estimator.scheme == "adaboost":
        return {}
    reason = "Trees draw columns and cuts at random, or rows are held back at random."
    excuses = {
        f"check_sample_weight_equivalence_on_{kind}_data": reason for kind in ("dense", "sparse")
    }
    if isinstance(estimator, CascadeClassifier):
        excuses["check_class_weight_classifiers"] = "It turns rows away however heavy a class is."
    return excuses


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
