"""Members from other libraries."""

import json

import numpy as np
import pytest
from sklearn.base import BaseEstimator, ClassifierMixin, clone
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.ensemble import (
    GradientBoostingClassifier,
    HistGradientBoostingClassifier,
    RandomForestClassifier,
)
from sklearn.feature_selection import SelectKBest
from sklearn.frozen import FrozenEstimator
from sklearn.gaussian_process import GaussianProcessClassifier
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression, SGDClassifier
from sklearn.model_selection import GridSearchCV
from sklearn.neighbors import KNeighborsClassifier
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder, SplineTransformer
from sklearn.svm import SVC

from ensemble_core import BaggingClassifier, CommitteeClassifier, CommitteeRegressor, load
from ensemble_core.kit import InputError, storable
from support.model_files import edit_document, mixed_table, round_trip

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
X, y = mixed_table()
NUMBERS = X[["size", "age"]].fillna(0)


def encoded(*steps):
    numbers = SimpleImputer(), make_column_selector(dtype_include=np.number)
    return make_pipeline(make_column_transformer(numbers, (OneHotEncoder(), ["colour"])), *steps)


@pytest.mark.parametrize(
    "member",
    [
        HistGradientBoostingClassifier(max_iter=3),
        encoded(RandomForestClassifier(3)),
        encoded(GradientBoostingClassifier(n_estimators=2)),
        encoded(SelectKBest(k=2), KNeighborsClassifier()),
        encoded(FunctionTransformer(np.arcsinh), SVC()),
        encoded(SplineTransformer(), SGDClassifier()),
        encoded(MLPClassifier(4, max_iter=3)),
        encoded(GaussianProcessClassifier()),
        encoded(CalibratedClassifierCV(SVC(), method="isotonic", cv=2)),
        encoded(GridSearchCV(LogisticRegression(), {"C": [1, 2]}, cv=2, scoring="neg_log_loss")),
        encoded(BaggingClassifier(n_estimators=2)),
        FrozenEstimator(encoded(LogisticRegression(solver="newton-cg")).fit(X, y)),
        FrozenEstimator(BaggingClassifier("linear", n_estimators=2).fit(X, y)),
    ],
    ids=lambda member: (
        type(member[-1] if hasattr(type(member), "inverse_transform") else member).__name__
    ),
)
def test_scikit_learn_members(member, tmp_path):
    model = CommitteeClassifier([member, "linear"], cv=2, random_state=0).fit(X, y)
    loaded = round_trip(model, X, tmp_path)
    np.testing.assert_array_equal(clone(loaded).fit(X, y).predict_proba(X), model.predict_proba(X))


def library_model(library, suffix):
    module = pytest.importorskip(library)
    prefix, options = {
        "xgboost": ("XGB", {"enable_categorical": True, "n_jobs": 1}),
        "lightgbm": ("LGBM", {"verbose": -1, "n_jobs": 1}),
        "catboost": (
            "CatBoost",
            {"cat_features": ("colour",), "verbose": 0, "allow_writing_files": False},
        ),
    }[library]
    return getattr(module, prefix + suffix)(n_estimators=4, **options)


@pytest.mark.parametrize("library", ["xgboost", "lightgbm", "catboost"])
def test_boosting_libraries_as_instances(library, tmp_path):
    codes, target = np.unique(y, return_inverse=True)[1], mixed_table(n_classes=0)[1]
    classifier = library_model(library, "Classifier").fit(X, codes)
    round_trip(CommitteeClassifier([FrozenEstimator(classifier)]).fit(X, codes), X, tmp_path)
    model = CommitteeRegressor([library_model(library, "Regressor")], random_state=0)
    loaded = round_trip(model.fit(X, target), X, tmp_path)
    np.testing.assert_array_equal(clone(loaded).fit(X, target).predict(X), model.predict(X))


def test_members_on_column_subsets(tmp_path):
    model = BaggingClassifier(LogisticRegression(), "subspace", n_estimators=4)
    for table in (NUMBERS, NUMBERS.to_numpy()):
        round_trip(model.fit(table, y), table, tmp_path)


def test_a_member_whose_answers_have_changed_is_named_with_the_versions(tmp_path, monkeypatch):
    model = CommitteeClassifier(["linear", encoded(LogisticRegression())]).fit(X, y)
    model.save(path := tmp_path / "model")
    edit_document(path, lambda _: None, libraries={"scikit-learn": "1.0.2"})
    load(path)
    original = LogisticRegression.predict_proba
    monkeypatch.setattr(LogisticRegression, "predict_proba", lambda m, X: original(m, X * 1.01))
    message = r"Pipeline at model\.estimators_\[1\] gives other answers.*scikit-learn 1\.0\.2 \(now"
    with pytest.raises(InputError, match=message):
        load(path)


class Majority(ClassifierMixin, BaseEstimator):
    def fit(self, X, y):
        self.classes_, self.counts_ = np.unique(y, return_counts=True)
        return self

    def predict(self, X):
        return self.classes_[[self.counts_.argmax()] * len(X)]


@storable
class StorableMajority(Majority):
    pass


def test_a_users_own_class_needs_the_decorator(tmp_path):
    with pytest.raises(InputError, match=r"estimators_\[0\] .*Majority.*storable"):
        CommitteeClassifier([Majority()]).fit(X, y).save(tmp_path / "model")
    round_trip(CommitteeClassifier([StorableMajority()]).fit(X, y), X, tmp_path)


def picky(rows):
    assert len(rows) != 16, "Not the probe's rows."
    return rows


@pytest.mark.parametrize("function", [lambda rows: rows * 2, picky])
def test_a_function_that_prediction_needs_is_refused(function, tmp_path):
    model = CommitteeClassifier([encoded(FunctionTransformer(function), LogisticRegression())])
    with pytest.raises(InputError, match=r"Cannot save.*Pipeline at model\.estimators_\[0\]"):
        model.fit(X, y).save(tmp_path / "model")
    assert not list(tmp_path.iterdir())


def test_foreign_members_can_be_turned_away(tmp_path):
    CommitteeClassifier(["linear"]).fit(NUMBERS, y).save(tmp_path / "own")
    CommitteeClassifier([LogisticRegression()]).fit(NUMBERS, y).save(tmp_path / "foreign")
    load(tmp_path / "own", allow_foreign=False)
    with pytest.raises(InputError, match="allow_foreign"):
        load(tmp_path / "foreign", allow_foreign=False)


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("sklearn.linear_model:LogisticRegression", "this:Anything"),
        ("sklearn.linear_model:LogisticRegression", "sklearn.pipeline:Counter"),
        ("sklearn.linear_model:LogisticRegression", "sklearn.utils._testing:TempMemmap"),
        ("numpy:arcsinh", "builtins:print"),
        ("numpy:arcsinh", "numpy:load"),
        ("numpy:arcsinh", "sklearn.datasets:load_iris"),
    ],
)
def test_a_file_cannot_name_other_code(old, new, tmp_path, capsys):
    model = CommitteeClassifier([encoded(FunctionTransformer(np.arcsinh), LogisticRegression())])
    model.fit(X, y).save(path := tmp_path / "model")
    edit_document(path, lambda d: d.update(json.loads(json.dumps(d).replace(old, new))))
    with pytest.raises(InputError, match=new):
        load(path)
    assert not capsys.readouterr().out
