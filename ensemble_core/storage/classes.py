"""How the file names the class of an object, and how such an object is split and rebuilt."""

import dataclasses
import inspect
from collections.abc import Callable
from typing import Any, NamedTuple, cast

from ensemble_core.parts import registry
from ensemble_core.parts.discovery import ByTask
from ensemble_core.parts.hooks import Kind
from ensemble_core.parts.part import Part
from ensemble_core.runtime.errors import InputError
from ensemble_core.runtime.storable import STORABLE, storable_name
from ensemble_core.storage import foreign
from ensemble_core.storage.values import FORMS, form_name

Fields = dict[str, Any]
Reference = dict[str, str]

# In scikit-learn 1.6, every ColumnTransformer with columns left over holds this kind of list.
_REMAINDER_COLUMNS = "sklearn.compose._column_transformer:_RemainderColsList"


class Mould(NamedTuple):
    """How to store the instances of one class.

    Attributes:
        split: From an instance to its parameters and its state. Only parts have parameters.
        join: The reverse.
        is_estimator: Whether an instance takes time to run.
        is_foreign: Whether its state is another library's own affair.
    """

    split: Callable[[Any], tuple[Fields, Fields]]
    join: Callable[[Fields, Fields], Any]
    is_estimator: bool = False
    is_foreign: bool = False


def reference_to(cls: type) -> Reference | None:
    """Return how a file names a class, or None if it cannot hold its instances."""
    if STORABLE.get(storable_name(cls)) is cls:
        return {"helper": storable_name(cls)}
    if foreign.find_class(name := foreign.foreign_name(cls)) is cls:
        return {"foreign": name}
    if entry := registry.entry_of(cls):
        reference = {"part": entry.name, "kind": entry.kind, "origin": entry.origin}
        if isinstance(entry.factory, ByTask):
            is_classifier = cls is entry.factory.classification
            reference["task"] = "classification" if is_classifier else "regression"
        return reference
    return {"value": form} if (form := form_name(cls)) else None


def mould_for(reference: Reference) -> Mould:
    """Return the mould of the class that a file names. Nothing outside the lists is imported."""
    if "value" in reference:
        form = FORMS[reference["value"]]
        return Mould(
            lambda value: ({}, {str(i): field for i, field in enumerate(form.fields(value))}),
            lambda _, state: form.restore(*state.values()),
            is_foreign=form.module in foreign.LIBRARIES,
        )
    if reference.get("foreign") == _REMAINDER_COLUMNS and not foreign.find_class(
        _REMAINDER_COLUMNS
    ):
        return Mould(lambda _: ({}, {}), lambda _, fields: list(fields["state"]["data"]))
    cls = _find_class(reference)
    if issubclass(cls, Part):
        return _part_mould(cls)
    if names := _field_names(cls):
        return Mould(
            lambda value: ({}, {name: getattr(value, name) for name in names}),
            lambda _, state: _checked(cls(**state)) if "helper" in reference else cls(**state),
        )
    return Mould(
        lambda value: ({}, foreign.take_apart(value)),
        lambda _, state: foreign.put_together(cls, **state),
        is_estimator=hasattr(cls, "fit"),
        is_foreign=True,
    )


def _field_names(cls: type) -> list[str]:
    if dataclasses.is_dataclass(cls) and not hasattr(cls, "fit"):
        return [field.name for field in dataclasses.fields(cls) if field.init]
    return list(getattr(cls, "_fields", ()))


def _part_mould(cls: type[Part]) -> Mould:
    names = list(inspect.signature(cls).parameters)

    def join(parameters: Fields, state: Fields) -> Part:
        part = cls(**parameters)
        part.set_state(state)
        return part

    return Mould(
        lambda part: ({name: getattr(part, name) for name in names}, part.get_state()),
        join,
        is_estimator=True,
    )


def _checked(instance: Any) -> Any:
    if hasattr(instance, "check"):
        instance.check()
    return instance


def _find_class(reference: Reference) -> type:
    if name := reference.get("foreign"):
        if found := foreign.find_class(name):
            return found
        raise InputError(f"It needs {name!s:.99}, which is not installed or not trusted.")
    registry.entries()  # Loading the plugins also makes their helpers known.
    if name := reference.get("helper"):
        if name in STORABLE:
            return STORABLE[name]
        package, _, helper = name[:99].partition(":")
        raise InputError(f"It needs the class {helper}. Install and import {package} first.")
    kind = cast(Kind, reference["kind"])
    factory = registry.find_saved(kind, reference["part"], reference["origin"]).factory
    cls = vars(factory)[reference["task"]] if "task" in reference else factory
    if not inspect.isclass(cls):
        raise ValueError("it names a part that is no class")
    return cls
