"""The samples of a bagged ensemble, and its members' outputs on the rows that they missed."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from ensemble_core.data.dataset import Dataset
from ensemble_core.ensembles.blend import Blend
from ensemble_core.ensembles.held_out.comparison import Verdicts, cross_fit
from ensemble_core.ensembles.held_out.predictions import Predictions
from ensemble_core.ensembles.members import fit_on_sample
from ensemble_core.ensembles.panel import BLOCK_VALUES, Members, ask_members
from ensemble_core.ensembles.recombining import ask_all
from ensemble_core.ensembles.workers import train_members
from ensemble_core.parts.combiner import WeightedSum, add_output, as_if_all_present
from ensemble_core.parts.sampler import Sample, Sampler
from ensemble_core.runtime.arrays import Array
from ensemble_core.runtime.threads import n_threads, parallel_map
from ensemble_core.validation.plan import ValidationPlan

MANY_COPIES = 0.2  # As a share of the rows.
MAX_HELD_VALUES = 2**25  # The most out-of-bag outputs that are held at once.


@dataclass(frozen=True)
class Bags:
    """Draws each member's sample from the seed and its name, a number, so none need be stored."""

    sampler: Sampler
    plan: ValidationPlan
    seed: int

    def __post_init__(self) -> None:
        _ = self._drawn_from  # Before the threads that draw would each work it out.

    @property
    def data(self) -> Dataset:
        return self.plan.data

    @property
    def split(self) -> str:
        """Says which rows are out of bag."""
        return self.plan.describe("out-of-bag rows", in_time=False)

    @cached_property
    def _drawn_from(self) -> Dataset:
        """Many copies are drawn together, as a group is, or few would ever all be out of bag."""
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
            return (
                fit_on_sample(learner, self.data, self._merged(sample), rng),
                sample.columns,
                missed,
            )

        fitted = dict(zip(names, train_members(fit, names), strict=True))
        return {k: own[:2] for k, own in fitted.items()}, {k: own[2] for k, own in fitted.items()}

    def _merged(self, sample: Sample) -> Sample:
        """Give all draws of a row's copies to one, so that a leaf's least rows are distinct."""
        has_weights = self.data.weight is not None and not sample.spends_weight
        if self._drawn_from is self.data or sample.counts is None or has_weights:
            return sample
        counts = np.bincount(self._first_copy, sample.counts, self.data.n_rows)
        return sample._replace(counts=counts.astype(np.intp))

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
        seen = counts[rows] if units is None else np.bincount(units, counts)[units[rows]]
        return np.asarray(seen == 0)

    def outputs(self, members: Members, labels_only: bool) -> Predictions:
        """Return out-of-bag outputs for every row or, if they are too many, for a random part."""
        n_rows, limit = self.data.n_rows, self._block_rows(members, labels_only)
        rows = np.sort(np.random.default_rng(self.seed).permutation(n_rows)[:limit])
        return next(self._outputs(members, labels_only, [rows]))

    def verdicts(self, members: Members, blend: Blend) -> Verdicts:
        """Join each row's out-of-bag outputs by a combiner that has not learned."""
        combiner, labels_only = blend.combiner, blend.kind == "label"
        if combiner.is_sum and isinstance(combiner, WeightedSum):
            total, there = self._sums(members, blend)
            combined = combiner.finish(as_if_all_present(total, there, combiner.weights_))
            answered = np.asarray(there.reshape(len(there), -1).any(axis=1))
            return Verdicts(combined, combiner.rejects(combined), answered)
        n_blocks = -(-self.data.n_rows // self._block_rows(members, labels_only))
        rows = np.array_split(np.arange(self.data.n_rows), n_blocks)
        parts = [cross_fit(block, combiner) for block in self._outputs(members, labels_only, rows)]
        return Verdicts(*map(np.concatenate, zip(*parts, strict=True)))

    def _sums(self, members: Members, blend: Blend) -> tuple[Array, Array]:
        """Return each row's weighted sum over the members that missed it, and their weight."""
        data, weights = self.data, dict(zip(blend.names, blend.combiner.weights_, strict=True))
        total = np.zeros(data.n_rows if data.classes is None else (data.n_rows, len(data.classes)))
        there = np.zeros((data.n_rows, *blend.combiner.weights_.shape[1:]))
        wave = max(n_threads(), BLOCK_VALUES // total.size)
        for start in range(0, len(weights), wave):
            asked = {name: members[name] for name in blend.names[start : start + wave]}
            answers = ask_members(
                asked,
                data.table,
                data.classes,
                present=self.missed,
                labels_only=blend.kind == "label",
            )
            for name, own in answers.items():
                assert own.present is not None
                add_output(total, own.values, weights[name])
                there += np.multiply.outer(own.present, weights[name])
        return total, there

    def _block_rows(self, members: Members, labels_only: bool) -> int:
        width = 1 if labels_only or self.data.classes is None else len(self.data.classes)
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
            yield ask_all(members, data, self.split, present=present, labels_only=labels_only)


def _unpack(packed: dict[str, Array], byte: Array, bit: Array, name: str) -> Array:
    return np.asarray(packed[name][byte] & bit > 0)
