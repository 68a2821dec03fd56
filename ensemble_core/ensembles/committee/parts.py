"""Resolving a committee's members: their loss, whether they take part, and their columns."""

import copy
from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from typing import Any, Literal

import numpy as np
from sklearn.exceptions import NotFittedError
from sklearn.utils.validation import check_is_fitted

from ensemble_core.contracts.loss import Loss
from ensemble_core.contracts.part import LossSpec, Part, slots
from ensemble_core.contracts.run import Run
from ensemble_core.data.dataset import Dataset
from ensemble_core.data.schema import Schema
from ensemble_core.data.targets import Task
from ensemble_core.ensembles.adapter.inspection import is_frozen
from ensemble_core.registry.hooks import Kind
from ensemble_core.runtime.arrays import Array
from ensemble_core.runtime.errors import InputError, listed, suggestion
from ensemble_core.specs.resolve import name_of, resolve
from ensemble_core.validation.metrics import Metric

Bound = Literal[
    "min_rows",
    "max_rows",
    "min_cells",
    "max_cells",
    "min_classes",
    "max_classes",
    "min_levels",
    "max_levels",
]
Limits = dict[str, dict[Bound, int]] | None
Columns = dict[str, list[str] | list[int]] | None

_SCORES = np.linspace(-50, 50, 100_001)  # Where a loss's link is tabulated, to invert it.


def resolve_members(
    specs: Mapping[str, Any], task: Task, loss: LossSpec, columns: Columns, limits: Limits
) -> dict[str, Any]:
    """Return the learners by name, and refuse parameters that name another member."""
    learners = {}
    for name, spec in specs.items():
        try:
            learners[name] = resolve("learner", spec, task)
            if loss is not None:
                learners[name] = with_loss(learners[name], loss, task)
        except InputError as error:
            raise InputError(f"Member {name!r}: {error}") from None
    if not learners:
        raise InputError("A committee needs members: a {name: part} mapping or a list.")
    for key, by_name in {"columns": columns, "limits": limits}.items():
        for name in (by_name or {}).keys() - learners.keys():
            raise InputError(f"{key} names {name!r}, not a member. {suggestion(name, learners)}")
    return learners


def within_limits(members: Mapping[str, Any], limits: Limits, data: Dataset) -> dict[str, Any]:
    """Return the members whose limits allow this table."""
    schema = data.table.schema
    sizes = {
        "rows": data.n_rows,
        "cells": data.n_rows * schema.n_columns,
        "classes": data.n_classes,
        "levels": int(schema.n_levels.max()),
    }

    def allows(bound: str, limit: int) -> bool:
        side, measure = bound.split("_")
        return sizes[measure] >= limit if side == "min" else sizes[measure] <= limit

    allowed = {
        name: member
        for name, member in members.items()
        if all(allows(*limit) for limit in (limits or {}).get(name, {}).items())
    }
    if not allowed:
        found = ", ".join(f"{size:,} {measure}" for measure, size in sizes.items())
        raise InputError(f"limits leaves no member for a table of {found}; widen one of them.")
    return allowed


def columns_for(name: str, member: Any, wanted: Any, data: Dataset) -> Array | None:
    """Return the positions of a member's columns, None for all, given those that the user named."""
    if is_frozen(member):
        wanted = _check_frozen(name, member, data, wanted)
    return None if wanted is None else _find_columns(name, wanted, data.table.schema)


def _find_columns(member: str, wanted: Sequence[Any], schema: Schema) -> Array:
    positions = schema.positions(wanted, f"Member {member!r}")
    if len(set(positions)) != len(positions) or not len(positions):
        raise InputError(f"Member {member!r} needs at least one column, and none twice.")
    return positions


def _check_frozen(name: str, member: Any, data: Dataset, wanted: Any) -> Any:
    """Refuse a fitted member that does not match the data; return the columns that it needs."""
    try:
        check_is_fitted(member.estimator)
    except NotFittedError:
        raise InputError(f"The frozen member {name!r} is not fitted; fit it first.") from None
    if data.classes is not None:
        if not hasattr(member, "classes_"):
            raise InputError(f"The frozen member {name!r} is not a classifier.")
        if unknown := set(np.asarray(member.classes_).tolist()) - set(data.classes.tolist()):
            raise InputError(
                f"The frozen member {name!r} has classes that y lacks: {listed(unknown)}. "
                f"y has {listed(data.classes)}."
            )
    schema, known = data.table.schema, tuple(getattr(member, "feature_names_in_", ()))
    if wanted is None and known and schema.names and known != schema.names:
        wanted = known
    n_given = schema.n_columns if wanted is None else len(wanted)
    if (n_known := getattr(member, "n_features_in_", n_given)) != n_given:
        raise InputError(f"The frozen member {name!r} has {n_known} columns, but gets {n_given}.")
    return wanted


def with_loss(learner: Any, loss: LossSpec, task: Task) -> Any:
    """Return a resolved learner that fits a loss, itself or through the learner that it holds."""
    by_kind = _slots_by_kind(learner)
    if name := by_kind.get("loss"):
        if getattr(learner, name) is not None:
            raise InputError("It has a loss, and so has the committee. Keep one of them.")
        return resolve("learner", copy.copy(learner).set_params(**{name: loss}), task)
    if name := by_kind.get("learner"):
        inner = with_loss(resolve("learner", getattr(learner, name), task), loss, task)
        return copy.copy(learner).set_params(**{name: inner})
    raise InputError(
        f"{name_of(learner)} cannot fit the committee's loss. Use boosting, or leave it out."
    )


def _common_loss(learners: Iterable[Any], task: Task) -> Loss | None:
    """Return the loss that every one of some resolved learners was given, if there is one."""
    first, *others = (_loss_of(learner, task) for learner in learners)
    return first if all(repr(other) == repr(first) for other in others) else None


def _loss_of(part: Any, task: Task) -> Loss | None:
    by_kind = _slots_by_kind(part)
    if "loss" in by_kind and (spec := getattr(part, by_kind["loss"])) is not None:
        loss: Loss = resolve("loss", spec, task)
        return loss
    for kind in ("scheme", "learner"):  # A scheme's learner fits other targets than the user's.
        if kind in by_kind:
            return _loss_of(resolve(kind, getattr(part, by_kind[kind]), task), task)
    return None


def _slots_by_kind(part: Any) -> dict[Kind, str]:
    factory: Any = type(part)
    held = slots(factory) if isinstance(part, Part) else {}
    return {slot.kind: name for name, slot in held.items() if not slot.many}


def loss_as_metric(learners: Iterable[Any], data: Dataset) -> Metric | None:
    """Return the loss that all members fit as a metric. Classes are left to the log loss."""
    if data.classes is not None or (loss := _common_loss(learners, data.task)) is None:
        return None
    loss.start(Run(data, 1.0))
    if not loss.has_value or loss.metric is not None:
        return None
    linked = loss.link(_SCORES)
    measure = partial(_mean_loss, loss, None if np.array_equal(linked, _SCORES) else linked)
    return Metric("loss", measure, is_mean=True, is_smooth=True)


def _mean_loss(
    loss: Loss, linked: Array | None, y: Array, predicted: Array, weight: Array | None
) -> float:
    score = predicted if linked is None else np.interp(predicted, linked, _SCORES)
    return float(np.average(loss.value(y, score), weights=weight))
