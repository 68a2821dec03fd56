"""The sampler contract."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ensemble_core.contracts.part import Part
from ensemble_core.contracts.run import Gradients, Rows, Run
from ensemble_core.data.dataset import Dataset
from ensemble_core.data.new_rows import NewRows
from ensemble_core.runtime.arrays import Array


class Sample(NamedTuple):
    """What one member sees.

    Attributes
    ----------
    counts
        How often each row was drawn, (n_rows,); None for every row once. They multiply the rows'
        weights, and may be fractions.
    columns
        The sorted positions of the columns; None for all.
    spends_weight
        Whether the draw followed the rows' weights, so that the member must not be given them a
        second time.
    new_rows
        Further rows, which only this member learns from.
    """

    counts: Array | None = None
    columns: Array | None = None
    spends_weight: bool = False
    new_rows: NewRows | None = None


class Sampler(Part):
    """Chooses the rows and columns that a member sees, in bagging and in boosting.

    Attributes
    ----------
    rate_factor
        What multiplies boosting's default learning rate when held-out rows choose the number of
        rounds. Noisy samples need shorter steps.
    """

    rate_factor = 1.0

    def is_blind(self, has_weights: bool) -> bool:
        """Say whether a draw depends on nothing in the rows but their number.

        Boosting then draws a block of rows at a time, which also works on a cluster.
        """
        return False

    def draw(self, data: Dataset, rng: np.random.Generator) -> Sample:
        """Draw one sample, using `rng` alone for randomness.

        In boosting, `data.weight` holds the weights of the current round.
        """
        raise NotImplementedError


class GradientSampler(Sampler):
    """Gives each row a chance of being drawn, from the gradients of a boosting round.

    Write `chances` in place of `draw`. Boosting draws each row independently, and divides the
    weight of a drawn row by its chance, so that sums over the sample are unbiased. Like a scheme,
    such a sampler sees one shard at a time, and so works out of core and on a cluster.

    Examples
    --------
    >>> import numpy as np
    >>> from ensemble_core import BoostingRegressor
    >>> from ensemble_core.kit import GradientSampler
    >>> class LargeErrors(GradientSampler):
    ...     def chances(self, problem, run, rng):
    ...         def size(rows):
    ...             return np.abs(problem.values(rows)[0])
    ...
    ...         mean = run.mean(size)
    ...         return lambda rows: np.where(size(rows) >= mean, 1.0, 0.5)
    >>> X, y = [[0], [1]] * 20, [2, 6] * 20
    >>> model = BoostingRegressor(sampler=LargeErrors(), n_estimators=50, random_state=0)
    >>> model.fit(X, y).predict([[0], [1]]).round()
    array([2., 6.])
    """

    def chances(
        self, problem: Gradients, run: Run, rng: np.random.Generator
    ) -> Callable[[Rows], Array]:
        """Return a function that gives the chance of each row of a shard. 1 or more is certain.

        `problem.values(rows)` gives the gradient, (n_rows,) or (n_rows, n_scores), and the Hessian,
        which may be one number. They are computed once, and do not include `rows.weight`.
        """
        raise NotImplementedError
