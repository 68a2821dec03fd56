"""Every scheme's test error with its defaults, on clean labels and with some flipped.

    python tests/benchmarks/label_noise.py --data FOLDER [--long]

Each table is shuffled once. At most TRAIN_ROWS rows train and TEST_ROWS others test. A table of
many classes is made two-class, its first half of the sorted labels against the second.
"""

import argparse
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.model_selection import train_test_split

from ensemble_core import BoostingClassifier, BoostingRegressor, build
from ensemble_plugins.schemes import ensemble_schemes

TRAIN_ROWS, TEST_ROWS, LEAST_ROWS = 1_000, 5_000, 200
FLIPPED = (0, 0.1, 0.2)
MOST_CLASSES = 30
ROUNDS = {"brownboost": 100}  # Keeps its trial runs short.
SAME_AS_ADABOOST = ("adaboost_m1", "adaboost_mh")  # With two classes.


def load(path, train_rows=TRAIN_ROWS, seed=0):
    X = pd.read_parquet(path)
    y = X.pop("target")
    if y.nunique() <= MOST_CLASSES:
        y = pd.Series(pd.factorize(y, sort=True)[0] >= y.nunique() / 2)
    n_train = min(train_rows, 2 * len(X) // 3)
    sizes = {"train_size": n_train, "test_size": min(TEST_ROWS, len(X) - n_train)}
    return train_test_split(X, y.to_numpy(), **sizes, random_state=seed)


def spoil(y, share):
    """Flip a share of the labels; in regression, give those rows another row's target."""
    rng = np.random.default_rng(0)
    is_spoilt = rng.permutation(len(y)) < share * len(y)
    return y ^ is_spoilt if y.dtype == bool else np.where(is_spoilt, rng.permutation(y), y)


def errors(model, split):
    X, X_test, y, y_test = split
    for share in FLIPPED:
        predicted = model.fit(X, spoil(y, share)).predict(X_test)
        if y.dtype == bool:
            yield 100 * np.mean(predicted != y_test)
        else:
            yield 100 * np.sqrt(np.mean((predicted - y_test) ** 2) / y_test.var())


def print_table(task, recipe, splits):
    schemes = [name for name, scheme in ensemble_schemes().items() if task in scheme.tasks]
    models = {"one stump": build("stump", task)}
    models["one tree of depth 3"] = build({"use": "tree", "max_depth": 3}, task)
    models |= {
        f"`{name}`": recipe(
            scheme=name, n_estimators=ROUNDS.get(name, "auto"), n_jobs=1, random_state=0
        )
        for name in schemes
        if name not in SAME_AS_ADABOOST
    }
    print(f"\n| scheme | {' | '.join(splits)} | mean |\n|---|{'--:|' * (len(splits) + 1)}")
    for name, model in models.items():
        cells = [list(errors(model, split)) for split in splits.values()]
        cells = [" / ".join(f"{e:.1f}" for e in cell) for cell in [*cells, np.mean(cells, axis=0)]]
        print(f"| {name} | {' | '.join(cells)} |", flush=True)


def print_long_runs(folder):
    """Up to 1,000 trees of depth 4 on two thirds of a table, with 20% of their labels flipped."""
    print("| table | shuffle | `adaboost` | `brownboost` | its choice |\n|---|--:|--:|--:|---|")
    for name, seed in (("spambase", 0), ("letter", 0), ("spambase", 1), ("spambase", 2)):
        X, X_test, y, y_test = load(folder / f"{name}.parquet", np.inf, seed)
        cells = [name, str(seed)]
        for scheme in ("adaboost", "brownboost"):
            tree = {"use": "tree", "max_depth": 4}
            model = BoostingClassifier(tree, scheme, n_estimators=1_000, n_jobs=1, random_state=0)
            cells.append(f"{100 - 100 * model.fit(X, spoil(y, 0.2)).score(X_test, y_test):.1f}")
        print(f"| {' | '.join(cells)} | {model.scheme_!r} |", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="folder of Parquet tables")
    parser.add_argument("--long", action="store_true", help="AdaBoost against BrownBoost instead")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    if options.long:
        print_long_runs(options.data)
        return
    splits = {path.stem: load(path) for path in sorted(options.data.glob("*.parquet"))}
    splits = {name: s for name, s in splits.items() if len(s[0]) + len(s[1]) >= LEAST_ROWS}
    for task, recipe in (("classification", BoostingClassifier), ("regression", BoostingRegressor)):
        own = {n: s for n, s in splits.items() if (s[2].dtype == bool) == (task != "regression")}
        print_table(task, recipe, own)


if __name__ == "__main__":
    main()
