"""Rules for learners. Each docstring tells an author how to mend the mistake."""

from dataclasses import replace
from typing import Any

import numpy as np

from ensemble_core.data.dataset import Dataset
from ensemble_core.ensembles.members import fit_member, member_output
from ensemble_core.runtime.arrays import Array
from ensemble_core.scoring.tree_sum import find_leaves
from ensemble_core.testing.subject import (
    N_ROWS,
    Subject,
    only_if,
    require_close,
    require_predictions,
    unchanged,
)


def _fit(subject: Subject, data: Dataset) -> Any:
    with subject.may_refuse():
        return fit_member(subject.part(), data, np.random.default_rng(0))


def _outputs(member: Any, data: Dataset) -> Array:
    kind = "value" if data.classes is None else "proba"
    return member_output(member, data.table, kind, data.classes)  # type: ignore[arg-type]


def leaves_the_data_alone(subject: Subject) -> None:
    """All members share these arrays. Write `x = x - mean`, not `x -= mean`, or copy first."""
    data = subject.data(weight=np.linspace(0.5, 1.5, N_ROWS))
    with unchanged("The learner", X=data.table.source, y=data.y, weight=data.weight):
        _outputs(_fit(subject, data), data)


def ignores_rows_of_weight_zero(subject: Subject) -> None:
    """Bagging leaves a row out by a weight of 0, so this leaks into out-of-bag scores.

    Use `data.weight`, or begin with `data = data.without_empty_rows()`.
    """
    is_used = np.arange(N_ROWS) % 3 > 0
    data = subject.data().scaled(is_used)
    spoiled = replace(data, y=np.where(is_used, data.y, data.y.max()))
    outputs = [_outputs(_fit(subject, own), data) for own in (data, spoiled)]
    require_close(outputs[0], outputs[1], "The targets of rows of weight 0 change the model")


def gives_a_column_for_every_class(subject: Subject) -> None:
    """A sample may lack a class. Size the output by `data.classes`, not by the values of `y`."""
    only_if(subject.n_classes > 2, "There is no class to spare.")
    data = subject.data()
    member = _fit(subject, data.take(np.flatnonzero(data.y != 1)))
    source = "the output after training without one class"
    require_predictions(_outputs(member, data), N_ROWS, subject.n_classes, source)


def equals_its_tree(subject: Subject) -> None:
    """Ensembles score `as_tree()` in place of the learner, so correct it or remove it."""
    only_if(hasattr(subject.part(), "as_tree"), "It has no as_tree.")
    data = subject.data()
    member = _fit(subject, data)
    tree, own = member.as_tree(), _outputs(member, data).reshape(N_ROWS, -1)
    leaves = tree.values[find_leaves(tree, data.table.matrix)].reshape(N_ROWS, -1)
    require_close(leaves, own, "The tree predicts otherwise")


RULES = [
    leaves_the_data_alone,
    ignores_rows_of_weight_zero,
    gives_a_column_for_every_class,
    equals_its_tree,
]
