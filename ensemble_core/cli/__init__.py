"""The `ensemble` command: one module per subcommand.

A subcommand imports scikit-learn, pandas and numba inside its function, so help comes at once.
"""

import atexit
import gc
import io
import os
import sys
import warnings
from collections.abc import Callable
from functools import wraps
from typing import Any

import typer

from ensemble_core.cli import (
    blend,
    check,
    compare,
    config,
    demo,
    evaluate,
    fit,
    new_plugin,
    plugins,
    predict,
    report,
)
from ensemble_core.cli.console import say
from ensemble_core.runtime.errors import InputError
from ensemble_core.runtime.imports import deferred

INTERRUPTED = 130  # Typer's status after Ctrl-C.

app = typer.Typer(
    help="Boosting, bagging and committees from interchangeable parts.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)


def _add(command: Callable[..., None]) -> None:
    @app.command()
    @wraps(command)
    def start(**options: Any) -> None:
        from ensemble_core.parts.registry import entries

        entries()  # The plugins import nearly all that a subcommand needs.
        if not gc.isenabled():
            gc.freeze()
            gc.enable()
        command(**options)


_add(demo.demo)
_add(fit.fit)
_add(predict.predict)
_add(evaluate.evaluate)
_add(compare.compare)
_add(report.report)
_add(blend.blend)
_add(config.config)
_add(plugins.plugins)
_add(check.check)
_add(new_plugin.new_plugin)


def main(arguments: list[str] | None = None) -> None:
    """Be the whole process: `run`, with settings that a library must leave to its host."""
    # Imports make many objects and no garbage. To sweep them, again and again and once more at
    # exit, would take longer than a small job.
    gc.disable()
    atexit.register(gc.freeze)
    # Scikit-learn imports this at once, which takes a quarter of a small job, and seldom uses it.
    sys.modules.setdefault("scipy.stats", deferred("scipy.stats"))
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")
    run(arguments)


def run(arguments: list[str] | None) -> None:
    """Run a subcommand and exit. Bad input gives one message and status 1."""
    with warnings.catch_warnings():
        warnings.showwarning = lambda message, *_: say(f"Warning: {message}")
        try:
            app(arguments, prog_name="ensemble")
        except SystemExit as ending:
            if ending.code == INTERRUPTED:  # Drafts are gone by now; do not wait for threads.
                os._exit(INTERRUPTED)
            raise
        except Exception as error:
            # Another library's complaint about a table comes with a note that names the member.
            notes = getattr(error, "__notes__", [])
            if not (notes or isinstance(error, InputError | OSError)):
                raise
            message = " ".join([f"{str(error).rstrip('.')}.", *notes]) if notes else error
            say(f"Error: {message}")
            sys.exit(1)
