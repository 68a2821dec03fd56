"""Boosters and forests with matching settings. Each is a function that makes an estimator."""

import pandas as pd
from scipy import sparse

from benchmarks import harness
from ensemble_core import build


def boosters(split, n_trees=100, depth=6, rate=0.1):
    """Depth-limited trees, 255 bins, and a penalty and least Hessian of 1 in XGBoost's units."""
    import catboost
    import lightgbm
    import xgboost
    from sklearn import ensemble

    kind, threads = "Regressor" if split.is_regression else "Classifier", harness.N_THREADS
    is_frame = isinstance(split.X, pd.DataFrame)
    categories = list(split.X.select_dtypes("category")) if is_frame else []
    # With two classes our score is half the log-odds, so its Hessian is 4 times XGBoost's.
    unit = 4.0 if not split.is_regression and split.y.max() == 1 else 1.0
    tree = {"use": "tree", "max_depth": depth, "l2_regularization": unit, "min_child_weight": unit}
    tree |= {"max_features": None, "min_samples_leaf": 1}
    rounds = {"n_estimators": n_trees, "learning_rate": rate}
    shared = rounds | {"max_depth": depth, "reg_lambda": 1.0, "min_child_weight": 1.0}
    shared |= {"max_bin": 255, "n_jobs": threads}
    makers = {
        harness.OURS: lambda: build(
            {"use": "boosting", "learner": tree, "n_jobs": threads, **rounds}, split.task
        ),
        "LightGBM": lambda: getattr(lightgbm, "LGBM" + kind)(
            **shared, num_leaves=2**depth, min_child_samples=1, verbose=-1
        ),
        "XGBoost": lambda: getattr(xgboost, "XGB" + kind)(**shared, enable_categorical=True),
        "CatBoost": lambda: getattr(catboost, "CatBoost" + kind)(
            **rounds,
            depth=depth,
            border_count=254,
            l2_leaf_reg=1.0,
            cat_features=categories,
            thread_count=threads,
            verbose=False,
            allow_writing_files=False,
        ),
        "HistGradientBoosting": lambda: getattr(ensemble, "HistGradientBoosting" + kind)(
            max_iter=n_trees,
            learning_rate=rate,
            max_depth=depth,
            max_leaf_nodes=None,
            l2_regularization=1.0,
            early_stopping=False,
        ),
    }
    if sparse.issparse(split.X) or any(split.X[name].nunique() > 255 for name in categories):
        del makers["HistGradientBoosting"]  # It refuses sparse input, and so many levels.
    if any(split.X[name].isna().any() for name in categories):
        del makers["CatBoost"]  # It refuses a missing category.
    return makers


def forests(split, n_trees=100):
    """Full trees on bootstrap samples. The peers read categories as the numbers that name them."""
    import sklearn.ensemble
    import sklearnex.ensemble

    name = "RandomForestRegressor" if split.is_regression else "RandomForestClassifier"
    settings = {"n_estimators": n_trees, "n_jobs": harness.N_THREADS, "random_state": 0}
    settings |= {"max_features": 1 / 3 if split.is_regression else "sqrt", "min_samples_leaf": 1}
    return {
        harness.OURS: lambda: build({"use": "random_forest", **settings}, split.task),
        "oneDAL": lambda: getattr(sklearnex.ensemble, name)(**settings),
        "scikit-learn": lambda: getattr(sklearn.ensemble, name)(**settings),
    }
