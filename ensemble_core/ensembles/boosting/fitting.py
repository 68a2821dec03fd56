"""One boosting fit: settle on held-back rows what was left open, then run the loop."""

from dataclasses import dataclass, replace
from typing import Any, Literal, NamedTuple

import numpy as np
import pandas as pd

from ensemble_core.data.dataset import Dataset
from ensemble_core.ensembles.boosting.additive import Additive
from ensemble_core.ensembles.boosting.calibration import (
    HeldScores,
    best_calibration,
    best_shift,
    pooled,
)
from ensemble_core.ensembles.boosting.loop import Assembly, Loop
from ensemble_core.ensembles.boosting.search import (
    choose_parameters,
    is_better_against_rest,
    with_choice,
)
from ensemble_core.ensembles.boosting.stopping import (
    Callback,
    EarlyStopping,
    Monitor,
    Progress,
    least_share_for,
    run_rounds,
)
from ensemble_core.ensembles.boosting.trials import TrialModel, Trials, vote_size
from ensemble_core.ensembles.shrinkage import Shrinkage, best_constant, fit_shrinkage
from ensemble_core.runtime.arrays import Array
from ensemble_core.runtime.imports import deferred
from ensemble_core.runtime.storable import storable
from ensemble_core.validation.plan import ENOUGH_HELD_ROWS, ValidationPlan

optimize = deferred("scipy.optimize")

MAX_AUTO_ROUNDS = 2_000
USUAL_ROUNDS = 100  # Where "auto" has nothing to go by.
LEAST_TRIAL_ROWS = 20  # For trials, which on a small table score every row.
SMALL_TABLE_ROWS = 100  # Fewer rows are too few to spare some for good, or to search on.
BRIEF_TRIAL_ROWS = 20  # What trials score where a refit was not asked for, to save time.
SEARCH_FRACTION, SEARCH_ROWS = 0.25, 3_000  # What each trial of a search scores, and all do.
BEST_ROUND, ALL_ROUNDS = "the best round was reached", "all rounds were run"


@storable(name="boosting_run")
@dataclass(eq=False)
class Record:
    """What is kept of a run besides its model.

    Attributes:
        seed: From which all of its draws derive.
        choice: The values chosen for the scheme's "auto" parameters.
        history: By name, a number for each round that was run.
        shift: What held-back rows added to a regression's start.
    """

    seed: int
    choice: dict[str, Any]
    history: dict[str, Array]
    shift: float = 0.0


@dataclass(frozen=True)
class Settings:
    """The estimator's parameters that steer a fit.

    Attributes:
        n_rounds: The number given, or None for "auto".
        tries_both_forms: Whether many classes may be boosted together or each against the rest.
        combiner_learns: Whether rows must be left over for the combiner.
    """

    n_rounds: int | None
    validation_fraction: float
    patience: int
    refit: bool | Literal["auto"]
    callback: Callback | None
    tries_both_forms: bool
    combiner_learns: bool


class Result(NamedTuple):
    """A finished fit.

    Attributes:
        validation: Rows that the model did not learn from, if any.
        split: Which rows were scored, if the plan held any back.
    """

    model: Additive
    record: Record
    n_rounds: int
    stop_reason: str
    validation: Dataset | None = None
    split: str | None = None
    shrinkage: Shrinkage | None = None


def is_open(parts: Assembly, settings: Settings) -> bool:
    """Return whether held-back rows decide the number of rounds."""
    return settings.n_rounds is None and parts.scheme.max_rounds is None


def wants_held_rows(parts: Assembly, settings: Settings, n_classes: int) -> bool:
    """Return whether a fit has anything to settle on held-back rows, besides a combiner."""
    searches = settings.tries_both_forms or bool(parts.scheme.choices())
    calibrates = n_classes > 0 and parts.scheme.calibration == "always"
    return is_open(parts, settings) or searches or calibrates


class BoostingFit:
    """The steps of one fit.

    Args:
        validation: Rows to score, given by the user or held back already. Without them, the
            validation plan holds some back when a step needs it.
        earlier: The model and the record that a warm start goes on from.
    """

    def __init__(
        self,
        parts: Assembly,
        settings: Settings,
        data: Dataset,
        validation: Dataset | None,
        seed: int,
        earlier: tuple[Additive, Record] | None = None,
    ) -> None:
        self._parts, self._settings, self._seed = parts, settings, seed
        self._plan, self._backend = ValidationPlan(data), data.table.backend
        self._data, self._validation = data, validation
        self._earlier = earlier[0] if earlier else None
        self._choice = earlier[1].choice if earlier else {}
        self._n_rounds = settings.n_rounds or parts.scheme.max_rounds or USUAL_ROUNDS
        self._n_done = max(map(len, earlier[0].notes)) if earlier else 0
        self._may_split = validation is None and not self._backend.limits_memory
        self._n_labelled = int(data.n_rows if data.classes is None else np.sum(data.y >= 0))
        self._progress: Progress | None = None
        self._held_scores: list[HeldScores] = []  # Of the last trials, for the calibration.
        self._shrinkage: Shrinkage | None = None
        self._shift, self._has_split = 0.0, False

    def run(self, *, stops_on_validation: bool) -> Result:
        """Fit the model. Validation rows end a run of given rounds only if told to."""
        settings = self._settings
        if self._earlier is None:
            self._search()
        else:
            parts = replace(self._parts, one_vs_rest=len(self._earlier.schemes) > 1)
            self._parts = with_choice(parts, self._choice)
        chooses_rounds = is_open(self._parts, settings)
        if self._may_split and chooses_rounds and self._refits():
            self._choose_rounds()
        elif self._may_split and (chooses_rounds or settings.combiner_learns):
            self._hold_back()
            chooses_rounds &= self._n_labelled >= SMALL_TABLE_ROWS

        loop, stopping = Loop(self._parts, self._data, self._seed, self._earlier), None
        if self._validation is not None and (stops_on_validation or chooses_rounds):
            self._progress = stopping = self._early_stopping(loop, self._validation)
            self._n_rounds = self._n_done + MAX_AUTO_ROUNDS if chooses_rounds else self._n_rounds
        is_chosen = self._progress is not None and stopping is None
        usual = BEST_ROUND if is_chosen else ALL_ROUNDS
        reason = run_rounds(loop, self._n_rounds, stopping, settings.callback) or usual
        record = Record(self._seed, self._choice, _history(loop, self._progress))
        model, n_kept = loop.model, stopping.best_n_rounds if stopping else loop.n_rounds
        if n_kept < loop.n_rounds:
            model.cut_back(n_kept)
        del loop
        if model.terms:
            self._calibrate(model, n_kept)
        else:
            _start_from_priors(model, self._data)
        model, record = model.shifted(self._shift), replace(record, shift=self._shift)
        split = self._plan.describe() if self._has_split else None
        return Result(model, record, n_kept, reason, self._validation, split, self._shrinkage)

    def repeat(self, trial: Additive, record: Record) -> Result:
        """Fit the model with all that a fit on fewer rows has chosen."""
        parts = replace(self._parts, one_vs_rest=len(trial.schemes) > 1)
        loop = Loop(with_choice(parts, record.choice), self._data, self._seed)
        n_rounds = max(map(len, trial.notes)) if is_open(parts, self._settings) else self._n_rounds
        reason = run_rounds(loop, n_rounds, None, self._settings.callback)
        history = _history(loop, None)
        for name in record.history.keys() - history.keys():
            history[name] = pd.Series(record.history[name]).reindex(range(loop.n_rounds)).to_numpy()
        loop.model.calibration = trial.calibration
        if not loop.model.terms:
            _start_from_priors(loop.model, self._data)
        usual = BEST_ROUND if is_open(parts, self._settings) else ALL_ROUNDS
        model, record = loop.model.shifted(record.shift), replace(record, history=history)
        return Result(model, record, loop.n_rounds, reason or usual)

    def _trials(self, least_rows: int, fraction: float, enough: int = ENOUGH_HELD_ROWS) -> Trials:
        sides = [] if self._validation is None else [(self._data, self._validation)]
        if (
            not sides
            and self._may_split
            and min(self._n_labelled, self._plan.n_distinct) >= least_rows
        ):
            sides = self._plan.trials(fraction, np.random.default_rng(self._seed), enough)
            self._has_split |= bool(sides)
        return Trials(sides, self._seed, self._backend)

    def _search(self) -> None:
        """Settle how many classes are boosted, and the scheme's "auto" parameters."""
        parts, tries_both = self._parts, self._settings.tries_both_forms
        if not (tries_both or parts.scheme.choices()):
            return
        trials = self._trials(SMALL_TABLE_ROWS, SEARCH_FRACTION, SEARCH_ROWS)
        if tries_both and trials.sides:
            parts = replace(
                parts, one_vs_rest=is_better_against_rest(parts, trials, self._n_rounds)
            )
        moves_labels = self._is_calibrated and self._may_move_labels
        priors = _priors(self._data) if moves_labels and self._data.metric is None else None
        self._choice, models = choose_parameters(
            parts, trials, self._n_rounds, self._data.metric, priors
        )
        self._parts = with_choice(parts, self._choice)
        self._keep_scores(models)

    def _refits(self) -> bool:
        """The latest rows matter most, and a small table cannot spare any."""
        refit = self._settings.refit
        refit = self._plan.times is not None if refit == "auto" else refit
        return (refit or self._n_labelled < SMALL_TABLE_ROWS) and not self._settings.combiner_learns

    def _choose_rounds(self) -> None:
        settings = self._settings
        is_brief = settings.refit is not True and self._plan.times is None
        enough = BRIEF_TRIAL_ROWS if is_brief else ENOUGH_HELD_ROWS
        trials = self._trials(LEAST_TRIAL_ROWS, settings.validation_fraction, enough)
        if trials.sides:
            self._progress, models = trials.stop_early(
                self._parts, settings.patience, self._n_done + MAX_AUTO_ROUNDS, self._earlier
            )
            self._n_rounds = self._progress.best_n_rounds or self._n_rounds
            self._keep_scores(models)
        else:
            self._n_rounds += self._n_done

    def _hold_back(self) -> None:
        rng = np.random.default_rng(self._seed)
        split = self._plan.hold_back(self._settings.validation_fraction, rng)
        if sides := self._plan.sides(split, rebin=True):
            (self._data, self._validation), self._has_split = sides, True

    def _early_stopping(self, loop: Loop, rows: Dataset) -> EarlyStopping:
        patience = self._settings.patience
        monitor = Monitor(loop.model, rows, self._data.metric, patience, self._backend)
        least_share = least_share_for([rows]) if self._may_split else 0.0
        return EarlyStopping(loop, monitor, patience, least_share)

    @property
    def _is_calibrated(self) -> bool:
        scheme = self._parts.scheme
        when = scheme.calibration
        if (
            when == "never" and self._is_judged_by_rank
        ):  # Then the run may end long before the scale is right.
            when = "auto"
        is_due = is_open(self._parts, self._settings) if when == "auto" else when != "never"
        if self._data.classes is None:  # A metric has judged the predictions as they stand.
            can_adjust = scheme.combiner is not None or scheme.fitted_loss is not None
            return is_due and can_adjust and self._data.metric is None
        return is_due and scheme.combiner is None

    @property
    def _may_move_labels(self) -> bool:
        """Given rounds make the paper's vote, and a metric has judged the vote as it stands."""
        is_free = self._data.metric is None or self._is_judged_by_rank
        return self._settings.n_rounds is None and is_free

    @property
    def _is_judged_by_rank(self) -> bool:
        metric = self._data.metric
        return self._data.n_classes == 2 and metric is not None and metric.only_ranks

    def _keep_scores(self, models: list[TrialModel]) -> None:
        if self._is_calibrated:
            self._held_scores = [own for trial in models for own in trial.scores()]

    def _calibrate(self, model: Additive, n_rounds: int) -> None:
        if self._earlier is not None and n_rounds == self._n_done:
            model.calibration = self._earlier.calibration
            return
        if not self._is_calibrated:
            return
        size = vote_size(model, self._data)
        if self._validation is not None:
            self._keep_scores([TrialModel(model, self._validation, self._backend, size)])
        elif self._parts.scheme.calibration == "training" and not self._backend.limits_memory:
            self._keep_scores([TrialModel(model, self._data, self._backend, size)])
        elif not self._held_scores:
            trials = self._trials(LEAST_TRIAL_ROWS, self._settings.validation_fraction)
            self._keep_scores(trials.run(self._parts, n_rounds))
        if not self._held_scores:
            return
        if self._data.classes is not None:
            was_chosen = self._progress is not None or bool(self._choice)
            keeps_labels = not (was_chosen and self._may_move_labels)
            held = [own._replace(scores=own.scores * size) for own in self._held_scores]
            priors = _priors(self._data)
            model.calibration = best_calibration(held, model.own_link, priors, keeps_labels)
        elif (loss := model.schemes[0].fitted_loss) is not None:
            self._shift = best_shift(self._held_scores, loss)
        else:
            scores, y, weight = pooled(self._held_scores)
            self._shrinkage = fit_shrinkage(scores[:, 0], y, weight, best_constant(y, weight, 0))


def _history(loop: Loop, progress: Progress | None) -> dict[str, Array]:
    rounds = [loop.notes_of(number) for number in range(loop.n_rounds)]
    if progress is not None:
        for notes, score in zip(rounds, progress.curve, strict=False):
            notes[f"validation_{progress.metric.name}"] = score
    names = dict.fromkeys(name for notes in rounds for name in notes)
    return {name: np.array([notes.get(name, np.nan) for notes in rounds]) for name in names}


def _priors(data: Dataset) -> Array:
    own = np.bincount(data.y + 1, data.weight, data.n_classes + 1)[1:]
    totals = np.sum(data.table.backend.all_gather(own), axis=0)
    return np.asarray(totals / totals.sum())


def _start_from_priors(model: Additive, data: Dataset) -> None:
    """Give a model without members the score that its link turns into the class priors."""
    if data.classes is None:
        return
    priors = _priors(data)

    def distance(start: Array) -> float:
        return float(((np.sqrt(model.link(start[None])[0]) - np.sqrt(priors)) ** 2).sum())

    model.start = optimize.minimize(distance, model.start, jac="3-point", tol=1e-12).x
