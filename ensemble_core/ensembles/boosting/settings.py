"""The parameters of a boosting fit that are not parts, and what they ask of the fit."""

import copy
import warnings
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from ensemble_core.contracts.scheme import Scheme
from ensemble_core.data.dataset import Dataset
from ensemble_core.data.targets import TASKS, Task
from ensemble_core.ensembles.adapter.fitting import names_classes
from ensemble_core.ensembles.boosting.combining import check_combiner, only_summed_error
from ensemble_core.ensembles.boosting.fitted import FittedBoosting
from ensemble_core.ensembles.boosting.parts import BoostingParts, Multiclass
from ensemble_core.ensembles.boosting.rounds import Callback
from ensemble_core.runtime.arrays import Array
from ensemble_core.runtime.errors import InputError
from ensemble_core.specs.resolve import name_of

MAX_ROUNDS = 1_000_000
USUAL_ROUNDS = 100  # Where "auto" has no rows to choose on.


@dataclass(frozen=True)
class BoostingSettings:
    """The estimator's parameters that steer training. `n_rounds` is None for "auto"."""

    n_rounds: int | None
    validation_fraction: float
    patience: int
    refit: bool | Literal["auto"]
    callback: Callback | None
    multiclass: Multiclass
    combiner: Any
    calibrate: bool | Literal["auto"] = "auto"

    def check(self, parts: BoostingParts, n_classes: int, has_validation: bool) -> None:
        """Refuse parameters that do not suit these parts and classes."""
        scheme, n_rounds, has_many = parts.scheme, self.n_rounds, n_classes > 2
        if n_rounds and n_rounds > MAX_ROUNDS and not (has_validation or self.callback):
            raise InputError(
                f"n_estimators is {n_rounds:,}, and without X_val or a callback to end the run "
                f'the limit is {MAX_ROUNDS:,}. "auto" chooses the number.'
            )
        if self.combiner is not None and not n_classes and _n_scores(scheme) > 1:
            raise only_summed_error()
        if has_many and self.multiclass == "native" and not scheme.multiclass:
            raise InputError(
                f"multiclass is 'native', but the scheme {name_of(scheme)}, or its loss, takes "
                f"two classes and y has {n_classes}. Leave multiclass out."
            )
        # Members that learn the labels False and True would take them for the keys 0 and 1.
        is_binary = scheme.has_binary_members or (has_many and parts.one_vs_rest)
        if is_binary and names_classes(parts.learner):
            raise InputError(
                f"The members of the scheme {name_of(scheme)} each learn one class against "
                "the rest, so they cannot weight your labels. Give class_weight to the ensemble "
                "instead, or use the scheme 'adaboost'."
            )

    def chooses_rounds(self, parts: BoostingParts) -> bool:
        """Return whether held-out rows decide the number of rounds."""
        return self.n_rounds is None and parts.scheme.max_rounds is None

    def acts_as_auto(self, parts: BoostingParts) -> bool:
        """Return whether rows are held back as they are to choose the number of rounds."""
        return (self.n_rounds is None or self.calibrate is True) and parts.scheme.max_rounds is None

    def tries_both_forms(self, parts: BoostingParts, n_classes: int) -> bool:
        """Return whether trials choose between one run for all classes and one for each."""
        scheme, is_free = parts.scheme, self.multiclass == "auto" and self.combiner is None
        may_fail = scheme.multiclass and scheme.may_fail_on_many_classes(self.n_rounds is not None)
        return n_classes > 2 and is_free and may_fail and not names_classes(parts.learner)

    def combiner_learns(self, parts: BoostingParts, task: Task, classes: Array | None) -> bool:
        """Return whether rows must be held back for the combiner, or refuse an unusable one."""
        n_rounds = min(self.n_rounds or USUAL_ROUNDS, MAX_ROUNDS)
        if self.combiner is not None and not (task in TASKS and parts.offset == parts.exposure):
            raise only_summed_error()
        return check_combiner(self.combiner, parts, n_rounds, task, classes)

    def needs_held_rows(self, parts: BoostingParts, n_classes: int) -> bool:
        """Return whether anything but a combiner is chosen on held-out rows."""
        searches = self.tries_both_forms(parts, n_classes) or bool(parts.scheme.choices())
        calibrates = n_classes > 0 and parts.scheme.calibration == "always"
        return self.acts_as_auto(parts) or searches or (calibrates and self.calibrate is not False)


def check_warm_start(
    parts: BoostingParts, settings: BoostingSettings, data: Dataset, earlier: FittedBoosting
) -> None:
    boosted, problem = earlier.boosted, None
    n_done = boosted.n_rounds_run
    if repr(parts.with_choice(earlier.record.choice).scheme) != repr(boosted.schemes[0]):
        problem = "the scheme has changed"
    elif not np.array_equal(data.classes, boosted.classes):  # type: ignore[arg-type]
        problem = "the classes have changed"
    elif parts.offsets != boosted.offsets:
        problem = "the offset or exposure has changed"
    elif data.target_names != earlier.target_names:
        problem = "the columns of y have changed"
    elif settings.n_rounds is not None and settings.n_rounds < n_done:
        problem = f"n_estimators is below the {n_done} rounds that were run"
    if problem:
        raise InputError(f"warm_start cannot go on: {problem}. Undo that, or fit afresh.")
    if settings.n_rounds == n_done:
        warnings.warn(
            f"warm_start adds no round, as n_estimators={n_done} were run already. Raise it, "
            'or set it to "auto".',
            stacklevel=2,
        )


def _n_scores(scheme: Scheme) -> int:
    scheme = copy.deepcopy(scheme)
    scheme.setup(0)
    return scheme.n_scores
