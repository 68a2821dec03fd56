"""`ensemble plugins`."""

import inspect
import json
import textwrap
from typing import Annotated, Any

from typer import Option

REQUIRED = "(required)"


def plugins(as_json: Annotated[bool, Option("--json", help="Print JSON.")] = False) -> None:
    """List every part with its kind, origin and parameters."""
    from ensemble_core.parts.registry import entries

    parts = [_describe(entry) for entry in sorted(entries(), key=lambda e: (e.kind, e.name))]
    if as_json:
        print(json.dumps(parts, indent=2, default=repr))
        return
    for part in parts:
        print(f"{part['kind']:<9} {part['name']:<19} {part['origin']}")
        defaults = (
            name if value == REQUIRED else f"{name}={value!r}"
            for name, value in part["parameters"].items()
        )
        for text in filter(None, (part["summary"], ", ".join(defaults))):
            print(textwrap.indent(textwrap.fill(text, 88), " " * 10))


def _describe(entry: Any) -> dict[str, Any]:
    from ensemble_core.parts.registry import ByTask

    factory = entry.factory
    factories = list(vars(factory).values()) if isinstance(factory, ByTask) else [factory]
    parameters: dict[str, Any] = {}
    for factory in factories:
        # A preset's first parameter is the task, which users do not give.
        own = list(inspect.signature(factory).parameters.values())[not inspect.isclass(factory) :]
        for parameter in own:
            if parameter.kind not in (parameter.VAR_KEYWORD, parameter.VAR_POSITIONAL):
                is_required = parameter.default is parameter.empty
                parameters.setdefault(
                    parameter.name, REQUIRED if is_required else parameter.default
                )
    return {
        "kind": entry.kind,
        "name": entry.name,
        "origin": entry.origin,
        "summary": (inspect.getdoc(factories[0]) or "").partition("\n")[0],
        "parameters": parameters,
    }
