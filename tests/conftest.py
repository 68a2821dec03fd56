"""Marks the tests that the smaller environments of the matrix run."""

import zlib

import pytest

ONE_IN = 5


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Mark the first test of every file, and a sample of the rest that is fixed by their names."""
    seen = set()
    for item in items:
        if item.path not in seen or zlib.crc32(item.nodeid.encode()) % ONE_IN == 0:
            item.add_marker("representative")
        seen.add(item.path)
