"""Several members' answers on the same rows: the data in a `Predictions`."""

import copy
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np

from ensemble_core.data.dataset import DatasetReference
from ensemble_core.data.table import Table
from ensemble_core.ensembles.calibration import Curves, calibrated
from ensemble_core.ensembles.held_out.answers import Answers
from ensemble_core.ensembles.held_out.imported import positions_among
from ensemble_core.ensembles.members import counts_or_mean_one
from ensemble_core.parts.combiner import Combiner, OutputKind, Outputs, Roster
from ensemble_core.parts.specs import name_of
from ensemble_core.runtime.arrays import Array
from ensemble_core.runtime.errors import InputError, listed, suggestion
from ensemble_core.runtime.storable import storable
from ensemble_core.validation.metrics import Metric
from ensemble_core.validation.splits import Split

PER_ROW = ("codes", "weight", "groups", "folds", "rows", "_feature_rows")


def can_mask(combiner: Combiner) -> bool:
    """Return whether a combiner can work on out-of-bag outputs."""
    return combiner.takes_mask or (combiner.is_sum and not combiner.learns)


def check_new_name(name: str, taken: Collection[str]) -> None:
    """Refuse a name that a member has already."""
    if name in taken:
        raise InputError(f"There is a member named {name!r} already; choose another name.")


@storable(name="held_out_predictions")
@dataclass(eq=False, repr=False)
class AnswerSheet:
    """What each member said about some rows, with the rows' targets, weights and folds.

    Attributes:
        classes: The sorted labels, or None in regression.
        codes: The target, as positions in `classes` or as numbers; None if it is not known.
        rows: Each row's position in the user's input.
        ordered: Whether the folds follow in time, so that none may learn from a later one.
        by_votes: As in `Roster`.
        splits: What made the outputs, as positions in the training rows.
        split: Which rows these are, in a few words.
        metric: What their ensemble is judged by, if the user named anything. It is not saved.
    """

    answers: dict[str, Answers]
    classes: Array | None
    codes: Array | None
    weight: Array
    groups: Array | None
    folds: Array
    rows: Array
    ordered: bool = False
    by_votes: bool = False
    splits: Sequence[Split] = ()
    split: str = "held-out rows"
    metric: Metric | None = field(default=None, init=False)
    _features: DatasetReference | None = field(default=None, init=False)
    _feature_rows: Array | None = field(default=None, init=False)

    def check(self) -> None:
        """Refuse arrays, as from a damaged file, that do not belong together."""
        fits = [self.classes is None or self.n_classes > 0]
        per_row = [getattr(self, name) for name in PER_ROW]
        for own in self.answers.values():
            width = (self.n_classes,) if own.kind in ("proba", "score") else ()
            fits.append(own.values.shape == (len(self), *width))
            per_row += [own.votes, own.present]
        if not all(fits) or any(own is not None and own.shape != (len(self),) for own in per_row):
            raise InputError("The outputs do not match their rows and classes.")

    @property
    def names(self) -> list[str]:
        return list(self.answers)

    @property
    def n_classes(self) -> int:
        return 0 if self.classes is None else len(self.classes)

    @property
    def targets(self) -> Array:
        """`codes`, for work that cannot be done without them."""
        if self.codes is None:
            raise InputError("Learning and scoring need the true targets, and none were given.")
        return self.codes

    @property
    def y(self) -> Array:
        """The target as the user gave it."""
        return self.targets if self.classes is None else self.classes[self.targets]

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, name: str) -> Array:
        """Return one member's values, labels, or probabilities or scores by class."""
        own = self.select([name]).answers[name]
        is_label = own.kind == "label" and self.classes is not None
        return np.asarray(self.classes)[own.values] if is_label else own.values

    def with_answers(self, name: str, answers: Answers) -> Self:
        """Add a member whose outputs are already checked."""
        check_new_name(name, self.answers)
        return self._with(answers=self.answers | {name: answers})

    def select(self, names: Sequence[str]) -> Self:
        """Return some members, in this order."""
        for name in names:
            if name not in self.answers:
                hint = suggestion(name, self.names)
                raise InputError(f"There are no outputs of {name!r}. {hint}")
        return self._with(answers={name: self.answers[name] for name in names})

    def take(self, rows: Array) -> Self:
        """Return some rows, by position or mask."""
        rows = np.arange(len(self))[rows]
        per_row = {k: v[rows] for k in PER_ROW if (v := getattr(self, k)) is not None}
        answers = {name: own.take(rows) for name, own in self.answers.items()}
        return self._with(answers=answers, splits=(), **per_row)

    def seen_by(self, name: str) -> Self:
        """Return one member, on the rows that it has outputs for."""
        present = self.answers[name].present
        return self.select([name]) if present is None else self.select([name]).take(present)

    def with_classes(self, classes: Array | None) -> Self:
        """Return the same outputs lined up with a list of classes that may be longer."""
        if (classes is None) != (self.classes is None):
            raise InputError(f"The outputs of {listed(self.names, 5)} are for another task.")
        if classes is None or self.classes is None or np.array_equal(classes, self.classes):
            return self
        positions = positions_among(self.names[0], self.classes, classes)
        answers = {
            name: own.renumbered(positions, len(classes)) for name, own in self.answers.items()
        }
        codes = None if self.codes is None else positions[self.codes]
        return self._with(answers=answers, classes=classes, codes=codes)

    def roster(self) -> Roster:
        """Describe the members to a combiner."""
        own = self.answers.values()
        weights = np.array([answers.worth for answers in own])
        gives = [answers.kind for answers in own]
        return Roster(self.names, gives, self.classes, weights, by_votes=self.by_votes)

    def valued_as(self, roster: Roster) -> Self:
        """Return the same outputs, with what a recipe holds of their members."""
        worths = zip(self.answers.items(), roster.weights.tolist(), strict=True)
        answers = {name: replace(own, worth=worth) for (name, own), worth in worths}
        return self._with(answers=answers, by_votes=roster.by_votes)

    def check_usable(self, combiner: Combiner) -> None:
        """Refuse a combiner that wants what these outputs cannot give."""
        if self.is_masked and not can_mask(combiner):
            lack = "cannot use out-of-bag outputs"
        elif combiner.needs_features and self._features is None:
            lack = "needs the features, which were not kept with these outputs"
        else:
            return
        raise InputError(
            f"The combiner {name_of(combiner)} {lack}. Give the ensemble held-out rows X and y, "
            "or fit it with this combiner."
        )

    @property
    def is_masked(self) -> bool:
        """Whether some members have no output for some rows."""
        return any(own.present is not None for own in self.answers.values())

    def present(self) -> Array:
        """Return the mask (n_members, n_rows) of the outputs that exist."""
        everywhere = np.ones(len(self), bool)
        masks = [own.present for own in self.answers.values()]
        return np.array([everywhere if mask is None else mask for mask in masks])

    def outputs(
        self,
        kind: OutputKind,
        calibrators: Mapping[str, Curves] | None = None,
        *,
        features: bool = False,
        blind: bool = False,
    ) -> Outputs:
        """Return the outputs as a combiner takes them; if `blind`, without the targets."""
        values = []
        for name, own in self.answers.items():
            if calibrators and name in calibrators:
                proba = calibrated(own.values, calibrators[name])
                values.append(proba if own.present is None else proba * own.present[:, None])
            else:
                values.append(own.as_kind(kind, self.n_classes))
        table: Table | None = None
        if features and self._features is not None and self._feature_rows is not None:
            table = self._features.get().table.take(self._feature_rows)
        present = self.present() if self.is_masked else None
        outputs = Outputs(np.array(values), self.n_classes, table, present)
        if blind:
            return outputs
        weight = counts_or_mean_one(self.weight)
        known: dict[str, Any] = {"weight": weight, "groups": self.groups, "folds": self.folds}
        return replace(outputs, y=self.targets, metric=self.metric, **known)

    def _with(self, **changes: Any) -> Self:
        changed = copy.copy(self)
        vars(changed).update(changes)
        return changed
