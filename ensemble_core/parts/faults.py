"""Finding every fault of a spec at once, each at its key path.

`resolve` stops at the first fault. Only then does this search run, so it can refuse nothing that
works and costs a good spec no time.
"""

import inspect
import json
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, NamedTuple

from ensemble_core.data.targets import TASKS, Task
from ensemble_core.parts.hooks import Kind
from ensemble_core.parts.part import Part, named_specs, slots
from ensemble_core.parts.specs import name_of, parameter_faults, resolve, unknown_parameter
from ensemble_core.parts.tables import as_table, factory_for, parameters_of
from ensemble_core.runtime.errors import InputError

MAX_FAULTS = 50

KeyPath = tuple[Any, ...]


class Fault(NamedTuple):
    """What is wrong, and where. For an unknown parameter, `choices` holds the known ones."""

    path: KeyPath
    reason: str
    choices: tuple[str, ...] = ()

    def __str__(self) -> str:
        return f"{dotted(self.path)}: {self.reason}" if self.path else self.reason


def dotted(path: KeyPath) -> str:
    """Return a key path as TOML and `--set` spell it."""
    keys = map(str, path)
    return ".".join(
        key if re.fullmatch(r"[\w-]+", key, re.ASCII) else json.dumps(key, ensure_ascii=False)
        for key in keys
    )


@contextmanager
def reporting_all_faults(spec: Any, task: Task) -> Iterator[None]:
    """Turn the first `InputError` about a learner's spec into one that lists them all."""
    try:
        yield
    except InputError:
        faults: list[Fault] = []
        for fault in _faults("learner", spec, task):
            if len(faults) == MAX_FAULTS:
                break
            faults.append(fault)
        if not faults:
            raise
        count = f"{'At least ' * (len(faults) == MAX_FAULTS)}{len(faults)} faults:"
        lines = [count, *faults] if len(faults) > 1 else faults
        raise InputError("\n  ".join(map(str, lines))) from None


def _refusal(kind: Kind, spec: Any, task: Task) -> str | None:
    try:
        resolve(kind, spec, task)
    except InputError as error:
        return str(error)
    return None


def _faults(kind: Kind, spec: Any, task: Task) -> Iterator[Fault]:
    if (refusal := _refusal(kind, spec, task)) is None:
        return
    is_located = False
    try:
        for fault in _inner_faults(kind, spec, task):
            is_located = True
            yield fault
    except InputError as error:
        refusal, is_located = str(error), False
    if not is_located:  # Each piece is right by itself, so the assembly is at fault.
        yield Fault((), refusal)


def _inner_faults(kind: Kind, spec: Any, task: Task) -> Iterator[Fault]:
    factory: Callable[..., Any]
    if isinstance(spec, Part):
        owner, factory, given = name_of(spec), type(spec), spec.get_params(deep=False)
    elif isinstance(spec, str | Mapping):
        name, given = as_table(kind, spec)
        owner, factory = repr(name), factory_for(kind, name, task)
    else:
        return
    accepted, refused = parameters_of(factory)[0], set()
    for key, reason in parameter_faults(owner, factory, given):
        refused.add(key)
        yield Fault((key,), reason, () if key in accepted else tuple(accepted))
    if not inspect.isclass(factory):
        if not refused:
            yield from _preset_faults(kind, owner, given, factory(task, **given), task)
    elif issubclass(factory, Part):
        yield from _slot_faults(factory, given, task)


def _slot_faults(factory: type, given: dict[str, Any], task: Task) -> Iterator[Fault]:
    for key, slot in slots(factory).items():
        if (value := given.get(key)) is None:
            continue
        held: dict[KeyPath, Any] = {(key,): value}
        if slot.many:
            held = {(key, name): member for name, member in named_specs(value).items()}
        elif slot.kind == "learner" and not all(_refusal("learner", value, t) for t in TASKS):
            continue  # Its holder picks its task, and says best why it does not suit.
        for path, spec in held.items():
            for fault in _faults(slot.kind, spec, task):
                yield fault._replace(path=path + fault.path)


def _preset_faults(
    kind: Kind, owner: str, given: dict[str, Any], expansion: Any, task: Task
) -> Iterator[Fault]:
    """Report the faults of what a preset stands for at the keys that the user wrote."""
    outer: tuple[str, ...] = ()
    if isinstance(expansion, str | Mapping):
        outer = tuple(parameters_of(factory_for(kind, as_table(kind, expansion)[0], task))[0])
    for path, reason, choices in _faults(kind, expansion, task):
        while path and path[0] not in given:
            path = path[1:]
        if len(path) == 1 and choices:
            choices = tuple(name for name in (*outer, *choices) if name != path[0])
            reason = unknown_parameter(owner, path[0], choices)
        yield Fault(path, reason, choices)
