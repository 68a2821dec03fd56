"""A fitted model in a few lines, for a terminal, a notebook or a report."""

import inspect
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from html import escape
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator

from ensemble_core.contracts.learner import Learner
from ensemble_core.contracts.part import Part, Slot, named_specs, slots
from ensemble_core.runtime.errors import listed
from ensemble_core.specs.resolve import name_of

MAX_SHOWN = 12
_TARGETS = {
    "regression": "a number",
    "ranking": "the order of the rows in a query",
    "survival": "the risk of an event",
}
_NOT_SHOWN = ("n_jobs", "random_state", "verbose")


@dataclass(frozen=True, repr=False)
class Summary:
    """A model and its members, as a tree.

    Attributes
    ----------
    title
        The part and the parameters that differ from its defaults.
    facts
        What it learned, a phrase each.
    members
        One for each member, or a single one for many that are alike.
    """

    title: str
    facts: list[str] = field(default_factory=list)
    members: list["Summary"] = field(default_factory=list)

    def __repr__(self) -> str:
        return "\n".join(self._lines())

    def _lines(self) -> Iterator[str]:
        yield self.title
        yield from (f"  {fact}" for fact in self.facts)
        for member in self.members:
            first, *rest = member._lines()
            yield f"  - {first}"
            yield from (f"    {line}" for line in rest)

    def _repr_html_(self) -> str:
        facts = "".join(f'<div style="opacity:.7">{escape(fact)}</div>' for fact in self.facts)
        members = "".join(member._repr_html_() for member in self.members)
        style = "border-left:3px solid #2a6fb088;margin:.4em 0 0;padding-left:.8em"
        return f'<div style="{style}"><b>{escape(self.title)}</b>{facts}{members}</div>'


def summary_of(model: Any) -> Summary:
    """Describe a fitted learner: what it predicts, from what, and how it is put together."""
    schema, structure = model.schema_, _structure(model)
    classes: Any = getattr(model, "classes_", None)
    target = _TARGETS.get(model.task_) or f"one of {listed(classes, MAX_SHOWN)}"
    if names := getattr(model, "target_names_", None):
        target = (
            f"{len(names)} {'numbers' if classes is None else 'labels'}: {listed(names, MAX_SHOWN)}"
        )
    n_categorical = sum(levels is not None for levels in schema.levels) + schema.is_documents
    counts = {
        "numeric": schema.n_columns - n_categorical - len(schema.dates),
        "categorical": n_categorical - len(schema.texts),
        "text": len(schema.texts),
        "date": len(schema.dates),
    }
    columns = ", ".join(f"{count:,} {kind}" for kind, count in counts.items() if count)
    facts = [f"predicts {target}", f"columns: {columns}", *structure.facts]
    return Summary(structure.title, facts, structure.members)


def _structure(model: Any, prefix: str = "") -> Summary:
    facts = []
    if hasattr(model, "stop_reason_"):
        has_stages = hasattr(model, "stages_")
        size = f"{len(model.stages_)} stages" if has_stages else f"{model.n_estimators_:,} rounds"
        facts.append(f"{size}; ended because {model.stop_reason_}")
    if (combiner := getattr(model, "combiner_", None)) is not None:
        facts.append(f"joined by {_title(combiner)}")
    split = getattr(model, "validation_split_", None)
    if hasattr(model, "oob_score_"):
        facts.append(f"score {model.oob_score_:.4f} on {split or 'out-of-bag rows'}")
    elif split:
        facts.append(f"validated on {split}")
    members = _members(model) if hasattr(model, "summary") else []
    return Summary(prefix + _title(model), facts, members)


def _members(model: Any) -> list[Summary]:
    members = list(getattr(model, "estimators_", ()))
    if not any(slot.many for slot in _slots(model).values()):  # Copies of one learner.
        if len(members) < 2:
            return list(map(_structure, members))
        alike = _alike(members, f"{len(members):,} x ")
        if not hasattr(members[0], "as_tree"):
            return [alike]
        leaves = np.mean([member.as_tree().n_leaves for member in members])
        return [Summary(alike.title, [f"{leaves:,.0f} leaves on average"])]
    weights = np.reshape(model.estimator_weights_, (len(members), -1)).mean(axis=1)
    notes = [f" (weight {w:.3g})" if np.ptp(weights) else "" for w in weights]
    if _is_fold_average(model):
        return [_alike(members, f"{len(members)} folds x ")]
    named = zip(members, model.member_names_, notes, strict=True)
    return [_structure(member, f"{name}{note}: ") for member, name, note in named]


def _is_fold_average(committee: Any) -> bool:
    """Return whether it is one learner fitted on each fold, as `refit=False` leaves a member."""
    specs = named_specs(committee.members)
    is_numbered = list(specs) == [f"fold_{fold}" for fold in range(len(specs))]
    is_one_learner = len(set(map(repr, specs.values()))) == 1
    return len(specs) > 1 and is_numbered and is_one_learner and not committee.columns


def _alike(members: list[Any], prefix: str) -> Summary:
    first = _structure(members[0], prefix)
    return Summary(first.title, [f"the first: {fact}" for fact in first.facts], first.members)


def _title(part: Any) -> str:
    name = name_of(part).strip("'")
    if not isinstance(part, BaseEstimator):
        return name
    defaults = inspect.signature(type(part)).parameters
    held = _slots(part)
    shown = []
    for key, value in part.get_params(deep=False).items():
        is_member = key in held and held[key].kind in ("learner", "combiner")
        is_shown_below = is_member and isinstance(part, Learner)
        is_default = key not in defaults or repr(value) == repr(defaults[key].default)
        if key == "scheme" or not (is_default or key in _NOT_SHOWN or is_shown_below):
            shown.append(f"{key}={_value(value)}")
    return f"{name}({', '.join(shown)})" if shown else name


def _slots(part: Any) -> dict[str, Slot]:
    kind: Any = type(part)
    return slots(kind) if isinstance(part, Part) else {}


def _value(value: Any) -> str:
    if isinstance(value, Mapping) and "use" in value:
        rest = ", ".join(f"{key}={_value(item)}" for key, item in value.items() if key != "use")
        return f"{value['use']}({rest})" if rest else str(value["use"])
    text = f"{value:.4g}" if isinstance(value, float) else " ".join(str(value).split())
    return text if len(text) <= 60 else f"{text[:57]}..."
