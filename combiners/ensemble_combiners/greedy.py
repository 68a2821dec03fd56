"""Forward selection with replacement (Caruana, Niculescu-Mizil, Crew & Ksikes, 2004)."""

from collections.abc import Callable
from dataclasses import replace
from typing import Annotated

import numpy as np
from pydantic import Field

from ensemble_combiners._search import has_other_metric, loss_of
from ensemble_combiners._squares import error_products
from ensemble_core.kit import (
    Array,
    MetricSpec,
    Outputs,
    Roster,
    WeightedSum,
    kernel,
    n_threads,
    parallel_map,
    resolve_metric,
)

# Given how often each member has been chosen, the loss with each one chosen once more.
Trial = Callable[[Array], Array]
Steps = Annotated[int, Field(ge=1, le=100_000)]

_TIE = 1e-12
_FACTORS = 16  # This many probabilities of at least 1e-15 can be multiplied without underflow.
_LANES = 256


class Greedy(WeightedSum):
    """Adds, again and again, the member that most helps the mean, and keeps the best prefix.

    Args:
        n_steps: How many members to add, counting repeats.
        metric: What to judge by; by default the ensemble's metric, or else log loss or squared
            error.
    """

    follows_metric = True

    def __init__(self, n_steps: Steps = 50, metric: MetricSpec = None) -> None:
        self.n_steps = n_steps
        self.metric = metric

    def start(self, roster: Roster) -> None:
        self.labels_ = roster.classes
        roster.check_metric(self.metric)

    def learn(self, outputs: Outputs) -> None:
        if self.metric is not None:
            outputs = replace(outputs, metric=resolve_metric(self.metric, self.labels_))
        if has_other_metric(outputs):
            trial = _by_any_metric(outputs)
        else:
            trial = _by_log_loss(outputs) if outputs.n_classes else _by_squared_error(outputs)
        counts, best = np.zeros(outputs.n_members), np.inf
        self.weights_ = np.full(outputs.n_members, 1 / outputs.n_members)
        for step in range(1, self.n_steps + 1):
            losses = np.nan_to_num(trial(counts), nan=np.inf, posinf=np.inf)
            least = losses.min()
            counts[(losses <= least + _TIE * abs(least)).argmax()] += 1
            if least + _TIE * abs(least) < best:
                best, self.weights_ = least, counts / step


def _by_any_metric(outputs: Outputs) -> Trial:
    def trial(counts: Array) -> Array:
        total, size = outputs.of_members(counts > 0).total(counts[counts > 0]), counts.sum() + 1
        return np.array([loss_of(outputs, (total + v) / size) for v in outputs.values])

    return trial


def _by_squared_error(outputs: Outputs) -> Trial:
    products = error_products(outputs)

    def trial(counts: Array) -> Array:
        overlap = products @ counts
        return np.asarray(
            (counts @ overlap + 2 * overlap + products.diagonal()) / (counts.sum() + 1) ** 2
        )

    return trial


def _by_log_loss(outputs: Outputs) -> Trial:
    # Each step reads all of this, so single precision halves its time.
    likelihood = np.empty((outputs.n_members, outputs.n_rows), np.float32)
    true_class = np.arange(outputs.n_rows) * outputs.n_classes + outputs.y
    for own, proba in zip(likelihood, outputs.values, strict=True):
        np.maximum(proba.take(true_class), 1e-15, out=own, casting="same_kind")
    blocks = np.array_split(likelihood, n_threads())
    is_weighted = np.ptp(outputs.weight) > 0
    total, counted = np.zeros(outputs.n_rows), np.zeros(outputs.n_members)

    def log_sums(block: Array) -> Array:
        if is_weighted:
            return np.array([np.log(total + own) @ outputs.weight for own in block])
        products = np.empty(-(-len(total) // (_FACTORS * _LANES)) * _LANES)
        sums = np.empty(len(block))
        _sum_logs(block, total, products, sums)
        return sums

    def trial(counts: Array) -> Array:
        for member in np.flatnonzero(counts > counted):
            total[:] += likelihood[member]
        counted[:] = counts
        sums = np.concatenate(parallel_map(log_sums, blocks))
        return np.asarray(np.log(counts.sum() + 1) - sums / outputs.weight.sum())

    return trial


@kernel
def _sum_logs(likelihood: Array, total: Array, products: Array, sums: Array) -> None:
    """Sum log(total + likelihood[member]) with one logarithm for every `_FACTORS` rows."""
    for member in range(len(likelihood)):
        for lane in range(len(products)):
            products[lane] = 1.0
        for start in range(0, len(total), _LANES):
            own, shared = likelihood[member, start : start + _LANES], total[start : start + _LANES]
            lanes = products[start // (_FACTORS * _LANES) * _LANES :]
            for lane in range(len(own)):
                lanes[lane] *= shared[lane] + own[lane]
        log_sum = 0.0
        for product in products:
            log_sum += np.log(product)
        sums[member] = log_sum
