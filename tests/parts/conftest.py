import pytest
from sklearn.datasets import make_classification

from support.plugins import clean_registry, install  # noqa: F401


@pytest.fixture(scope="session")
def rows():
    return make_classification(150, 6, n_informative=4, flip_y=0.1, random_state=0)
