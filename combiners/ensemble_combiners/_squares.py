"""Least squares over members, through their products: one pass, however many rows."""

import numpy as np

from ensemble_core.kit import Array, Outputs, deferred

optimize = deferred("scipy.optimize")


def error_products(outputs: Outputs) -> Array:
    """Return C, such that w @ C @ w is the mean squared error of weights that sum to 1."""
    errors = (outputs.values - outputs.y) * np.sqrt(outputs.weight / outputs.weight.sum())
    return np.asarray(errors @ errors.T)


def square_root(products: Array) -> Array:
    """Return R with R.T @ R equal to the products, which may be singular."""
    sizes, directions = np.linalg.eigh(products)
    return np.asarray((directions * np.sqrt(np.maximum(sizes, 0))).T)


def nonnegative_fit(values: Array, target: Array, weight: Array) -> Array:
    """Return the w >= 0 for which w @ values (n_members, n_rows) is nearest to the target."""
    rows = (np.vstack([values, target]) * np.sqrt(weight)).T
    triangle = np.asarray(np.linalg.qr(rows, mode="r"))
    triangle /= np.abs(triangle).max() or 1
    return np.asarray(
        optimize.nnls(triangle[:, :-1], triangle[:, -1], maxiter=100 * len(values))[0]
    )
