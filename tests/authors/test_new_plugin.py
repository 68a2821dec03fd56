"""What `ensemble new-plugin` writes. test_installing.py installs it for real."""

import ast
import tomllib

import pytest
from sklearn.datasets import make_classification

from ensemble_core import build
from ensemble_core.registry.hooks import HOOKS
from support.command_line import ensemble


@pytest.fixture
def generate(tmp_path, install):
    def generate_one(kind):
        assert ensemble("new-plugin", "my-part", "--kind", kind, "--out", tmp_path).status == 0
        project = tomllib.loads((tmp_path / "my-part/pyproject.toml").read_text())["project"]
        (module,) = project["entry-points"]["ensemble_core"].values()
        source = (tmp_path / "my-part/src" / module / "__init__.py").read_text()
        install(project["name"], source)
        return source

    return generate_one


@pytest.mark.parametrize("kind", HOOKS)
def test_a_generated_part_is_short_public_and_conforms(generate, kind):
    source = generate(kind)
    assert len([line for line in source.splitlines() if line]) <= 35
    assert "starter" not in source.lower()
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.ImportFrom) and node.module.startswith("ensemble"):
            assert node.module in ("ensemble_core", "ensemble_core.kit")
    result = ensemble("check", "my-part")
    assert result.status == 0 and f"ok    {kind} my-part" in result.out, result.out


@pytest.mark.parametrize(
    "host",
    [
        {"use": "committee", "members": ["linear", "knn", "tree"]},
        {"use": "bagging", "n_estimators": 15},
        {"use": "boosting", "scheme": "adaboost", "n_estimators": 15},
    ],
    ids=lambda host: host["use"],
)
def test_a_generated_combiner_is_what_joins_each_recipe(generate, host):
    generate("combiner")
    X, y = make_classification(400, 6, n_informative=4, class_sep=1.5, random_state=0)
    plain, median = (
        build(host | {"combiner": {"use": "my-part", "tail": tail}, "random_state": 0})
        for tail in (0.0, 0.5)
    )
    assert plain.fit(X[:300], y[:300]).score(X[300:], y[300:]) > 0.85
    assert (median.fit(X[:300], y[:300]).predict_proba(X) != plain.predict_proba(X)).any()


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("../up", "cannot name a package"),
        ("2fast", "cannot name a package"),
        ("random", "already knows"),
        ("lambda", "already knows"),
        ("soft", "ensemble-parts has a combiner"),
        ("taken", "exists already"),
    ],
)
def test_a_bad_name_writes_nothing(tmp_path, name, message):
    (out := tmp_path / "out").mkdir()
    (out / "taken").mkdir()
    result = ensemble("new-plugin", name, "--kind", "combiner", "--out", out)
    assert result.status == 1 and message in result.err
    assert set(tmp_path.rglob("*")) == {out, out / "taken"}
