"""`ensemble check`."""

import textwrap
from collections import Counter
from typing import Annotated, Any
from unittest import SkipTest

from typer import Argument, Exit, Option

from ensemble_core.cli.options import KindName, Overrides


def check(
    name: Annotated[str, Argument(metavar="NAME", help="An installed part.")],
    kind: Annotated[KindName | None, Option(help="By default, any that has this name.")] = None,
    overrides: Overrides = None,
) -> None:
    """Run the conformance checks on a part, and say how to mend what fails."""
    from ensemble_core.testing import checks_for

    counts = Counter(map(_run, checks_for(name, kind.value if kind else None, overrides or ())))
    print(f"{counts['ok']} passed, {counts['FAIL']} failed, {counts[None]} did not apply.")
    if counts["FAIL"]:
        raise Exit(1)


def _run(check: Any) -> str | None:
    try:
        check()
    except SkipTest:
        return None
    except AssertionError as failure:
        advice = textwrap.fill(str(failure), 94, break_long_words=False, break_on_hyphens=False)
        print(f"FAIL  {check}\n{textwrap.indent(advice, ' ' * 6)}", flush=True)
        return "FAIL"
    print(f"ok    {check}", flush=True)
    return "ok"
