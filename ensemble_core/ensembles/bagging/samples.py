"""The members' samples in bagging, and their outputs on the rows that they did not see."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, Self

import numpy as np

from ensemble_core.contracts.combiner import Roster, WeightedSum, add_output, as_if_all_present
from ensemble_core.contracts.sampler import Sample, Sampler
from ensemble_core.data.dataset import Dataset, DatasetReference
from ensemble_core.ensembles.checkpoints.journal import section
from ensemble_core.ensembles.combining import FittedCombiner
from ensemble_core.ensembles.held_out.comparison import CombinedOutputs, cross_fit
from ensemble_core.ensembles.held_out.predictions import (
    Predictions,
    held_out_predictions,
    predict_members,
)
from ensemble_core.ensembles.held_out.sources import HeldOut
from ensemble_core.ensembles.members import Member, Members, fit_on_sample
from ensemble_core.ensembles.model import BLOCK_VALUES
from ensemble_core.ensembles.workers import train_or_restore
from ensemble_core.runtime.arrays import Array
from ensemble_core.runtime.errors import InputError
from ensemble_core.runtime.threads import n_threads, parallel_map
from ensemble_core.validation.metrics import Metric
from ensemble_core.validation.plan import ValidationPlan

MANY_COPIES = 0.2  # As a share of the rows.
MAX_HELD_VALUES = 2**25  # The most out-of-bag outputs that are held at once.


@dataclass(frozen=True)
class MemberSamples:
    """Draws each member's sample from the seed and the member's number, so that none is stored."""

    sampler: Sampler
    plan: ValidationPlan
    seed: int

    def __post_init__(self) -> None:
        _ = self._drawn_from  # Computed once here, and not by every thread.

    @property
    def data(self) -> Dataset:
        return self.plan.data

    @property
    def split(self) -> str:
        """Which rows are out of bag, in a few words."""
        return self.plan.describe("out-of-bag rows", in_time=False)

    @cached_property
    def _drawn_from(self) -> Dataset:
        """The rows, with copies as groups if there are many. Else few would be out of bag."""
        data, copies = self.data, self.plan.copies
        is_repeated = copies is not None and np.mean(np.bincount(copies)[copies] > 1) > MANY_COPIES
        return replace(data, groups=self.plan.units) if is_repeated else data

    def draw(self, name: str) -> tuple[Sample, np.random.Generator]:
        """Return a member's sample, and the generator for the rest of its fit."""
        rng = np.random.default_rng([self.seed, int(name)])
        return self.sampler.draw(self._drawn_from, rng), rng

    def missed(self, name: str) -> Array:
        """Return the mask of the rows of which a member saw neither a copy nor the group."""
        return self._missed_by(self.draw(name)[0], slice(None))

    def fit(
        self, learner: Any, names: list[str], rows: Array | None = None
    ) -> tuple[Members, dict[str, Array]]:
        """Return the fitted members and, for each, which of some rows it missed."""

        def fit(name: str) -> tuple[Any, Array | None, Array]:
            sample, rng = self.draw(name)
            missed = np.empty(0, bool) if rows is None else self._missed_by(sample, rows)
            estimator = fit_on_sample(learner, self.data, self._merged(sample), rng)
            return estimator, sample.columns, missed

        results = train_or_restore(fit, names, section(self.data.kept, rows), str)
        estimators, columns, masks = zip(*results, strict=True)
        members = map(Member, estimators, columns)
        return dict(zip(names, members, strict=True)), dict(zip(names, masks, strict=True))

    def hold_back(self, fraction: float) -> tuple[Self, Dataset]:
        """Return the samples of the rows that are left for training, and the rows held back."""
        train, held = self.plan.hold_back(fraction, np.random.default_rng(self.seed))
        if not len(held):
            raise InputError("The combiner needs held-out rows, and 1 sample or group is too few.")
        return replace(self, plan=ValidationPlan(self.data.take(train))), self.data.take(held)

    def later_outputs(self, learner: Any, names: list[str], fraction: float) -> Predictions:
        """Fit the members again without the last rows in time, and return their outputs on those.

        Out of bag, a row would be predicted by members that have seen what came after it.
        """
        earlier, later = self.hold_back(fraction)
        return held_out_predictions(earlier.fit(learner, names)[0], later, self.plan.describe())

    def _merged(self, sample: Sample) -> Sample:
        """Give all draws of a row's copies to one, so that a leaf's size counts distinct rows."""
        has_weights = self.data.weight is not None and not sample.spends_weight
        if self._drawn_from is self.data or sample.counts is None or has_weights:
            return sample
        counts = np.bincount(self._first_copy, sample.counts, self.data.n_rows)
        return sample._replace(counts=counts.astype(sample.counts.dtype))

    @cached_property
    def _first_copy(self) -> Array:
        _, first, copy_of = np.unique(
            np.asarray(self.plan.copies), return_index=True, return_inverse=True
        )
        return np.asarray(first[copy_of])

    def _missed_by(self, sample: Sample, rows: Array | slice) -> Array:
        counts, units = sample.counts, self.plan.units
        if counts is None:
            return np.zeros(self.data.n_rows, bool)[rows]
        if sample.new_rows is not None:  # A row that went into a new one has been seen too.
            counts = counts + np.bincount(sample.new_rows.sources, minlength=len(counts))
        seen = counts[rows] if units is None else np.bincount(units, counts)[units[rows]]
        return np.asarray(seen == 0)

    def outputs(self, members: Members, labels_only: bool) -> Predictions:
        """Return out-of-bag outputs for every row or, if they are too many, for a random part."""
        n_rows, limit = self.data.n_rows, self._block_rows(members, labels_only)
        rows = np.sort(np.random.default_rng(self.seed).permutation(n_rows)[:limit])
        return next(self._outputs(members, labels_only, [rows]))

    def combined_outputs(self, members: Members, fitted: FittedCombiner) -> CombinedOutputs:
        """Join each row's out-of-bag outputs by a combiner that has not learned."""
        combiner, labels_only = fitted.combiner, fitted.kind == "label"
        if combiner.is_sum and isinstance(combiner, WeightedSum):
            total, present_weight = self._sums(members, fitted)
            combined = combiner.finish(as_if_all_present(total, present_weight, combiner.weights_))
            is_present = np.asarray(present_weight.reshape(len(present_weight), -1).any(axis=1))
            return CombinedOutputs(combined, combiner.rejects(combined), is_present)
        n_blocks = -(-self.data.n_rows // self._block_rows(members, labels_only))
        rows = np.array_split(np.arange(self.data.n_rows), n_blocks)
        parts = [cross_fit(block, combiner) for block in self._outputs(members, labels_only, rows)]
        return CombinedOutputs(*map(np.concatenate, zip(*parts, strict=True)))

    def _sums(self, members: Members, fitted: FittedCombiner) -> tuple[Array, Array]:
        """Return each row's weighted sum over the members that missed it, and their weight."""
        data, weights = self.data, dict(zip(fitted.names, fitted.combiner.weights_, strict=True))
        width = (data.n_classes,) if data.n_classes else fitted.combiner.output_shape_
        total = np.zeros((data.n_rows, *width))
        present_weight = np.zeros((data.n_rows, *fitted.combiner.weights_.shape[1:]))
        batch_size = max(n_threads(), BLOCK_VALUES // total.size)
        for start in range(0, len(weights), batch_size):
            asked = {name: members[name] for name in fitted.names[start : start + batch_size]}
            outputs = predict_members(
                asked,
                data.table,
                data.classes,
                present=self.missed,
                labels_only=fitted.kind == "label",
            )
            for name, member in outputs.items():
                assert member.present is not None
                add_output(total, member.values, weights[name])
                present_weight += np.multiply.outer(member.present, weights[name])
        return total, present_weight

    def _block_rows(self, members: Members, labels_only: bool) -> int:
        width = 1 if labels_only else self.data.n_classes or self.data.y[0].size
        return max(1, MAX_HELD_VALUES // (len(members) * width))

    def _outputs(
        self, members: Members, labels_only: bool, blocks: Sequence[Array]
    ) -> Iterator[Predictions]:
        bits = parallel_map(lambda name: np.packbits(self.missed(name)), list(members))
        packed = dict(zip(members, bits, strict=True))
        for rows in blocks:
            data = self.data if len(rows) == self.data.n_rows else self.data.take(rows)
            present = partial(_unpack, packed, rows >> 3, (128 >> (rows & 7)).astype(np.uint8))
            data = replace(data, timeline=None)  # Out of bag, every member has seen later rows.
            yield held_out_predictions(
                members, data, self.split, present=present, labels_only=labels_only
            )


def _unpack(packed: dict[str, Array], byte: Array, bit: Array, name: str) -> Array:
    return np.asarray(packed[name][byte] & bit > 0)


@dataclass(frozen=True, eq=False)
class OutOfBag(HeldOut):
    """Computes out-of-bag outputs when they are needed, by drawing the samples again.

    Attributes
    ----------
    reference : DatasetReference or None
        The training rows. Pickling leaves None.
    learner, validation_fraction
        For the trial fit that scores rows in time order.
    metric : Metric or None
        What the outputs are judged by, if it is not the default.
    """

    reference: DatasetReference | None
    sampler: Sampler
    seed: int
    learner: Any
    validation_fraction: float
    metric: Metric | None = None

    def find(self, members: Members, roster: Roster, labels_only: bool) -> Predictions | None:
        if (samples := self._samples()) is None:
            return None
        outputs = samples.outputs(members, labels_only)
        return outputs if outputs.present().any() else None

    def for_scoring(self, members: Members, roster: Roster, is_selected: bool) -> Predictions:
        if (samples := self._samples()) is None or samples.plan.times is None:
            return super().for_scoring(members, roster, is_selected)
        return samples.later_outputs(self.learner, roster.names, self.validation_fraction)

    def _samples(self) -> MemberSamples | None:
        if self.reference is None:
            return None
        data = replace(self.reference.get(), metric=self.metric)
        return MemberSamples(self.sampler, ValidationPlan(data), self.seed)
