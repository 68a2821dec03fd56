"""Config files: one learner's spec in TOML. Reading one looks names up and imports nothing."""

import re
import tomllib
from collections.abc import Iterable, Mapping
from os import PathLike
from pathlib import Path
from typing import Any

from ensemble_core.data.targets import TASKS, Task
from ensemble_core.parts.faults import reporting_all_faults
from ensemble_core.parts.hooks import Kind
from ensemble_core.parts.part import Slot, with_parameter
from ensemble_core.parts.specs import resolve
from ensemble_core.runtime.errors import InputError, suggestion

MAX_BYTES = 2**20
MAX_DEPTH = 32  # Of tables and lists inside one another.
MAX_TABLES = 10_000
NONE = "None"  # TOML has no null.

_TOO_DEEP = f"Tables and lists nest deeper than the limit of {MAX_DEPTH} levels."
# tomllib takes quadratic time and memory over a dotted key, so a long one is caught first.
_LONG_KEY = re.compile(
    rf"""(?:\.[ \t]*+(?:[\w-]++|"(?:[^"\\\n]|\\.)*+"|'[^'\n]*+')[ \t]*+){{{2 * MAX_DEPTH}}}"""
)


def build(spec: Any, task: Task = "classification", *, overrides: Iterable[str] = ()) -> Any:
    """Return the unfitted estimator that a spec describes.

    Args:
        spec: The path of a TOML file, a `{"use": name, ...}` table or a learner's name.
        task: "classification" or "regression".
        overrides: Changes to the spec, such as `"members.forest.n_estimators=500"`.

    Raises:
        InputError: Listing every fault with its key path.
    """
    if task not in TASKS:
        raise InputError(f"There is no task {task!r}. {suggestion(task, TASKS)}")
    if not (isinstance(spec, PathLike) or (isinstance(spec, str) and spec.endswith(".toml"))):
        return _build(spec, task, overrides)
    try:
        return _build(_read(Path(spec)), task, overrides)
    except InputError as error:
        raise InputError(f"{spec}: {error}") from None


def overridden(kind: Kind, spec: Any, overrides: Iterable[str], task: Task) -> Any:
    """Return a copy of a spec with each `KEY=VALUE` applied in turn."""
    _check_size(spec)
    for override in overrides:
        try:
            spec = with_parameter(Slot(kind), spec, *_parse_override(override), task)
            _check_size(spec)
        except InputError as error:
            raise InputError(f"Cannot set {override:.200}. {error}") from None
    return spec


def _build(spec: Any, task: Task, overrides: Iterable[str]) -> Any:
    spec = overridden("learner", spec, overrides, task)
    with reporting_all_faults(spec, task):
        return resolve("learner", spec, task)


def _read(path: Path) -> Any:
    try:
        with path.open("rb") as file:
            content = file.read(MAX_BYTES + 1)
        if len(content) > MAX_BYTES:
            raise InputError(f"It is larger than a config's limit of {MAX_BYTES:,} bytes.")
        return parse(content.decode("utf-8-sig"))
    except OSError as error:
        raise InputError(f"{error.strerror}.") from None
    except UnicodeDecodeError:
        raise InputError("It is not UTF-8 text. Save it as UTF-8.") from None
    except tomllib.TOMLDecodeError as error:
        raise InputError(
            f'It is not valid TOML: {error}. Lines read `key = value`, with text in "quotes" '
            "and true and false in lower case."
        ) from None


def parse(text: str) -> Any:
    """Return the spec in a config's text."""
    if _LONG_KEY.search(text):
        raise InputError(_TOO_DEEP)
    try:
        table = tomllib.loads(text)
    except RecursionError:
        raise InputError(_TOO_DEEP) from None
    _check_size(table)
    return _with_nones(table)


def _with_nones(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _with_nones(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_with_nones(item) for item in value]
    return None if value == NONE else value


def _parse_override(override: str) -> tuple[list[str], Any]:
    key, equals, text = (piece.strip() for piece in override.partition("="))
    if not (key and equals and text):
        raise InputError("Write KEY=VALUE, such as learner.max_depth=3.")
    # A shell has taken the quotes off, so keys and text need none.
    keys = [quoted or bare.strip() for quoted, bare in re.findall(r'"([^"]+)"|([^."]+)', key)]
    if not 0 < len(keys) <= MAX_DEPTH:
        raise InputError(f"A key has from 1 to {MAX_DEPTH} names, joined by dots.")
    try:
        return keys, parse(f"value = {text}")["value"]
    except tomllib.TOMLDecodeError as error:
        if text[0] in "[{\"'":
            raise InputError(
                f'The value is not valid TOML: {error}. Text needs "quotes".'
            ) from None
        return keys, {NONE: None, "True": True, "False": False}.get(text, text)


def _check_size(spec: Any) -> None:
    level, n_tables = [spec], 0
    for _ in range(MAX_DEPTH + 1):
        level = [value for value in level if isinstance(value, Mapping | list | tuple)]
        if not level:
            return
        if (n_tables := n_tables + len(level)) > MAX_TABLES:
            raise InputError(f"There are more tables and lists than the limit of {MAX_TABLES:,}.")
        level = [v for own in level for v in (own.values() if isinstance(own, Mapping) else own)]
    raise InputError(_TOO_DEEP)
