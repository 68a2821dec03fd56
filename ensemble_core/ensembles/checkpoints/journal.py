"""The finished work of one fit, kept by key and written to a folder a few results at a time.

Training is deterministic, so a fit goes on by starting again and taking each result that is here
in place of computing it. A result that is missing is simply computed.
"""

import math
import secrets
import shutil
import time
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cached_property
from pathlib import Path
from threading import Lock
from typing import Any, NamedTuple

from ensemble_core.ensembles.checkpoints.digest import digest
from ensemble_core.runtime.errors import InputError
from ensemble_core.storage.checkpoint_file import CheckpointFiles

# Results wait until there is so many times more work to lose than the last file took to write.
WORK_PER_WRITE = 30
SHARE_AT_RISK = 0.01  # Of the fit so far. Waiting for this much keeps the files of a long fit few.
MAX_WAIT_SECONDS = 60.0
MEMBER_SECONDS = 2.0  # A member that is done sooner is saved only as a whole.


class CheckpointLocation(NamedTuple):
    """The folder of a fit, and the objects that it has anyway, which its files only refer to."""

    folder: Path
    known: Sequence[Any]


class Journal:
    """Keeps the results of one fit. Threads may share it.

    Parameters
    ----------
    locate : callable
        Gives the place. That takes a digest of the data, so it is put off until it is needed.
    may_exist : bool
        Whether an earlier fit may have left results.
    least_wait : float
        The seconds of work below which no file is written.
    """

    def __init__(
        self, locate: Callable[[], CheckpointLocation], may_exist: bool, least_wait: float = 0
    ) -> None:
        self._locate, self._least_wait = locate, least_wait
        self._began, self._write_seconds = time.monotonic(), 0.0
        self._unsaved: dict[str, Any] = {}
        self._unsaved_since = math.inf
        self._begun: set[str] = set()  # The keys that have a folder for unfinished work.
        self._lock, self._has_warned = Lock(), False
        self._saved = self._read() if may_exist else {}
        self._had_folder = may_exist and self._place.folder.exists()

    def take(self, key: str) -> Any:
        """Return the result that an earlier fit saved under a key, or None."""
        return self._saved.pop(key, None)

    def add(self, key: str, result: Any, began: float, *, at_once: bool = False) -> None:
        """Keep a result whose work began at a `time.monotonic`, and write a file if one is due."""
        with self._lock:
            self._unsaved[key] = result
            self._unsaved_since, now = min(self._unsaved_since, began), time.monotonic()
            wait = max(WORK_PER_WRITE * self._write_seconds, SHARE_AT_RISK * (now - self._began))
            wait = 0 if at_once else min(wait, MAX_WAIT_SECONDS)
            is_due = now - self._unsaved_since >= max(wait, self._least_wait)
        if is_due:
            self.flush()

    def flush(self) -> None:
        """Write the results that are waiting. A failure is no reason to end the fit."""
        with self._lock:
            results, self._unsaved, self._unsaved_since = self._unsaved, {}, math.inf
        if not results:
            return
        files, folder, began = self._files, self._place.folder, time.monotonic()
        try:
            folder.mkdir(parents=True, exist_ok=True)
            files.write(results, folder / f"{secrets.token_hex(8)}.results")
        except (InputError, OSError) as error:
            if not self._has_warned:
                self._has_warned = True
                warnings.warn(
                    f"Some work is left out of the checkpoint, and would be done again. {error}",
                    stacklevel=1,
                )
        else:
            for key in self._begun.intersection(results):
                shutil.rmtree(self._folder_of(key), ignore_errors=True)
        self._write_seconds = time.monotonic() - began

    def for_member(self, key: str, name: Callable[[], tuple[str, Sequence[Any]]]) -> "Journal":
        """Return a journal for an ensemble that is fitted as part of the result under a key.

        `name` gives that ensemble's digest, and the objects that it has anyway.
        """

        def locate() -> CheckpointLocation:
            self._begun.add(key)
            own_name, known = name()
            return CheckpointLocation(self._folder_of(key) / own_name, known)

        may_exist = self._had_folder and self._folder_of(key).exists()
        return Journal(locate, may_exist, MEMBER_SECONDS)

    def _folder_of(self, key: str) -> Path:
        return self._place.folder / digest(key)

    @cached_property
    def _place(self) -> CheckpointLocation:
        return self._locate()

    @cached_property
    def _files(self) -> CheckpointFiles:
        return CheckpointFiles(self._place.known)

    def _read(self) -> dict[str, Any]:
        saved: dict[str, Any] = {}
        for draft in self._place.folder.glob(".*.part"):  # A kill can leave one.
            draft.unlink(missing_ok=True)
        for path in self._place.folder.glob("*.results"):
            try:
                saved |= self._files.read(path)
            except InputError as error:
                warnings.warn(f"{error} Its work is done again.", stacklevel=1)
                path.unlink()
        return saved


class Position(NamedTuple):
    """The journal of the running fit, and the key of the result that this thread works on."""

    journal: Journal
    key: str = ""


_position: ContextVar[Position | None] = ContextVar("checkpoint", default=None)


def current_position() -> Position | None:
    """Return where the running code saves its work, or None if it has no checkpoint."""
    return _position.get()


@contextmanager
def saving_to(position: Position | None) -> Iterator[None]:
    """Set where the block saves its work; nowhere for None."""
    token = _position.set(position)
    try:
        yield
    finally:
        _position.reset(token)


class Section(NamedTuple):
    """The results of one step of a fit, such as one run of boosting."""

    journal: Journal
    name: str

    def key(self, item: Any) -> str:
        """Return the journal's key for an item, which must have a lasting `repr`."""
        return f"{self.name} {item!r}"


def section(*identity: Any) -> Section | None:
    """Return the running fit's section for the step that these values tell from its others."""
    position = current_position()
    return position and Section(position.journal, digest(position.key, *identity))
