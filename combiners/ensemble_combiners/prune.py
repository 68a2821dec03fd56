"""Keeping a subset of the members."""

from dataclasses import replace
from typing import Literal

import numpy as np

from ensemble_combiners import _selection
from ensemble_core.kit import (
    Count,
    InputError,
    MetricSpec,
    NonNegative,
    OutputKind,
    Outputs,
    Roster,
    Share,
    WeightedSum,
    resolve_metric,
)


class Prune(WeightedSum):
    """Keeps some members, joined as the recipe would join them. The rest are discarded.

    Args:
        keep: A number of members, or a share of them.
        by: How to choose. "loss": the least held-out squared error, of probabilities in
            classification. "error": add whichever member most reduces the error of the vote, or
            `metric`. "margin": drop whichever member the mean margin misses least. "kappa": the
            pairs that agree least. "weight": the largest coefficients, which needs no data.
        transfer: Give a dropped member's weight to the kept one that agrees with it most. By
            default only "kappa" does.
        threshold: With "weight", keep every member above this instead of a number of them.
        metric: Implies "error", and judges by this. By default "loss" and "error" judge by the
            ensemble's metric, if it has one.
        refit: For members that correct one another, as in Newton boosting, of which the first
            rounds are kept: fit the rounds' coefficients again on held-out rows.
    """

    takes_mask = only_selects = True

    def __init__(
        self,
        keep: Count | Share = 0.5,
        by: Literal["loss", "error", "margin", "kappa", "weight"] = "loss",
        transfer: bool | None = None,
        threshold: NonNegative | None = None,
        metric: MetricSpec = None,
        refit: bool = False,
    ) -> None:
        self.keep = keep
        self.by = by
        self.transfer = transfer
        self.threshold = threshold
        self.metric = metric
        self.refit = refit

    @property
    def needs(self) -> OutputKind:  # type: ignore[override]
        return "label" if self.by_votes_ else "proba"

    @property
    def learns(self) -> bool:
        return self.refit if self.truncates_ else self.by != "weight" or bool(self.transfer)

    @property
    def follows_metric(self) -> bool:  # type: ignore[override]
        return not self.truncates_ and self.by in ("loss", "error")

    def start(self, roster: Roster) -> None:
        self.truncates_ = roster.are_increments
        if self.truncates_:
            if self.by != "loss" or self.transfer or self.threshold or self.metric:
                raise InputError(
                    "These members correct one another, so pruning keeps the first rounds. Give "
                    "it 'keep' and perhaps 'refit', and nothing else."
                )
            self.kept_, self.weights_ = np.arange(self._size()), np.ones(self._size())
            return
        if self.refit:
            raise InputError("refit is for members that correct one another; these ones vote.")
        if roster.classes is None and (self.by in ("margin", "kappa") or self.transfer):
            raise InputError(
                "Margins and kappa need classes; prune by 'loss', 'error' or 'weight'."
            )
        if self.threshold is not None and self.by != "weight":
            raise InputError("A threshold applies to weights; set by='weight' too.")
        if self.metric is not None and self.by not in ("loss", "error"):
            raise InputError(f"Pruning by {self.by!r} uses no metric; set by='error'.")
        roster.check_metric(self.metric)
        self.labels_ = roster.classes
        self.by_votes_ = roster.by_votes or set(roster.gives) != {"proba"}
        if not self.learns:
            self._keep(self._heaviest())

    def learn(self, outputs: Outputs) -> None:
        if self.truncates_:
            self.weights_ = _selection.refitted(outputs)
            return
        if self.metric is not None:
            outputs = replace(outputs, metric=resolve_metric(self.metric, self.labels_))
        weights, size = self.weights_, self._size()
        transfers = self.by == "kappa" if self.transfer is None else self.transfer
        kappa = _selection.kappas(outputs) if transfers or self.by == "kappa" else np.empty(0)
        if self.by == "weight":
            kept = self._heaviest()
        elif self.by == "kappa":
            kept = _selection.by_kappa(kappa, weights, size)
        elif self.by == "margin":
            kept = _selection.by_margin(outputs, weights, size)
        elif outputs.metric is not None:
            kept = _selection.by_metric(outputs, weights, size)
        elif self.by == "error" and outputs.n_classes:
            kept = _selection.by_error(outputs, weights, size)
        else:
            kept = _selection.by_squared_error(outputs, weights, size)
        if transfers:
            heirs = np.sort(kept)[kappa[:, np.sort(kept)].argmax(axis=1)]
            heirs[kept] = kept
            self.weights_ = np.bincount(heirs, weights, len(weights))
        self._keep(kept)

    def _size(self) -> int:
        n_members = len(self.weights_)
        wanted = self.keep if self.keep >= 1 else max(1, round(self.keep * n_members))
        return min(int(wanted), n_members)

    def _heaviest(self) -> list[int]:
        sizes, size = np.abs(self.weights_), self._size()
        if self.threshold is not None:
            size = max(1, int((sizes > self.threshold).sum()))
        return list(np.argsort(-sizes, kind="stable")[:size])

    def _keep(self, members: list[int]) -> None:
        self.kept_ = np.sort(members)
        self.weights_ = self.weights_[self.kept_]
        if self.labels_ is None:
            self.weights_ = self.weights_ / self.weights_.sum()
