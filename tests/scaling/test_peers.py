"""The exchange between any number of workers, with threads and queues in their place."""

from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from queue import SimpleQueue

import numpy as np
import pytest

from ensemble_core.cluster.backend import ClusterBackend


class Queues:
    def __init__(self, rank, size, queues):
        self.rank, self.addresses, self._queues = rank, [""] * size, queues

    def swap(self, other, message, *, sends=True, gets=True):
        if sends:
            self._queues[self.rank, other].put(message)
        return self._queues[other, self.rank].get(timeout=30) if gets else None


@pytest.mark.parametrize("size", [1, 2, 3, 4, 7, 8, 13, 100])
def test_every_worker_gets_every_total_in_few_messages(size):
    queues = defaultdict(SimpleQueue)

    def work(rank):
        peers = ClusterBackend(Queues(rank, size, queues))
        sums = [np.full((1, 3), rank), np.full((2, 2), 1)]
        peers.add_across_workers(sums)
        n_messages = peers.traffic["messages"]
        peers.set_partition_sizes({size - 1 - rank: 10})
        totals = [rows.sum(axis=0).tolist() for rows in sums]
        return (
            totals,
            peers.gather_shards([rank]),
            peers.total_rows(10),
            peers.shards(10)[0][0],
            n_messages,
        )

    with ThreadPoolExecutor(size) as pool:
        found = list(pool.map(work, range(size)))
    for rank, (totals, ranks, n_rows, first, n_messages) in enumerate(found):
        assert totals == [[sum(range(size))] * 3, [2 * size] * 2]
        assert ranks == list(range(size))[::-1]
        assert (n_rows, first) == (10 * size, 10 * (size - 1 - rank))
        assert n_messages <= np.ceil(np.log2(size))
