"""Rules for combiners. Each docstring tells an author how to mend the mistake."""

from dataclasses import replace

import numpy as np

from ensemble_core.ensembles.blend import keep_weights, started
from ensemble_core.parts.combiner import Combiner, OutputKind, Outputs, Roster, WeightedSum
from ensemble_core.runtime.arrays import Array
from ensemble_core.testing.subject import (
    N_ROWS,
    Subject,
    only_if,
    require_close,
    require_predictions,
    unchanged,
)

NOISE = np.array([0.4, 0.5, 0.6, 0.7, 0.8])  # One member for each.


def _started(subject: Subject) -> Combiner:
    gives: OutputKind = "proba" if subject.n_classes else "value"
    names, weights = [f"member_{noise}" for noise in NOISE], 1 / np.sqrt(NOISE)
    roster = Roster(names, [gives] * len(names), subject.data().classes, weights)
    with subject.may_refuse():
        return started(subject.part(), roster)


def _outputs(subject: Subject) -> Outputs:
    """Return what members of falling quality might say about the subject's rows."""
    data, combiner, n_classes = subject.data(), _started(subject), subject.n_classes
    truth = np.eye(n_classes)[data.y] if n_classes else data.y
    rng = np.random.default_rng(0)
    values = np.stack([truth + rng.normal(0, noise, truth.shape) for noise in NOISE])
    if n_classes:
        values = np.exp(2 * values) / np.exp(2 * values).sum(axis=2, keepdims=True)
    if n_classes and combiner.needs == "label":
        values = values.argmax(axis=2)
        votes = np.sort(np.eye(n_classes)[values].sum(axis=0))
        values = np.where(votes[:, -1] == votes[:, -2], data.y, values)  # Ties may go by order.
    table = data.table if combiner.needs_features else None
    return Outputs(values, n_classes, table, y=data.y, weight=np.ones(N_ROWS))


def _trained(subject: Subject, outputs: Outputs) -> tuple[Combiner, Outputs]:
    """Return a combiner that has learned, and what its `combine` would get."""
    combiner = _started(subject)
    if combiner.learns:
        combiner.learn(outputs)
    if combiner.kept_ is not None:
        keep_weights(combiner)
        outputs = outputs.of_members(combiner.kept_)
    return combiner, Outputs(outputs.values, outputs.n_classes, outputs.table, outputs.present)


def _combined(subject: Subject, outputs: Outputs) -> Array:
    combiner, blind = _trained(subject, outputs)
    return combiner.combine(blind)


def gives_valid_predictions(subject: Subject) -> None:
    """Reduce over axis 0, the members. Divide class totals by their sum, as `shares` does."""
    combined = _combined(subject, _outputs(subject))
    require_predictions(combined, N_ROWS, subject.n_classes, "combine's output")


def leaves_its_input_alone(subject: Subject) -> None:
    """Other combiners will read these arrays. Write `np.sort(x)`, not `x.sort()`, or copy first."""
    outputs = _outputs(subject)
    with unchanged("The combiner", values=outputs.values, y=outputs.y, weight=outputs.weight):
        _combined(subject, outputs)


def ignores_the_order_of_classes(subject: Subject) -> None:
    """Positions of classes are arbitrary: treat all columns alike, and never average labels."""
    only_if(subject.n_classes, "There are no classes.")
    outputs = _outputs(subject)
    values, n_classes = outputs.values, subject.n_classes
    values = np.roll(values, 1, axis=2) if values.ndim == 3 else (values + 1) % n_classes
    renamed = replace(outputs, values=values, y=(outputs.y + 1) % n_classes)
    expected = np.roll(_combined(subject, outputs), 1, axis=1)
    mistake = "Renaming the classes changes their probabilities"
    require_close(_combined(subject, renamed), expected, mistake, 1e-3)


def heeds_the_mask(subject: Subject) -> None:
    """Give no weight to outputs where `outputs.mask` is False, or set `takes_mask = False`."""
    only_if(_started(subject).takes_mask, "It takes no mask.")
    combiner, outputs = _trained(subject, _outputs(subject))
    # Where those present agree, the absent must not pull the result elsewhere.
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
    combiner, outputs = _trained(subject, _outputs(subject))
    only_if(combiner.is_sum, "It is no weighted sum.")
    summed = WeightedSum.combine(combiner, outputs)
    require_close(combiner.combine(outputs), summed, "combine differs from the weighted sum")


RULES = [
    gives_valid_predictions,
    leaves_its_input_alone,
    ignores_the_order_of_classes,
    heeds_the_mask,
    equals_its_sum,
]
