"""Parameters that depend on where a member is fitted: threads, class weights and output type."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from sklearn import get_config

from ensemble_core.data.dataset import Dataset
from ensemble_core.ensembles.adapter.libraries import LIBRARY_NAMES, library_of, names_in_use
from ensemble_core.ensembles.adapter.nesting import children, family, last_step, sklearn_classes
from ensemble_core.ensembles.adapter.sklearn_private import set_default_output
from ensemble_core.ensembles.workers import native_threads
from ensemble_core.parts.part import Part

CLASS_WEIGHTS = ("class_weight", "class_weights")
# These fit the estimators that they hold on labels of their own making.
_RELABELLING = {
    *("VotingClassifier", "StackingClassifier", "BaggingClassifier"),
    *("OneVsRestClassifier", "OneVsOneClassifier", "OutputCodeClassifier"),
}


def limit_threads(estimator: Any, share: int) -> None:
    """Give `share` to each parameter that, as it stands, would take every core."""
    if isinstance(estimator, Part):
        return
    given = estimator.get_params(deep=False)
    if library := library_of(estimator):
        names = names_in_use(LIBRARY_NAMES[library].threads, given)
        greedy = [name for name in names if (given.get(name) or 0) <= 0]
    else:  # To scikit-learn, None means one.
        greedy = ["n_jobs"] if (given.get("n_jobs") or 0) < 0 else []
    if greedy:
        estimator.set_params(**dict.fromkeys(greedy, share))
    for child in children(estimator):
        limit_threads(child, 1 if given.get("n_jobs") not in (None, 1) else share)


def prediction_options(estimator: Any) -> dict[str, int]:
    """Return the arguments of `predict` that hold a library to the threads that are free now."""
    own = last_step(estimator)
    name = {"lightgbm": "num_threads", "catboost": "thread_count"}.get(library_of(own) or "")
    is_routed = own is not estimator and get_config()["enable_metadata_routing"]
    # A subclass may have a `predict` that takes no more than X.
    if name is None or is_routed or type(own).__module__.partition(".")[0] not in LIBRARY_NAMES:
        return {}
    return {name: native_threads()}


def match_class_weights(estimator: Any, data: Dataset) -> None:
    """Leave out the class weights of labels that these rows lack, which libraries refuse."""
    if data.classes is None or isinstance(estimator, Part):
        return
    given = estimator.get_params(deep=False)
    for name in CLASS_WEIGHTS:
        if isinstance(weights := given.get(name), Mapping | list | tuple):
            labels = data.classes.tolist()
            is_present = np.bincount(data.y, minlength=len(labels)) > 0
            absent = data.classes[~is_present].tolist()
            if isinstance(weights, Mapping):
                spelt = {str(label): label for label in labels}  # A config's keys are text.
                keyed = {spelt.get(key, key): weight for key, weight in weights.items()}
                kept: Any = {key: weight for key, weight in keyed.items() if key not in absent}
            elif len(weights) == len(labels) and given.get("class_names") is None:
                kept = [weight for weight, there in zip(weights, is_present, strict=True) if there]
            else:
                continue
            estimator.set_params(**{name: kept or None})
    if not sklearn_classes(estimator) & _RELABELLING:
        for child in children(estimator):
            match_class_weights(child, data)


def names_classes(estimator: Any) -> bool:
    """Return whether a learner has class weights by label, at any depth."""
    parameters = [inner.get_params() for inner in family(estimator)]
    parameters += [own for given in parameters for own in given.values() if isinstance(own, dict)]
    return any(
        str(name).rpartition("__")[2] in CLASS_WEIGHTS and isinstance(value, Mapping)
        for given in parameters
        for name, value in given.items()
    )


def keep_output_type(estimator: Any) -> None:
    """Make `set_config(transform_output=...)` part of the member, which needs it to predict."""
    if (wanted := get_config()["transform_output"]) == "default":
        return
    for inner in family(estimator):
        if hasattr(inner, "set_output"):
            set_default_output(inner, wanted)
