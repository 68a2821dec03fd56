"""What we assume about the private parts of numba and Dask, and where we may assume it."""

import re
from pathlib import Path

import pytest
from numba import types
from numba.core.datamodel import default_manager

import ensemble_core
from ensemble_core.runtime.intrinsics import ARRAY_DATA_FIELD

ROOT = Path(ensemble_core.__file__).parent


@pytest.mark.parametrize(
    ("pattern", "module"),
    [
        (r"numba\.core\.(caching|runtime|serialize)|\"_nrt\"", "runtime/kernel_cache.py"),
        (r"numba\.core\.(codegen|compiler)", "runtime/linking.py"),
        (r"\bcgutils\b", "runtime/intrinsics.py"),
        (r"worker(\(\))?\.(handlers|loop|connection_args|state)\b", "cluster/communicator.py"),
        (r"\"Alias\"", "data/dask_input.py"),
    ],
)
def test_each_private_api_is_used_in_one_module(pattern, module):
    users = [path for path in ROOT.rglob("*.py") if re.search(pattern, path.read_text("utf-8"))]
    assert users == [ROOT / module]


def test_numba_keeps_an_arrays_data_pointer_where_we_read_it():
    model = default_manager[types.Array(types.float64, 2, "C")]
    assert model.get_field_position("data") == ARRAY_DATA_FIELD
