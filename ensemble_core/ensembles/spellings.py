"""How the parameters of LightGBM, XGBoost and CatBoost are written here, for error messages."""

from collections.abc import Callable
from typing import Any

Advice = Callable[[Any], str]

_LOSSES = {
    **dict.fromkeys(["regression", "l2", "mse", "reg:squarederror", "rmse"], "l2"),
    **dict.fromkeys(["regression_l1", "l1", "mae", "reg:absoluteerror"], "l1"),
    **dict.fromkeys(["binary", "binary:logistic", "logloss"], "log_loss"),
    **dict.fromkeys(["multiclass", "softmax", "multi:softprob", "multi:softmax"], "log_loss"),
    **dict.fromkeys(["huber", "reg:pseudohubererror"], "huber"),
    **dict.fromkeys(["poisson", "count:poisson"], "poisson"),
    **dict.fromkeys(["quantile", "reg:quantileerror"], "quantile"),
    "binary:hinge": "hinge",
}


def _write(template: str) -> Advice:
    return lambda value: f"Write {template.replace('VALUE', f'{value!r:.80}')}."


def _of_tree(name: str) -> Advice:
    return _write(f'learner={{"use": "tree", "{name}": VALUE}}')


def _depth(value: Any) -> str:
    return _of_tree("max_depth")(None if value in (-1, 0) else value)


def _loss(value: Any) -> str:
    if callable(value):
        return "Pass the same function as loss=."
    if name := _LOSSES.get(str(value).lower()):
        return f'Write loss="{name}".'
    return "Write loss= with a function, or with the name of a loss from `ensemble plugins`."


def _say(text: str) -> Advice:
    return lambda _: text


def _by_name(table: dict[str, Advice]) -> dict[str, Advice]:
    return {name: advice for names, advice in table.items() for name in names.split()}


_OF_TREE = {
    "num_leaves max_leaves max_leaf_nodes": _of_tree("max_leaf_nodes"),
    "max_depth depth": _depth,
    "min_child_samples min_data_in_leaf min_samples_leaf": _of_tree("min_samples_leaf"),
    "min_child_weight min_sum_hessian_in_leaf": _of_tree("min_child_weight"),
    "reg_lambda lambda_l2 l2_leaf_reg l2_regularization": _of_tree("l2_regularization"),
    "reg_alpha lambda_l1": _of_tree("l1_regularization"),
    "gamma min_split_loss min_split_gain min_gain_to_split": _of_tree("min_gain"),
    "colsample_bynode colsample_bylevel feature_fraction_bynode": _of_tree("max_features"),
    "rsm max_features": _of_tree("max_features"),
    "max_bin max_bins border_count": _of_tree("max_bins"),
    "monotone_constraints monotonic_cst": _of_tree("monotonic_cst"),
    "cat_smooth": _of_tree("category_smoothing"),
    "extra_trees": _write('learner={"use": "tree", "splitter": "random"}'),
}
_OF_BOOSTING = {
    "subsample bagging_fraction": _write('sampler={"use": "subsample", "fraction": VALUE}'),
    "colsample_bytree feature_fraction": _write('sampler={"use": "subspace", "fraction": VALUE}'),
    "subsample_freq bagging_freq": _say("Leave it out: a sampler draws in every round."),
    "objective loss_function": _loss,
    "num_class": _say("Leave it out: the classes are read from y."),
    "scale_pos_weight": _write("class_weight={1: VALUE}, with your positive label in place of 1"),
    "is_unbalance auto_class_weights": _write('class_weight="balanced"'),
    "class_weights": _write("class_weight={label: weight, ...}"),
    "num_boost_round num_iterations iterations max_iter": _write("n_estimators=VALUE"),
    "eta": _write("learning_rate=VALUE"),
    "early_stopping_rounds early_stopping_round od_wait n_iter_no_change": _write(
        "patience=VALUE in the constructor"
    ),
    "eval_metric": _write('metric= in the constructor, with a scorer\'s name such as "roc_auc"'),
    "seed random_seed": _write("random_state=VALUE"),
    "num_threads nthread thread_count": _write("n_jobs=VALUE"),
    "verbosity": _write("verbose=True for a progress bar, or leave it out"),
    "callbacks": _write("callback=function in the constructor; for early stopping, see patience"),
    "has_time": _write("time=True"),
    "categorical_feature cat_features enable_categorical": _say(
        'Leave it out: text and category columns are categories. For codes, use astype("category").'
    ),
    "eval_set eval_X eval_y": _write("fit(X, y, X_val=X_val, y_val=y_val)"),
    "eval_sample_weight sample_weight_eval_set": _write("fit(..., sample_weight_val=weights)"),
    "init_model xgb_model": _write("set_params(warm_start=True) on a fitted model, and fit again"),
}
TREE_SPELLINGS = _by_name(_OF_TREE)
BOOSTING_SPELLINGS = TREE_SPELLINGS | _by_name(_OF_BOOSTING)
