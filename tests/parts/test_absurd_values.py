"""Numbers that no part could work with are refused by name."""

import re

import numpy as np
import pytest

from ensemble_core import build
from ensemble_core.contracts.part import annotations, invalid_values
from ensemble_core.kit import InputError
from ensemble_core.registry.lookup import entries


def test_every_numeric_parameter_of_every_part_has_a_limit():
    n_checked = 0
    for entry in entries():
        factory = getattr(entry.factory, "classification", entry.factory)
        for name, hint in annotations(factory).items():
            if name != "random_state" and re.search(r"\b(int|float)\b", str(hint)):
                for value in (10**30, 10**400, 1e300, [10**30]):
                    ((_, reason),) = invalid_values(factory, {name: value}, entry.name)
                    assert name in reason
                    n_checked += 1
    assert n_checked > 200


def test_the_refusal_comes_before_training_and_from_any_depth():
    with pytest.raises(InputError, match=r"'max_depth' of 'tree' is too large: 1\.00e\+30"):
        build({"use": "random_forest", "max_depth": 10**30}).fit(np.eye(4), [0, 0, 1, 1])


def test_the_largest_limit_and_a_long_seed_work():
    tree = build({"use": "tree", "max_depth": 2**63 - 1, "random_state": 10**30})
    assert tree.fit(np.eye(4), [0, 0, 1, 1]).score(np.eye(4), [0, 0, 1, 1]) == 1
