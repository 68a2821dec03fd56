"""What the reader of each library returns: a model in terms that are the same for all of them."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from ensemble_core.data.reading_rules import ReadingRules
from ensemble_core.data.targets import Task
from ensemble_core.ensembles.importing.links import LinkName
from ensemble_core.runtime.arrays import Array
from ensemble_core.runtime.errors import InputError
from ensemble_core.trees.tree import Tree

MAX_COLUMNS = 2**22
MAX_OUTPUTS = 10_000
NEEDS_EXAMPLE = (
    "Pass a DataFrame with the training rows' columns and dtypes as columns=; on the command "
    "line, --like."
)


class SourceTree(NamedTuple):
    """A tree, the round that added it, the first score that it adds to, and its weight."""

    tree: Tree
    round: int
    column: int = 0
    weight: float = 1.0


class Hints(NamedTuple):
    """What the user says of a model, because its library does not keep it.

    Attributes
    ----------
    categories : dict of int to list, or None
        By position, the levels of the columns that were pandas categories in training.
    missing : float or None
        The number that stood for a missing value.
    """

    categories: dict[int, list[Any]] | None = None
    missing: float | None = None


@dataclass(kw_only=True)
class SourceModel:
    """The model `link(slope * (start + the weighted sum of the trees))`.

    Attributes
    ----------
    library : str
        Where it comes from.
    link : str or None
        The name of the link, or None for a forest, which is the mean of its trees.
    task : str
        "classification", "regression" or "ranking". With several columns of scores and the link
        "logistic" or "step", a classifier has several labels.
    classes : array or None
        The labels, if the library keeps them.
    names : sequence of str, or None
        The names of the columns.
    levels : dict of int to list
        By position, the levels of the columns of categories, in the order of their codes.
    ranked : set of int
        Those of these columns whose codes the trees compare with thresholds.
    is_averaged : bool
        Whether the trees' weights are 1 over the number of rounds.
    threshold : float or None
        The probability above which it predicts the second of two classes, if that is not 0.5.
    predict : callable or None
        The library's own probabilities or predictions, if the model came as an object.
    """

    library: str
    trees: list[SourceTree]
    start: Array
    link: LinkName | None
    task: Task
    n_columns: int
    slope: float = 1.0
    classes: Array | None = None
    names: Sequence[str] | None = None
    levels: dict[int, list[Any]] = field(default_factory=dict)
    ranked: set[int] = field(default_factory=set)
    rules: ReadingRules | None = None
    is_averaged: bool = False
    threshold: float | None = None
    predict: Callable[[Any], Any] | None = None

    def wrapped_by(self, estimator: Any, task: Task) -> None:
        """Take the task and the labels of the scikit-learn estimator that holds the trees."""
        self.task, self.predict = task, estimator.predict
        if task == "classification":
            if self.link not in ("logistic", "softmax", "one_vs_rest", "step"):
                raise InputError(
                    "Its objective gives no probabilities, as with a custom one. Import its "
                    "booster, which predicts the raw scores."
                )
            self.classes, self.predict = estimator.classes_, estimator.predict_proba


def checked_count(value: Any, what: str, limit: int) -> int:
    """Return a number that a file states, before anything of that size is allocated."""
    if not 1 <= (count := int(value)) <= limit:
        raise InputError(f"It has {count:,} {what}, and a model may have from 1 to {limit:,}.")
    return count


def unsupported(what: str, value: Any) -> InputError:
    """Return the refusal of a setting that cannot be reproduced."""
    return InputError(f"Its {what} {str(value)[:60]!r} cannot be reproduced.")


@contextmanager
def parsing() -> Iterator[None]:
    """Report whatever a malformed model makes a reader raise as damage."""
    try:
        with np.errstate(all="ignore"):  # What is then not a number is refused later.
            yield
    except InputError:
        raise
    except (ValueError, TypeError, LookupError, AttributeError, ArithmeticError) as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else str(error)
        raise InputError(
            f"It is damaged, or in a form that is not known ({cause:.200}). Save it again."
        ) from error
    except RecursionError:
        raise InputError("It is damaged: it nests too deeply. Save it again.") from None


def link_and_task(objectives: Mapping[Any, str], objective: str) -> Any:
    """Return the key under which an objective is listed, among names with spaces between."""
    for kind, names in objectives.items():
        if objective in names.split():
            return kind
    raise unsupported("objective", objective)
