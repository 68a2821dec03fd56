import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import make_classification, make_regression


@pytest.fixture
def classes():
    """A DataFrame with three text labels."""
    X, y = make_classification(300, 6, n_informative=4, n_classes=3, random_state=0)
    return pd.DataFrame(X, columns=list("uvwxyz")), np.array(["b", "c", "a"])[y]


@pytest.fixture
def numbers():
    return make_regression(240, 5, noise=20, random_state=0)
