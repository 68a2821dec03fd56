"""Monotonic constraints inside the learners that derive columns."""

import numpy as np
import pandas as pd
import pytest

from ensemble_core import build
from ensemble_core.kit import InputError

rng = np.random.default_rng(0)
X = pd.DataFrame({"town": rng.choice(list("abc"), 400), "x": rng.normal(size=400)})
X["near"], X["other"] = X.x + 0.3 * rng.normal(size=400), X.x + rng.normal(size=400)
Y = X.near - X.x + np.sin(3 * X.x) + X.other  # A difference with x would explain much of it.


def wrapped(wrappers, wanted):
    tree = {"use": "tree", "monotonic_cst": wanted}
    spec = {"use": "boosting", "n_estimators": 30, "learner": tree}
    for wrapper in wrappers:
        spec = {"use": wrapper, "learner": spec}
    return build(spec, task="regression")


@pytest.mark.parametrize("wanted", [{"x": 1}, [0, 1, 0, 0]])
@pytest.mark.parametrize(
    "wrappers", [["contrasts"], ["target_encoded"], ["contrasts", "target_encoded"]]
)
def test_a_constraint_holds(wrappers, wanted):
    model = wrapped(wrappers, wanted).fit(X, Y)
    curves = np.array([model.predict(X.assign(x=value)) for value in np.linspace(-2, 2, 15)])
    assert (np.diff(curves, axis=0) >= 0).all()
    assert (curves[-1] > curves[0]).any()
    assert model.learner == wrapped(wrappers, wanted).learner


@pytest.mark.parametrize("wrapper", ["contrasts", "target_encoded"])
@pytest.mark.parametrize(("name", "reason"), [("town", "categories"), ("neer", "mean 'near'")])
def test_an_impossible_constraint_is_refused_with_the_reason(wrapper, name, reason):
    with pytest.raises(InputError, match=reason):
        wrapped([wrapper], {name: 1}).fit(X, Y)


@pytest.mark.parametrize("wrappers", [[], ["contrasts"]])
def test_a_constraint_may_name_a_column_by_a_number(wrappers):
    years = X.set_axis([2018, 2019, 2020, 2021], axis=1)
    model = wrapped(wrappers, {2019: 1}).fit(years, Y)
    assert (
        model.predict(X.assign(x=X.x + 1).set_axis(years.columns, axis=1)) >= model.predict(years)
    ).all()
