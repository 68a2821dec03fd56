"""`ensemble new-plugin`."""

import json
import keyword
import re
import tempfile
from importlib.metadata import distribution
from importlib.resources import files
from importlib.util import find_spec
from pathlib import Path
from string import Template
from typing import Annotated

from typer import Argument, Option

from ensemble_core.cli.console import say
from ensemble_core.cli.options import KindName
from ensemble_core.runtime.errors import InputError

DISTRIBUTION = "ensemble-parts"
STARTERS = files("ensemble_core.cli") / "starters"


def new_plugin(
    name: Annotated[str, Argument(metavar="NAME", help="Of the package and of its part.")],
    kind: Annotated[KindName, Option(help="The kind of part.")],
    out: Annotated[Path, Option(metavar="DIR", help="Where the folder NAME goes.")] = Path(),
) -> None:
    """Write an installable package with a small working part and its tests."""
    folder, module = out / name, name.replace("-", "_").lower()
    if folder.exists():
        raise InputError(f"{folder} exists already. Choose another name, or another --out.")
    _check_name(name, module, kind)
    out.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=out) as scratch:
        draft = Path(scratch, name)
        for path, text in _contents(name, module, kind).items():
            (draft / path).parent.mkdir(parents=True, exist_ok=True)
            (draft / path).write_text(text, "utf-8")
        draft.rename(folder)
    print(folder)
    say(f"The {kind} is in {folder / 'src' / module / '__init__.py'}. Next:")
    say(f"  pip install -e {folder.absolute()}\n  ensemble check {name}")


def _check_name(name: str, module: str, kind: str) -> None:
    from ensemble_core.registry.lookup import named

    if not re.fullmatch(r"[A-Za-z]([\w-]{0,58}[A-Za-z0-9])?", name, re.ASCII):
        raise InputError(
            f"{name!r} cannot name a package. Use up to 60 letters, digits, _ and -, beginning "
            "with a letter and ending with a letter or digit."
        )
    for entry in named(name):
        if entry.kind == kind:
            raise InputError(f"{entry.origin} has a {kind} named {name!r}. Choose another name.")
    if keyword.iskeyword(module) or ((found := find_spec(module)) and found.origin):
        raise InputError(f"Python already knows the name {module!r}. Choose another.")


def _contents(name: str, module: str, kind: str) -> dict[str, str]:
    def filled(template: str) -> str:
        text = (STARTERS / f"{template}.in").read_text("utf-8")
        return Template(text).substitute(name=name, module=module, kind=kind, **_library())

    # The starters are working modules, so that they are linted and typed like the rest.
    source = (STARTERS / f"{kind}.py").read_text("utf-8")
    stem = module.title().replace("_", "")
    stem = stem if stem.lower().endswith(kind) and len(stem) > len(kind) else stem + kind.title()
    source = re.sub(r'Starter|"starter"', lambda m: stem if m[0][0] == "S" else f'"{name}"', source)
    return {
        f"src/{module}/__init__.py": source,
        f"tests/test_{module}.py": filled("test.py"),
        **{path: filled(path) for path in ("pyproject.toml", "tox.ini", "README.md")},
    }


def _library() -> dict[str, str]:
    """Return this library's version, and a requirement that installs it from where it came."""
    installed, requirement = distribution(DISTRIBUTION), DISTRIBUTION
    if record := installed.read_text("direct_url.json"):
        origin = json.loads(record)
        url, vcs = origin["url"], origin.get("vcs_info")
        requirement += f" @ {vcs['vcs']}+{url}@{vcs['commit_id']}" if vcs else f" @ {url}"
    return {"version": installed.version, "requirement": requirement}
