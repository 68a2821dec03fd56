"""`ensemble compare`."""

import time
from typing import Annotated, Any

from typer import Argument, Option

from ensemble_core.cli.console import print_table
from ensemble_core.cli.options import (
    DataPath,
    Format,
    Order,
    Overrides,
    Roles,
    SeedOption,
    with_groups,
)
from ensemble_core.runtime.progress import progress_steps, show_progress


@with_groups
def compare(
    data_path: DataPath,
    configs: Annotated[
        list[str], Argument(metavar="CONFIG...", help="TOML configs, or names of learners.")
    ],
    folds: Annotated[int, Option(min=2, metavar="N", help="The number of folds.")] = 5,
    metric: Annotated[
        str | None,
        Option(metavar="NAME", help="A scikit-learn scorer to rank by; else log loss or RMSE."),
    ] = None,
    overrides: Overrides = None,
    seed: SeedOption = 0,
    *,
    roles: Roles,
    order: Order,
    form: Format,
) -> None:
    """Rank configs by cross-validation, all on the same folds."""
    import numpy as np
    import pandas as pd

    from ensemble_core.cli.models import assemble, default_metric, roles_for, time_of, with_time
    from ensemble_core.files.training import read_training
    from ensemble_core.validation.metrics import resolve_metric
    from ensemble_core.validation.plan import ValidationPlan
    from ensemble_core.validation.time_order import with_timeline

    roles, keep = roles_for(roles, configs, overrides), [order.time] if order.time else []
    training = read_training(data_path, roles, form, keep=keep)
    data = training.data
    ranking = resolve_metric(metric or default_metric(data), data.classes)
    models = {config: assemble(config, data.task, seed, overrides) for config in configs}
    # All get the same folds, so one config that names the time names it for all.
    times = [with_time(model, time_of(order, training.kept)) for model in models.values()]
    data = with_timeline(data, next((named for named in times if named != "auto"), "auto"))
    plan = ValidationPlan(data)
    splits = plan.folds(folds, np.random.default_rng(seed))
    training.describe()
    with show_progress(True):
        rows = {name: _validate(name, m, data, splits, ranking) for name, m in models.items()}
    board = pd.DataFrame.from_dict(rows, orient="index")
    board = board.sort_values(board.columns[0], ascending=not ranking.greater_is_better)
    print_table(f"Scores over {len(splits)} folds of {plan.describe()}, best first", board)


def _validate(name: str, model: Any, data: Any, splits: Any, ranking: Any) -> dict[str, float]:
    import numpy as np
    import pandas as pd

    from ensemble_core.analysis.scores import rejections, usual_scores

    outputs = np.zeros(data.n_rows if data.classes is None else (data.n_rows, len(data.classes)))
    rejected, by_fold, start = np.zeros(data.n_rows, bool), [], time.perf_counter()
    with progress_steps(name, len(splits)) as advance:
        for train, test in splits:
            held = data.take(test)
            outputs[test] = model.fit_prepared(data.take(train)).predict_prepared(held.table)
            rejected[test] = rejections(model, outputs[test])
            advance()
            by_fold.append(ranking.measure(held.y, outputs[test], held.weight))
    seconds = time.perf_counter() - start
    scored = np.concatenate([test for _, test in splits])
    data, outputs, rejected = data.take(scored), outputs[scored], rejected[scored]
    column = ranking.name.replace("root_mean_squared_error", "rmse")
    first = {
        column: ranking.measure(data.y, outputs, data.weight),
        "spread": pd.Series(by_fold).std(),
    }
    return first | usual_scores(data, outputs, rejected) | {"seconds": seconds}
