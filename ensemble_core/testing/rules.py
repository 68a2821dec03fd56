"""The rules for every part, and those for learners and combiners.

A rule is a function of a `Subject`. Its docstring is shown to the author when the rule fails, so
it says how to fix the mistake.
"""

import tempfile
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from ensemble_core.contracts.combiner import Combiner, OutputKind, Outputs, Roster, WeightedSum
from ensemble_core.data.dataset import Dataset
from ensemble_core.ensembles.combining import drop_unkept_weights, start_combiner
from ensemble_core.ensembles.members import fit_member, member_output
from ensemble_core.registry.lookup import parameters_of
from ensemble_core.runtime.arrays import Array
from ensemble_core.runtime.errors import InputError
from ensemble_core.storage.model_file import load
from ensemble_core.testing.subject import (
    N_ROWS,
    Mistake,
    Subject,
    only_if,
    require,
    require_close,
    require_predictions,
    unchanged,
)
from ensemble_core.trees.predicting.tree_sum import find_leaves

NOISE = np.array([0.4, 0.5, 0.6, 0.7, 0.8])  # The noise of each simulated member.


def keeps_its_parameters(subject: Subject) -> None:
    """`__init__` must store each parameter unchanged, under the same name, and do nothing else.

    Give each a default that fits its annotation, or a value in the class attribute `example`.
    """
    try:
        part = subject.part()
        given = part.get_params(deep=False)
        copy = type(part)(**given)
    except (InputError, AttributeError) as error:
        raise Mistake(f"It cannot be built: {str(error).rstrip('.')}.") from error
    for name in parameters_of(type(part))[0].keys() & given.keys():
        require(getattr(copy, name) is given[name], f"The constructor changes {name!r}.")


def beats_a_constant(subject: Subject) -> None:
    """Check the signs and shapes of what it returns, and that classes are positions, not labels."""
    X, y = subject.rows()
    for number, host in enumerate(subject.hosts()):
        model, name = subject.fit(host) if number else subject.model, host["use"]
        require_predictions(subject.outputs(model), N_ROWS, subject.n_classes, f"{name}'s output")
        score, minimum = (
            model.score(X, y),
            (1 / subject.n_classes if subject.n_classes else 0) + 0.1,
        )
        require(score > minimum, f"In {name} it scores {score:.2f} on easy training rows.")


def follows_its_seed(subject: Subject) -> None:
    """Use only the randomness that the part is given, never the global `np.random`.

    That is a learner's `random_state` parameter, a sampler's `rng`, `run.seed` or `roster.seed`.
    """
    first, again = subject.model, subject.fit(subject.hosts()[0])
    require_close(subject.outputs(again), subject.outputs(first), "Two fits with one seed differ")


def predicts_each_row_alone(subject: Subject) -> None:
    """Rows arrive in blocks of any size, so compute no statistic across rows when predicting."""
    X = subject.rows()[0]
    together = subject.outputs(subject.model)
    for rows in (slice(0, 1), slice(3, 10)):
        alone = subject.outputs(subject.model, X[rows])
        require_close(alone, together[rows], "A row's output depends on the other rows", 1e-5)


def survives_saving(subject: Subject) -> None:
    """Keep what is learned as numbers and arrays in attributes that end in an underscore.

    For anything else, override `get_state` and `set_state`.
    """
    model = subject.model
    with tempfile.TemporaryDirectory() as folder:
        try:
            model.save(path := Path(folder, "model.ensemble"))
            restored = load(path)
        except InputError as error:
            raise Mistake(str(error).replace(f" to {path}", "")) from error
    require_close(subject.outputs(restored), subject.outputs(model), "The loaded model differs")


def _fit_learner(subject: Subject, data: Dataset) -> Any:
    with subject.may_refuse():
        return fit_member(subject.part(), data, np.random.default_rng(0))


def _learner_outputs(member: Any, data: Dataset) -> Array:
    kind: OutputKind = "value" if data.classes is None else "proba"
    return member_output(member, data.table, kind, data.classes)


def leaves_the_data_alone(subject: Subject) -> None:
    """All members share these arrays. Write `x = x - mean`, not `x -= mean`, or copy first."""
    data = subject.data(weight=np.linspace(0.5, 1.5, N_ROWS))
    with unchanged("The learner", X=data.table.source, y=data.y, weight=data.weight):
        _learner_outputs(_fit_learner(subject, data), data)


def ignores_rows_of_weight_zero(subject: Subject) -> None:
    """Bagging leaves a row out by giving it weight 0, so using it spoils the out-of-bag scores.

    Use `data.weight`, or begin with `data = data.without_empty_rows()`.
    """
    is_used = np.arange(N_ROWS) % 3 > 0
    data = subject.data().scaled(is_used)
    changed = replace(data, y=np.where(is_used, data.y, data.y.max()))
    outputs = [_learner_outputs(_fit_learner(subject, rows), data) for rows in (data, changed)]
    require_close(outputs[0], outputs[1], "The targets of rows of weight 0 change the model")


def gives_a_column_for_every_class(subject: Subject) -> None:
    """A sample may lack a class. Size the output by `data.classes`, not by the values of `y`."""
    only_if(subject.n_classes > 2, "It needs at least three classes.")
    data = subject.data()
    member = _fit_learner(subject, data.take(np.flatnonzero(data.y != 1)))
    source = "the output after training without one class"
    require_predictions(_learner_outputs(member, data), N_ROWS, subject.n_classes, source)


def equals_its_tree(subject: Subject) -> None:
    """Ensembles score `as_tree()` in place of the learner, so correct it or remove it."""
    only_if(hasattr(subject.part(), "as_tree"), "It has no as_tree.")
    data = subject.data()
    member = _fit_learner(subject, data)
    tree, expected = member.as_tree(), _learner_outputs(member, data).reshape(N_ROWS, -1)
    leaves = tree.values[find_leaves(tree, data.table.matrix)].reshape(N_ROWS, -1)
    require_close(leaves, expected, "The tree's predictions differ from the learner's")


def _started_combiner(subject: Subject) -> Combiner:
    gives: OutputKind = "proba" if subject.n_classes else "value"
    names, weights = [f"member_{noise}" for noise in NOISE], 1 / np.sqrt(NOISE)
    roster = Roster(names, [gives] * len(names), subject.data().classes, weights)
    with subject.may_refuse():
        return start_combiner(subject.part(), roster)


def _member_outputs(subject: Subject) -> Outputs:
    """Simulate the outputs of members of decreasing quality on the subject's rows."""
    data, combiner, n_classes = subject.data(), _started_combiner(subject), subject.n_classes
    truth = np.eye(n_classes)[data.y] if n_classes else data.y
    rng = np.random.default_rng(0)
    values = np.stack([truth + rng.normal(0, noise, truth.shape) for noise in NOISE])
    if n_classes:
        values = np.exp(2 * values) / np.exp(2 * values).sum(axis=2, keepdims=True)
    if n_classes and combiner.needs == "label":
        values = values.argmax(axis=2)
        votes = np.sort(np.eye(n_classes)[values].sum(axis=0))
        # Remove ties, because a combiner may break them by the order of the classes.
        values = np.where(votes[:, -1] == votes[:, -2], data.y, values)
    table = data.table if combiner.needs_features else None
    return Outputs(values, n_classes, table, y=data.y, weight=np.ones(N_ROWS))


def _trained_combiner(subject: Subject, outputs: Outputs) -> tuple[Combiner, Outputs]:
    """Return a combiner that has learned, and the outputs to pass to its `combine`."""
    combiner = _started_combiner(subject)
    if combiner.learns:
        combiner.learn(outputs)
    if combiner.kept_ is not None:
        drop_unkept_weights(combiner)
        outputs = outputs.of_members(combiner.kept_)
    return combiner, Outputs(outputs.values, outputs.n_classes, outputs.table, outputs.present)


def _combined(subject: Subject, outputs: Outputs) -> Array:
    combiner, new_outputs = _trained_combiner(subject, outputs)
    return combiner.combine(new_outputs)


def gives_valid_predictions(subject: Subject) -> None:
    """Reduce over axis 0, the members. Divide class totals by their sum, as `shares` does."""
    combined = _combined(subject, _member_outputs(subject))
    require_predictions(combined, N_ROWS, subject.n_classes, "combine's output")


def leaves_its_input_alone(subject: Subject) -> None:
    """Other combiners will read these arrays. Write `np.sort(x)`, not `x.sort()`, or copy first."""
    outputs = _member_outputs(subject)
    with unchanged("The combiner", values=outputs.values, y=outputs.y, weight=outputs.weight):
        _combined(subject, outputs)


def ignores_the_order_of_classes(subject: Subject) -> None:
    """Positions of classes are arbitrary: treat all columns alike, and never average labels."""
    only_if(subject.n_classes, "There are no classes.")
    outputs = _member_outputs(subject)
    values, n_classes = outputs.values, subject.n_classes
    values = np.roll(values, 1, axis=2) if values.ndim == 3 else (values + 1) % n_classes
    renamed = replace(outputs, values=values, y=(outputs.y + 1) % n_classes)
    expected = np.roll(_combined(subject, outputs), 1, axis=1)
    mistake = "Renaming the classes changes their probabilities"
    require_close(_combined(subject, renamed), expected, mistake, 1e-3)


def heeds_the_mask(subject: Subject) -> None:
    """Give no weight to outputs where `outputs.mask` is False, or set `takes_mask = False`."""
    only_if(_started_combiner(subject).takes_mask, "It takes no mask.")
    combiner, outputs = _trained_combiner(subject, _member_outputs(subject))
    # If the members that are present agree, the absent ones must not change the result.
    agreed = np.stack([outputs.values[0]] * outputs.n_members)
    present = np.ones(agreed.shape[:2], bool)
    lightest = combiner.weights_.reshape(outputs.n_members, -1).sum(axis=1).argsort()
    present[lightest[: outputs.n_members // 2 + 1][: outputs.n_members - 1], ::2] = False
    blanked = agreed.copy()
    blanked[~present] = -1 if agreed.dtype.kind == "i" else 0
    masked = combiner.combine(replace(outputs, values=blanked, present=present))
    whole = combiner.combine(replace(outputs, values=agreed))
    require_close(masked, whole, "Outputs that are not present change the result")


def equals_its_sum(subject: Subject) -> None:
    """Ensembles call only `finish(total)`. Move the work there, or set `is_sum = False`."""
    combiner, outputs = _trained_combiner(subject, _member_outputs(subject))
    only_if(combiner.is_sum, "It is not a weighted sum.")
    summed = WeightedSum.combine(combiner, outputs)
    require_close(combiner.combine(outputs), summed, "combine differs from the weighted sum")


COMMON_RULES = [
    keeps_its_parameters,
    beats_a_constant,
    follows_its_seed,
    predicts_each_row_alone,
    survives_saving,
]
LEARNER_RULES = [
    leaves_the_data_alone,
    ignores_rows_of_weight_zero,
    gives_a_column_for_every_class,
    equals_its_tree,
]
COMBINER_RULES = [
    gives_valid_predictions,
    leaves_its_input_alone,
    ignores_the_order_of_classes,
    heeds_the_mask,
    equals_its_sum,
]
