import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import ensemble
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin, clone
from sklearn.compose import make_column_transformer
from sklearn.dummy import DummyClassifier
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LinearRegression, LogisticRegression, Ridge
from sklearn.model_selection import (
    FixedThresholdClassifier,
    GroupKFold,
    KFold,
    LeaveOneOut,
    RepeatedKFold,
    ShuffleSplit,
    TimeSeriesSplit,
)
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsClassifier, KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer
from sklearn.svm import SVC
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor
from threadpoolctl import threadpool_info

from ensemble_core import (
    BaggingRegressor,
    CommitteeClassifier,
    CommitteeRegressor,
    build,
    load,
)
from ensemble_core.kit import InputError, WeightedSum

CLASSIFIERS = [
    ("linear", LogisticRegression()),
    ("bayes", GaussianNB()),
    ("tree", DecisionTreeClassifier(max_depth=3, max_features=2, random_state=3)),
]
REGRESSORS = [
    ("ridge", Ridge()),
    ("near", KNeighborsRegressor()),
    ("tree", DecisionTreeRegressor(max_depth=3, random_state=3)),
]


class Constant(ClassifierMixin, BaseEstimator):
    """Has labels alone, or given probabilities, in any order of classes."""

    def __init__(self, labels=("a",), proba=None):
        self.labels, self.proba = labels, proba

    def fit(self, X, y):
        self.classes_ = np.array(self.labels)
        return self

    def predict(self, X):
        return np.full(len(X), self.labels[np.argmax(self.proba or [1])])

    @property
    def predict_proba(self):
        if self.proba is None:
            raise AttributeError
        return lambda X: np.tile(self.proba, (len(X), 1))


class Untrainable(ClassifierMixin, BaseEstimator):
    def fit(self, X, y):
        pytest.fail("Training began.")

    def predict(self, X): ...

    def predict_proba(self, X): ...


class Memory(RegressorMixin, BaseEstimator):
    """Predicts 1 where it has seen the first column's value."""

    def fit(self, X, y):
        self.seen_, self.pools_ = X[:, 0], threadpool_info()
        return self

    def predict(self, X):
        return np.isin(X[:, 0], self.seen_).astype(float)


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        ("plurality", {}),
        ({"use": "weighted", "weights": [1, 2, 1]}, {"weights": [1, 2, 1]}),
        ("soft", {"voting": "soft"}),
        ({"use": "soft", "weights": [3, 1, 2]}, {"voting": "soft", "weights": [3, 1, 2]}),
    ],
)
def test_votes_equal_scikit_learns(classes, ours, theirs):
    X, y = classes
    model = CommitteeClassifier(CLASSIFIERS, ours).fit(X[:200], y[:200])
    peer = ensemble.VotingClassifier(CLASSIFIERS, **theirs).fit(X[:200], y[:200])
    assert_array_equal(model.predict(X), peer.predict(X))
    if "voting" in theirs:
        assert_allclose(model.predict_proba(X), peer.predict_proba(X))


def test_average_equals_scikit_learns(numbers):
    X, y = numbers
    model = CommitteeRegressor(REGRESSORS, {"use": "average", "weights": [1, 2, 3]}).fit(X, y)
    peer = ensemble.VotingRegressor(REGRESSORS, weights=[1, 2, 3]).fit(X, y)
    assert_allclose(model.predict(X), peer.predict(X))


@pytest.mark.parametrize("is_binary", [False, True])
@pytest.mark.parametrize("passthrough", [False, True])
def test_stacked_classifiers_equal_scikit_learns(classes, is_binary, passthrough):
    X, y = classes[0], classes[1] == "a" if is_binary else classes[1]
    members, meta = [*CLASSIFIERS, ("svm", SVC())], LogisticRegression(max_iter=1000)
    combiner = {"use": "stacking", "meta": meta, "passthrough": passthrough}
    model = CommitteeClassifier(members, combiner, cv=4).fit(X, y)
    peer = ensemble.StackingClassifier(members, meta, cv=4, passthrough=passthrough).fit(X, y)
    assert_allclose(model.predict_proba(X), peer.predict_proba(X), atol=1e-6)


@pytest.mark.parametrize("n_classes", [2, 3])
def test_a_stack_can_reproduce_a_calibrated_member(n_classes):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(4000, n_classes))
    y = (1.5 * X + rng.gumbel(size=X.shape)).argmax(axis=1)
    member = LogisticRegression().fit(X, y).predict_proba(X)

    def distance(**parameters):
        combiner = {"use": "stacking", **parameters}
        stack = CommitteeClassifier([LogisticRegression()], combiner, cv=3).fit(X, y)
        return np.abs(stack.predict_proba(X) - member).mean()

    assert distance(log_odds=True) < 0.002
    assert distance() < 0.003 < 0.01 < distance(meta=LogisticRegression())


def test_stacked_regressors_equal_scikit_learns(numbers):
    X, y = numbers
    for ours, theirs in [
        (None, LinearRegression(positive=True, fit_intercept=False)),
        (Ridge(), Ridge()),
    ]:
        model = CommitteeRegressor(REGRESSORS, {"use": "stacking", "meta": ours}, cv=3).fit(X, y)
        peer = ensemble.StackingRegressor(REGRESSORS, theirs, cv=3).fit(X, y)
        assert_allclose(model.predict(X), peer.predict(X))


def test_further_levels_use_the_same_folds(numbers):
    X, y = numbers
    combiner = {"use": "stacking", "levels": [REGRESSORS[:2]], "meta": Ridge()}
    model = CommitteeRegressor(REGRESSORS, combiner, cv=3).fit(X, y)
    upper = ensemble.StackingRegressor(REGRESSORS[:2], Ridge(), cv=3)
    peer = ensemble.StackingRegressor(REGRESSORS, upper, cv=3).fit(X, y)
    assert_allclose(model.predict(X), peer.predict(X))


def test_outputs_are_aligned_by_label(classes):
    members = [
        Constant(("a", "b", "c"), [0.1, 0.2, 0.7]),
        Constant(("c", "a", "b"), [0.7, 0.1, 0.2]),
        Constant(("a", "c"), [0.4, 0.6]),
    ]
    frozen = [FrozenEstimator(member.fit(None, None)) for member in members]
    model = CommitteeClassifier(frozen).fit(*classes)
    assert_allclose(model.predict_proba(classes[0])[0], np.array([0.6, 0.4, 2.0]) / 3)
    assert_allclose(model.with_combiner("plurality").predict_proba(classes[0])[0], [0, 0, 1])


def test_members_answer_in_the_users_labels(classes):
    model = CommitteeClassifier(["linear", GaussianNB()]).fit(*classes)
    for member in model.estimators_:
        assert set(member.predict(classes[0])) == {"a", "b", "c"}


@pytest.mark.parametrize(
    ("labels", "spare"),
    [(["a", "rejected"], "rejected_"), ([-1, 1], -2), ([False, True], -1), (np.uint8([0, 1]), -1)],
)
def test_rejection(labels, spare):
    X, y = np.zeros((4, 1)), np.resize(labels, 4)
    model = CommitteeClassifier([Constant((label,)) for label in labels], "majority").fit(X, y)
    assert model.reject_label_ == spare
    assert model.rejected(X).all()
    assert model.predict(X).tolist() == [spare] * 4
    assert_allclose(model.predict_proba(X), 0.5)
    assert model.score(X, y) == 0
    always = model.with_combiner({"use": "majority", "fallback": "plurality"})
    assert always.score(X, y) == 0.5
    own = model.with_combiner({"use": "majority", "reject_label": "?"})
    assert own.predict(X).tolist() == ["?"] * 4
    with pytest.raises(InputError, match="is a class"):
        model.with_combiner({"use": "majority", "reject_label": labels[1]})


def test_quorum_trades_coverage_for_accuracy(classes):
    X, y = classes
    model = CommitteeClassifier(CLASSIFIERS, {"use": "majority", "quorum": 1.0}, cv=3).fit(X, y)
    votes = np.array([member.predict(X) for member in model.estimators_])
    assert_array_equal(model.rejected(X), (votes != votes[0]).any(axis=0))
    table = model.oof_.coverage()
    assert table["coverage"].is_monotonic_decreasing
    assert table["accuracy"].iloc[-1] > table["accuracy"].iloc[0]


def test_soft_vote_over_members_without_probabilities(classes):
    X, y = classes
    proba = CommitteeClassifier([SVC()], "soft", random_state=0).fit(X, y).predict_proba(X)
    assert 0.6 < proba.max(axis=1).mean() < 0.95
    assert (np.array(["a", "b", "c"])[proba.argmax(axis=1)] == y).mean() > 0.75
    crisp = CommitteeClassifier([Constant(("b",))], {"use": "soft", "crisp": True}).fit(X, y)
    assert set(crisp.predict(X)) == {"b"}
    with pytest.raises(InputError, match=r"'mute'.*crisp"):
        CommitteeClassifier({"first": Untrainable(), "mute": Constant()}, "soft").fit(X, y)


@pytest.mark.parametrize("weights", [[1, -1], [0, 0], [1], [1, np.inf], {"one": 1, "tow": 1}])
def test_bad_vote_weights_name_the_members(classes, weights):
    members = {"one": Untrainable(), "two": Untrainable()}
    with pytest.raises(InputError, match="'two'"):
        CommitteeClassifier(members, {"use": "weighted", "weights": weights}).fit(*classes)


@pytest.mark.parametrize(
    ("faulty", "message"),
    [
        ({"use": "bagging", "combiner": "average"}, "cannot do classification"),
        ({"use": "bagging", "learner": {"use": "committee", "members": ["liner"]}}, "'linear'"),
        ({"use": "committee", "members": ["linear"], "cv": 1}, "cv must be"),
        (
            {
                "use": "committee",
                "members": ["svm"],
                "combiner": {"use": "stacking", "meta": Ridge()},
            },
            "cannot do classification",
        ),
        (FrozenEstimator(Constant(("q",)).fit(None, None)), "classes that y lacks"),
        (FrozenEstimator(Ridge().fit([[0], [1]], [0, 1])), "classification"),
        (FrozenEstimator(GaussianNB()), "not fitted"),
    ],
)
def test_faults_at_any_depth_are_found_before_training(classes, faulty, message):
    with pytest.raises(InputError, match=message) as caught:
        CommitteeClassifier({"first": Untrainable(), "faulty": faulty}).fit(*classes)
    assert "faulty" in str(caught.value)


def test_scores_for_pairs_of_classes_are_not_taken_for_scores_of_classes(classes):
    with pytest.raises(InputError, match="only labels"):
        CommitteeClassifier([SVC(decision_function_shape="ovo")], "soft").fit(*classes)


def test_an_instance_that_cannot_read_the_table_is_refused_before_any_training(classes):
    fitted = []
    first = make_pipeline(FunctionTransformer(lambda X: fitted.append(X) or X), DummyClassifier())
    with pytest.raises(InputError, match=r"(?s)SVC could not be fitted.*text columns"):
        CommitteeClassifier([first, SVC()]).fit(classes[0].assign(word="a"), classes[1])
    assert not fitted


@pytest.mark.parametrize(
    "spec",
    [
        {"use": "committee", "members": ["sklearn.SVC", "stump"], "combiner": "stacking", "cv": 3},
        {"use": "bagging", "learner": "sklearn.SVC", "sampler": "subspace", "n_estimators": 9},
        {"use": "boosting", "learner": "sklearn.Ridge", "n_estimators": 3},
        {"use": "cascade", "learner": "sklearn.Ridge", "n_stages": 2},
    ],
)
def test_a_scikit_learn_name_takes_text_dates_and_gaps(spec, tmp_path):
    rng = np.random.default_rng(0)
    y = rng.random(120) < 0.5
    X = pd.DataFrame(
        {
            "word": np.where(y, "yes", "no"),
            "day": pd.to_datetime(20_000 + 100 * y + rng.integers(30, size=120), unit="D"),
            "size": np.append(y[1:] + rng.random(119), np.nan),
            "noise": rng.normal(size=120),
        }
    )
    model = build(spec | {"random_state": 0}).fit(X, y)
    assert model.score(X, y) > 0.9
    model.save(tmp_path / "model")
    new = X.assign(word="unseen")
    assert_allclose(load(tmp_path / "model").predict_proba(new), model.predict_proba(new))


def test_a_scikit_learn_name_is_left_alone_only_if_it_can_read_every_row(classes):
    X, y = classes
    model = CommitteeClassifier(["sklearn.SVC", "sklearn.DecisionTreeClassifier"], "soft")
    assert type(model.fit(X, y).estimators_[0]) is SVC
    X.iloc[0, 0] = np.nan  # One fold does not train on it, but must predict it.
    svm, tree = model.fit(X, y).estimators_
    assert (type(svm[-1]), type(tree)) == (SVC, DecisionTreeClassifier)


def test_rows_never_held_out_are_left_out(numbers):
    model = CommitteeRegressor(REGRESSORS, "stacking", TimeSeriesSplit(3)).fit(*numbers)
    assert_array_equal(model.oof_.rows, np.arange(60, 240))
    assert model.oof_.ordered
    assert model.compare_combiners()["mean_squared_error"].notna().all()


@pytest.mark.parametrize(
    "cv", [None, ShuffleSplit(3), ShuffleSplit(1), RepeatedKFold(n_repeats=2), LeaveOneOut()]
)
def test_any_splitter_keeps_rows_out_of_their_own_fold(cv):
    X, y = np.arange(40.0)[:, None], np.arange(40.0)
    model = CommitteeRegressor([Memory()], "stacking", cv).fit(X, y)
    assert not model.oof_["memory"].any()
    assert_array_equal(model.oof_.y, y[model.oof_.rows])
    assert model.held_out_scores()["mean_squared_error"].notna().all()


@pytest.mark.parametrize("cv", [None, 3, GroupKFold(3)])
def test_no_group_is_on_both_sides_of_a_fold(cv):
    groups = np.arange(90) % 15
    X, y = groups[:, None].astype(float), np.arange(90.0)
    model = CommitteeRegressor([Memory()], "stacking", cv).fit(X, y, groups=groups)
    assert not model.oof_["memory"].any()


def test_groups_stay_whole_in_the_folds_of_nested_members():
    class Witness(WeightedSum):
        def learn(self, outputs):
            assert not outputs.values.any()

    groups = np.arange(90) % 15
    inner = [
        CommitteeRegressor([Memory()], Witness()),
        BaggingRegressor(Memory(), combiner=Witness(), n_estimators=3),
    ]
    X, y = groups[:, None].astype(float), np.arange(90.0)
    CommitteeRegressor(inner, "stacking").fit(X, y, groups=groups)
    with pytest.raises(AssertionError):
        CommitteeRegressor(inner, "stacking").fit(X, y)


def test_a_member_that_stops_early_never_validates_on_the_fold_it_predicts():
    X = np.random.default_rng(0).normal(size=(600, 3))
    y, is_first_fold = X[:, 0] + X[:, 1] ** 2, np.arange(600) < 300
    boosted = {"use": "boosting", "n_estimators": "auto", "learning_rate": 0.5, "patience": 2}
    model = CommitteeRegressor([boosted], cv=2, random_state=0)
    before = model.fit(X, y).oof_["boosting"]
    after = model.fit(X, np.where(is_first_fold, -y, y)).oof_["boosting"]
    assert_array_equal(before[is_first_fold], after[is_first_fold])
    assert (before != after)[~is_first_fold].all()


@pytest.mark.filterwarnings("ignore:The groups parameter")
def test_a_splitter_that_cuts_groups_is_refused(numbers):
    with pytest.raises(InputError, match="group on both sides"):
        CommitteeRegressor(["linear"], cv=KFold(3)).fit(*numbers, groups=np.arange(240) % 7)


def test_a_frozen_member_is_not_refitted_and_gets_its_own_columns(classes):
    X, y = classes
    inner = CommitteeClassifier(["linear"]).fit(X[["z", "u"]][:100], y[:100])
    expected = inner.predict_proba(X[100:])
    model = CommitteeClassifier({"old": FrozenEstimator(inner), "new": "linear"}, "stacking")
    model.fit(X[100:], y[100:])
    assert_allclose(model.oof_["old"], expected)
    assert_allclose(inner.predict_proba(X[100:]), expected)


def test_pipelines_and_column_subsets(classes):
    X, y = classes
    picks = make_pipeline(make_column_transformer(("passthrough", ["w", "u"])), GaussianNB())
    members = {"picks": picks, "given": GaussianNB()}
    model = CommitteeClassifier(members, cv=3, columns={"given": ["w", "u"]}).fit(X, y)
    assert_allclose(model.oof_["picks"], model.oof_["given"])
    assert_allclose(model.predict_proba(X[X.columns[::-1]]), picks.fit(X, y).predict_proba(X))
    with pytest.raises(InputError, match="'given' wants the column 'uu'"):
        model.set_params(columns={"given": ["uu"]}).fit(X, y)


def test_a_members_own_threshold_decides_its_vote(classes):
    X, y = classes[0], classes[1] == "a"
    eager = FixedThresholdClassifier(GaussianNB(), threshold=0.1)
    model = CommitteeClassifier({"eager": eager}, cv=3).fit(X, y)
    votes = model.oof_.with_combiner("plurality").predict(model.oof_)
    assert_array_equal(votes, model.oof_["eager"][:, 1] >= 0.1)


def test_fold_models_can_stand_in_for_a_refit(numbers):
    X, y = numbers
    model = CommitteeRegressor([Ridge()], cv=3, refit=False).fit(X, y)
    by_fold = [Ridge().fit(X[train], y[train]).predict(X) for train, _ in KFold(3).split(X)]
    assert_allclose(model.predict(X), np.mean(by_fold, axis=0))


def test_one_more_member_gives_what_a_full_fit_would(classes):
    X, y = classes
    small = CommitteeClassifier(CLASSIFIERS[:2], "stacking", cv=3).fit(X, y)
    grown = small.with_member(*CLASSIFIERS[2], X, y)
    full = CommitteeClassifier(CLASSIFIERS, "stacking", cv=3).fit(X, y)
    assert grown.estimators_[0] is small.estimators_[0]
    assert_allclose(grown.predict_proba(X), full.predict_proba(X))
    assert_allclose(small.oof_.with_learner(*CLASSIFIERS[2], X, y)["tree"], full.oof_["tree"])
    with pytest.raises(InputError, match="needs the rows that the others had"):
        small.with_member(*CLASSIFIERS[2], X, y[::-1])


def test_the_model_does_not_depend_on_threads(classes):
    X, y = classes
    members = [DecisionTreeClassifier(max_features=1), KNeighborsClassifier(), "linear"]
    model = CommitteeClassifier(members, "stacking", random_state=0)
    one, two = (clone(model).set_params(n_jobs=n).fit(X, y) for n in (1, 2))
    many = pd.concat([X] * 8)
    with ThreadPoolExecutor(8) as pool:
        for proba in pool.map(two.predict_proba, [many] * 8):
            assert_allclose(proba, one.predict_proba(many))
    assert_array_equal(pickle.loads(pickle.dumps(two)).predict(X), one.predict(X))


def test_members_side_by_side_share_the_native_threads(numbers):
    before = threadpool_info()
    forest = ensemble.RandomForestRegressor(2, n_jobs=-1)
    model = CommitteeRegressor([Memory(), Memory(), forest], n_jobs=2).fit(*numbers)
    assert {pool["num_threads"] for member in model.estimators_[:2] for pool in member.pools_} == {
        1
    }
    assert model.estimators_[2].n_jobs == 1
    assert threadpool_info() == before


def test_a_stack_of_stacks_from_a_table(classes):
    inner = {"use": "committee", "members": ["linear", "knn"], "combiner": "stacking", "cv": 2}
    model = build({**inner, "members": {"inner": inner, "bayes": "naive_bayes"}}).fit(*classes)
    assert model.score(*classes) > 0.7


def test_a_member_is_reached_by_its_bare_name():
    model = CommitteeClassifier([("t", "tree"), ("svm", SVC())])
    parameters = model.set_params(t__max_depth=2, svm__C=3.0).get_params()
    assert (parameters["members__t__max_depth"], parameters["members__svm__C"]) == (2, 3.0)
