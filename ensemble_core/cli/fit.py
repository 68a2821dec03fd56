"""`ensemble fit`."""

from pathlib import Path
from typing import Annotated

from typer import Option

from ensemble_core.cli.console import print_table, say
from ensemble_core.cli.options import DataPath, Format, Overrides, Roles, Seed, with_groups
from ensemble_core.runtime.errors import InputError
from ensemble_core.runtime.progress import show_progress, steps


@with_groups
def fit(
    data_path: DataPath,
    out: Annotated[Path, Option(metavar="MODEL", help="The model file to write.")],
    config: Annotated[Path | None, Option(metavar="FILE", help="A TOML config.")] = None,
    use: Annotated[
        str | None, Option(metavar="NAME", help="A learner or preset; by default auto.")
    ] = None,
    overrides: Overrides = None,
    seed: Seed = 0,
    *,
    roles: Roles,
    form: Format,
) -> None:
    """Fit a model to a table, print held-out scores and save it."""
    from ensemble_core import save
    from ensemble_core.cli.models import assemble, fit_and_score
    from ensemble_core.cli.tables.training import read_training
    from ensemble_core.cli.tables.writing import check_output

    if config and use:
        raise InputError("Give either --config or --use, not both.")
    check_output(out, data_path, config)
    training = read_training(data_path, roles, form)
    model = assemble(config or use or "auto", training.data.task, seed, overrides)
    training.describe()
    with show_progress(True), steps("Fitting", None):
        title, scores = fit_and_score(model, training.data, seed)
    model.origin_ = training.origin
    save(model, out)
    print_table(title, scores)
    say(f"Saved the model, fitted on all {training.data.n_rows:,} rows, to {out}.")
