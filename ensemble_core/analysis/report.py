"""One self-contained HTML page about a fitted model. It needs the extra `plot`."""

import io
from base64 import b64encode
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from html import escape
from importlib.resources import files
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from ensemble_core.analysis import explanation_plots, plots
from ensemble_core.analysis.diversity import diversity
from ensemble_core.analysis.errors import NotApplicable
from ensemble_core.analysis.evaluation import (
    MAX_CURVES,
    MAX_SEARCHED_COLUMNS,
    SAMPLE_ROWS,
    Evaluation,
)
from ensemble_core.analysis.scores import GUESS, detailed_scores
from ensemble_core.analysis.slices import number_in_words
from ensemble_core.analysis.verdict import percent, spoken, verdict_of
from ensemble_core.data.column_summary import sample
from ensemble_core.data.dataset import Dataset
from ensemble_core.ensembles.summary import summary_of
from ensemble_core.files.model_input import warn_of_training_rows
from ensemble_core.runtime.errors import InputError, ignore_warnings
from ensemble_core.runtime.progress import progress_steps
from ensemble_core.storage.replacing import replacing

try:
    from jinja2 import Environment, StrictUndefined
    from matplotlib import rc_context
    from matplotlib.figure import Figure
    from matplotlib.ticker import MaxNLocator
except ImportError:
    raise InputError("A report needs the extra 'plot': pip install matplotlib jinja2.") from None

MAX_CLASSES_SHOWN = 30
N_FEATURES_SHOWN = 4
N_EXPLAINED = 8
MAX_CHANGES_SHOWN = 10
SIZE = (4.8, 3.3)  # Small enough for the labels to be read on a phone.


@plots.Plot
def _effects(evaluation: Evaluation, ax: Any) -> None:
    """Each dot is a row. To the right, the column raised its prediction. Categories are grey."""
    explanation, output = _explained(evaluation)
    explanation_plots.beeswarm(explanation, output=output, max_columns=N_EXPLAINED, ax=ax)
    ax.xaxis.set_major_locator(MaxNLocator(4))


@plots.Plot
def _strongest_column(evaluation: Evaluation, ax: Any) -> None:
    """What the model would predict on average if every row had one value of this column."""
    table, position = evaluation.data.table, int(evaluation.influence.index[0])
    if evaluation.outputs[0].size > MAX_CURVES:
        raise NotApplicable("This model has too many outputs to draw a curve for each.")
    if table.schema.is_documents or table.schema.n_columns > MAX_SEARCHED_COLUMNS:
        raise NotApplicable("Among so many columns or words, one says little.")
    rows = sample(table, SAMPLE_ROWS)
    if not np.isfinite(rows.column(position)).any():
        raise NotApplicable("That column has no values in these rows.")
    names = table.schema.names
    column = names[position] if names else position
    explanation_plots.partial_dependence(evaluation.model, rows.source, column, ax=ax)
    if position in table.schema.dates:
        ax.tick_params("x", labelrotation=30)
    ax.margins(y=0.15)


@plots.Plot
def _highest_row(evaluation: Evaluation, ax: Any) -> None:
    """How the highest prediction in a sample came about. Orange raised it, and blue lowered it."""
    explanation, output = _explained(evaluation)
    totals = explanation.values.sum(axis=1)
    row = (totals if output is None else totals[:, explanation.output_names.index(output)]).argmax()
    explanation_plots.waterfall(explanation, row, output=output, max_columns=N_EXPLAINED, ax=ax)
    ax.xaxis.set_major_locator(MaxNLocator(3))
    ax.tick_params("y", labelsize=8)  # A name with its value is long.
    ax.set_xlabel(ax.get_xlabel().replace(": from", ":\nfrom"), loc="right")


def _explained(evaluation: Evaluation) -> tuple[Any, Any]:
    """Return the explanation and, of several outputs, the name of the middle quantile or first."""
    if (explanation := evaluation.explanation) is None:
        raise NotApplicable(
            "This model has no Shapley values, or too many columns to estimate them quickly."
        )
    names = explanation.output_names
    return explanation, names and names[len(evaluation.levels) // 2]


QUALITY = {
    "ROC curve": plots.roc,
    "Precision and recall": plots.precision_recall,
    "Lift": plots.lift,
    "Calibration": plots.calibration,
    "Residuals": plots.residuals,
    "Coverage": plots.coverage,
}
DRIVERS = {
    "Feature importances": plots.influence,
    "Effects, row by row": _effects,
    "The strongest column": _strongest_column,
    "One row explained": _highest_row,
}
DETAILS = {
    "Members against the whole": plots.members,
    "Learning curves": plots.learning_curve,
    "Training history": plots.history,
    "Margins": plots.margins,
    "Diversity": plots.diversity,
}
FIGURES = QUALITY | DRIVERS | DETAILS


@dataclass(frozen=True, repr=False)
class Report:
    """A page with no scripts and no links to other files. A notebook shows it in place."""

    html: str

    def save(self, path: str | PathLike[str]) -> None:
        """Write the page to a file."""
        with replacing(Path(path)) as file:
            file.write(self.html.encode())

    def _repr_html_(self) -> str:
        page = escape(self.html)
        return f'<iframe sandbox srcdoc="{page}" style="width:100%;height:80vh;border:0"></iframe>'


def report(model: Any, X: Any, y: Any, sample_weight: Any = None, groups: Any = None) -> Report:
    """Describe how well a fitted model does on rows that it was not fitted on, and what drives it.

    The rows of one of `groups` count as one observation in the tests against chance. For a ranker,
    they are the queries. Call `save(path)` on the result, or show it in a notebook.
    """
    data, name = Dataset.for_model(model, X, y, sample_weight, groups), getattr(y, "name", None)
    return render(model, data, "Model report", None if name is None else str(name))


def render(model: Any, data: Dataset, title: str, target: str | None = None) -> Report:
    """Return the page for checked rows. `target` names their target, if the model cannot."""
    evaluation, of_training = Evaluation(model, data), warn_of_training_rows(model, data)
    trained = getattr(model, "origin_", {}).get("target")
    absent: dict[str, list[str]] = {}

    def attempt(heading: str, make: Callable[[Evaluation], Any]) -> Any:
        try:
            return make(evaluation)
        except NotApplicable as reason:
            absent.setdefault(str(reason), []).append(heading)
            return None

    figures = {}
    with progress_steps("Drawing", len(FIGURES)) as advance:
        for heading, plot in FIGURES.items():
            is_for_classes = plot is plots.margins and not hasattr(model, "classes_")
            if not is_for_classes and (picture := attempt(heading, partial(_picture, plot))):
                figures[heading] = plot.__doc__, picture
            advance()
    measures = None
    with suppress(InputError):  # Then the figure of diversity is absent too, with the reason.
        measures = diversity(evaluation.predictions).to_frame("value")
    environment = Environment(autoescape=True, undefined=StrictUndefined, trim_blocks=True)
    environment.filters["cell"] = _cell
    template = files(__package__).joinpath("report.html").read_text("utf-8")
    page = environment.from_string(template).render(
        title=title,
        verdict=verdict_of(
            evaluation, trained if isinstance(trained, str) else target, of_training
        ),
        figures=figures,
        quality=QUALITY,
        drivers=DRIVERS,
        details=DETAILS,
        tables=_score_tables(evaluation),
        slices=attempt("Worst slices", _slices),
        drift=_drift(evaluation),
        suspicious=attempt("Most suspicious labels", _suspicious),
        summary=summary_of(model),
        diversity=measures,
        absent=absent,
    )
    return Report(page)


def _score_tables(evaluation: Evaluation) -> dict[str, Any]:
    tables = {"Scores": evaluation.scores.rename(index={GUESS: "trivial guess"}, columns=spoken).T}
    if details := detailed_scores(evaluation.model, evaluation.data, evaluation.outputs):
        what, table = details
        if len(table) > MAX_CLASSES_SHOWN and "rows" in table:
            shown = table.nlargest(MAX_CLASSES_SHOWN, "rows").sort_index()
            tables["Commonest classes" if what == "class" else "Commonest labels"] = shown
        else:
            tables[f"By {what}"] = table
    return tables


def _slices(evaluation: Evaluation) -> tuple[str, Any]:
    measure, table = evaluation.slices
    write = percent if hasattr(evaluation.model, "classes_") else number_in_words
    names = [evaluation.column_names[position] for position in table["column"]]
    columns = {
        "here": table["error"].map(write),
        "other rows": table["elsewhere"].map(write),
        "guess here": table["guess"].map(write),
        "size": table["share"].map(percent),
    }
    slices = [
        f"{_cell(name)}: {_cell(text)}" for name, text in zip(names, table["values"], strict=True)
    ]
    return measure, pd.DataFrame(columns).set_axis(slices)


def _drift(evaluation: Evaluation) -> Any:
    if (table := evaluation.drift[:MAX_CHANGES_SHOWN]).empty:
        return None
    effects = table["effect"].round(4) if hasattr(evaluation.model, "classes_") else table["effect"]
    write = percent if hasattr(evaluation.model, "classes_") else number_in_words
    columns = {"change": table["how"], "rows affected": table["shift"].map(percent)}
    return pd.DataFrame(columns | {"moves predictions by": effects.map(write, na_action="ignore")})


def _suspicious(evaluation: Evaluation) -> Any:
    predictions, features = evaluation.suspicious()
    with suppress(NotApplicable):
        features = features.iloc[:, evaluation.influence.index[:N_FEATURES_SHOWN]]
    table = pd.concat([predictions, features.iloc[:, :N_FEATURES_SHOWN]], axis=1)
    names = [name or "row" for name in table.index.names]
    return table.reset_index(names=names, allow_duplicates=True)


def _picture(plot: plots.Plot, evaluation: Evaluation) -> str:
    """Return an SVG picture in base 64. As an image, nothing in it can act on the page."""
    style: dict[Any, Any] = {"svg.fonttype": "none", "svg.hashsalt": "report", "text.usetex": False}
    with rc_context(style), ignore_warnings(UserWarning):  # The browser has the missing letters.
        figure, svg = Figure(SIZE, layout="constrained"), io.BytesIO()
        plot.draw(evaluation, figure.subplots())
        figure.savefig(svg, format="svg", dpi=150, metadata={"Date": None})
    return b64encode(svg.getvalue()).decode()


def _cell(value: Any) -> str:
    if pd.api.types.is_scalar(value) and pd.isna(value):
        return "\N{EN DASH}"
    if pd.api.types.is_float(value):
        return number_in_words(value, 4)
    return str(value).removesuffix(" 00:00:00")[:80]
