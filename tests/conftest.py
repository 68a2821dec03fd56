"""Marks the tests that the smaller environments of the matrix run, and samples the sweep."""

import os
import re
import zlib

import pytest
from hypothesis import settings

ONE_IN = 40
SWEEP_ONE_IN = 20
WITHOUT_JIT_ONE_IN = 3  # Of the further cases of each test. Uncompiled kernels are slow.
# These fit `auto`, which takes seconds. One such test is enough for another environment.
FITS_AUTO = re.compile(r"auto(?!_learns_a_messy)|the_default_model")
NEVER_SAMPLED = "-auto]", "totally_corrective", "brownboost"  # Each case takes half a minute.

# A first call may compile a kernel, so no example has a deadline.
settings.register_profile("seeded", deadline=None, derandomize=True, database=None)
settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption("--sweep", action="store_true", help="Run every case, not only a sample.")


def pytest_configure(config):
    config.addinivalue_line("markers", "sweep: only a sample of these runs without --sweep")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config, items):
    """Mark the first test of every file, and a sample of the rest that is fixed by their names."""
    if not config.getoption("--sweep"):
        items[:] = [item for item in items if _is_in_sample(item)]
        if os.environ.get("NUMBA_DISABLE_JIT") == "1":
            items[:] = _thinned(items)
    seen = set()
    for item in items:
        if FITS_AUTO.search(item.nodeid.partition("::")[2]) or "test_tutorial" in item.nodeid:
            continue
        is_drawn = zlib.crc32(item.nodeid.encode()) % ONE_IN == 0
        if item.path not in seen or (is_drawn and not item.get_closest_marker("sweep")):
            item.add_marker("representative")
        seen.add(item.path)


def _thinned(items):
    seen = set()
    for item in items:
        test = item.nodeid.partition("[")[0]
        if test not in seen or zlib.crc32(item.nodeid.encode()) % WITHOUT_JIT_ONE_IN == 0:
            yield item
        seen.add(test)


def _is_in_sample(item):
    is_swept = item.get_closest_marker("sweep") is not None
    is_drawn = zlib.crc32(item.name.encode()) % SWEEP_ONE_IN == 0
    return not is_swept or (is_drawn and not any(name in item.name for name in NEVER_SAMPLED))
