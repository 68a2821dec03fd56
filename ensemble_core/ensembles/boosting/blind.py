"""Drawing a sample a block of rows at a time, so that it is the same wherever the rows live."""

import numpy as np

from ensemble_core.data.backends import SHARD_ROWS
from ensemble_core.data.dataset import Dataset
from ensemble_core.data.table import Table
from ensemble_core.parts.sampler import Sample, Sampler
from ensemble_core.runtime.arrays import Array
from ensemble_core.runtime.threads import parallel_map


def draw_blindly(
    sampler: Sampler, data: Dataset, rng: np.random.Generator
) -> tuple[Array | None, Array | None]:
    """Return each row's weight times its count, and the columns, from a sampler that `is_blind`."""
    backend, schema, seed = data.table.backend, data.table.schema, int(rng.integers(2**63))
    n_rows = backend.total_rows(data.n_rows)
    n_blocks = -(-n_rows // SHARD_ROWS)
    bounds = np.arange(n_blocks + 1) * n_rows // n_blocks

    def draw(block: int) -> Sample:
        blank = np.broadcast_to(0.0, (bounds[block + 1] - bounds[block], schema.n_columns))
        rows = Dataset(Table(blank, schema), blank[:, 0])
        return sampler.draw(rows, np.random.default_rng([seed, block]))

    if (first := draw(0)).counts is None:
        return data.weight, first.columns
    weight = backend.empty(data.n_rows, float)

    def fill(shard: tuple[int, slice]) -> None:
        start, here = shard
        stop = start + here.stop - here.start
        blocks = range(bounds.searchsorted(start, "right") - 1, bounds.searchsorted(stop))
        counts = np.hstack(
            [np.asarray((draw(block) if block else first).counts) for block in blocks]
        )
        own = counts[start - bounds[blocks[0]] : stop - bounds[blocks[0]]]
        weight[here] = own if data.weight is None else own * data.weight[here]

    parallel_map(fill, backend.shards(data.n_rows))
    return weight, first.columns
