"""How the parameters of LightGBM, XGBoost and CatBoost are written here, for error messages."""

from collections.abc import Mapping
from typing import Any

from ensemble_core.registry.lookup import (
    factory_for,
    known_elsewhere_as,
    parameters_of,
    shortest_name,
)

FOREIGN_NAMES = {
    **dict.fromkeys(["estimator", "base_estimator"], "learner"),
    **dict.fromkeys(
        ["num_boost_round", "num_iterations", "iterations", "max_iter"], "n_estimators"
    ),
    **dict.fromkeys(["seed", "random_seed"], "random_state"),
    **dict.fromkeys(["num_threads", "nthread", "thread_count"], "n_jobs"),
    "has_time": "time",
}
_ROW_SHARES = ("subsample", "bagging_fraction")
_COLUMN_SHARES = ("colsample_bytree", "feature_fraction")

# VALUE stands for the user's value.
_ADVICE = {
    "eta": "Write learning_rate=VALUE.",
    "subsample_freq bagging_freq": "Leave it out: a sampler draws in every round.",
    "num_class": "Leave it out: the classes are read from y.",
    "extra_trees": 'Write learner={"use": "tree", "splitter": "random"}.',
    "scale_pos_weight": "Write class_weight={1: VALUE}, with your positive label in place of 1.",
    "is_unbalance auto_class_weights": 'Write class_weight="balanced".',
    "class_weights": "Write class_weight={label: weight, ...}.",
    "early_stopping_rounds early_stopping_round od_wait n_iter_no_change": (
        "Write patience=VALUE in the constructor."
    ),
    "eval_metric": 'Write metric= in the constructor, with a scorer\'s name such as "roc_auc".',
    "verbosity": "Write verbose=True for a progress bar, or leave it out.",
    "callbacks": "Write callback=function in the constructor. For early stopping, see patience.",
    "categorical_feature cat_features enable_categorical": (
        'Leave it out: text and category columns are categories. For codes, use astype("category").'
    ),
    "eval_set eval_X eval_y": "Write fit(X, y, X_val=X_val, y_val=y_val).",
    "eval_sample_weight sample_weight_eval_set": "Write fit(..., sample_weight_val=weights).",
    "init_score base_margin baseline": (
        'Make it a column of X, and write offset="that column" in the constructor.'
    ),
    "qid group_id": "Write fit(X, y, groups=query).",
    "group": "Write fit(X, y, groups=query), with the query of each row instead of their sizes.",
    "eval_group eval_qid": "Write fit(..., groups_val=query), with the query of each row.",
    "tweedie_variance_power": 'Write loss={"use": "tweedie", "power": VALUE}.',
    "quantile_alpha": 'Write loss={"use": "quantile", "quantile": VALUE}.',
    "multi_strategy": "Leave it out: one tree serves all the columns of y.",
    "boosting_type booster boosting data_sample_strategy": (
        'Leave it out for plain boosted trees, or write scheme="dart" or sampler="goss".'
    ),
    "init_model xgb_model": "Set warm_start=True on a fitted model, and fit it again.",
}


def learner_advice(recipe: type, name: str, given: Mapping[str, Any]) -> str | None:
    """If a name is a parameter of a recipe's default learner, show all such ones inside it."""
    accepted = parameters_of(recipe)[0]
    use = accepted["learner"].default
    learner = factory_for("learner", use, "regression")
    ours = {key: key for key in parameters_of(learner)[0]} | getattr(learner, "foreign_names", {})
    if name not in ours:
        return None
    spec = {"use": use}
    for key in (key for key in given if key in ours and key not in accepted):
        has_no_limit = key.endswith("depth") and given[key] in (-1, 0)
        spec[ours[key]] = None if has_no_limit else given[key]
    advice = f"Write learner={_as_code(spec)}."
    if any(key != ours[key] and "regularization" in ours[key] for key in given.keys() & ours):
        advice += " For two classes, multiply their L2 penalty by 4 and their L1 penalty by 2."
    return advice


def boosting_advice(name: str, given: Mapping[str, Any]) -> str | None:
    """Return what to write in place of another booster's parameter, if the name is one."""
    value = given[name]
    if name in _ROW_SHARES + _COLUMN_SHARES:
        return f"Write sampler={_as_code(_sampler(given))}."
    if name in ("objective", "loss_function"):
        return _loss_advice(value)
    advice = next((text for names, text in _ADVICE.items() if name in names.split()), None)
    if advice and (value is False or value is None):
        return "Leave it out."
    return advice and advice.replace("VALUE", f"{value!r:.80}")


def _sampler(given: Mapping[str, Any]) -> dict[str, Any]:
    rows, columns = (
        next((given[name] for name in names if name in given), None)
        for names in (_ROW_SHARES, _COLUMN_SHARES)
    )
    if columns is None:
        return {"use": "subsample", "fraction": rows}
    return {"use": "subspace", "fraction": columns} | ({} if rows is None else {"rows": rows})


def _loss_advice(value: Any) -> str:
    if callable(value):
        return "Pass the same function as loss=."
    if entry := known_elsewhere_as(str(value), "loss"):
        return f'Write loss="{shortest_name(entry)}".'
    return "Write loss= with a function, or with the name of a loss from `ensemble plugins`."


def _as_code(spec: Mapping[str, Any]) -> str:
    return f"{spec!r:.400}".replace("'", '"')
