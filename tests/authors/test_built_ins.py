"""Every built-in part passes the checks that other people's must."""

from ensemble_core.parts.registry import entries
from ensemble_core.testing import parametrize_checks

NAMES = sorted({entry.full_name for entry in entries() if entry.origin == "ensemble-parts"})


@parametrize_checks(*NAMES)
def test_it_conforms(check):
    check()
