"""Scikit-learn's estimators and splitters by name, as `sklearn.SVC`."""

import inspect
import sys
from collections.abc import Iterator, Mapping
from functools import cache
from typing import Any

from sklearn.utils import all_estimators

from ensemble_core.runtime.errors import InputError, suggestion

PREFIX = "sklearn."


@cache
def classes() -> dict[str, type]:
    """Return the fixed list of classes. A name is looked up here and never imported."""
    from sklearn import model_selection

    public = vars(model_selection).items()
    splitters = [(name, cls) for name, cls in public if hasattr(cls, "get_n_splits")]
    found = [*all_estimators(), *splitters]
    return {PREFIX + name: cls for name, cls in found if not inspect.isabstract(cls)}


def class_named(name: str) -> type:
    """Return the class with this name."""
    if name not in classes():
        last = name.rpartition(".")[2]
        hint = suggestion(PREFIX + last, classes())
        raise InputError(f"There is no learner named {name!r}. {hint}")
    return classes()[name]


def name_of_class(cls: type) -> str | None:
    """Return the name of a class, if it is one of scikit-learn's."""
    name = PREFIX + cls.__name__
    return name if cls.__module__.startswith(PREFIX) and classes().get(name) is cls else None


def construct(cls: type, parameters: Mapping[str, Any]) -> Any:
    """Return an instance. TOML has no tuples, so a list stands for one."""
    accepted = inspect.signature(cls).parameters
    tuples = {name for name, known in accepted.items() if isinstance(known.default, tuple)}
    try:
        return cls(
            **{k: tuple(v) if k in tuples and type(v) is list else v for k, v in parameters.items()}
        )
    except (ValueError, TypeError) as error:  # Splitters check their parameters at once.
        raise InputError(f"{cls.__name__}: {error}") from None


def with_final_estimators(estimator: Any) -> Any:
    """Spell out each stack's default final estimator. Until then it has no `predict` to show."""
    if "sklearn.ensemble" not in sys.modules or not hasattr(estimator, "get_params"):
        return estimator
    from sklearn import ensemble, linear_model

    for inner in (estimator, *estimator.get_params().values()):
        if hasattr(inner, "final_estimator_"):  # Frozen, and so the user's own object.
            continue
        if isinstance(inner, ensemble.StackingClassifier) and inner.final_estimator is None:
            inner.final_estimator = linear_model.LogisticRegression()
        elif isinstance(inner, ensemble.StackingRegressor) and inner.final_estimator is None:
            inner.final_estimator = linear_model.RidgeCV()
    return estimator


def refused_values(cls: type, parameters: Mapping[str, Any]) -> Iterator[tuple[str, str]]:
    """Yield each parameter whose value scikit-learn would refuse, with the reason."""
    accepted = inspect.signature(cls).parameters
    blanks = {name: None for name, known in accepted.items() if known.default is known.empty}
    for name, value in parameters.items():
        if _sets_cache(name, value):
            yield name, "A spec cannot set 'memory': that cache is unpickled, which runs code."
        elif hasattr(cls, "fit") and not isinstance(value, Mapping):
            # Only `fit` checks parameters in public. It does so before it misses the data.
            try:
                construct(cls, blanks | {name: value}).fit(None, None)
            except Exception as error:
                if str(error).startswith(f"The {name!r} parameter of"):
                    yield name, str(error)


def _sets_cache(key: Any, value: Any) -> bool:
    """Return whether a value names a pipeline's cache, be it through a search's grid."""
    if str(key).rpartition("__")[2] == "memory":
        return value is not None
    if isinstance(value, Mapping):
        return any(_sets_cache(*item) for item in value.items())
    return isinstance(value, list | tuple) and any(_sets_cache(None, item) for item in value)
