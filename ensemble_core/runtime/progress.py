"""Progress bars for long work, and cancelling that work between its steps."""

from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError
from contextlib import contextmanager
from contextvars import ContextVar
from threading import Event
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from rich.progress import Progress
_display: ContextVar["Progress | None"] = ContextVar("progress", default=None)
_cancelled: ContextVar[Event | None] = ContextVar("cancelled", default=None)


@contextmanager
def cancel_on_exit() -> Iterator[None]:
    """When the block ends, as after Ctrl-C, stop its work on other threads at their next step."""
    if _cancelled.get() is not None:
        yield
        return
    token = _cancelled.set(cancelled := Event())
    try:
        yield
    finally:
        cancelled.set()
        _cancelled.reset(token)


@contextmanager
def show_progress(enabled: bool) -> Iterator[None]:
    """Draw the bars of all work in the block, nested ensembles included."""
    if not enabled or _display.get() is not None:
        yield
        return
    from rich.console import Console
    from rich.progress import Progress

    console = Console(stderr=True)
    with Progress(console=console, transient=console.is_terminal, redirect_stdout=False) as display:
        token = _display.set(display)
        try:
            yield
        finally:
            _display.reset(token)


@contextmanager
def progress_steps(description: str, total: int | None) -> Iterator[Callable[[], None]]:
    """Yield a function to call after each step. `total` is None if it is not known."""
    display, cancelled = _display.get(), _cancelled.get()

    def advance() -> None:
        if cancelled is not None and cancelled.is_set():
            raise CancelledError
        if display is not None:
            display.advance(task)

    if display is None:
        yield advance
        return
    is_outermost = all(task.finished for task in display.tasks)
    task = display.add_task(description, total=total)
    is_done = False
    try:
        yield advance
        is_done = True
    finally:
        if is_outermost and is_done:  # Leave a finished bar in a log or a notebook.
            display.update(task, total=1, completed=1)
        else:
            display.remove_task(task)
