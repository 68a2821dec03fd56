"""The registry among other people's code."""

import json
import pickle
import shutil
import subprocess
import sys
import textwrap

import numpy as np
import pytest

from ensemble_core import CommitteeClassifier, build, load, register, to_config
from ensemble_core.kit import InputError, WeightedSum
from ensemble_core.registry import lookup
from ensemble_core.registry.lookup import PluginWarning, entries, find
from support.command_line import ensemble
from support.plugins import forget_plugins

COMBINER = """
from ensemble_core.kit import WeightedSum, hookimpl

class First(WeightedSum):
    def start(self, roster):
        self.weights_ = roster.weights * 0
        self.weights_[0] = 1

@hookimpl
def ensemble_combiners():
    return {"first": First}
"""
BROKEN = {
    "import": ("import not_a_module_at_all", "not_a_module_at_all"),
    "syntax": ("def f(:", "SyntaxError"),
    "exit": ("raise SystemExit(3)", "SystemExit"),
    "hook": (COMBINER.replace("_combiners", "_combiner"), "Did you mean 'ensemble_combiners'"),
    "decorator": (COMBINER.replace("@hookimpl", ""), "lacks the decorator"),
    "argument": (COMBINER.replace("combiners()", "combiners(config)"), "config"),
    "contract": (COMBINER + "ENSEMBLE_CONTRACT = 2", "version 2 of the contracts"),
    "raises": (COMBINER.replace('{"first": First}', "1 / 0"), "ZeroDivisionError"),
    "list": (COMBINER.replace('{"first": First}', "[First]"), "must return {name: class}"),
    "instance": (COMBINER.replace(": First}", ": First()}"), "not the instance"),
    "name": (COMBINER.replace('"first"', '"a:b"'), "not 'a:b'"),
    "empty": ("", "no hook"),
}


class Last(WeightedSum):
    def start(self, roster):
        self.weights_ = np.eye(len(roster.names))[-1]


def committee(combiner):
    return CommitteeClassifier(["linear", "naive_bayes"], combiner)


def python(source):
    done = subprocess.run([sys.executable, "-c", textwrap.dedent(source)], capture_output=True)
    assert done.returncode == 0, done.stderr.decode()
    return done.stdout.decode()


def test_built_ins_come_through_entry_points():
    assert not lookup.failures()
    assert {find(kind, name).origin for kind, name in [("learner", "tree"), ("loss", "l2")]} == {
        "ensemble-parts"
    }


@pytest.mark.parametrize(("source", "reason"), BROKEN.values(), ids=BROKEN)
def test_a_broken_plugin_is_named_while_the_rest_work(install, source, reason):
    install("bad-apple", source)
    install("good-pear", COMBINER.replace("first", "other"))
    with pytest.warns(PluginWarning, match="'bad-apple'") as caught:
        assert find("combiner", "other").origin == "good-pear"
        find("combiner", "soft")
    assert len(caught) == 1 and reason in str(caught[0].message)
    with pytest.raises(InputError, match=r"no combiner named 'first'.*bad-apple"):
        find("combiner", "first")


def test_the_plugins_command_reports_a_broken_plugin(install):
    install("bad-apple", "import not_a_module_at_all")
    result = ensemble("plugins", "--json")
    assert result.status == 0 and "bad-apple" in result.err
    assert "tree" in {part["name"] for part in json.loads(result.out)}


def test_a_name_claimed_twice_fails_only_when_used(install, rows):
    install("Rival_Votes", COMBINER.replace('"first"', '"plurality"'))
    model = committee("soft").set_params(cv=3).fit(*rows)
    with pytest.raises(InputError, match="'Rival_Votes:plurality', 'ensemble-parts:plurality'"):
        committee("plurality").fit(*rows)
    theirs = committee("rival-votes:plurality").fit(*rows)
    assert type(theirs.combiner_).__name__ == "First"
    assert 'combiner = "Rival_Votes:plurality"' in to_config(theirs)
    assert type(committee("ensemble-parts:plurality").fit(*rows).combiner_).__name__ == "Plurality"
    assert "Rival_Votes:plurality" in model.compare_combiners().index


def test_a_blocked_distribution_is_not_imported(install, monkeypatch):
    install("bad-apple", "raise SystemExit")
    install("good-pear", COMBINER)
    monkeypatch.setenv("ENSEMBLE_BLOCK", "Bad_Apple, good-pear")
    assert {entry.origin for entry in entries()}.isdisjoint({"bad-apple", "good-pear"})
    assert not lookup.failures() and "good_pear" not in sys.modules
    with pytest.raises(InputError, match="ENSEMBLE_BLOCK hides"):
        find("combiner", "first")


def test_blocking_one_part_settles_a_clash(install, monkeypatch):
    install("rival", COMBINER.replace('"first"', '"soft"'))
    monkeypatch.setenv("ENSEMBLE_BLOCK", "ensemble-parts:soft")
    assert find("combiner", "soft").origin == "rival"
    assert find("combiner", "median").origin == "ensemble-parts"


def test_a_part_of_another_kind_is_called_so():
    with pytest.raises(InputError, match="name of a scheme"):
        find("combiner", "adaboost")


def test_a_third_party_part_is_saved_and_missed_by_name(install, rows, tmp_path):
    info, path = install("good-pear", COMBINER), tmp_path / "model.ensemble"
    model = committee("first").fit(*rows)
    model.save(path)
    np.testing.assert_array_equal(load(path).predict_proba(rows[0]), model.predict_proba(rows[0]))
    shutil.rmtree(info)
    forget_plugins()
    with pytest.raises(InputError, match="pip install --upgrade good-pear"):
        load(path)


def test_a_registered_part_is_saved_and_never_sought_on_an_index(clean_registry, rows, tmp_path):
    register("combiner", "last", Last)
    model, path = committee("last").fit(*rows), tmp_path / "model.ensemble"
    model.save(path)
    forget_plugins()
    with pytest.raises(InputError, match=r"not packaged\. Call ensemble_core\.register"):
        load(path)
    register("combiner", "last", Last)
    np.testing.assert_array_equal(load(path).predict(rows[0]), model.predict(rows[0]))


def test_registering_again_replaces(clean_registry):
    register("learner", "mine", lambda task: "linear")
    register("learner", "mine", lambda task: "knn")
    assert type(build("mine")) is type(build("knn"))
    with pytest.raises(InputError, match="Did you mean 'combiner'"):
        register("combiners", "last", Last)


def test_a_fitted_pickle_holds_no_unrelated_registered_part(clean_registry, rows):
    register("combiner", "unrelated", Last)
    assert b"unrelated" not in pickle.dumps(committee("soft").fit(*rows))


def test_parts_from_a_notebook_reach_worker_processes():
    python("""
        import numpy as np
        from sklearn.datasets import load_iris
        from sklearn.model_selection import GridSearchCV
        from ensemble_core import CommitteeClassifier, register
        from ensemble_core.kit import WeightedSum

        def define(favourite):
            class Favourite(WeightedSum):
                def start(self, roster):
                    self.weights_ = np.eye(2)[favourite]
            register("combiner", "favourite", Favourite)

        model = CommitteeClassifier(["sklearn.DummyClassifier", "sklearn.GaussianNB"], n_jobs=2)
        grid = {"combiner": ["favourite"]}
        search = GridSearchCV(model, grid, cv=2, n_jobs=2, error_score="raise")
        define(0)
        assert search.fit(*load_iris(return_X_y=True)).best_score_ < 0.4
        define(1)  # The cell is run again, and the same workers must notice.
        assert search.fit(*load_iris(return_X_y=True)).best_score_ > 0.9
    """)


def test_import_and_help_load_nothing_heavy_and_listing_nothing_optional():
    python("""
        import contextlib, sys
        import ensemble_core
        from ensemble_core.cli import main

        OPTIONAL = set("xgboost lightgbm catboost dask distributed matplotlib polars".split())
        with contextlib.suppress(SystemExit):
            main(["--help"])
        loaded = sys.modules.keys() & {"numba", "sklearn", "pandas", *OPTIONAL}
        assert not loaded, loaded

        with contextlib.suppress(SystemExit):
            main(["plugins"])
        assert "ensemble_plugins.learners" in sys.modules
        assert not sys.modules.keys() & OPTIONAL, sys.modules.keys() & OPTIONAL
        ours = [module for name, module in sys.modules.items() if name.startswith("ensemble_")]
        compiled = [v for m in ours for v in vars(m).values() if getattr(v, "signatures", None)]
        assert not compiled, compiled
    """)


def test_the_natural_combiner_is_the_one_that_claims_to_be(clean_registry, rows):
    model, soft = CommitteeClassifier(["stump"]), find("combiner", "soft").factory
    register("combiner", "soft", type("Heir", (soft,), {}))
    assert type(model.fit(*rows).combiner_) is soft
    register("combiner", "rival", type("Rival", (WeightedSum,), {"natural_for": ("proba",)}))
    with pytest.raises(InputError, match=r"'rival'\. Name a combiner"):
        model.fit(*rows)
