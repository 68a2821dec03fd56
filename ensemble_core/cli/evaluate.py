"""`ensemble evaluate`."""

from ensemble_core.cli.console import print_table
from ensemble_core.cli.options import DataPath, Format, ModelPath, Target, with_groups


@with_groups
def evaluate(
    model_path: ModelPath, data_path: DataPath, target: Target = None, *, form: Format
) -> None:
    """Score a model on labelled rows that it was not fitted on."""
    from ensemble_core import load
    from ensemble_core.analysis.scores import class_scores, rejections, score_table
    from ensemble_core.files.model_input import read_labelled, warn_of_training_rows

    model = load(model_path)
    data = read_labelled(data_path, model, form, target)
    warn_of_training_rows(model, data)
    outputs = model.predict_prepared(data.table)
    print_table(f"Scores on {data.n_rows:,} rows", score_table(model, data, outputs))
    if data.classes is not None:
        print_table("By class", class_scores(data, outputs, rejections(model, outputs)))
