"""`ensemble plugins`."""

import inspect
import json
import textwrap
from typing import Annotated, Any

from typer import Option

REQUIRED = "(required)"


def plugins(as_json: Annotated[bool, Option("--json", help="Print JSON.")] = False) -> None:
    """List every part with its kind, origin and parameters."""
    from ensemble_core.registry.lookup import entries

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
    from ensemble_core.registry.lookup import parameters_of

    parameters = {
        name: REQUIRED if parameter.default is parameter.empty else parameter.default
        for factory in entry.factories
        for name, parameter in parameters_of(factory)[0].items()
    }
    return {
        "kind": entry.kind,
        "name": entry.name,
        "origin": entry.origin,
        "summary": (inspect.getdoc(entry.factories[0]) or "").partition("\n")[0],
        "parameters": parameters,
    }
