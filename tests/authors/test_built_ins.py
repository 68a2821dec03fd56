"""Every built-in part passes the checks that other people's must."""

from ensemble_core.registry.lookup import entries
from ensemble_core.testing import parametrize_checks

NAMES = sorted({entry.full_name for entry in entries() if entry.origin == "ensemble-parts"})
# Two folds run the same members through the same rules as the ten that `auto` would choose.
SPECS = [{"use": name, "cv": 2} if name.endswith(":auto") else name for name in NAMES]


@parametrize_checks(*SPECS)
def test_it_conforms(check):
    check()
