"""The test matrix keeps up with the package."""

import configparser
import tomllib
from pathlib import Path

ROOT = Path(__file__).parents[2]


def test_the_full_suite_runs_with_every_extra():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]
    tox = configparser.ConfigParser(interpolation=None)
    tox.read(ROOT / "tox.ini")
    installed = tox["testenv"]["extras"].split()
    assert set(installed) == set(project.get("optional-dependencies", ())), "Update tox.ini."
