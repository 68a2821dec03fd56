"""Plots of a fitted model on labelled rows. They need the extra `plot`.

Each is called as `plot(model, X, y, sample_weight=None, ax=None)` and returns matplotlib's Axes. A
ranker also needs `groups=`.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from sklearn.metrics import precision_recall_curve, roc_curve

from ensemble_core.analysis.errors import NotApplicable
from ensemble_core.analysis.evaluation import COVERAGE, Evaluation
from ensemble_core.analysis.slices import number_in_words
from ensemble_core.analysis.verdict import percent, spoken
from ensemble_core.data.dataset import Dataset
from ensemble_core.runtime.errors import InputError

try:
    from matplotlib.ticker import LogLocator, MaxNLocator, PercentFormatter
except ImportError:
    raise InputError("Plots need the extra 'plot': pip install matplotlib jinja2.") from None

MAX_BARS = 20
MAX_NAME = 28
SIZE = (6.4, 3.8)
BLUE, ORANGE, GREY = "#2a6fb0", "#d9731a", "#8a8f98"
COLOURS = (BLUE, "#3a9a5c", "#8a5fb8", "#c2455a", "#2aa5b0", "#8c6d3f")
MAX_POINTS = 1_500
N_DRIVERS = 10


class Plot:
    """Makes a function of a model and its rows out of one that draws an `Evaluation`."""

    def __init__(self, draw: Callable[[Evaluation, Any], None]) -> None:
        self._draw, self.__doc__ = draw, draw.__doc__

    def __call__(
        self,
        model: Any,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        ax: Any = None,
        *,
        groups: Any = None,
    ) -> Any:
        evaluation = Evaluation(model, Dataset.for_model(model, X, y, sample_weight, groups))
        if ax is None:
            from matplotlib import pyplot

            _, ax = pyplot.subplots(figsize=SIZE, layout="constrained")
        return self.draw(evaluation, ax)

    def draw(self, evaluation: Evaluation, ax: Any) -> Any:
        ax.spines[["top", "right"]].set_visible(False)
        self._draw(evaluation, ax)
        return ax


@Plot
def roc(evaluation: Evaluation, ax: Any) -> None:
    """What each threshold finds, against its false alarms. Top left is best."""
    curves, points = {}, []
    for event in evaluation.events:
        curves[event.name] = roc_curve(
            event.is_true, event.chance, sample_weight=evaluation.weight
        )[:2]
        points.append(event.rates(evaluation.weight)[:2])
    _share_curves(ax, curves, ([0, 1], [0, 1]), "lower right", points, _decision(evaluation))
    ax.set(xlabel="other rows that are flagged", ylabel=f"{_rows_of(evaluation)} that are found")


@Plot
def precision_recall(evaluation: Evaluation, ax: Any) -> None:
    """How often a flag is right, as a lower threshold finds more. Top right is best."""
    curves, points, weight = {}, [], evaluation.weight
    for event in evaluation.events:
        precision, recall, _ = precision_recall_curve(
            event.is_true, event.chance, sample_weight=weight
        )
        curves[event.name] = recall[:-1], precision[:-1]  # Flagging nothing has no precision.
        points.append(event.rates(weight)[1:])
    usual = np.average(evaluation.events[0].is_true, weights=weight)
    guess = ([0, 1], [usual, usual]) if len(curves) == 1 else None
    _share_curves(ax, curves, guess, "best", points, _decision(evaluation))
    ax.set(xlabel=f"{_rows_of(evaluation)} that are found", ylabel="flags that are right")


@Plot
def lift(evaluation: Evaluation, ax: Any) -> None:
    """How much you reach by taking the rows that the model ranks highest first."""
    gains = evaluation.gains
    points = [(0.1, np.interp(0.1, *curve)) for curve in gains.values()]
    label = f"top 10%: {10 * points[0][1]:.1f} times the guess" if len(gains) == 1 else "top 10%"
    _share_curves(ax, gains, ([0, 1], [0, 1]), "lower right", points, label)
    what = _rows_of(evaluation) if hasattr(evaluation.model, "classes_") else next(iter(gains))
    rows = "rows of each query" if evaluation.data.task == "ranking" else "rows"
    ax.set(xlabel=f"{rows} taken, highest first", ylabel=f"share of {what}")


@Plot
def residuals(evaluation: Evaluation, ax: Any) -> None:
    """How far off each prediction was. Above the line, it was too low."""
    if hasattr(evaluation.model, "classes_"):
        raise NotApplicable("Only a model that predicts a number has residuals.")
    errors = evaluation.margins
    rows = np.random.default_rng(0).permutation(len(errors))[:MAX_POINTS]
    ax.plot(evaluation.outputs[rows], errors[rows], ".", color=BLUE, alpha=0.35, markeredgewidth=0)
    ax.axhline(0, color=GREY, linestyle=":")
    ax.set(xlabel="prediction", ylabel="target less prediction")
    _plain_numbers(ax)


@Plot
def coverage(evaluation: Evaluation, ax: Any) -> None:
    """How often the intervals or sets held the truth. The dotted line is what they promise."""
    shares = evaluation.coverage.by_part
    is_cut = len(shares) > N_DRIVERS
    _bars(ax, shares.nsmallest(N_DRIVERS) if is_cut else shares, BLUE, as_shares=True)
    ax.axvline(COVERAGE, color=ORANGE, linestyle=":", linewidth=2, zorder=1)
    ax.set_xlabel(f"rows covered{f', in the worst {N_DRIVERS} of {len(shares):,}' * is_cut}")
    room = max(5 - len(shares), 0) / 2 + 0.6  # Two bars should not fill the picture.
    ax.set(xlim=(0, 1.15), xticks=np.linspace(0, 1, 6), ylim=(len(ax.patches) - 1 + room, -room))


@Plot
def influence(evaluation: Evaluation, ax: Any) -> None:
    """How much each column moves the predictions. That need not mean that it is a cause."""
    shares = evaluation.influence[:N_DRIVERS].rename(evaluation.column_names.__getitem__)
    _bars(ax, shares, BLUE, as_shares=True)
    if evaluation.explanation is not None:
        ax.set_xlabel("share of the Shapley values")
    else:
        ax.set_xlabel(f"share of {evaluation.importances.name or 'the harm from shuffling'}")


@Plot
def members(evaluation: Evaluation, ax: Any) -> None:
    """Each member's loss beside that of the whole. Shorter is better."""
    scores = evaluation.members
    if len(scores) <= MAX_BARS + 1:
        _bars(ax, scores[evaluation.metric.name], [ORANGE] + [BLUE] * (len(scores) - 1))
        ax.set_xlabel(spoken(evaluation.metric.name))
        return
    # A single tree's probabilities are 0 or 1, so its log loss says little.
    is_vote = "accuracy" in scores
    losses = 1 - scores["accuracy"] if is_vote else scores[evaluation.metric.name]
    ax.hist(losses.iloc[1:], bins=20, color=BLUE, label="members")
    ax.axvline(losses.iloc[0], color=ORANGE, linewidth=2, label="whole")
    ax.set(xlabel="error rate" if is_vote else spoken(evaluation.metric.name), ylabel="members")
    ax.legend(frameon=False)


@Plot
def learning_curve(evaluation: Evaluation, ax: Any) -> None:
    """The score as rounds or members are added. A curve that still improves could use more."""
    curves = {name: curve for name, curve in evaluation.curves.items() if curve}
    lines = [
        ax.plot(range(1, len(curve) + 1), curve, marker="." if len(curve) < 30 else "")[0]
        for curve in curves.values()
    ]
    ax.legend(lines, list(map(as_label, curves)), frameon=False)
    ax.set(xlabel="rounds or members", ylabel=spoken(evaluation.metric.name))
    ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    losses = np.concatenate([[], *curves.values()])
    if len(losses) and losses.max() > 5 * losses.min() > 0:  # As with a forest's first trees.
        ax.set_yscale("log")
        ax.yaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
        ax.yaxis.set(major_formatter="{x:g}", minor_formatter="")


@Plot
def history(evaluation: Evaluation, ax: Any) -> None:
    """What boosting recorded in training. The dotted line is the last round that it kept."""
    name, run = evaluation.boosted
    table = run.history_
    training = next((key for key in ("loss", "error") if key in table), table.columns[0])
    ax.plot(table[training], color=BLUE)
    ax.set_ylabel(f"training {training}", color=BLUE)
    for key in table.filter(like="validation_"):
        other = ax.twinx()  # A scheme's own loss need not be in the metric's unit.
        if np.isclose(table[key].iloc[0], table[training].iloc[0], rtol=0.5):
            other.sharey(ax)
        other.plot(table[key], color=ORANGE)
        other.set_ylabel(as_label(key.replace("_", " ")), color=ORANGE)
        other.spines["top"].set_visible(False)
    ax.axvline(run.n_estimators_, color=GREY, linestyle=":")
    ax.set_xlabel(f"rounds of {as_label(name)}" if name else "rounds")
    ax.xaxis.set_major_locator(MaxNLocator(integer=True))


@Plot
def margins(evaluation: Evaluation, ax: Any) -> None:
    """How clearly right, or how far wrong, the model is on each row."""
    weight = evaluation.data.weight
    if not hasattr(evaluation.model, "classes_"):
        ax.hist(evaluation.margins, bins=40, weights=weight, color=BLUE)
        ax.set(xlabel="target less prediction", ylabel="rows")
    else:
        ax.ecdf(evaluation.margins, weights=weight, color=BLUE)
        ax.set(xlim=(-1, 1), xlabel="margin; below 0 is wrong", ylabel="share of rows up to it")
    ax.axvline(0, color=GREY, linestyle=":")


@Plot
def diversity(evaluation: Evaluation, ax: Any) -> None:
    """How much two members differ in their mistakes. Members that err alike add little."""
    measure, table = evaluation.pairs
    values = np.where(np.eye(len(table), dtype=bool), np.nan, table)
    image = ax.imshow(values, cmap="Blues", aspect="auto", vmin=min(0, table.min(axis=None)))
    meaning = {
        "correlation": "correlation of errors",
        "disagreement": "share where just one is right",
    }
    ax.figure.colorbar(image, ax=ax, label=meaning[measure])
    if len(table) > MAX_BARS // 2:
        ax.set(xlabel=f"the first {len(table)} members", xticks=[], yticks=[])
        return
    names = list(map(as_label, table.index))
    ax.set_xticks(range(len(names)), names, rotation=30, ha="right")
    ax.set_yticks(range(len(names)), names)
    for (row, column), value in np.ndenumerate(values):
        if not np.isnan(value):
            ink = "white" if image.norm(value) > 0.6 else "black"
            ax.text(column, row, f"{value:.2f}", ha="center", va="center", color=ink, size=8)


@Plot
def calibration(evaluation: Evaluation, ax: Any) -> None:
    """What was predicted against what came true. On the diagonal, predictions can be trusted."""
    table, classes = evaluation.calibration, evaluation.data.classes
    ends = [table.min(axis=None), table.max(axis=None)]
    ax.plot(ends, ends, color=GREY, linestyle=":")
    ax.plot(table["predicted"], table["observed"], color=BLUE, marker="o")
    if evaluation.levels:
        ax.set(xlabel="level of the quantile", ylabel="share of targets up to it")
    elif evaluation.data.task == "multilabel":
        ax.set(xlabel="probability of a label", ylabel="how often it was true")
    elif classes is None:
        ax.set(xlabel="mean prediction", ylabel="mean target")
        _plain_numbers(ax)
        return
    else:
        event = as_label(classes[1]) if len(classes) == 2 else "the predicted class"
        ax.set(xlabel=f"probability of {event}", ylabel="how often it was true")
    for axis in (ax.xaxis, ax.yaxis):
        axis.set_major_formatter(PercentFormatter(1))


@Plot
def importances(evaluation: Evaluation, ax: Any) -> None:
    """How much worse the model does when one column is shuffled, unless there are very many."""
    _bars(ax, evaluation.importances.iloc[:MAX_BARS], BLUE)
    change = "fall" if evaluation.metric.greater_is_better else "rise"
    ax.set_xlabel(evaluation.importances.name or f"{change} in {spoken(evaluation.metric.name)}")


def _share_curves(
    ax: Any, curves: dict[str, Any], guess: Any, corner: str, points: list[Any], label: str
) -> None:
    """Draw curves of one share against another, with a point marked on each."""
    entries = []
    for (name, (x, y)), point, colour in zip(curves.items(), points, COLOURS, strict=False):
        kept = np.unique(np.linspace(0, len(x) - 1, MAX_POINTS).astype(int))
        (line,) = ax.plot(x[kept], y[kept], color=colour)
        fill = ORANGE if len(curves) == 1 else colour
        (dot,) = ax.plot(*point, "o", color=fill, markersize=9, markeredgecolor="white", zorder=3)
        entries += [(line, as_label(name))] * (len(curves) > 1)
    entries.append((dot if len(curves) == 1 else ax.plot([], [], "o", color=GREY)[0], label))
    if guess is not None:
        entries.append((ax.plot(*guess, color=GREY, linestyle=":")[0], "trivial guess"))
    ax.legend(*zip(*entries, strict=True), frameon=False, loc=corner, fontsize="small")
    ax.set(xlim=(-0.02, 1.02), ylim=(-0.02, 1.03))
    for axis in (ax.xaxis, ax.yaxis):
        axis.set_major_formatter(PercentFormatter(1))


def _decision(evaluation: Evaluation) -> str:
    first, *others = evaluation.events
    if others or first.threshold is None:
        return "the model's decisions"
    return f"threshold {percent(first.threshold)}"


def _rows_of(evaluation: Evaluation) -> str:
    first, *others = evaluation.events
    if others:
        return "rows of the class" if evaluation.data.n_classes else "rows with the label"
    return (
        f"\N{LEFT DOUBLE QUOTATION MARK}{as_label(first.name)}\N{RIGHT DOUBLE QUOTATION MARK} rows"
    )


def _plain_numbers(ax: Any) -> None:
    for axis in (ax.xaxis, ax.yaxis):
        axis.set(major_locator=MaxNLocator(5), major_formatter="{x:,.10g}")


def _bars(ax: Any, values: Any, colour: Any, *, as_shares: bool = False) -> None:
    bars = ax.barh(range(len(values)), values, color=colour)
    labels = list(map(percent if as_shares else number_in_words, values))
    ax.bar_label(bars, labels, padding=3, size=8, bbox={"color": "white", "pad": 0.5})
    ax.set_yticks(range(len(values)), list(map(as_label, values.index)))
    ax.invert_yaxis()
    ax.margins(x=0.15, y=0.02)
    if as_shares:
        ax.xaxis.set(
            major_locator=MaxNLocator(4, steps=[1, 2, 5]), major_formatter=PercentFormatter(1, 0)
        )


def as_label(name: object) -> str:
    """Return a user's name such that matplotlib draws it, and reads no formula into it."""
    text = "".join(letter if letter.isprintable() else " " for letter in str(name))
    short = text if len(text) <= MAX_NAME else f"{text[: MAX_NAME - 1]}\N{HORIZONTAL ELLIPSIS}"
    return short.replace("$", r"\$")
