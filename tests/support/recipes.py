"""One small ensemble of each recipe, for tests that hold for all of them."""

RECIPES = {
    "boosting": {"use": "boosting", "n_estimators": 10},
    "bagging": {"use": "bagging", "n_estimators": 10},
    "committee": {
        "use": "committee",
        "combiner": "stacking",
        "members": ["tree", "linear", "knn", "naive_bayes"],
    },
}
RECIPES = {name: spec | {"random_state": 0} for name, spec in RECIPES.items()}
