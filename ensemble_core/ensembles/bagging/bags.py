"""The samples of a bagged ensemble, and its members' outputs on the rows that they missed."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from ensemble_core.data.dataset import Dataset
from ensemble_core.ensembles.held_out.predictions import Predictions
from ensemble_core.ensembles.panel import Members
from ensemble_core.ensembles.recombining import ask_all
from ensemble_core.parts.sampler import Sample, Sampler
from ensemble_core.runtime.arrays import Array
from ensemble_core.runtime.threads import parallel_map

MAX_HELD_VALUES = 2**25  # The most out-of-bag outputs that are held at once.


@dataclass(frozen=True)
class Bags:
    """Draws each member's sample from the seed and its number, so none need be stored."""

    sampler: Sampler
    data: Dataset
    seed: int

    def draw(self, number: int) -> tuple[Sample, np.random.Generator]:
        """Return a member's sample, and the generator for the rest of its fit."""
        rng = np.random.default_rng([self.seed, number])
        return self.sampler.draw(self.data, rng), rng

    def missed(self, number: int) -> Array:
        """Return the mask of the rows that a member saw nothing of, not even their group."""
        counts, groups = self.draw(number)[0].counts, self.data.groups
        if counts is None:
            return np.zeros(self.data.n_rows, bool)
        return np.asarray((counts if groups is None else np.bincount(groups, counts)[groups]) == 0)

    def outputs(self, members: Members, labels_only: bool) -> Predictions:
        """Return out-of-bag outputs for every row or, if they are too many, for a random part."""
        n_rows, limit = self.data.n_rows, self._block_rows(members, labels_only)
        rows = np.sort(np.random.default_rng(self.seed).permutation(n_rows)[:limit])
        return next(self._outputs(members, labels_only, [rows]))

    def blocks(self, members: Members, labels_only: bool) -> Iterator[Predictions]:
        """Yield out-of-bag outputs for all rows, in order."""
        n_blocks = -(-self.data.n_rows // self._block_rows(members, labels_only))
        blocks = np.array_split(np.arange(self.data.n_rows), n_blocks)
        return self._outputs(members, labels_only, blocks)

    def _block_rows(self, members: Members, labels_only: bool) -> int:
        width = 1 if labels_only or self.data.classes is None else len(self.data.classes)
        return max(1, MAX_HELD_VALUES // (len(members) * width))

    def _outputs(
        self, members: Members, labels_only: bool, blocks: Sequence[Array]
    ) -> Iterator[Predictions]:
        packed = parallel_map(lambda name: np.packbits(self.missed(int(name))), list(members))
        for rows in blocks:
            data = self.data if len(rows) == self.data.n_rows else self.data.take(rows)
            present = partial(_unpack, packed, rows)
            yield ask_all(members, data, present=present, labels_only=labels_only)


def _unpack(packed: list[Array], rows: Array, member: int) -> Array:
    return np.unpackbits(packed[member])[rows] > 0
