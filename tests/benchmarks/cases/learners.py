"""The learners that are not trees, beside scikit-learn pipelines that scale and encode."""

from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.base import clone
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.ensemble import BaggingClassifier, StackingClassifier
from sklearn.gaussian_process import GaussianProcessRegressor, kernels
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.metrics import log_loss, root_mean_squared_error
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MaxAbsScaler, OneHotEncoder, StandardScaler, normalize
from sklearn.svm import SVC, SVR

from benchmarks import harness
from benchmarks.harness import OURS, Case, Race
from benchmarks.tasks import Split, synthetic
from ensemble_core import build


def words(n_rows, n_test=20_000, n_columns=50_000):
    """Draw texts of 80 words by Zipf's law, as normalised logarithms of counts."""
    rng, n_all = np.random.default_rng(0), n_rows + n_test
    columns = (n_columns ** rng.random(n_all * 80)).astype(np.int32) - 1
    ends = np.arange(n_all + 1, dtype=np.int32) * 80
    X = sparse.csr_array((np.ones(len(columns)), columns, ends), (n_all, n_columns))
    X.sum_duplicates()
    X.data = 1 + np.log(X.data)
    signal = (X := normalize(X)) @ rng.normal(0, 5, n_columns)
    y = (signal - signal.mean() + rng.logistic(size=n_all) > 0).astype(int)
    return Split(X[:n_rows], X[n_rows:], y[:n_rows], y[n_rows:])


def many_levels(n_rows):
    def change(X):
        frame = pd.DataFrame(X).add_prefix("x")
        for name, n_levels in {"x8": 5_000, "x9": 1_000, "x10": 10}.items():
            frame[name] = np.digitize(frame[name], np.linspace(-2.5, 2.5, n_levels)).astype(str)
        return frame

    split = synthetic(n_rows)
    return replace(split, X=change(split.X), X_test=change(split.X_test))


def pipeline(peer, X):
    if sparse.issparse(X):
        return make_pipeline(MaxAbsScaler(), peer)
    if isinstance(X, np.ndarray):
        return make_pipeline(StandardScaler(), peer)
    numbers = StandardScaler(), make_column_selector(dtype_include="number")
    levels = OneHotEncoder(handle_unknown="ignore")
    return make_pipeline(make_column_transformer(numbers, remainder=levels), peer)


def race(work, spec, peer, make_split):
    split = make_split()
    models = {OURS: build(spec, split.task), "scikit-learn": pipeline(clone(peer), split.X)}
    if work == "fit":
        return split.race({name: partial(clone, model) for name, model in models.items()})

    def predictions(model):
        predict = model.predict if split.is_regression else model.predict_proba
        if work == "1,000 single rows":
            return np.concatenate([predict(split.X_test[row : row + 1]) for row in range(1_000)])
        if work == "fit and predict":
            model.fit(split.X, split.y)
        return predict(split.X_test)

    for model in models.values() if work != "fit and predict" else ():
        model.fit(split.X, split.y)
    loss = root_mean_squared_error if split.is_regression else log_loss
    return Race(
        {name: partial(predictions, model) for name, model in models.items()},
        lambda given: loss(split.y_test[: len(given)], given),
        "test RMSE" if split.is_regression else "test log loss",
    )


def cases(folder):
    def table(n_rows, n_columns=28, n_classes=2, n_test=5_000):
        return partial(synthetic, n_rows, n_columns, n_classes, n_test)

    fit, both, lazy = ["fit"], ["fit", "predict"], ["fit and predict"]
    every, n_jobs = [*both, "1,000 single rows"], harness.N_THREADS
    logistic, near = LogisticRegression(), KNeighborsClassifier(10, n_jobs=n_jobs)
    network = MLPClassifier((128, 128), early_stopping=True, n_iter_no_change=6, random_state=0)
    process = GaussianProcessRegressor(
        kernels.Matern(5.0, nu=1.5) + kernels.WhiteKernel(), normalize_y=True
    )
    bag = {"use": "bagging", "learner": "linear", "n_estimators": 10, "random_state": 0}
    stack = {"use": "committee", "members": ["linear", "naive_bayes"], "combiner": "stacking"}
    members = [("linear", logistic), ("bayes", GaussianNB())]
    # Our scaled words are 2.56 times the peer's, so these penalties are about equal.
    of_words = {"use": "linear", "C": 0.15}
    strict = {"use": "linear", "C": 0.001}  # With C=1 these classes are all but separable.
    for name, spec, peer, split, works in [
        ("linear, 200 x 28", "linear", logistic, table(200), fit),
        ("linear, 1M x 28", "linear", logistic, table(10**6, n_test=10**6), every),
        ("linear, 1M x 28, regression", "linear", Ridge(), table(10**6, 28, 0), fit),
        ("linear, 20k x 100, 100 classes", "linear", logistic, table(20_000, 100, 100), fit),
        ("linear, 10k x 5,000", "linear", logistic, table(10_000, 5_000), fit),
        (
            "linear, 10k x 5,000, C=0.001",
            strict,
            LogisticRegression(C=0.001),
            table(10_000, 5_000),
            fit,
        ),
        ("linear, 100k x 28, 6,000 levels", "linear", logistic, partial(many_levels, 10**5), fit),
        ("linear, 20k x 50,000, sparse", of_words, logistic, partial(words, 20_000), both),
        ("naive_bayes, 1M x 28", "naive_bayes", GaussianNB(), table(10**6, n_test=10**6), both),
        ("knn, 200k x 5", "knn", near, table(200_000, 5, n_test=20_000), lazy),
        ("knn, 100k x 28", "knn", near, table(100_000), lazy),
        ("knn, 10k x 50,000, sparse", "knn", near, partial(words, 10_000, 2_000), lazy),
        ("svm, 5k x 28", "svm", CalibratedClassifierCV(SVC(), ensemble=False), table(5_000), fit),
        ("svm, 10k x 28, regression", "svm", SVR(), table(10_000, 28, 0, 1_000), both),
        ("mlp, 20k x 28", {"use": "mlp", "random_state": 0}, network, table(20_000), both),
        ("gaussian_process, 1k x 28", "gaussian_process", process, table(1_000, 28, 0), fit),
        (
            "10 bagged linear, 100k x 28",
            bag,
            BaggingClassifier(logistic),
            table(10**5, n_test=10**5),
            both,
        ),
        (
            "10 bagged linear, 5k test rows",
            bag,
            BaggingClassifier(logistic),
            table(10**5),
            ["predict"],
        ),
        (
            "stacked linear and naive_bayes, 100k x 28",
            stack,
            StackingClassifier(members),
            table(10**5),
            fit,
        ),
    ]:
        for work in works:
            prepare = partial(race, work, spec, peer, split)
            yield Case(f"learners: {name}, {work}", prepare, {"scikit-learn": 1}, repeats=2)
