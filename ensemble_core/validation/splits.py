"""Random splits of rows, or of units of rows that must stay together."""

import numpy as np

from ensemble_core.runtime.arrays import Array

Split = tuple[Array, Array]


def draw_held(
    n_rows: int,
    fraction: float,
    strata: Array | None,
    units: Array | None,
    rng: np.random.Generator,
) -> Array:
    """Return the mask of the rows to hold back. Each stratum gives a share, and keeps a unit."""
    unit_of_row, n_units, of_unit = _units(n_rows, strata, units)
    is_held = np.zeros(n_units, bool)
    if of_unit is not None:
        by_stratum = np.argsort(of_unit, kind="stable")
        for own in np.split(by_stratum, np.cumsum(np.bincount(of_unit))[:-1]):
            is_held[own] = _draw(len(own), fraction, rng)
    if of_unit is None or (units is not None and not is_held.any()):
        is_held = _draw(n_units, fraction, rng)
    return np.asarray(is_held[unit_of_row])


def deal_folds(
    n_rows: int, n_folds: int, strata: Array | None, units: Array | None, rng: np.random.Generator
) -> Array:
    """Return a random fold for each row, with units whole and each stratum dealt evenly."""
    unit_of_row, n_units, of_unit = _units(n_rows, strata, units)
    order = rng.permutation(n_units)
    if of_unit is not None:
        order = order[np.argsort(of_unit[order], kind="stable")]
    fold_of_unit = np.empty_like(order)
    fold_of_unit[order] = np.arange(n_units) % n_folds
    return np.asarray(fold_of_unit[unit_of_row])


def _draw(n_units: int, fraction: float, rng: np.random.Generator) -> Array:
    n_held = min(max(round(fraction * n_units), 1), n_units - 1)
    return rng.permutation(n_units) < n_held


def _units(
    n_rows: int, strata: Array | None, units: Array | None
) -> tuple[Array | slice, int, Array | None]:
    """Return each row's unit, their number, and each unit's stratum: its rarest."""
    if units is None:
        return slice(None), n_rows, strata
    names, unit_of_row = np.unique(units, return_inverse=True)
    if strata is None:
        return unit_of_row, len(names), None
    rarity = np.bincount(strata).argsort(kind="stable").argsort()
    of_unit = np.full(len(names), len(rarity))
    np.minimum.at(of_unit, unit_of_row, rarity[strata])
    return unit_of_row, len(names), of_unit
