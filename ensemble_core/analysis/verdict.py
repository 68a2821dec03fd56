"""What an evaluation comes to, in words for someone who does not build models."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from ensemble_core.analysis.errors import NotApplicable
from ensemble_core.analysis.evaluation import COVERAGE, Evaluation
from ensemble_core.analysis.scores import GUESS
from ensemble_core.analysis.slices import number_in_words, value_in_words
from ensemble_core.runtime.arrays import Array

N_NAMED = 3
LEAST_BIAS = 0.5  # As a share of the average error.
SHORTFALL = 0.1  # Of the coverage, beyond which the verdict points it out.
MAX_NAME = 60
LEAST_DRIVER = 0.05  # A column with less than this share of the influence is not named.
LEAST_TREND = (
    0.7  # The rank correlation of a column with its Shapley values that gives a direction.
)


class ReportSummary(NamedTuple):
    """The top of a report."""

    headline: str
    is_good: bool
    warnings: list[str]
    figures: list[tuple[str, str, str]]  # A number, what it measures, and what to set it against.
    paragraphs: dict[str, str]


def verdict_of(
    evaluation: Evaluation, target: str | None, of_training: str | None
) -> ReportSummary:
    """Return the verdict. `of_training` is a warning that these are the training rows."""
    headline, is_good = _headline(evaluation)
    warnings = []
    if len(leaks := evaluation.leaks):
        headline, is_good = (
            "One column gives the target away. Check it before you trust this.",
            False,
        )
        warnings.append(
            f"{_named(leaks.index)} {'alone explains' if len(leaks) == 1 else 'each explain'} "
            f"{percent(leaks.min())}{' or more' * (len(leaks) > 1)} of the target. That usually "
            "means that a column was filled in after the outcome was known. If so, fit the model "
            "again without it, because it will not do this well in use."
        )
    if of_training:
        headline, is_good = "These scores are too good, because they are not from new rows.", False
        warnings.append(of_training)
    paragraphs = {
        "What it predicts": _predicted(evaluation, target),
        "How well": " ".join(_quality(evaluation)),
        "How sure": _sureness(evaluation),
        "What drives it": _drivers(evaluation),
        "On which rows": " ".join(_rows(evaluation, is_training=bool(of_training))),
    }
    shown = {heading: text for heading, text in paragraphs.items() if text}
    return ReportSummary(headline, is_good, warnings, list(_figures(evaluation)), shown)


def percent(share: float) -> str:
    """Return a share in whole percent, but with a decimal where it is near none or all."""
    if np.isnan(share):
        return "\N{EN DASH}"
    return f"{share:.1%}" if 0 < share < 0.0995 or 0.99 < share < 1 else f"{share:.0%}"


def spoken(metric: str) -> str:
    """Return the name of a metric as it is written in a sentence."""
    is_initials = metric in ("rmse", "mae", "r2", "auc", "ndcg")
    return metric.upper() if is_initials else metric.replace("_", " ")


def _headline(evaluation: Evaluation) -> tuple[str, bool]:
    if not np.ptp(evaluation.data.y, axis=0).any():
        return "These rows all have the same target, so they cannot test the model.", False
    main, *others = evaluation.against_guess
    if main.better == "first":
        return "The model does better than a trivial guess, by more than chance.", True
    if any(other.better == "first" for other in others):
        return (
            "The model tells the classes apart, but its probabilities do not beat a guess.",
            False,
        )
    if main.better == "second":
        return "The model does worse than a trivial guess.", False
    return "These rows do not show that the model beats a trivial guess.", False


def _predicted(evaluation: Evaluation, target: str | None) -> str:
    data = evaluation.data
    name = _quoted(target) if target else "the target"
    if data.classes is not None and len(data.classes) == 2:
        what = f"Whether {name} is {_quoted(data.classes[1])} or {_quoted(data.classes[0])}"
    elif data.classes is not None:
        what = f"Which of {len(data.classes):,} classes {name} is ({_named(data.classes)})"
    elif names := data.target_names:
        kind = "labels apply" if data.task == "multilabel" else "numbers"
        start = "Which of " if data.task == "multilabel" else ""
        what = f"{start}{len(names):,} {kind} ({_named(names)})"
    elif data.task == "ranking":
        what = f"The order of the rows in each query, by {name}"
    elif data.task == "survival":
        what = "Which rows will have the event soonest"
    elif levels := evaluation.levels:
        values = ", ".join(map(percent, levels))
        what = f"The value{'s' * (len(levels) > 1)} that {name} stays below in {values} of cases"
    else:
        what = f"The value of {name}"
    return f"{what}, from {_counted(data.table.schema.n_columns, 'column')}."


def _figures(evaluation: Evaluation) -> Iterator[tuple[str, str, str]]:
    data, scores = evaluation.data, evaluation.scores
    meanings = {
        "accuracy": "of rows are predicted correctly",
        "labels_right": "of labels are predicted correctly",
        "rows_right": "of rows have every label correct",
        "mae": "is the average error",
        "r2": "of the variation is explained",
        "concordance": "of pairs of rows are put in the right order",
        "ndcg": "is the quality of the order (NDCG), where 1 is perfect",
        "pinball": "is the pinball loss, where 0 is perfect",
    }
    if data.n_classes == 2 and np.ptp(data.y):
        yield from _figures_of_flags(evaluation)
    for name in filter(scores.__contains__, meanings):
        write = number_in_words if name in ("mae", "ndcg", "pinball") else percent
        ours, guess = scores[name]["model"], scores[name][GUESS]
        if name != "r2" or ours > 0:
            yield write(ours), meanings[name], f"A trivial guess: {write(guess)}"


def _figures_of_flags(evaluation: Evaluation) -> Iterator[tuple[str, str, str]]:
    event, weight = evaluation.events[0], evaluation.weight
    (_, recall, precision), name = event.rates(weight), _quoted(event.name)
    flagged, usual = (np.average(m, weights=weight) for m in (event.is_flagged, event.is_true))
    yield (
        percent(recall),
        f"of {name} rows are found",
        f"By flagging {percent(flagged)} of all rows",
    )
    if flagged:
        yield (
            percent(precision),
            f"of flagged rows are {name}",
            f"A trivial guess: {percent(usual)}",
        )


def _quality(evaluation: Evaluation) -> Iterator[str]:
    data, main = evaluation.data, evaluation.against_guess[0]
    ours, guess = evaluation.scores[main.metric][["model", GUESS]]
    metric = evaluation.metric
    if metric.greater_is_better or not guess > 0:
        yield (
            f"Its {spoken(metric.name)} is {number_in_words(ours)}, against "
            f"{number_in_words(guess)} for a trivial guess, which {_guess(evaluation)}."
        )
    else:
        yield (
            f"Its error ({spoken(metric.name)}) is {percent(abs(1 - ours / guess))} "
            f"{'lower' if ours <= guess else 'higher'} than that of a trivial guess, which "
            f"{_guess(evaluation)}."
        )
    if main.better is None:
        yield "Chance could explain that difference."
    if "mae" in evaluation.scores:
        bias = np.average(evaluation.margins, weights=evaluation.weight)
        if abs(bias) > LEAST_BIAS * evaluation.scores["mae"]["model"]:
            side = "low" if bias > 0 else "high"
            yield f"On average its predictions are too {side}, by {number_in_words(abs(bias))}."
    with suppress(NotApplicable):
        if len(evaluation.gains) == 1:
            (name, (rows, found)), *_ = evaluation.gains.items()
            what = f"the {_quoted(name)} rows" if hasattr(evaluation.model, "classes_") else name
            share = percent(np.interp(0.1, rows, found))
            yield f"The 10% of rows that it ranks highest hold {share} of {what}."
    if data.n_classes == 2 and (threshold := getattr(evaluation.model, "threshold_", None)):
        yield f"It flags a row if the chance is {percent(threshold)} or more."
        if threshold < 0.5:
            yield "That accepts more false alarms in order to miss fewer."


def _guess(evaluation: Evaluation) -> str:
    if evaluation.data.task in ("ranking", "survival"):
        return "orders the rows at random"
    if evaluation.has_offset:
        return "uses only the offset or exposure"
    if hasattr(evaluation.model, "classes_"):
        return "gives every row the same chances"
    return (
        "is the same for every row" if evaluation.levels else "is always the average of these rows"
    )


def _sureness(evaluation: Evaluation) -> str:
    try:
        coverage = evaluation.coverage
    except NotApplicable:
        return ""
    short = " That is well short of the promise." * (coverage.overall < COVERAGE - SHORTFALL)
    held, size = percent(coverage.overall), number_in_words(coverage.size)
    if evaluation.data.classes is not None:
        return (
            f"Its {COVERAGE:.0%} sets of possible classes held the true one in {held} of rows, "
            f"with {coverage.size:.1f} classes on average.{short}"
        )
    width = "" if evaluation.data.target_names else f", and were {size} wide on average"
    return f"Its {COVERAGE:.0%} intervals held the true value in {held} of cases{width}.{short}"


def _drivers(evaluation: Evaluation) -> str:
    try:
        shares = evaluation.influence
    except NotApplicable:
        return ""
    top = shares[:N_NAMED]
    top = top[top >= min(LEAST_DRIVER, top.max() / 2)]
    if not top.sum() > 0:
        return "No column makes a difference to it."
    names = [evaluation.column_names[position] for position in top.index]
    verb = "has" if len(top) == 1 else "have"
    start = f"{_named(names)} {verb} {percent(top.sum())} of the influence on its predictions."
    if not (directions := [text for p in top.index if (text := _direction(evaluation, p))]):
        return start
    data = evaluation.data
    output = {"survival": "risk", "ranking": "score"}.get(data.task, "prediction")
    output = output if data.classes is None else f"chance of {_quoted(data.classes[1])}"
    return f"{start} The {output} is higher {_joined([f'where {text}' for text in directions])}."


def _direction(evaluation: Evaluation, position: int) -> str | None:
    """Say which values of a column raise the output, if that can be said simply."""
    explanation, data = evaluation.explanation, evaluation.data
    if explanation is None or explanation.values.ndim > 2:
        return None
    schema, name = data.table.schema, _quoted(evaluation.column_names[position])
    values, effects = explanation.table.column(position), pd.Series(explanation.values[:, position])
    n_values = pd.Series(values).nunique()
    if n_values < 2 or effects[~np.isnan(values)].nunique() < 2:
        return None
    if schema.has_levels(position) or n_values == 2:
        by_level = effects.groupby(values).agg(["mean", "size"])
        common = by_level["mean"][by_level["size"] >= LEAST_DRIVER * len(values)]
        if len(common) < 2:
            return None
        level = _quoted(value_in_words(data.table, position, common.idxmax()))
        return f"{name} is {level}"
    trend = effects.corr(pd.Series(values), method="spearman")
    if abs(trend) < LEAST_TREND:
        return None
    words = ("earlier", "later") if position in schema.dates else ("low", "high")
    return f"{name} is {words[int(trend > 0)]}"


def _rows(evaluation: Evaluation, *, is_training: bool) -> Iterator[str]:
    data, schema = evaluation.data, evaluation.data.table.schema
    rows = _counted(data.n_rows, "row" if data.weight is None else "weighted row")
    if data.groups is not None:
        n_groups = len(np.unique(data.groups))
        rows += f" in {_counted(n_groups, 'query' if data.task == 'ranking' else 'group')}"
    time = getattr(evaluation.model, "choices_", {}).get("time")
    for position in sorted(schema.dates, key=lambda p: evaluation.column_names[p] != time)[:1]:
        if len(dates := _known(data.table.column(position))) and np.ptp(dates):
            first, last = (
                value_in_words(data.table, position, v) for v in (dates.min(), dates.max())
            )
            rows += f", with {_quoted(evaluation.column_names[position])} from {first} to {last}"
    yield f"{rows}." if is_training else f"{rows}, taken to be new to the model."
    if split := getattr(evaluation.model, "validation_split_", None):
        yield f"In training, it was validated on {split}."
    if len(changed := evaluation.drift):
        verb = "differs" if len(changed) == 1 else "differ"
        yield f"{_named(changed.index)} {verb} from the training rows."


def _known(values: Array) -> Array:
    return np.asarray(values[np.isfinite(values)])


def _counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}" if count == 1 else f"{count:,} {noun.replace('query', 'querie')}s"


def _quoted(name: object) -> str:
    text = str(name)
    text = text if len(text) <= MAX_NAME else f"{text[: MAX_NAME - 1]}\N{HORIZONTAL ELLIPSIS}"
    return f"\N{LEFT DOUBLE QUOTATION MARK}{text}\N{RIGHT DOUBLE QUOTATION MARK}"


def _named(names: Any) -> str:
    """Return the first few names, as a sentence would list them."""
    words = [_quoted(name) for name in names[:N_NAMED]]
    return _joined(words + [f"{len(names) - N_NAMED:,} more"] * (len(names) > N_NAMED))


def _joined(words: list[str]) -> str:
    return f"{', '.join(words[:-1])} and {words[-1]}" if len(words) > 1 else words[0]
