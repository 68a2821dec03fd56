"""The thread pool, and the intrinsics against their Python twins."""

import multiprocessing
import threading

import numpy as np
import pytest
from numba import njit

from ensemble_core.runtime.intrinsics import (
    atomic_add,
    atomic_load,
    atomic_max,
    bits_of,
    float_of,
    lowest_bit,
    pointer,
    take_flags,
)
from ensemble_core.runtime.numerics import exp
from ensemble_core.runtime.threads import n_threads, parallel_map, thread_limit


def scalar_intrinsics(flags, cells):
    mask, shared = take_flags(pointer(flags, 1), 2), pointer(cells, 1)
    before = atomic_add(shared, 0, 5), atomic_max(shared, 1, 9), atomic_max(shared, 1, 4)
    return mask, lowest_bit(mask), before, atomic_load(shared, 0), float_of(bits_of(-1.5) + 1)


def test_intrinsics_do_what_their_twins_do():
    for function in (scalar_intrinsics, njit(scalar_intrinsics)):
        flags, cells = np.zeros(70, np.uint8), np.arange(3)
        flags[[0, 6, 43, 69]] = 7
        assert function(flags, cells) == (8 + 2**40, 3, (1, 2, 9), 6, np.nextafter(-1.5, -2))
        assert np.flatnonzero(flags).tolist() == [0, 69]


def test_exp_is_accurate_and_finite():
    points = np.linspace(-700, 700, 1001)
    np.testing.assert_allclose([exp(x) for x in points], np.exp(points), rtol=2e-15)
    assert 0 < exp(-np.inf) < exp(np.inf) < np.inf


def test_nested_work_shares_the_budget():
    def inner(_):
        with thread_limit(64):
            return n_threads()

    with thread_limit(4):
        assert parallel_map(inner, range(2)) == [2, 2]
        assert parallel_map(inner, range(9)) == [1] * 9
        assert n_threads() == 4


def meet(_=None):
    barrier = threading.Barrier(2, timeout=60)
    with thread_limit(2):
        return sorted(parallel_map(lambda _: barrier.wait(), range(2)))


@pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="cannot fork")
@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_the_pool_survives_a_fork():
    assert meet() == [0, 1]
    with multiprocessing.get_context("fork").Pool(1) as pool:
        assert pool.apply(meet) == [0, 1]


def test_an_error_on_any_thread_reaches_the_caller():
    for bad in range(4):
        with thread_limit(2), pytest.raises(ZeroDivisionError):
            parallel_map(lambda item, bad=bad: 1 / (item - bad), range(4))
