"""Rules for samplers. Each docstring tells an author how to mend the mistake."""

import numpy as np

from ensemble_core.data.dataset import Dataset
from ensemble_core.parts.sampler import Sample
from ensemble_core.testing.subject import N_ROWS, Subject, only_if, require, unchanged

N_DRAWS = 10


def _draws(subject: Subject, data: Dataset) -> list[Sample]:
    sampler = subject.part()
    return [sampler.draw(data, np.random.default_rng(seed)) for seed in range(N_DRAWS)]


def draws_valid_samples(subject: Subject) -> None:
    """`counts` says how often each row was drawn: `np.bincount(drawn, minlength=data.n_rows)`.

    `columns` is sorted positions, none twice.
    """
    data = subject.data()
    for counts, columns, *_ in _draws(subject, data):
        if counts is not None:
            require(counts.shape == (N_ROWS,), f"counts has the shape {counts.shape}.")
            require(counts.dtype.kind in "iu", f"counts has the type {counts.dtype}.")
            require(counts.min() >= 0 and counts.any(), "counts is negative or all 0.")
        if columns is not None:
            known = np.intersect1d(columns, np.arange(data.table.schema.n_columns))
            require(len(known) and np.array_equal(known, columns), f"columns is {columns}.")


def draws_from_its_generator(subject: Subject) -> None:
    """Take all randomness from `rng`. A seed of its own gives every member the same sample."""
    samples = _draws(subject, subject.data())
    takes_all = (s.columns is None and (s.counts is None or (s.counts == 1).all()) for s in samples)
    only_if(not all(takes_all), "It takes every row and column.")
    distinct = {str([np.asarray(field).tolist() for field in sample]) for sample in samples}
    require(len(distinct) > 1, f"{N_DRAWS} generators gave one sample.")


def keeps_groups_whole(subject: Subject) -> None:
    """If `data.groups` is given, draw groups and return `counts[data.groups]`.

    Otherwise out-of-bag rows have relatives in the bag, and their scores flatter.
    """
    data = subject.data(groups=np.arange(N_ROWS) // 3)
    for counts, *_ in _draws(subject, data):
        is_in = np.ones(N_ROWS) if counts is None else counts > 0
        require(is_in.reshape(-1, 3) == is_in[::3, None], "A sample holds part of a group.")


def leaves_the_data_alone(subject: Subject) -> None:
    """All members share these arrays. Write `w = w / w.sum()`, not `w /= w.sum()`."""
    data = subject.data(weight=np.linspace(0.5, 1.5, N_ROWS))
    with unchanged("draw", X=data.table.source, y=data.y, weight=data.weight):
        _draws(subject, data)


RULES = [draws_valid_samples, draws_from_its_generator, keeps_groups_whole, leaves_the_data_alone]
