"""What XGBoost, LightGBM and CatBoost call the things that an ensemble decides for them."""

from collections.abc import Mapping
from typing import Any, NamedTuple


class Names(NamedTuple):
    """A library's names for one setting each, the usual one first."""

    seed: tuple[str, ...]
    threads: tuple[str, ...]
    stopping: tuple[str, ...]


LIBRARY_NAMES = {
    "xgboost": Names(("random_state", "seed"), ("n_jobs", "nthread"), ("early_stopping_rounds",)),
    "lightgbm": Names(
        ("random_state", "random_seed", "seed"),
        ("n_jobs", "num_threads", "num_thread", "nthread", "nthreads"),
        ("early_stopping_rounds", "early_stopping_round", "early_stopping", "n_iter_no_change"),
    ),
    "catboost": Names(
        ("random_seed", "random_state"),
        ("thread_count",),
        ("early_stopping_rounds", "od_wait", "od_type", "od_pval", "use_best_model"),
    ),
}


def library_of(estimator: Any) -> str | None:
    """Return which of these libraries an estimator's class comes or derives from."""
    packages = (cls.__module__.partition(".")[0] for cls in type(estimator).__mro__)
    return next((package for package in packages if package in LIBRARY_NAMES), None)


def names_in_use(names: tuple[str, ...], parameters: Mapping[str, Any]) -> list[str]:
    """Return the names under which a setting is given, or else its usual name.

    A second name would be an error to CatBoost, and might be overruled in the others.
    """
    return [name for name in names if parameters.get(name) is not None] or [names[0]]
