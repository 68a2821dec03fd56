"""What reaches a scikit-learn estimator that is a member: weights, folds, seeds and settings."""

import pickle
import warnings
import zipfile
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
import sklearn
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import config_context, ensemble, model_selection
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import TransformedTargetRegressor, make_column_transformer
from sklearn.feature_extraction.text import CountVectorizer, TfidfVectorizer
from sklearn.feature_selection import RFE, RFECV
from sklearn.linear_model import (
    LassoCV,
    LinearRegression,
    LogisticRegression,
    LogisticRegressionCV,
    Ridge,
    RidgeCV,
)
from sklearn.metrics import make_scorer
from sklearn.model_selection import GridSearchCV, GroupKFold, KFold
from sklearn.multiclass import OneVsRestClassifier
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler, TargetEncoder
from sklearn.svm import SVC, LinearSVC
from sklearn.tree import DecisionTreeClassifier
from sklearn.utils.validation import has_fit_parameter
from threadpoolctl import threadpool_info, threadpool_limits

from ensemble_core import (
    BaggingClassifier,
    BaggingRegressor,
    BoostingClassifier,
    BoostingRegressor,
    CommitteeClassifier,
    CommitteeRegressor,
    load,
)
from ensemble_core.kit import InputError

N_ROWS = 120
ROWS = np.arange(N_ROWS)
X = np.column_stack([ROWS, np.random.default_rng(0).normal(size=(N_ROWS, 2))])
Y = (X[:, 1] + np.random.default_rng(1).normal(size=N_ROWS) > 0).astype(int)
WEIGHT = 1.0 + ROWS % 3
GROUPS = np.random.default_rng(2).permutation(ROWS // 4)

fits, questions = [], []


@pytest.fixture(autouse=True)
def forget():
    fits.clear()
    questions.clear()


class Recording(BaseEstimator):
    """Notes the rows, which the first column numbers, that it learns from and is asked about."""

    def __init__(self, knob=0):
        self.knob = knob

    def fit(self, X, y, sample_weight=None):
        self.rows_, self.n_features_in_ = X[:, 0].astype(int), X.shape[1]
        self.classes_, self.coef_ = np.unique(y), np.arange(X.shape[1], 0, -1)[None]
        fits.append((self.rows_, sample_weight))
        return self

    def predict(self, X):
        questions.append((self.rows_, X[:, 0].astype(int)))
        return self.classes_[-(X[:, -1] > 0).astype(int)]


class Spy(ClassifierMixin, Recording):
    def predict_proba(self, X):
        return 0.2 + 0.6 * (self.predict(X)[:, None] == self.classes_)


class SpyRegressor(RegressorMixin, Recording):
    pass


class Weightless(Spy):
    def fit(self, X, y):
        return super().fit(X, y)


def search(estimator, **options):
    name = next(name for name in estimator.get_params() if name.endswith("knob"))
    return GridSearchCV(estimator, {name: [0, 1]}, **{"cv": 3, "error_score": "raise"} | options)


def piped(estimator):
    return make_pipeline(StandardScaler(with_mean=False, with_std=False), estimator)


HOLDERS = {
    "pipeline": piped,
    "search": search,
    "search of a pipeline": lambda spy: search(piped(spy), scoring="neg_log_loss"),
    "pipeline with a search": lambda spy: piped(search(spy)),
    "vote": lambda spy: ensemble.VotingClassifier([("a", spy), ("b", "drop")]),
    "vote of pipelines": lambda spy: ensemble.VotingClassifier([("a", piped(spy))]),
    "stack": lambda spy: ensemble.StackingClassifier([("a", spy)]),
    "stack of searches": lambda spy: ensemble.StackingClassifier([("a", search(piped(spy)))], cv=3),
    "elimination": lambda spy: RFE(spy, n_features_to_select=2),
    "elimination with folds": lambda spy: RFECV(spy, cv=3),
    "calibration": CalibratedClassifierCV,
    "calibrated pipeline": lambda spy: CalibratedClassifierCV(piped(spy), ensemble=False),
    "search of a calibration": lambda spy: search(CalibratedClassifierCV(spy, cv=2)),
    "one against the rest": OneVsRestClassifier,
    "threshold": model_selection.TunedThresholdClassifierCV,
}
SPLITTING = [
    n for n in HOLDERS if any(w in n for w in ("search", "stack", "folds", "calib", "thr"))
]


@pytest.mark.parametrize("is_routed", [False, True])
@pytest.mark.parametrize("holder", HOLDERS)
def test_weights_reach_the_innermost_estimator(holder, is_routed):
    member = HOLDERS[holder](Spy())
    with config_context(enable_metadata_routing=is_routed):
        model = CommitteeClassifier([member]).fit(X, Y, sample_weight=WEIGHT)
    assert type(model.estimators_[0]) is type(member)
    assert any(len(rows) == N_ROWS for rows, _ in fits) or "calib" in holder
    for rows, weight in fits:
        assert_array_equal(weight, WEIGHT[rows])


@pytest.mark.parametrize("is_routed", [False, True])
@pytest.mark.parametrize("recipe", [BaggingRegressor, BoostingRegressor])
@pytest.mark.parametrize("holder", [piped, search, TransformedTargetRegressor])
def test_bagging_and_boosting_give_weights_and_repeat_no_row(recipe, holder, is_routed):
    with config_context(enable_metadata_routing=is_routed):
        recipe(holder(SpyRegressor()), n_estimators=2).fit(X, X[:, 1], sample_weight=WEIGHT)
    assert len(fits) >= 2
    for rows, weight in fits:
        assert len(set(rows)) == len(rows) == len(weight)


@pytest.mark.parametrize("inner", [Spy(), piped(Spy()), ensemble.VotingClassifier([("a", Spy())])])
def test_a_search_scores_its_folds_with_the_weights(inner):
    folds = list(KFold(3).split(X))
    member = GridSearchCV(inner, {}, cv=folds)
    fitted = CommitteeClassifier([member]).fit(X, Y, sample_weight=WEIGHT).estimators_[0]
    is_right = (X[:, -1] > 0) == Y
    expected = np.mean([np.average(is_right[test], weights=WEIGHT[test]) for _, test in folds])
    assert fitted.best_score_ == pytest.approx(expected)
    assert expected != pytest.approx(is_right.mean())


def test_a_scorer_that_takes_no_weights_gets_none():
    member = search(Spy(), scoring=make_scorer(lambda y, guess: np.mean(y == guess)))
    fitted = CommitteeClassifier([member]).fit(X, Y, sample_weight=WEIGHT).estimators_[0]
    assert fitted.best_score_ == pytest.approx(np.mean((X[:, -1] > 0) == Y))


def test_a_step_that_the_user_routes_weights_to_gets_them(tmp_path):
    with config_context(enable_metadata_routing=True):
        scaler = StandardScaler().set_fit_request(sample_weight=True)
        model = CommitteeClassifier([make_pipeline(scaler, LogisticRegression())])
        model.fit(X, Y, sample_weight=WEIGHT).save(tmp_path / "model")
    assert_allclose(model.estimators_[0][0].mean_, np.average(X, axis=0, weights=WEIGHT))
    assert_allclose(load(tmp_path / "model").predict_proba(X), model.predict_proba(X))


@pytest.mark.parametrize("is_routed", [False, True])
@pytest.mark.parametrize(
    "member",
    [
        ensemble.AdaBoostClassifier(n_estimators=3),
        piped(ensemble.BaggingClassifier(LogisticRegression(), n_estimators=2)),
        GridSearchCV(ensemble.AdaBoostClassifier(), {"n_estimators": [2]}, cv=2),
        GridSearchCV(piped(SVC()), {"svc": [LogisticRegression(), KNeighborsClassifier()]}, cv=2),
        ensemble.VotingClassifier([("a", LogisticRegression()), ("b", KNeighborsClassifier())]),
        ensemble.StackingClassifier([("a", piped(SVC()))], piped(LogisticRegression()), cv=2),
        piped(LogisticRegressionCV(Cs=2, cv=2)),
        CalibratedClassifierCV(cv=2),
    ],
    ids=lambda member: type(member).__name__,
)
@pytest.mark.filterwarnings("ignore::FutureWarning")
def test_weights_count_however_they_must_travel(member, is_routed):
    with config_context(enable_metadata_routing=is_routed):
        model = CommitteeClassifier([member], random_state=0)
        model.fit(X[:, 2:], Y, sample_weight=1 + 9.0 * Y, groups=GROUPS)
    assert model.predict(X[:, 2:]).mean() > 0.85


def test_weights_reach_a_regressor_that_is_left_to_its_default():
    with config_context(enable_metadata_routing=True):
        model = CommitteeRegressor([TransformedTargetRegressor()]).fit(X, Y, WEIGHT)
    assert_allclose(model.predict(X), LinearRegression().fit(X, Y, WEIGHT).predict(X))


def held_out():
    """Return the pairs of training rows and rows asked about; there must be some."""
    assert questions
    return questions


@pytest.mark.parametrize("is_routed", [False, True])
@pytest.mark.parametrize("holder", SPLITTING)
def test_no_group_is_on_both_sides_of_a_members_own_split(holder, is_routed):
    with config_context(enable_metadata_routing=is_routed):
        CommitteeClassifier([HOLDERS[holder](Spy())]).fit(X, Y, WEIGHT, groups=GROUPS)
    for train, test in held_out():
        assert not set(GROUPS[train]) & set(GROUPS[test])


@pytest.mark.parametrize("holder", SPLITTING)
@pytest.mark.parametrize("weight", [None, WEIGHT])
def test_rows_that_we_repeat_stay_on_one_side(holder, weight):
    BaggingClassifier(HOLDERS[holder](Weightless()), n_estimators=1).fit(X, Y, weight)
    assert any(len(set(rows)) < len(rows) for rows, _ in fits)
    for train, test in held_out():
        assert not set(train) & set(test)


@pytest.mark.parametrize("is_routed", [False, True])
def test_a_members_own_splitter_gets_the_groups(is_routed):
    with config_context(enable_metadata_routing=is_routed):
        CommitteeClassifier([piped(search(Spy(), cv=GroupKFold(3)))]).fit(X, Y, groups=GROUPS)
    expected = {tuple(test) for _, test in GroupKFold(3).split(X, Y, GROUPS)}
    assert {tuple(test) for _, test in held_out()} == expected


@pytest.mark.parametrize("holder", [lambda spy: spy, piped, search])
def test_groups_reach_an_estimator_that_takes_them(holder):
    class Grouped(Spy):
        def fit(self, X, y, groups=None):
            return super().fit(X, y, sample_weight=groups)

    CommitteeClassifier([holder(Grouped())]).fit(X, Y, groups=GROUPS)
    assert fits
    for rows, groups in fits:
        assert_array_equal(groups, GROUPS[rows])


@pytest.mark.parametrize("holder", SPLITTING)
def test_copies_of_a_row_stay_on_one_side_of_a_members_own_split(holder):
    CommitteeClassifier([HOLDERS[holder](Spy())]).fit(np.tile(X, (2, 1)), np.tile(Y, 2))
    for train, test in held_out():
        assert not set(train) & set(test)


@pytest.mark.parametrize("holder", SPLITTING)
def test_in_time_a_member_is_scored_on_later_rows_or_on_whole_periods(holder):
    order = np.random.default_rng(0).permutation(N_ROWS)
    CommitteeClassifier([HOLDERS[holder](Spy())], time=0).fit(X[order], Y[order])
    for train, test in held_out():
        if holder in ("stack", "stack of searches", "calibrated pipeline"):
            assert not ((test.min() <= train) & (train <= test.max())).any()
        else:
            assert train.max() < test.min()


def test_our_ensemble_in_a_pipeline_inherits_time_and_groups():
    order = np.random.default_rng(0).permutation(N_ROWS)
    member = piped(CommitteeClassifier([Spy()], "stacking"))
    CommitteeClassifier([member], time=0).fit(X[order], Y[order], groups=ROWS[order] // 7)
    for train, test in held_out():
        assert train.max() // 7 < test.min() // 7


def test_on_plain_rows_a_member_splits_as_it_would_alone():
    member = GridSearchCV(LogisticRegression(), {"C": [0.01, 1]})
    fitted = CommitteeClassifier([member]).fit(X, Y).estimators_[0]
    scores = member.fit(X, Y).cv_results_["split2_test_score"]
    assert_array_equal(fitted.cv_results_["split2_test_score"], scores)


def shared_by_groups():
    """Noise that is the same within a group, so only a leak can predict it."""
    rng = np.random.default_rng(0)
    groups = rng.permutation(np.arange(240) // 4)
    X = rng.normal(size=(60, 50))[groups] + 1e-3 * rng.normal(size=(240, 50))
    return X, rng.normal(size=60)[groups], groups


@pytest.mark.parametrize("member", [RidgeCV([1e-2, 1e4]), LassoCV(alphas=[1e-3, 10], tol=0.1)])
def test_a_linear_model_chooses_its_penalty_on_other_groups(member):
    X, y, groups = shared_by_groups()
    fitted = CommitteeRegressor([member], random_state=0).fit(X, y, groups=groups).estimators_[0]
    assert fitted.alpha_ >= 10 > sklearn.clone(member).fit(X, y).alpha_


def test_a_target_encoder_works_with_groups():
    member = make_pipeline(TargetEncoder(), Ridge())
    model = CommitteeRegressor([member]).fit(ROWS[:, None] % 3, ROWS % 3 * 1.0, groups=GROUPS)
    assert_allclose(model.predict([[0], [1], [2]]), [0, 1, 2], atol=0.1)


@pytest.mark.filterwarnings("error::FutureWarning")
@pytest.mark.parametrize("recipe", [CommitteeRegressor, BaggingRegressor])
def test_a_search_over_a_target_encoder_takes_weights_and_a_seed(recipe):
    member = GridSearchCV(make_pipeline(TargetEncoder(), Ridge()), {}, cv=2, error_score="raise")
    model = recipe([member] if recipe is CommitteeRegressor else member, random_state=0)
    model.set_params(**{"n_estimators": 2} if recipe is BaggingRegressor else {})
    codes = ROWS[:, None] % 7
    with warnings.catch_warnings(action="ignore", category=UserWarning):  # Of unweighted scores.
        first, second = (model.fit(codes, X[:, 1], WEIGHT).predict(codes) for _ in range(2))
    assert_array_equal(first, second)


def test_the_folds_are_not_left_in_the_model(tmp_path):
    inner = GridSearchCV(piped(CalibratedClassifierCV(LinearSVC(), cv=2)), {}, cv=3)
    member = ensemble.StackingClassifier([("search", inner)], cv=2)
    model = CommitteeClassifier([member]).fit(X, Y, WEIGHT, groups=GROUPS)
    stack = model.estimators_[0]
    assert (stack.cv, stack.estimators_[0].cv) == (2, 3)
    assert stack.estimators_[0].best_estimator_[-1].cv == 2
    assert b"PlannedFolds" not in pickle.dumps(stack)
    model.save(tmp_path / "model")
    assert_allclose(load(tmp_path / "model").predict_proba(X), model.predict_proba(X))


def test_histogram_boosting_stops_on_other_groups():
    member = ensemble.HistGradientBoostingRegressor(early_stopping=True, min_samples_leaf=2)
    if not has_fit_parameter(member, "X_val"):
        pytest.skip("This scikit-learn takes no validation rows.")
    X, y, groups = shared_by_groups()
    member.set_params(max_iter=40, max_bins=16, n_iter_no_change=3, validation_fraction=0.3)
    model = CommitteeRegressor([member, piped(member)], random_state=0, n_jobs=1)
    alone, in_pipeline = model.fit(X, y, groups=groups).estimators_
    assert max(alone.n_iter_, in_pipeline[-1].n_iter_) < 15
    assert member.set_params(random_state=0).fit(X, y).n_iter_ > 30


@pytest.mark.parametrize("holder", [lambda own: own, piped])
def test_a_members_class_weight_may_name_a_class_that_a_fold_lacks(holder):
    y = np.where(ROWS == 0, "rare", np.array(["no", "yes"])[Y])
    member = holder(
        DecisionTreeClassifier(min_samples_leaf=60, class_weight={"rare": 2, "yes": 50})
    )
    model = BaggingClassifier(member, n_estimators=8, random_state=0).fit(X, y)
    assert {len(own.classes_) for own in model.estimators_} == {2, 3}
    assert set(model.predict(X)) == {"yes"}


def test_a_members_class_weight_is_never_taken_for_class_codes():
    member = LogisticRegression(class_weight={0: 1, 1: 20})
    with pytest.raises(InputError, match="class_weight"):
        CommitteeClassifier([member]).fit(X, Y + 1)


def test_a_config_may_spell_a_members_labels_as_text():
    member = {"use": "sklearn.LogisticRegression", "class_weight": {"1": 50}}
    assert (CommitteeClassifier([member]).fit(X, Y + 1).predict(X) == 1).mean() > 0.95


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize(
    "member",
    [
        CalibratedClassifierCV(LinearSVC(dual=True, max_iter=200), cv=2),
        CalibratedClassifierCV(LogisticRegression(), cv=KFold(2, shuffle=True)),
    ],
)
def test_one_seed_gives_one_model_on_any_number_of_threads(member):
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(1500, 10)), rng.integers(2, size=1500)
    one, two = (
        BaggingClassifier(member, n_estimators=4, n_jobs=n_jobs, random_state=0).fit(X, y)
        for n_jobs in (1, 2)
    )
    assert_array_equal(one.predict_proba(X), two.predict_proba(X))


def test_a_solver_that_only_seeds_the_global_generator_does_not_disturb_one_that_draws():
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(2000, 10)), rng.integers(2, size=2000)
    drawing = LinearSVC(dual=True, max_iter=1000, tol=1e-9, random_state=0)
    members = [drawing, *[LinearSVC(dual=False)] * 10]
    with pytest.warns(sklearn.exceptions.ConvergenceWarning):
        fitted = CommitteeClassifier(members, "plurality", n_jobs=2).fit(X, y).estimators_[0]
        assert_array_equal(fitted.coef_, drawing.fit(X, y).coef_)


def test_a_member_that_holds_the_global_generator_may_hold_our_ensembles():
    inner = BaggingClassifier(LinearSVC(dual=True, tol=10), n_estimators=2, n_jobs=2)
    vote = ensemble.VotingClassifier([("a", LinearSVC(dual=True, tol=10)), ("b", inner)])
    model = CommitteeClassifier([vote])
    fitted = ThreadPoolExecutor(1).submit(model.fit, X[:, 1:], Y).result(timeout=120)
    assert len(fitted.estimators_[0].estimators_[1].estimators_) == 2


def by_name():
    """A pipeline whose second step needs the first to give a DataFrame."""
    chosen = make_column_transformer(("passthrough", ["b"]))
    return make_pipeline(StandardScaler(), chosen, Ridge())


FRAME = pd.DataFrame(X, columns=list("abc"))


@pytest.mark.parametrize(
    "model",
    [
        BaggingRegressor(by_name(), n_estimators=6, n_jobs=2),
        BoostingRegressor(by_name(), n_estimators=6, learning_rate=0.5, n_jobs=2),
        CommitteeRegressor([by_name(), by_name()], "stacking", n_jobs=2),
    ],
    ids=["bagging", "boosting", "committee"],
)
def test_pandas_output_reaches_members_and_stays_with_them(model, tmp_path):
    with config_context(transform_output="pandas"):
        model.fit(FRAME, FRAME.b).save(tmp_path / "model")
    assert load(tmp_path / "model").score(FRAME, FRAME.b) > 0.95


def test_a_member_by_name_is_preprocessed_under_pandas_output():
    frame = FRAME.assign(town=np.array(["x", "y"])[Y])
    with config_context(transform_output="pandas"):
        assert CommitteeClassifier(["sklearn.SVC"]).fit(frame, Y).score(frame, Y) == 1


class Counting(Spy):
    """Notes the most threads that a native library would use."""

    def fit(self, X, y, sample_weight=None):
        super().fit(X, y)
        self.threads_ = max(pool["num_threads"] for pool in threadpool_info())
        return self


@pytest.mark.parametrize("n_members", [1, 2])
def test_a_thread_limit_of_the_users_is_not_raised(n_members):
    with threadpool_limits(1):
        model = CommitteeClassifier([Counting()] * n_members, n_jobs=4).fit(X, Y)
    assert [member.threads_ for member in model.estimators_] == [1] * n_members


def test_boosting_holds_native_libraries_to_n_jobs_and_lets_them_go():
    with threadpool_limits(2):
        model = BoostingClassifier(Counting(), "adaboost", n_estimators=1, n_jobs=1)
        model.fit(X[:, :2], Y)
        assert max(pool["num_threads"] for pool in threadpool_info()) == 2
    assert model.estimators_[0].threads_ == 1


DOCUMENTS = [f"{'fine' if y else 'broken'} parcel, number {row}" for row, y in enumerate(Y)]
READERS = [
    ("counts", make_pipeline(CountVectorizer(min_df=2), LogisticRegression())),
    ("shares", GridSearchCV(make_pipeline(TfidfVectorizer(min_df=2), LogisticRegression()), {})),
]


@pytest.mark.parametrize("container", [list, np.array, pd.Series])
def test_documents_are_read_as_in_a_voting_classifier(container):
    new = ["fine", "a broken box", "12"]
    expected = ensemble.VotingClassifier(READERS, voting="soft").fit(DOCUMENTS, Y)
    model = CommitteeClassifier(READERS, "soft").fit(container(DOCUMENTS), Y)
    assert_allclose(model.predict_proba(container(new)), expected.predict_proba(new))
    assert_allclose(model.predict_proba(["12"]), expected.predict_proba(["12"]))


@pytest.mark.parametrize(
    "model",
    [
        BaggingClassifier(READERS[0][1], n_estimators=15, oob_score=True, random_state=0),
        BoostingClassifier(READERS[0][1], "adaboost", n_estimators=2),
        CommitteeClassifier([BaggingClassifier(READERS[0][1], n_estimators=2)], "stacking"),
    ],
    ids=["bagging", "boosting", "nested"],
)
def test_documents_work_in_every_recipe_and_are_not_saved(model, tmp_path):
    model.fit(DOCUMENTS, Y, sample_weight=WEIGHT).save(path := tmp_path / "model")
    assert load(path).predict(["fine", "broken"]).tolist() == [1, 0]
    assert b"parcel, number" not in zipfile.ZipFile(path).read("model.json")


@pytest.mark.parametrize("member", ["tree", "sklearn.SVC", "boosting", SVC()])
def test_a_member_that_cannot_read_documents_is_refused(member):
    with pytest.raises(InputError, match="one-dimensional text"):
        CommitteeClassifier([member]).fit(DOCUMENTS, Y)


def test_the_ensembles_class_weight_may_name_a_class_that_a_fold_lacks():
    model = BaggingClassifier(n_estimators=2, class_weight={0: 1, 1: 2, 2: 5}, random_state=0)
    expected = BaggingClassifier(n_estimators=2, random_state=0).fit(X, Y, 1.0 + Y)
    assert_array_equal(model.fit(X, Y).predict_proba(X), expected.predict_proba(X))


def test_a_members_columns_may_be_named_by_numbers():
    years = pd.DataFrame(X, columns=[2019, 2020, 2021])
    model = CommitteeRegressor({"one": Ridge(alpha=0)}, columns={"one": [2021]}).fit(years, X[:, 2])
    assert_allclose(model.predict(years[[2021, 2019, 2020]]), X[:, 2])


def test_a_tree_on_an_ordered_column_of_numbers_predicts_as_it_does_alone():
    grades = pd.DataFrame({"grade": pd.Categorical(10 + 10 * Y, ordered=True)})
    assert CommitteeClassifier([DecisionTreeClassifier()]).fit(grades, Y).score(grades, Y) == 1
