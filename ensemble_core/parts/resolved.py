"""From a model back to its config."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import tomli_w
from sklearn.base import is_regressor

from ensemble_core.data.targets import Task
from ensemble_core.parts import scikit
from ensemble_core.parts.config import NONE
from ensemble_core.parts.faults import KeyPath, dotted, reporting_all_faults
from ensemble_core.parts.hooks import Kind
from ensemble_core.parts.part import Part, named_specs, slots
from ensemble_core.parts.registry import entry_of, shortest_name
from ensemble_core.parts.specs import Resolved, parts_held
from ensemble_core.parts.tables import parameters_of
from ensemble_core.runtime.errors import InputError


def to_config(model: Any) -> str:
    """Return the TOML from which `build` makes the same model, unfitted.

    Presets are expanded and our parts' defaults are filled in, so the config keeps its meaning
    if those change.

    Raises:
        InputError: If the model holds what a config cannot name, such as a function.
    """
    task: Task = "regression" if is_regressor(model) else "classification"
    with reporting_all_faults(model, task):
        held = parts_held(model, task) if isinstance(model, Part) else []
    return f"# For {task}.\n" + tomli_w.dumps(_table(model, held, ()))


def _table(part: Any, held: list[Resolved], path: KeyPath) -> dict[str, Any]:
    if hasattr(part, "as_table"):
        return dict(_plain(part.as_table(), path))
    entry = entry_of(type(part))
    name = shortest_name(entry) if entry else scikit.name_of(type(part))
    accepted = parameters_of(type(part))[0] if name else {}
    if name is None or name == "sklearn.FrozenEstimator" or accepted.keys() - set(dir(part)):
        raise _unwritable(part, path)
    table: dict[str, Any] = {"use": name}
    own_slots = slots(type(part)) if isinstance(part, Part) else {}
    for key, parameter in accepted.items():
        value, place = getattr(part, key), (*path, key)
        if (value is None or not entry) and repr(value) == repr(parameter.default):
            continue
        if value is None or key not in own_slots:
            table[key] = _plain(value, place, text_keys=isinstance(part, Part))
        elif own_slots[key].many:
            table[key] = {
                str(name): _held(own_slots[key].kind, member, held, (*place, name))
                for name, member in named_specs(value).items()
            }
        else:
            table[key] = _held(own_slots[key].kind, value, held, place)
    return table


def _held(kind: Kind, spec: Any, held: list[Resolved], path: KeyPath) -> Any:
    for found in held:
        if found.kind == kind and found.spec is spec:
            inner = parts_held(found.part, found.task) if isinstance(found.part, Part) else []
            table = _table(found.part, inner, path)
            # TOML puts names before tables, which would change the order of members.
            return table["use"] if len(table) == 1 and kind != "learner" else table
    return _plain({"use": spec} if isinstance(spec, str) else spec, path)


def _plain(value: Any, path: KeyPath, text_keys: bool = True) -> Any:
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if value is None:
        return NONE
    if isinstance(value, bool | int | float | str) and value != NONE:
        return value
    if isinstance(value, list | tuple | range):
        return [_plain(item, (*path, place), text_keys) for place, item in enumerate(value)]
    if isinstance(value, Mapping) and (text_keys or all(isinstance(key, str) for key in value)):
        return {str(key): _plain(item, (*path, key), text_keys) for key, item in value.items()}
    return _table(value, [], path)


def _unwritable(value: Any, path: KeyPath) -> InputError:
    return InputError(
        f"A config cannot hold {dotted(path) or 'the model'}, which is {value!r:.80}. It holds "
        "numbers, text, lists, tables with text keys, and the names of registered parts and of "
        "scikit-learn's classes. Use one of those, or save the fitted model instead."
    )
