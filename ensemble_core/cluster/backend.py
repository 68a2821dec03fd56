"""The backend of rows that are spread over workers: every worker ends up with every total."""

import io
import pickle
from collections import Counter
from collections.abc import Callable, Sequence
from itertools import accumulate
from typing import Any, Protocol, TypeVar

import numpy as np

from ensemble_core.data.backends import Backend
from ensemble_core.runtime.arrays import Array

Item = TypeVar("Item")
Result = TypeVar("Result")


class Communicator(Protocol):
    """What `Links` offers."""

    rank: int
    addresses: list[str]

    def swap(self, other: int, message: Any, *, sends: bool = True, gets: bool = True) -> Any: ...


class ClusterBackend(Backend):
    """One worker's part of a fit.

    Attributes:
        traffic: This worker's "exchanges", and the "messages" and "bytes" that it has sent.
    """

    limits_memory = is_distributed = True

    def __init__(self, wires: Communicator) -> None:
        self._wires, self._n_rows, self.is_first_worker = wires, 0, wires.rank == 0
        self._shards: list[tuple[int, slice]] = []
        self.traffic: Counter[str] = Counter()

    def set_partition_sizes(self, pieces: dict[int, int]) -> None:
        # Shards are cut within pieces, so no sum depends on which worker has which piece.
        sizes = dict(
            sorted(piece for theirs in self.all_gather(pieces) for piece in theirs.items())
        )
        firsts = dict(zip(sizes, accumulate(sizes.values(), initial=0), strict=False))
        self._n_rows = sum(sizes.values())
        for (number, size), start in zip(pieces.items(), accumulate(pieces.values(), initial=0)):  # noqa: B905
            for first, span in super().shards(size):
                here = slice(start + span.start, start + span.stop)
                self._shards.append((firsts[number] + first, here))

    def total_rows(self, n_rows: int) -> int:
        return self._n_rows

    def shards(self, n_rows: int) -> list[tuple[int, slice]]:
        return self._shards

    def gather_shards(self, results: list[Result]) -> list[Result]:
        placed = {first: result for (first, _), result in zip(self._shards, results, strict=True)}
        everyone = {
            first: result for theirs in self.all_gather(placed) for first, result in theirs.items()
        }
        return [everyone[first] for first in sorted(everyone)]

    def all_gather(self, value: Result) -> list[Result]:
        # Pickles can be joined end to end, so the workers in between need not read them.
        mine = np.frombuffer(pickle.dumps(value), np.uint8)
        stream = io.BytesIO(self._reduce(mine, np.append).tobytes())
        return [pickle.load(stream) for _ in self._wires.addresses]

    def add_across_workers(self, sums: list[Array]) -> None:
        mine = [rows[0] if len(rows) == 1 else rows.sum(axis=0) for rows in sums]
        total = self._reduce(np.concatenate(mine), np.add)
        for rows, own in zip(sums, mine, strict=True):
            rows[0] = total[: len(own)] if len(rows) == 1 else total[: len(own)] - own + rows[0]
            total = total[len(own) :]

    def map(self, function: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
        return [function(item) for item in items]

    def _reduce(self, mine: Array, combine: Callable[[Array, Array], Array]) -> Array:
        """Combine all workers' messages, by recursive doubling."""
        rank, size = self._wires.rank, len(self._wires.addresses)
        self.traffic["exchanges"] += 1
        n_paired = 1 << (size.bit_length() - 1)
        if rank >= n_paired:  # It has no partner, so another stands in for it.
            return self._swap(rank - n_paired, mine)
        if has_guest := rank + n_paired < size:
            mine = combine(mine, self._wires.swap(rank + n_paired, None, sends=False))
        for step in range(n_paired.bit_length() - 1):
            other = rank ^ (1 << step)
            theirs = self._swap(other, mine)
            mine = combine(mine, theirs) if rank < other else combine(theirs, mine)
        if has_guest:
            self._swap(rank + n_paired, mine, gets=False)
        return mine

    def _swap(self, other: int, message: Array, gets: bool = True) -> Array:
        self.traffic.update(messages=1, bytes=message.nbytes)
        answer: Array = self._wires.swap(other, message, gets=gets)
        return answer
