"""Step 3 of a boosting fit: choose what was left at "auto" on held-out rows, and run the loop."""

from dataclasses import replace
from functools import partial

import numpy as np

from ensemble_core.data.dataset import Dataset, DatasetReference
from ensemble_core.ensembles.boosting.calibration import (
    HeldOutScores,
    best_calibration,
    best_shift,
    class_priors,
    pooled,
)
from ensemble_core.ensembles.boosting.early_stopping import EarlyStopping
from ensemble_core.ensembles.boosting.fitted import FittedBoosting, RunRecord
from ensemble_core.ensembles.boosting.loop import BoostingLoop
from ensemble_core.ensembles.boosting.model import BoostedModel
from ensemble_core.ensembles.boosting.parts import BoostingParts, mark_unlabelled
from ensemble_core.ensembles.boosting.rounds import History, history_of, run_rounds
from ensemble_core.ensembles.boosting.settings import (
    USUAL_ROUNDS,
    BoostingSettings,
    check_warm_start,
)
from ensemble_core.ensembles.boosting.trials import (
    Trial,
    TrialRuns,
    choose_parameters,
    is_better_against_rest,
    vote_size,
)
from ensemble_core.ensembles.calibration import Shrinkage, best_constant, fit_shrinkage
from ensemble_core.ensembles.held_out.sources import ValidationRows
from ensemble_core.ensembles.model import TrainingResult
from ensemble_core.runtime.arrays import Array
from ensemble_core.runtime.imports import deferred
from ensemble_core.validation.held_out_summary import ScoredRows
from ensemble_core.validation.plan import ENOUGH_HELD_ROWS, GIVEN_ROWS, ValidationPlan

optimize = deferred("scipy.optimize")

MAX_AUTO_ROUNDS = 2_000
LEAST_TRIAL_ROWS = 20  # For trials, which on a small table score every row.
TINY_TABLE_ROWS = 100  # With fewer rows, none can be left out of training or used for a search.
BRIEF_TRIAL_ROWS = 20  # What trials score where a refit was not asked for, to save time.
SEARCH_FRACTION, SEARCH_ROWS = 0.25, 3_000  # What each trial of a search scores, and all together.
BEST_ROUND, ALL_ROUNDS = "the best round was reached", "all rounds were run"
AT_LIMIT = (
    f"the limit of {MAX_AUTO_ROUNDS:,} rounds was reached; a higher learning_rate may do better"
)
HELD_OUT_ADVICE = (
    "Pass rows X and y that no member was trained on, or fit with X_val and y_val. A fit also "
    'holds rows back, if there are enough, for a combiner that learns or n_estimators="auto" '
    "with refit=False."
)


def train_boosting(
    parts: BoostingParts,
    settings: BoostingSettings,
    plan: ValidationPlan,
    seed: int,
    earlier: FittedBoosting | None = None,
) -> TrainingResult:
    """Boost on rows in memory. A warm start continues the `earlier` model."""
    data, validation = plan.data, plan.validation
    if data.classes is not None and parts.scheme.takes_unlabelled:
        data = mark_unlabelled(data, parts.scheme)
        if validation is not None:
            validation = mark_unlabelled(validation, parts.scheme)
            validation = validation.take(np.flatnonzero(validation.y >= 0))
    parts = parts.for_data(data)
    data, validation = parts.prepare(data), validation and parts.prepare(validation)
    settings.check(parts, data.n_classes, has_validation=validation is not None)
    if earlier is not None:
        check_warm_start(parts, settings, data, earlier)
    return BoostingTrainer(parts, settings, ValidationPlan(data, validation), seed, earlier).train()


class BoostingTrainer:
    """Trains one model.

    `held_back` are rows that the caller has already split off. Without them or the user's
    validation rows, the plan holds some back whenever a step needs them.
    """

    def __init__(
        self,
        parts: BoostingParts,
        settings: BoostingSettings,
        plan: ValidationPlan,
        seed: int,
        earlier: FittedBoosting | None = None,
        held_back: Dataset | None = None,
    ) -> None:
        self._parts, self._settings, self._plan, self._seed = parts, settings, plan, seed
        self._data = data = plan.data
        self._validation, self._backend = plan.validation or held_back, data.table.backend
        self._earlier = earlier.boosted if earlier else None
        self._choice = earlier.record.choice if earlier else {}
        self._n_done = earlier.boosted.n_rounds_run if earlier else 0
        self._n_rounds = settings.n_rounds or parts.scheme.max_rounds or USUAL_ROUNDS
        self._n_labelled = int(data.n_rows if data.classes is None else np.sum(data.y >= 0))
        self._may_split = self._validation is None and not self._backend.limits_memory
        self._tries_both_forms = settings.tries_both_forms(parts, data.n_classes)
        self._combiner_learns = settings.combiner_learns(parts, data.task, data.classes)
        self._scores: History = {}  # The validation scores that chose the number of rounds.
        self._usual_reason = ALL_ROUNDS
        self._held_scores: list[HeldOutScores] = []  # Of the last trials, for the calibration.
        self._last_trials: list[Trial] = []
        self._shrinkage: Shrinkage | None = None
        self._shift: Array | float = 0.0
        self._has_split = False

    def train(self) -> TrainingResult:
        """Search, choose the number of rounds, run the loop, calibrate, and apply the combiner."""
        if self._earlier is None:
            self._search()
        else:
            parts = replace(self._parts, one_vs_rest=self._earlier.is_one_vs_rest)
            self._parts = parts.with_choice(self._choice)
        chooses_rounds = self._chooses_rounds
        acts_as_auto = self._settings.acts_as_auto(self._parts)
        if self._may_split and acts_as_auto and self._refits():
            if chooses_rounds:
                self._choose_rounds()
        elif self._may_split and (acts_as_auto or self._combiner_learns):
            self._hold_back()
            chooses_rounds &= self._n_labelled >= TINY_TABLE_ROWS
        model, history, stop_reason = self._run_loop(chooses_rounds)
        if model.terms:
            self._calibrate(model, model.n_rounds_run)
        else:
            _start_from_priors(model, self._data)
        record = RunRecord(self._seed, self._choice, history, self._shift)
        return self._result(model, record, stop_reason)

    def repeat(self, trial: FittedBoosting) -> TrainingResult:
        """Train with everything that a fit on fewer rows has chosen."""
        boosted, record = trial.boosted, trial.record
        parts = replace(self._parts, one_vs_rest=boosted.is_one_vs_rest)
        parts = parts.with_choice(record.choice)
        loop = BoostingLoop(parts, self._data, self._seed, name="all rows")
        n_rounds = boosted.n_rounds_run if self._chooses_rounds else self._n_rounds
        scores = {k: v for k, v in record.history.items() if k.startswith("validation_")}
        reason = run_rounds([loop], n_rounds, None, self._settings.callback, scores)
        history = history_of(loop, scores)
        loop.finish()
        loop.model.calibration = boosted.calibration
        if not loop.model.terms:
            _start_from_priors(loop.model, self._data)
        reason = reason or (BEST_ROUND if self._chooses_rounds else ALL_ROUNDS)
        return self._result(loop.model, replace(record, history=history), reason)

    def _run_loop(self, chooses_rounds: bool) -> tuple[BoostedModel, dict[str, Array], str]:
        """Return the model at its best round, the history of all rounds, and why they ended."""
        settings, n_rounds, stopping = self._settings, self._n_rounds, None
        loop = BoostingLoop(self._parts, self._data, self._seed, self._earlier, name="model")
        # Rows that were held back for a combiner do not end a run of a given number of rounds.
        if self._validation is not None and (chooses_rounds or self._plan.validation is not None):
            stopping = EarlyStopping(
                [(loop, self._validation)],
                self._data.metric,
                settings.patience,
                self._backend,
                ignores_tiny_progress=self._may_split,
                extends_patience=False,
                is_corrected=self._is_calibrated,
            )
            self._scores = stopping.history
            if chooses_rounds:
                n_rounds, self._usual_reason = self._n_done + MAX_AUTO_ROUNDS, AT_LIMIT
        reason = run_rounds([loop], n_rounds, stopping, settings.callback, self._scores)
        history = history_of(loop, self._scores)
        if stopping and stopping.rule.best_n_rounds < loop.n_rounds:
            loop.model.cut_back(stopping.rule.best_n_rounds)
        loop.finish()
        return loop.model, history, reason or self._usual_reason

    def _result(self, boosted: BoostedModel, record: RunRecord, stop_reason: str) -> TrainingResult:
        attributes = {"stop_reason_": stop_reason}
        if self._plan.validation is not None:
            attributes["validation_split_"] = GIVEN_ROWS
        elif self._has_split:
            attributes["validation_split_"] = self._plan.describe()
        rows = None if self._validation is None else DatasetReference(self._validation)
        split = attributes.get("validation_split_", "held-out rows")
        held_out = ValidationRows(rows, split, advice=HELD_OUT_ADVICE)
        schema, names = self._data.table.schema, self._data.target_names
        model = FittedBoosting(boosted.shifted(record.shift), record, schema, target_names=names)
        model = model.with_combiner(self._settings.combiner, held_out)
        if self._settings.combiner is None:
            model = model.with_shrinkage(self._shrinkage)
        return TrainingResult(model, attributes, held_out, partial(self._scored, model))

    def _scored(self, model: FittedBoosting) -> ScoredRows | None:
        """Return outputs on held-out rows: the model's own, or else those of the last trials."""
        if self._data.task in ("ranking", "survival") or self._combiner_learns:
            return None
        if (rows := self._validation) is not None:
            here = (
                [HeldOutScores(model.ranged_outputs(rows.table), rows.y, rows.weight)]
                if rows.n_rows
                else []
            )
            parts = [part for of_worker in self._backend.all_gather(here) for part in of_worker]
            return ScoredRows(*pooled(parts), self._pooled_times([rows])) if parts else None
        # The trials of a warm start began with members that may have learned from their rows.
        if not self._last_trials or self._earlier or self._settings.combiner is not None:
            return None
        held = self._held_scores or [part for trial in self._last_trials for part in trial.scores()]
        scores, y, weight = pooled(held)
        times = self._pooled_times([trial.held for trial in self._last_trials])
        if model.combined is not None:
            return ScoredRows(model.combined.shrink(scores.squeeze(axis=1)), y, weight, times)
        scores = scores * vote_size(model.boosted, self._data) + self._shift
        return ScoredRows(model.ranged(scores), y, weight, times)

    def _pooled_times(self, held: list[Dataset]) -> Array | None:
        parts = [part for rows in held for part in self._backend.all_gather(rows.times)]
        known = [part for part in parts if part is not None]
        return np.concatenate(known) if len(known) == len(parts) else None

    @property
    def _chooses_rounds(self) -> bool:
        return self._settings.chooses_rounds(self._parts)

    def _trials(
        self, least_rows: int, fraction: float, enough: int = ENOUGH_HELD_ROWS
    ) -> TrialRuns:
        sides = [] if self._validation is None else [(self._data, self._validation)]
        if (
            not sides
            and self._may_split
            and min(self._n_labelled, self._plan.n_distinct) >= least_rows
        ):
            sides = self._plan.trials(fraction, np.random.default_rng(self._seed), enough)
            self._has_split |= bool(sides)
        return TrialRuns(sides, self._seed, self._backend, f"trials {fraction} {enough}")

    def _search_trials(self) -> TrialRuns:
        return self._trials(TINY_TABLE_ROWS, SEARCH_FRACTION, SEARCH_ROWS)

    def _search(self) -> None:
        """Choose the multiclass form, and the scheme's "auto" parameters."""
        parts, tries_both = self._parts, self._tries_both_forms
        if not (tries_both or parts.scheme.choices()):
            return
        trials = self._search_trials()
        if tries_both and trials.sides:
            parts = replace(
                parts, one_vs_rest=is_better_against_rest(parts, trials, self._n_rounds)
            )
        moves_labels = self._is_calibrated and self._may_move_labels
        priors = class_priors(self._data) if moves_labels and self._data.metric is None else None
        self._choice, models = choose_parameters(
            parts, trials, self._n_rounds, self._data.metric, priors
        )
        self._parts = parts.with_choice(self._choice)
        self._keep_scores(models)

    def _refits(self) -> bool:
        """Return whether to learn from all rows. A tiny table has none to spare."""
        refit = self._settings.refit
        refit = self._plan.times is not None if refit == "auto" else refit
        return (refit or self._n_labelled < TINY_TABLE_ROWS) and not self._combiner_learns

    def _round_trials(self) -> TrialRuns:
        """Return the trials that choose the number of rounds, and calibrate."""
        settings = self._settings
        is_brief = settings.refit is not True and self._plan.times is None
        enough = (
            BRIEF_TRIAL_ROWS
            if is_brief and settings.acts_as_auto(self._parts)
            else ENOUGH_HELD_ROWS
        )
        return self._trials(LEAST_TRIAL_ROWS, settings.validation_fraction, enough)

    def _choose_rounds(self) -> None:
        settings, trials = self._settings, self._round_trials()
        if trials.sides:
            chosen = trials.stop_early(
                self._parts, settings.patience, self._n_done + MAX_AUTO_ROUNDS, self._earlier
            )
            self._n_rounds, self._scores = chosen.n_rounds or self._n_rounds, chosen.scores
            self._usual_reason = AT_LIMIT if chosen.is_at_limit else BEST_ROUND
            self._keep_scores(chosen.trials)
        else:
            self._n_rounds += self._n_done

    def _hold_back(self) -> None:
        rng = np.random.default_rng(self._seed)
        split = self._plan.hold_back(self._settings.validation_fraction, rng)
        if sides := self._plan.sides(split, rebin=True):
            (self._data, self._validation), self._has_split = sides, True

    @property
    def _is_calibrated(self) -> bool:
        scheme = self._parts.scheme
        when = scheme.calibration
        # By a metric of ranks, the run may end long before the scale of the score is right.
        if when == "never" and self._is_scored_by_rank:
            when = "auto"
        is_due = self._settings.acts_as_auto(self._parts) if when == "auto" else when != "never"
        is_due &= self._settings.calibrate is not False
        if self._data.classes is None:  # A metric has scored the predictions as they are.
            can_adjust = scheme.combiner is not None or scheme.fitted_loss is not None
            return is_due and can_adjust and self._data.metric is None
        # A learned link would scale the offset too.
        return is_due and scheme.combiner is None and self._parts.offsets is None

    @property
    def _may_move_labels(self) -> bool:
        """Whether calibration may change labels, and not only probabilities.

        With a given number of rounds, the labels must be those of the published algorithm. With a
        metric, they must be those that the metric scored.
        """
        is_free = self._data.metric is None or self._is_scored_by_rank
        return (self._settings.n_rounds is None or self._settings.calibrate is True) and is_free

    @property
    def _is_scored_by_rank(self) -> bool:
        metric = self._data.metric
        return self._data.n_classes == 2 and metric is not None and metric.only_ranks

    def _keep_scores(self, models: list[Trial]) -> None:
        # Calibration may use the training rows, which say nothing about new ones.
        self._last_trials = [trial for trial in models if trial.held is not self._data]
        if self._is_calibrated:
            self._held_scores = [scores for trial in models for scores in trial.scores()]

    def _calibrate(self, model: BoostedModel, n_rounds: int) -> None:
        if self._earlier is not None and n_rounds == self._n_done:
            model.calibration = self._earlier.calibration
            return
        if not self._is_calibrated:
            return
        size = vote_size(model, self._data)
        if self._validation is not None:
            self._keep_scores([Trial(model, self._validation, self._backend, size)])
        elif self._parts.scheme.calibration == "training" and not self._backend.limits_memory:
            self._keep_scores([Trial(model, self._data, self._backend, size)])
        elif not self._held_scores:
            # The same trials as would have chosen the parameters, had they been left at "auto".
            trials = self._search_trials() if self._parts.scheme.max_rounds else None
            trials = trials if trials and trials.sides else self._round_trials()
            self._keep_scores(
                trials.run(
                    self._parts, self._n_rounds if self._parts.scheme.max_rounds else n_rounds
                )
            )
        if not self._held_scores:
            return
        if self._data.classes is not None:
            was_chosen = bool(self._scores or self._choice) or self._settings.calibrate is True
            keeps_labels = not (was_chosen and self._may_move_labels)
            held = [trial._replace(scores=trial.scores * size) for trial in self._held_scores]
            priors = class_priors(self._data)
            model.calibration = best_calibration(held, model.scheme_link, priors, keeps_labels)
        elif (loss := model.schemes[0].fitted_loss) is not None:
            self._shift = best_shift(self._held_scores, loss)
        else:
            scores, y, weight = pooled(self._held_scores)
            self._shrinkage = fit_shrinkage(scores[:, 0], y, weight, best_constant(y, weight, 0))


def _start_from_priors(model: BoostedModel, data: Dataset) -> None:
    """Give a model without members the score that its link turns into the class priors."""
    if data.classes is None or model.offsets is not None:
        return
    priors = class_priors(data)

    def distance(start: Array) -> float:
        return float(((np.sqrt(model.link(start[None])[0]) - np.sqrt(priors)) ** 2).sum())

    model.start = optimize.minimize(distance, model.start, jac="3-point", tol=1e-12).x
