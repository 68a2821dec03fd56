"""Which rows the validation plan holds out together."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.model_selection import KFold

from ensemble_core.kit import Dataset, InputError, ValidationPlan
from ensemble_core.validation.copies import row_keys
from ensemble_core.validation.time_order import with_timeline

RNG = np.random.default_rng


def plan_of(X, y, time="auto", groups=None):
    task = "regression" if np.asarray(y).dtype.kind == "f" else "classification"
    return ValidationPlan(with_timeline(Dataset.check(X, y, task, None, groups), time))


def every_split(plan):
    trials = [(train.kept, held.kept) for train, held in plan.trials(0.1, RNG(0))]
    return [plan.hold_back(0.1, RNG(0)), *plan.folds(5, RNG(0)), *trials]


def dated(n_rows=500, per_day=7):
    days = pd.Timestamp("2024-01-01") + pd.to_timedelta(np.arange(n_rows) // per_day, "D")
    return pd.DataFrame({"x": RNG(0).normal(size=n_rows), "day": days}), RNG(1).normal(size=n_rows)


@pytest.mark.parametrize("form", [np.asarray, pd.DataFrame, sparse.csr_matrix])
@pytest.mark.parametrize(
    "rows", [np.tile(np.arange(200), 2), RNG(0).integers(200, size=400)], ids=["twice", "resampled"]
)
def test_copies_stay_on_one_side(form, rows):
    X, y = RNG(1).normal(size=(200, 3)).round(1), RNG(2).integers(2, size=200)
    plan = plan_of(form(X[rows]), y[rows])
    for train, held in [*every_split(plan), *plan.as_given(KFold(4))]:
        assert len(held)
        assert not np.intersect1d(rows[train], rows[held]).size
    assert plan.describe() == "random rows, copies kept together"


def test_copies_of_a_rare_class_count_however_few_they_are_among_all_rows():
    X, rows = RNG(0).normal(size=(3_000, 3)), np.append(np.arange(3_000), np.arange(10))
    assert np.array_equal(plan_of(X[rows], rows < 10).copies, rows)


@pytest.mark.parametrize("is_noisy", [False, True])
def test_rows_of_a_few_categories_are_no_copies(is_noisy):
    X = RNG(0).integers(4, size=(1_001, 3))
    assert plan_of(X, (X.sum(axis=1) + is_noisy * RNG(1).normal(size=1_001)) > 4).is_plain


def test_rows_of_one_shop_are_no_copies():
    shops = RNG(0).normal(size=(100, 6))[RNG(1).integers(100, size=1_000)]
    assert plan_of(shops, shops[:, 0] + RNG(2).normal(size=1_000) > 0).is_plain


@pytest.mark.parametrize("blank", [np.nan, 0.0])
def test_blank_rows_are_no_copies(blank):
    X = RNG(0).normal(size=(400, 4))
    X[:100] = blank
    assert plan_of(X, np.arange(400) < 100).is_plain


def test_many_draws_from_a_short_list_are_no_copies():
    products = RNG(0).integers(200, size=3_000)
    assert plan_of(np.column_stack([products, products % 150]), products % 3 == 0).is_plain


def test_a_table_of_a_few_categories_that_stands_twice_has_pairs_of_copies():
    X, y = RNG(0).integers(4, size=(500, 3)), RNG(1).integers(2, size=500)
    assert set(np.bincount(plan_of(np.tile(X, (2, 1)), np.tile(y, 2)).copies)) == {2}


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_matrix])
def test_row_keys_are_equal_just_where_rows_are(form):
    X = RNG(0).choice([0.0, -0.0, 1.0, 2.0, -1.0, np.nan], size=(3_000, 5))
    keys = row_keys(Dataset.check(form(X), np.zeros(3_000), "regression").table)
    assert np.array_equal(pd.factorize(keys)[0], pd.factorize(pd.Series(map(str, X + 0.0)))[0])


@pytest.mark.parametrize("step", [1, -1])
def test_sorted_dates_are_split_in_time(step):
    X, y = (own[::step] for own in dated())
    plan, days = plan_of(X, y), X["day"].to_numpy()
    for train, held in every_split(plan):
        assert days[train].max() < days[held].min()
    assert len(plan.hold_back(0.1, RNG(0))[1]) >= len(X) / 5
    assert days[plan.folds(5, RNG(0))[-1][1]].max() == days.max()
    assert plan.describe() == "later rows by 'day'"


def test_other_orders_must_be_named():
    X, y = dated()
    shuffled = X.sample(frac=1, random_state=0).reset_index(drop=True)
    assert plan_of(shuffled, y).is_plain
    assert plan_of(X, y, time=False).is_plain
    train, held = plan_of(shuffled, y, "day").hold_back(0.2, RNG(0))
    assert shuffled["day"][train].max() < shuffled["day"][held].min()
    assert plan_of(shuffled, y, True).hold_back(0.2, RNG(0))[1].tolist() == list(range(400, 500))


@pytest.mark.parametrize(
    "groups", [np.arange(500) // 3, np.arange(500) % 30], ids=["brief", "lasting"]
)
def test_groups_and_time_hold_together(groups):
    X, y = dated()
    for train, held in every_split(plan_of(X, y, groups=groups)):
        assert X["day"][train].max() < X["day"][held].min()
        assert not np.intersect1d(groups[train], groups[held]).size
        assert len(train) > 100


@pytest.mark.parametrize(
    ("column", "reason"),
    [
        ("dya", "Did you mean 'day'"),
        ("town", "no order"),
        ("gap", "missing in row 3"),
        ("one", "one value"),
    ],
)
def test_a_bad_time_column_is_refused(column, reason):
    X, y = dated()
    X = X.assign(town=np.resize(["a", "b"], len(X)), gap=X["day"].mask(X.index == 3), one=1)
    with pytest.raises(InputError, match=reason):
        plan_of(X, y, column)


@pytest.mark.parametrize(
    "change",
    [
        lambda X: pd.concat([X.drop(index=100), X.iloc[[100]]]),
        lambda X: pd.concat([X[::2], X[1::2]]),
        lambda X: X.set_index("day"),
        lambda X: X.assign(day=(X["day"] + pd.to_timedelta(3 * X.index, "D")).dt.strftime("%Y-%m")),
        lambda X: X.assign(day=(X["day"] + pd.to_timedelta(3 * X.index, "D")).dt.strftime("%b %Y")),
        lambda X: X.assign(day=X["day"].dt.strftime("%Y-%m-%d %H:%M:%S UTC")),
        lambda X: X.assign(day=X["day"].dt.strftime("%d.%m.%y")),
        lambda X: X.assign(day=X["day"].dt.strftime("%d%b%Y")),
        lambda X: X.assign(day=X["day"].dt.strftime("%Y%m%d").astype(int)),
        lambda X: X.assign(day=X["day"].dt.strftime("%Y%m%d%H%M").astype(int)),
        lambda X: X.assign(
            day=(X["day"] + pd.to_timedelta(3 * X.index, "D")).dt.strftime("%Y%m").astype(int)
        ),
        lambda X: X.assign(day=(X["day"] - pd.Timestamp(0)).dt.total_seconds()),
        lambda X: X.iloc[np.argsort(X.index + np.random.default_rng(0).uniform(0, 30, len(X)))],
    ],
    ids=[
        "a late row",
        "two exports",
        "index",
        "months",
        "named months",
        "UTC",
        "dots",
        "SAS",
        "int",
        "int with minutes",
        "int months",
        "Unix time",
        "every row a little late",
    ],
)
def test_date_order_is_found_as_people_have_it(change):
    X, y = dated()
    assert plan_of(change(X), y).describe() == "later rows by 'day'"


def test_sorted_numbers_that_are_no_dates_are_not_the_time():
    X, y = dated()
    for price in (
        np.linspace(200_000, 219_000, len(X)).round(),
        np.linspace(1e9, 2e9, len(X)) + 0.5,
    ):
        assert plan_of(X.assign(day=price), y).describe() == "random rows"


@pytest.mark.parametrize("spell", [int, "row {}".format], ids=["number", "text"])
def test_copies_are_found_beside_a_row_id(spell):
    X = pd.DataFrame(np.tile(np.random.default_rng(0).normal(size=(300, 3)), (2, 1)))
    y = np.tile(np.arange(300) % 2, 2)
    plan = plan_of(X.rename(columns=str).assign(id=list(map(spell, range(600)))), y)
    assert plan.copies[:300].tolist() == plan.copies[300:].tolist()
    assert plan.n_distinct == 300


def test_a_preparation_may_wait_for_a_thread_that_asks_for_another():
    table = plan_of(*dated()).data.table
    with ThreadPoolExecutor(1) as pool:
        other = table.prepared(
            "outer", lambda: pool.submit(table.prepared, "inner", list).result(9)
        )
    assert other is table.prepared("inner", dict)
