"""How `summary` tells a committee from one member's fold models."""

import pytest

from ensemble_core import CommitteeRegressor, load


@pytest.mark.parametrize(
    "members", [{"fold_a": "linear", "fold_b": "linear"}, {"fold_0": "linear", "fold_1": "knn"}]
)
def test_members_keep_names_that_look_like_folds(members, numbers):
    summary = CommitteeRegressor(members).fit(*numbers).summary()
    assert [own.title for own in summary.members] == [f"{k}: {v}" for k, v in members.items()]


def test_fold_models_are_shown_once(numbers, tmp_path):
    CommitteeRegressor(["linear"], cv=3, refit=False).fit(*numbers).save(tmp_path / "model")
    assert "3 folds x linear" in repr(load(tmp_path / "model").summary())
