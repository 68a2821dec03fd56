"""Choosing a combiner for some members, and fitting it to their held-out outputs."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Self

import numpy as np
from sklearn.base import clone

from ensemble_core.contracts.combiner import Combiner, OutputKind, Outputs, Roster
from ensemble_core.ensembles.calibration import Curves, fit_curves
from ensemble_core.ensembles.held_out.outputs import HeldOutPredictions
from ensemble_core.registry.lookup import entries, shortest_name
from ensemble_core.runtime.arrays import Array
from ensemble_core.runtime.errors import InputError, listed
from ensemble_core.runtime.numerics import row_argmax
from ensemble_core.runtime.storable import storable
from ensemble_core.specs.resolve import name_of, resolve


def choose_combiner(spec: Any, roster: Roster) -> Combiner:
    """Start a combiner (None for the default), or refuse it if it cannot join these members."""
    if spec is None:
        has_proba = set(roster.gives) == {"proba"} or roster.has_labels
        spec = natural_combiner(
            "value" if roster.task == "regression" else "proba" if has_proba else "label"
        )
    combiner = resolve("combiner", spec, roster.task)
    if roster.output_shape and not combiner.multioutput:
        raise InputError(
            f"The combiner {name_of(combiner)}, as it is set, cannot join members that predict "
            f"several {'labels' if roster.has_labels else 'columns'}. "
            f"{_able(roster, 'multioutput')}"
        )
    combiner = start_combiner(combiner, roster)
    _spare_label(combiner.reject_label, roster.classes)
    if kind_needed(combiner, roster.classes) == "proba" and (voters := _giving("label", roster)):
        raise InputError(
            f"The combiner {name_of(combiner)} needs probabilities or scores, but "
            f"{listed(voters, 5)} can give only labels. Use a hard vote such as 'plurality', or "
            "'soft' with crisp=True."
        )
    return combiner


def require_trait(combiner: Combiner, trait: str, roster: Roster, setting: str) -> None:
    """Refuse a combiner that lacks the trait which a setting of the members needs."""
    if not getattr(combiner, trait):
        raise InputError(
            f"The combiner {name_of(combiner)}, as it is set, could undo the members' {setting}. "
            f"{_able(roster, trait)}"
        )


def startable_combiners(roster: Roster) -> Iterator[tuple[str, Combiner]]:
    """Yield the name of each registered combiner that can start with its defaults, and it."""
    for name in (shortest_name(entry) for entry in entries() if entry.kind == "combiner"):
        try:
            combiner = start_combiner(resolve("combiner", name, roster.task), roster)
        except InputError:
            continue
        yield name, combiner


def _able(roster: Roster, trait: str) -> str:
    """Name the registered combiners that have a trait with their default parameters."""
    names = [name for name, combiner in startable_combiners(roster) if getattr(combiner, trait)]
    return f"With their defaults, these would work: {listed(names)}."


def natural_combiner(kind: OutputKind) -> str:
    """Return the name of the registered combiner that is `natural_for` a kind of output."""
    names = [
        shortest_name(entry)
        for entry in entries()
        if entry.kind == "combiner" and kind in vars(entry.factory).get("natural_for", ())
    ]
    if len(names) != 1:
        raise InputError(
            f"One combiner must be the natural one for {kind} outputs, but there are "
            f"{listed(names) or 'none'}. Name a combiner, or check `ensemble plugins`."
        )
    return names[0]


def kind_needed(combiner: Combiner, classes: Array | None) -> OutputKind:
    """Return the kind of output that a combiner is given."""
    return "value" if classes is None else combiner.needs


def must_learn(combiner: Combiner, roster: Roster) -> bool:
    """Return whether joining these members takes held-out outputs."""
    return combiner.learns or bool(_uncalibrated(combiner, roster))


@storable(name="fitted_combiner")
@dataclass(frozen=True, eq=False)
class FittedCombiner:
    """A fitted combiner. Its methods take `Predictions` of the same members on other rows.

    Attributes
    ----------
    combiner
        The part.
    names
        The members that it keeps.
    classes
        The sorted labels, or None in regression.
    calibrators
        Curves for the members that have scores where probabilities are needed.
    """

    combiner: Combiner
    names: list[str]
    classes: Array | None
    calibrators: dict[str, Curves] = field(default_factory=dict)

    @classmethod
    def train(cls, combiner: Combiner, roster: Roster, held_out: HeldOutPredictions | None) -> Self:
        """Fit a copy of a combiner. `held_out` is read only if it `must_learn`."""
        combiner, calibrators = start_combiner(combiner, roster), {}
        if must_learn(combiner, roster):
            assert held_out is not None
            held_out.check_usable(combiner)
            for name in _uncalibrated(combiner, roster):
                seen = held_out.seen_by(name)
                calibrators[name] = fit_curves(seen[name], seen.targets, seen.weight)
            if combiner.learns:
                kind = kind_needed(combiner, roster.classes)
                combiner.learn(
                    held_out.outputs(kind, calibrators, features=combiner.needs_features)
                )
        names = roster.names
        if combiner.kept_ is not None:
            names = [names[member] for member in combiner.kept_]
            drop_unkept_weights(combiner)
        calibrators = {name: curves for name, curves in calibrators.items() if name in names}
        return cls(combiner, names, roster.classes, calibrators)

    @cached_property
    def kind(self) -> OutputKind:
        """The kind of output that the combiner is given."""
        return kind_needed(self.combiner, self.classes)

    @property
    def weights(self) -> dict[str, Any]:
        """The weight of each member, by name."""
        return dict(zip(self.names, self.combiner.weights_.tolist(), strict=True))

    @cached_property
    def reject_label(self) -> Any:
        """What is predicted for a rejected row."""
        return _spare_label(self.combiner.reject_label, self.classes)

    def outputs(self, predictions: HeldOutPredictions, *, with_targets: bool) -> Outputs:
        """Return the kept members' outputs as the combiner takes them."""
        predictions = predictions.select(self.names).with_classes(self.classes)
        predictions.check_usable(self.combiner)
        features = self.combiner.needs_features
        return predictions.outputs(
            self.kind, self.calibrators, features=features, with_targets=with_targets
        )

    def update(self, predictions: HeldOutPredictions) -> Self:
        """Let an online combiner learn from more rows, in their order."""
        self.combiner.update(self.outputs(predictions, with_targets=True))
        return self

    def combine(self, predictions: HeldOutPredictions) -> Array:
        """Return probabilities (n_rows, n_classes), or predictions (n_rows,)."""
        return self.combiner.combine(self.outputs(predictions, with_targets=False))

    predict_proba = combine

    def predict(self, predictions: HeldOutPredictions) -> Array:
        """Return a label or a number for each row."""
        return self.decide(self.combine(predictions))

    def decide(self, combined: Array) -> Array:
        """Turn what the combiner returned into labels or numbers."""
        if self.classes is None:
            return (combined > 0.5).astype(int) if self.combiner.has_labels_ else combined
        codes = row_argmax(combined)
        if not self.combiner.may_reject:
            return self.classes.take(codes)
        codes[self.combiner.rejects(combined)] = len(self.classes)
        return self.classes_then_reject_label.take(codes)

    @cached_property
    def classes_then_reject_label(self) -> Array:
        """Every label that can be predicted, if the combiner may reject."""
        assert self.classes is not None
        is_alike = isinstance(self.reject_label, str) == (self.classes.dtype.kind in "UO")
        if is_alike and self.classes.dtype.kind in "biufUO":
            return np.append(self.classes, self.reject_label)
        return np.array([*self.classes, self.reject_label], dtype=object)


def start_combiner(combiner: Combiner, roster: Roster) -> Combiner:
    """Return a copy of a combiner, on which `start` has been called."""
    combiner = clone(combiner)
    combiner.weights_ = roster.weights
    if roster.output_shape:
        combiner.output_shape_, combiner.has_labels_ = roster.output_shape, roster.has_labels
    combiner.start(roster)
    return combiner


def drop_unkept_weights(combiner: Combiner) -> None:
    """Cut `weights_` down to the `kept_` members, if the combiner has not done so."""
    if combiner.kept_ is not None and len(combiner.weights_) != len(combiner.kept_):
        combiner.weights_ = combiner.weights_[combiner.kept_]


def _giving(kind: OutputKind, roster: Roster) -> list[str]:
    return [name for name, gives in zip(roster.names, roster.gives, strict=True) if gives == kind]


def _uncalibrated(combiner: Combiner, roster: Roster) -> list[str]:
    return _giving("score", roster) if combiner.needs == "proba" else []


def _spare_label(chosen: Any, classes: Array | None) -> Any:
    if classes is None:
        return None
    labels = classes.tolist()
    if chosen is not None:
        if chosen in labels:
            raise InputError(f"reject_label={chosen!r} is a class; choose a label that is not.")
        return chosen
    if classes.dtype.kind in "biuf":
        return min(-1, int(labels[0]) - 1)
    spare = "rejected"
    while spare in labels:
        spare += "_"
    return spare
