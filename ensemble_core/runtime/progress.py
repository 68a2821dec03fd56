"""Progress bars on standard error, shown only inside `show_progress`."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from rich.progress import Progress

_display: ContextVar["Progress | None"] = ContextVar("progress", default=None)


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
def steps(description: str, total: int | None) -> Iterator[Callable[[], None]]:
    """Yield a function to call after each step. `total` is None if it is not known."""
    display = _display.get()
    if display is None:
        yield lambda: None
        return
    is_outermost = all(task.finished for task in display.tasks)
    task = display.add_task(description, total=total)
    is_done = False
    try:
        yield lambda: display.advance(task)
        is_done = True
    finally:
        if is_outermost and is_done:  # Stays, so that a log or a notebook keeps a finished line.
            display.update(task, total=1, completed=1)
        else:
            display.remove_task(task)
