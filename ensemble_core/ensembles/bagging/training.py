"""Training a bagged ensemble: the members, the combiner and the out-of-bag score."""

import warnings
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from ensemble_core.contracts.combiner import Combiner, Roster
from ensemble_core.contracts.sampler import Sampler
from ensemble_core.data.dataset import Dataset, DatasetReference
from ensemble_core.ensembles.bagging.noise_check import LEAST_MEMBERS, fit_checked
from ensemble_core.ensembles.bagging.samples import MemberSamples, OutOfBag
from ensemble_core.ensembles.combining import kind_needed, must_learn
from ensemble_core.ensembles.held_out.comparison import cross_fit
from ensemble_core.ensembles.held_out.outputs import can_mask
from ensemble_core.ensembles.held_out.predictions import Predictions, held_out_predictions
from ensemble_core.ensembles.held_out.sources import HeldOut, StoredOutputs
from ensemble_core.ensembles.member_settings import has_offset, loss_as_metric
from ensemble_core.ensembles.model import CombinedModel, TrainingResult
from ensemble_core.ensembles.preprocessing import with_preprocessing
from ensemble_core.runtime.arrays import Array
from ensemble_core.runtime.errors import InputError
from ensemble_core.specs.resolve import name_of
from ensemble_core.validation.held_out_summary import ScoredRows
from ensemble_core.validation.metrics import metric_for
from ensemble_core.validation.plan import ValidationPlan


class BaggingParts(NamedTuple):
    """The resolved parts, with the learner as the user gave it."""

    learner: Any
    learner_spec: Any
    sampler: Sampler
    combiner: Combiner
    roster: Roster


class BaggingSettings(NamedTuple):
    """The estimator's parameters that steer training."""

    oob_score: bool
    validation_fraction: float
    has_default_combiner: bool


def train_bagging(
    parts: BaggingParts, settings: BaggingSettings, plan: ValidationPlan, seed: int
) -> TrainingResult:
    """Fit a member to each sample, and the combiner to outputs on rows that they did not see."""
    data, combiner, roster = plan.data, parts.combiner, replace(parts.roster, seed=seed)
    learner = with_preprocessing(parts.learner, parts.learner_spec, data.table)
    samples, held_back = _samples(parts, settings, plan, seed)
    if has_offset(learner) and samples.draw(roster.names[0])[0].columns is not None:
        raise InputError(
            f"The sampler {name_of(parts.sampler)} draws columns, so a member could lose its "
            "offset or exposure. Draw only rows, or give the sampler to the boosting inside."
        )
    has_quantiles = bool(roster.output_shape) and data.y.ndim == 1
    metric = data.metric or (loss_as_metric([learner], data) if has_quantiles else None)
    # A sampler that looks at the rows shifts the classes on purpose, so it is not checked.
    is_checked = settings.has_default_combiner and len(roster.names) >= LEAST_MEMBERS
    # Mixing in the mean would weaken an offset, and pull quantiles together.
    if is_checked and parts.sampler.is_blind(False) and not (has_quantiles or has_offset(learner)):
        members, shrinkage, checked = fit_checked(learner, samples, roster.names)
    else:
        members, shrinkage, checked = samples.fit(learner, roster.names)[0], None, None

    def scored() -> ScoredRows | None:
        # Rows out of bag lie among the others in time, so they would flatter the model.
        return checked if plan.times is None else None

    held_out: HeldOut
    outputs: Predictions | None
    if held_back is not None:
        outputs = held_out_predictions(members, held_back, plan.describe())
        held_out = StoredOutputs(outputs)
    else:
        fraction = settings.validation_fraction
        held_out = OutOfBag(DatasetReference(data), parts.sampler, seed, learner, fraction, metric)
        labels_only = kind_needed(combiner, data.classes) == "label"
        outputs = samples.outputs(members, labels_only) if must_learn(combiner, roster) else None
    if outputs is not None:
        outputs.metric = metric
    model = CombinedModel.train(members, combiner, roster, outputs, data.table.schema)
    model = replace(model, shrinkage=shrinkage) if shrinkage else model
    if not settings.oob_score:
        attributes = {} if outputs is None else {"validation_split_": outputs.split}
        return TrainingResult(model, attributes, held_out, scored)

    if held_back is None and plan.times is not None:
        outputs = samples.later_outputs(learner, roster.names, settings.validation_fraction)
    score, by_row = _score(model, samples, outputs, data)
    split = samples.split if outputs is None else outputs.split
    held_out = replace(held_out, ensemble_outputs=by_row)
    return TrainingResult(
        model, {"oob_score_": score, "validation_split_": split}, held_out, scored
    )


def _samples(
    parts: BaggingParts, settings: BaggingSettings, plan: ValidationPlan, seed: int
) -> tuple[MemberSamples, Dataset | None]:
    """Return the samples, and rows held back if the combiner cannot learn out of bag."""
    samples = MemberSamples(parts.sampler, plan, seed)
    learns = must_learn(parts.combiner, parts.roster)
    if learns or (settings.oob_score and plan.times is None):
        misses_rows = any(samples.missed(name).any() for name in parts.roster.names)
        if learns and not (misses_rows and can_mask(parts.combiner)):
            return samples.hold_back(settings.validation_fraction)
        if not misses_rows:
            raise InputError(
                f"The sampler {name_of(parts.sampler)} leaves no row out, so there is no "
                "out-of-bag score. Draw fewer rows, or set oob_score=False."
            )
    return samples, None


def _score(
    model: CombinedModel, samples: MemberSamples, outputs: Predictions | None, data: Dataset
) -> tuple[float, Array]:
    """Return the accuracy or R² on held-out rows, and each input row's output (NaN if none)."""
    if outputs is None:
        combined, rejected, is_present = samples.combined_outputs(model.members(), model.combiner)
        rows, y = data.positions, data.y
    else:
        combined, rejected, is_present = cross_fit(outputs, model.combiner.combiner)
        rows, y = outputs.rows, outputs.targets
    if not is_present.any():
        raise InputError(
            "Too few rows or groups were left out to score the combiner on some that it did "
            "not learn from. Raise validation_fraction, or set oob_score=False."
        )
    if outputs is None and (n_missed := np.count_nonzero(~is_present)):
        warnings.warn(
            f"{n_missed:,} rows were in every sample, themselves or through a copy or their "
            "group, and are left out of oob_score_. More members would cover more of them.",
            stacklevel=2,
        )
    rows, y, combined = rows[is_present], y[is_present], model.shrink(combined)[is_present]
    n_given = data.n_rows if data.kept is None else data.kept.max() + 1
    by_row, weight = np.full((n_given, *combined.shape[1:]), np.nan), np.ones(n_given)
    by_row[rows] = combined
    if data.weight is not None:
        weight[slice(None) if data.kept is None else data.kept] = data.weight
    if data.classes is None:
        name = "accuracy" if data.task == "multilabel" else "r2"
        return metric_for(name, data).score(y, combined, weight[rows]), by_row
    is_right = (combined.argmax(axis=1) == y) & ~rejected[is_present]
    return float(np.average(is_right, weights=weight[rows])), by_row
