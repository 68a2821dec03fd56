"""What the adapter needs of scikit-learn and cannot get through its public names."""

from collections.abc import Callable
from typing import Any


def own_request(estimator: Any, method: str, name: str) -> Any:
    """Return whether an estimator itself asks for some metadata; None if nobody has said."""
    return getattr(estimator._get_metadata_request(), method).requests.get(name)


def metric_of(scorer: Any) -> Callable[..., Any] | None:
    """Return the function inside a scorer that `make_scorer` made."""
    return getattr(scorer, "_score_func", None)


def takes_a_splitter(estimator: Any) -> bool:
    """Return whether its `cv` may be a splitter rather than a number."""
    return "cv_object" in getattr(estimator, "_parameter_constraints", {}).get("cv", ())


def set_default_output(transformer: Any, container: str) -> None:
    """Like `set_output`, but leave the user's own choice, and inner steps, as they are."""
    chosen = getattr(transformer, "_sklearn_output_config", {})
    transformer._sklearn_output_config = {"transform": container} | chosen
