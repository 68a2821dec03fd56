"""LPBoost's own solver against SciPy's."""

import numpy as np
import pytest
from scipy.optimize import linprog

from ensemble_plugins.schemes.lpboost import SoftMargin


@pytest.mark.parametrize("nu", [1e-4, 0.1, 0.5, 0.9, 1.0])
@pytest.mark.parametrize(("n_rows", "accuracy"), [(6, 0.7), (300, 0.6), (300, 0.95)])
def test_both_optima_are_reached_after_every_member(nu, n_rows, accuracy):
    rng = np.random.default_rng(n_rows)
    weight = rng.lognormal(size=n_rows)
    table = np.where(rng.random((12, n_rows)) < accuracy, 1.0, -1.0)
    table[4], table[7] = table[1], -table[2]
    program, caps = SoftMargin(weight, nu), weight / weight.sum() / nu
    for size in range(1, 13):
        program.add(table[size - 1])
        assert program.solve()
        expected = linprog(
            np.append(np.zeros(n_rows), 1),
            A_ub=np.column_stack([table[:size], -np.ones(size)]),
            b_ub=np.zeros(size),
            A_eq=[np.append(np.ones(n_rows), 0)],
            b_eq=[1],
            bounds=[*((0, cap) for cap in caps), (None, None)],
        ).fun
        assert program.objective == pytest.approx(expected, abs=1e-7)
        margins = program.coefficients @ table[:size]
        soft = margins - (margins[:, None] - margins).clip(0) @ caps
        assert soft.max() == pytest.approx(expected, abs=1e-5)
