"""Looking into another library's estimator: which library it is from, and what it holds."""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from sklearn.frozen import FrozenEstimator

from ensemble_core.contracts.part import Part
from ensemble_core.runtime.imports import if_imported


class SettingNames(NamedTuple):
    """A library's names for one setting each, the usual one first."""

    seed: tuple[str, ...]
    threads: tuple[str, ...]
    stopping: tuple[str, ...]


LIBRARY_NAMES = {
    "xgboost": SettingNames(
        ("random_state", "seed"), ("n_jobs", "nthread"), ("early_stopping_rounds",)
    ),
    "lightgbm": SettingNames(
        ("random_state", "random_seed", "seed"),
        ("n_jobs", "num_threads", "num_thread", "nthread", "nthreads"),
        ("early_stopping_rounds", "early_stopping_round", "early_stopping", "n_iter_no_change"),
    ),
    "catboost": SettingNames(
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


def is_frozen(member: Any) -> bool:
    """Return whether a member is to be used as already fitted."""
    return isinstance(member, FrozenEstimator)


def is_pipeline(estimator: Any) -> bool:
    return isinstance(estimator, if_imported("sklearn.pipeline", "Pipeline"))


def last_step(estimator: Any) -> Any:
    """Return the estimator that ends a pipeline, or any other as it is."""
    return last_step(estimator.steps[-1][1]) if is_pipeline(estimator) else estimator


def sklearn_bases(estimator: Any) -> set[str]:
    """Return the names of the scikit-learn classes that it is an instance of, importing none."""
    return {cls.__name__ for cls in type(estimator).__mro__ if cls.__module__[:8] == "sklearn."}


def estimators_among(value: Any) -> Iterator[Any]:
    """Yield the estimators in a parameter's value, but not frozen ones, which must not change."""
    if isinstance(value, dict | list | tuple):
        for item in value.values() if isinstance(value, dict) else value:
            if item is not None and not isinstance(item, str | int | float):
                yield from estimators_among(item)
    elif hasattr(value, "get_params") and not isinstance(value, type | FrozenEstimator):
        yield value


def children(estimator: Any) -> list[Any]:
    """Return the estimators that one holds. Our own parts look after theirs."""
    if isinstance(estimator, Part):
        return []
    # Parameters are attributes, and `get_params` takes as long as fitting a small tree.
    attributes = getattr(estimator, "__dict__", {}).items()
    return list(
        estimators_among([value for name, value in attributes if "_" not in name[0] + name[-1]])
    )


def nested_estimators(estimator: Any) -> list[Any]:
    """Return an estimator and those that it holds at any depth, outer ones first."""
    return [
        estimator,
        *(inner for child in children(estimator) for inner in nested_estimators(child)),
    ]
