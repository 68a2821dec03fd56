"""Estimators inside estimators: a pipeline's steps, a search's candidates, a vote's members."""

from collections.abc import Iterator
from typing import Any

from sklearn.frozen import FrozenEstimator

from ensemble_core.parts.part import Part
from ensemble_core.runtime.imports import if_imported


def is_frozen(member: Any) -> bool:
    """Return whether a member is to be used as already fitted."""
    return isinstance(member, FrozenEstimator)


def is_pipeline(estimator: Any) -> bool:
    return isinstance(estimator, if_imported("sklearn.pipeline", "Pipeline"))


def last_step(estimator: Any) -> Any:
    """Return the estimator that ends a pipeline, or any other as it is."""
    return last_step(estimator.steps[-1][1]) if is_pipeline(estimator) else estimator


def sklearn_classes(estimator: Any) -> set[str]:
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
        estimators_among([own for name, own in attributes if "_" not in name[0] + name[-1]])
    )


def family(estimator: Any) -> list[Any]:
    """Return an estimator and those that it holds at any depth, outer ones first."""
    return [estimator, *(inner for child in children(estimator) for inner in family(child))]
