"""What target encoding may know of a row's target, in training and afterwards."""

import numpy as np
import pandas as pd
from numpy.testing import assert_allclose
from sklearn.base import BaseEstimator, RegressorMixin

from ensemble_core import CommitteeRegressor, build


class Keeping(RegressorMixin, BaseEstimator):
    def fit(self, X, y):
        self.means_ = np.asarray(X)[:, 1]  # After the one numeric column.
        return self

    def predict(self, X):
        return np.asarray(X)[:, 1]


ENCODED = {"use": "target_encoded", "learner": Keeping(), "smoothing": 1.0}
Y = np.random.default_rng(0).normal(size=60)
X = pd.DataFrame({"day": np.arange(60.0), "shop": ["rare"] * 4 + ["a", "b"] * 28})


def training_means(X, y, **options):
    return CommitteeRegressor([ENCODED], **options).fit(X, y).estimators_[0].estimator_.means_


def test_a_level_of_few_rows_keeps_no_mean_however_often_they_are_copied():
    model = build(ENCODED, task="regression").fit(pd.concat([X, X]), np.tile(Y, 2))
    assert (model.predict(X)[:4] == 0).all()
    assert (model.predict(X)[4:] != 0).all()


def test_copies_do_not_see_each_others_target():
    first, second = np.split(training_means(pd.concat([X, X]), np.tile(Y, 2)), 2)
    assert_allclose(first, second)
    assert first.any()


def test_in_time_a_row_sees_the_earlier_ones():
    means = training_means(X, Y, time="day")
    assert_allclose(means[10], (Y[[4, 6, 8]] - Y.mean()).sum() / (3 + 1))
