"""Installing throw-away plugins, and registering parts for one test only."""

import importlib
import sys
import textwrap

import pytest

from ensemble_core.registry import lookup


def forget_plugins():
    importlib.invalidate_caches()
    lookup._installed.cache_clear()
    for state in (lookup._reported, lookup._registered, lookup._received):
        state.clear()


@pytest.fixture
def clean_registry():
    forget_plugins()
    yield
    forget_plugins()


@pytest.fixture
def install(tmp_path, monkeypatch, clean_registry):
    """Return a function that lays a one-module distribution out as an installer would."""
    site, modules = tmp_path / "site", []
    site.mkdir()
    monkeypatch.syspath_prepend(site)

    def install_one(distribution, source):
        modules.append(module := distribution.lower().replace("-", "_"))
        (site / f"{module}.py").write_text(textwrap.dedent(source))
        (info := site / f"{module}-1.0.dist-info").mkdir()
        (info / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {distribution}\nVersion: 1\n")
        (info / "entry_points.txt").write_text(f"[ensemble_core]\nparts = {module}\n")
        forget_plugins()
        return info

    yield install_one
    for module in modules:
        sys.modules.pop(module, None)
