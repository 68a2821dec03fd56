"""Which checks a part gets, and running one."""

import inspect
import traceback
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any
from unittest import SkipTest

from sklearn.utils import get_tags

from ensemble_core.data.dataset import Task
from ensemble_core.parts import registry, scikit
from ensemble_core.parts.config import overridden
from ensemble_core.parts.hooks import Kind
from ensemble_core.parts.specs import UnsupportedTask, resolve
from ensemble_core.parts.tables import as_table
from ensemble_core.runtime.errors import InputError
from ensemble_core.testing import combiners, common, learners, losses, samplers, schemes
from ensemble_core.testing.subject import Mistake, Subject

Rule = Callable[[Subject], None]

RULES: dict[Kind, list[Rule]] = {
    "learner": [*common.RULES, *learners.RULES],
    "scheme": [*common.RULES, *schemes.RULES],
    "sampler": [*common.RULES, *samplers.RULES],
    "loss": [*common.RULES, *losses.RULES, schemes.works_on_any_shards],
    "combiner": [*common.RULES, *combiners.RULES],
}
_CLASS_COUNTS: dict[Task, tuple[int, ...]] = {"classification": (2, 3), "regression": (0,)}


@dataclass(frozen=True)
class Check:
    """One rule, applied to one part on one kind of target. Call it to run it.

    It raises `AssertionError` with the mistake and how to mend it, or `unittest.SkipTest` if
    the rule does not concern this part.
    """

    rule: Rule
    subject: Subject

    def __str__(self) -> str:
        return f"{self.subject}: {self.rule.__name__}"

    def __call__(self) -> None:
        try:
            self.rule(self.subject)
        except SkipTest:
            raise
        except Mistake as mistake:
            # A rule's docstring is its remedy.
            remedy = " ".join((inspect.getdoc(self.rule) or "").split())
            raise AssertionError(f"{mistake} {remedy}") from None
        except Exception as error:
            where = self._place_of(error)
            raise AssertionError(f"{type(error).__name__}: {error} ({where})") from error

    def _place_of(self, error: Exception) -> str:
        """Return the last line of a traceback that is in the part's own package, or else any."""
        entries = registry.named(self.subject.spec["use"])
        homes = {entry.factories[0].__module__.partition(".")[0] for entry in entries}
        calls = list(traceback.walk_tb(error.__traceback__))
        own = [c for c in calls if c[0].f_globals.get("__name__", "").partition(".")[0] in homes]
        frame, line = (own or calls)[-1]
        return f"in {frame.f_code.co_name}, {frame.f_code.co_filename}:{line}"


def checks_for(
    spec: str | Mapping[str, Any], kind: Kind | None = None, overrides: Iterable[str] = ()
) -> list[Check]:
    """Return the checks of a registered part, for each kind of target that it supports.

    Args:
        spec: Its name, or a `{"use": name, ...}` table. Parameters that are not given come from
            its class's `example`, or else are the defaults.
        kind: By default, every kind that has a part of this name.
        overrides: Changes to the spec, as for `build`.
    """
    name, given = as_table(kind or "learner", spec)
    entries = {entry.kind: entry for entry in registry.named(name) if kind in (None, entry.kind)}
    examples = {own: getattr(e.factories[0], "example", {}) for own, e in entries.items()}
    if name.startswith(scikit.PREFIX) and scikit.find(name):
        examples = {"learner": {}}
    if not examples:
        raise InputError(
            f"There is no {kind or 'part'} named {name!r}. {registry.advice_on(name, kind)} "
            "A new plugin must be installed first."
        )
    checks = []
    for own, example in examples.items():
        table = overridden(own, {"use": name, **example, **given}, overrides, "classification")
        checks += [Check(rule, it) for it, rules in _subjects(own, table) for rule in rules]
    return checks


def parametrize_checks(*specs: str | Mapping[str, Any], kind: Kind | None = None) -> Any:
    """Return a pytest decorator that gives a test each of the parts' checks, as `check`."""
    import pytest

    checks = [check for spec in specs for check in checks_for(spec, kind)]
    return pytest.mark.parametrize("check", checks, ids=str)


def _subjects(kind: Kind, table: dict[str, Any]) -> list[tuple[Subject, list[Rule]]]:
    found = []
    for task, counts in _CLASS_COUNTS.items():
        try:
            tags = get_tags(resolve(kind, table, task)).classifier_tags
            counts = counts if tags is None or tags.multi_class else counts[:1]
            found += [(Subject(kind, table, count), RULES[kind]) for count in counts]
        except UnsupportedTask:
            continue
        except Exception:  # One check will show this error; the rest would only repeat it.
            found.append((Subject(kind, table, counts[0]), [common.keeps_its_parameters]))
    return found or [(Subject(kind, table, 0), [common.keeps_its_parameters])]
