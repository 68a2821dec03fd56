"""A learner over the members' outputs (Wolpert, 1992; Breiman, 1996)."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.special import expit

from ensemble_combiners._search import best_weights, has_other_metric, loss_of
from ensemble_combiners._squares import nonnegative_fit
from ensemble_combiners.pool import Pool
from ensemble_core.kit import (
    Array,
    Dataset,
    LearnerSpec,
    OutputKind,
    Outputs,
    Roster,
    Schema,
    Table,
    Task,
    WeightedSum,
    calibrated,
    deferred,
    fit_curves,
    fit_member,
    member_output,
    resolve,
    shares,
)

linear_model = deferred("sklearn.linear_model")

LEAST_PROBABILITY = 1e-4  # A member that says 0 must not get an unbounded say.


class Stacking(WeightedSum):
    """Fits a meta-learner to the members' held-out outputs.

    Args:
        meta: Any learner. The default can reproduce any one member, so it does not lose to the
            best: a `pool` of the probabilities, or non-negative least squares.
        levels: Further layers between the members and `meta`, each given like a committee's
            `members`. All layers use the same folds.
        passthrough: Give every layer the features too.
        log_odds: Give the first layer centred logarithms of the probabilities. The default
            `meta` is then logistic regression.

    Attributes:
        pool_: The default `meta` for classes, or None.
        curves_: For that, by position, the calibration of members that have no probabilities.
    """

    pool_: Pool | None = None

    def __init__(
        self,
        meta: LearnerSpec = None,
        levels: list[Any] | None = None,
        passthrough: bool = False,
        log_odds: bool = False,
    ) -> None:
        self.meta = meta
        self.levels = levels
        self.passthrough = passthrough
        self.log_odds = log_odds

    @property
    def needs(self) -> OutputKind:  # type: ignore[override]
        return "proba" if self.log_odds else "score"

    @property
    def needs_features(self) -> bool:  # type: ignore[override]
        return self.passthrough

    @property
    def is_sum(self) -> bool:  # type: ignore[override]
        return self.labels_ is None and self._meta_spec() is None

    @property
    def variants(self) -> tuple[dict[str, Any], ...]:  # type: ignore[override]
        return () if self.labels_ is None else ({"log_odds": True},)

    @property
    def follows_metric(self) -> bool:  # type: ignore[override]
        return self._meta_spec() is None and (self.labels_ is None or not self.log_odds)

    def check_parts(self, task: Task) -> None:
        if (spec := self._meta_spec()) is not None:
            resolve("learner", spec, task)

    def _meta_spec(self, n_folds: int = 5) -> Any:
        """Return the learner over the outputs, or None for the default one."""
        if not self.levels:
            return "linear" if self.meta is None and self.passthrough else self.meta
        rest = Stacking(self.meta, self.levels[1:], self.passthrough)
        return {"use": "committee", "members": self.levels[0], "combiner": rest, "cv": n_folds}

    def start(self, roster: Roster) -> None:
        self.labels_, self.seed_ = roster.classes, roster.seed
        self.weights_ = np.ones(len(roster.names))
        lacking = [member for member, kind in enumerate(roster.gives) if kind in ("label", "score")]
        self.curves_: dict[int, list[Array]] = {member: [] for member in lacking}

    def _on_scale(self, outputs: Outputs) -> Outputs:
        if not (self.log_odds and outputs.n_classes):
            return outputs
        logs = np.log(np.maximum(outputs.values, LEAST_PROBABILITY))
        return replace(outputs, values=logs - logs.mean(axis=2, keepdims=True))

    def learn(self, outputs: Outputs) -> None:
        outputs = self._on_scale(outputs)
        if self.is_sum:
            self.weights_ = nonnegative_fit(outputs.values, outputs.y, outputs.weight)
            if has_other_metric(outputs):
                # The total that suits squared error need not suit the metric.
                starts = self.weights_, np.full(outputs.n_members, 1 / outputs.n_members)
                found = [best_weights(outputs, start) for start in starts]
                self.weights_ = min(found, key=lambda own: loss_of(outputs, outputs.total(own)))
        elif self._meta_spec() is not None:
            self._learn_meta(outputs)
        elif self.log_odds:
            self._learn_logistic(outputs)
        else:
            self._learn_pool(outputs)

    def combine(self, outputs: Outputs) -> Array:
        if self.is_sum:
            return super().combine(outputs)
        if self.pool_ is not None:
            return self.pool_.combine(self._as_probabilities(outputs))
        outputs = self._on_scale(outputs)
        if self._meta_spec() is None:
            return self._logistic(outputs)
        table = Table.conform(self._features(outputs), self.columns_, "the meta-learner")
        return member_output(self.meta_, table, "proba", self.labels_)

    def _learn_pool(self, outputs: Outputs) -> None:
        self.curves_ = {
            member: fit_curves(outputs.values[member], outputs.y, outputs.weight)
            for member in self.curves_
        }
        self.pool_ = Pool()
        self.pool_.learn(self._as_probabilities(outputs))
        self.weights_ = self.pool_.weights_

    def _as_probabilities(self, outputs: Outputs) -> Outputs:
        values = outputs.values.astype(np.float64, copy=bool(self.curves_))
        for member, curves in self.curves_.items():
            values[member] = calibrated(values[member], curves)
        return replace(outputs, values=values)

    def _logistic(self, outputs: Outputs) -> Array:
        if outputs.n_classes > 2:
            scores = self._features(outputs) @ self.coef_.T + self.intercept_
            return shares(np.exp(scores - scores.max(axis=1, keepdims=True)))
        # Summing both columns as they lie costs less than first copying out the second.
        total = self.coef_[1] @ outputs.values.reshape(outputs.n_members, -1)
        total[1::2] = expit(total[1::2] + self.intercept_[1] - self.intercept_[0])
        total[::2] = 1 - total[1::2]
        return np.asarray(total.reshape(-1, 2))

    def _learn_logistic(self, outputs: Outputs) -> None:
        """Keep coefficients alone, with a row for every class: one row is then quick to score."""
        X, seen = self._features(outputs), np.unique(outputs.y)
        self.coef_ = np.zeros((outputs.n_classes, X.shape[1]))
        self.intercept_ = np.full(outputs.n_classes, -1e3)
        self.intercept_[seen] = 0
        if len(seen) > 1:
            model = linear_model.LogisticRegression(max_iter=1000).fit(X, outputs.y, outputs.weight)
            rows = seen[-len(model.coef_) :]
            self.coef_[rows], self.intercept_[rows] = model.coef_, model.intercept_
            self.weights_ = np.abs(model.coef_).T.reshape(outputs.n_members, -1).mean(axis=1)

    def _learn_meta(self, outputs: Outputs) -> None:
        X, groups, n_folds = self._features(outputs), outputs.groups, 5
        if self.levels and outputs.folds is not None and np.ptp(outputs.folds):
            # As groups, the folds come out of the next layer's splitter just as they went in.
            groups, n_folds = outputs.folds, len(np.unique(outputs.folds))
        self.columns_ = Schema.infer(
            X, like=None if outputs.table is None else outputs.table.schema
        )
        data = Dataset(Table(X, self.columns_), outputs.y, self.labels_, outputs.weight, groups)
        learner = resolve("learner", self._meta_spec(n_folds), data.task)
        self.meta_ = fit_member(learner, data, np.random.default_rng(self.seed_), as_given=True)

    def _features(self, outputs: Outputs) -> Any:
        values = outputs.values[..., 1:] if outputs.n_classes == 2 else outputs.values
        columns = values.swapaxes(0, 1).reshape(outputs.n_rows, -1)
        if not self.passthrough:
            return columns
        assert outputs.table is not None
        source, names = outputs.table.source, outputs.table.schema.names
        if sparse.issparse(source):
            return sparse.hstack([columns, source], format="csr")
        if names is None:
            is_numeric = not outputs.table.schema.n_levels.any()
            return np.hstack([columns, outputs.table.matrix if is_numeric else source])
        prefix = "output_"
        while any(name.startswith(prefix) for name in names):
            prefix = "_" + prefix
        features = pd.DataFrame(source, columns=list(names)).reset_index(drop=True)
        return pd.concat([pd.DataFrame(columns).add_prefix(prefix), features], axis=1)
