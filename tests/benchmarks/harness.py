"""Running one case: all entrants in turn, several times, in one process."""

import ctypes
import gc
import re
import sys
import threading
import time
from collections.abc import Callable
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

OURS = "ours"
N_THREADS = 2
SCRATCH = None  # A folder that keeps large generated tables from run to run.


@dataclass
class Race:
    """Entrants are functions without arguments; `quality` turns a result into a loss.

    `warm_up` compiles, if running our entrant once more would take too long. With `warms_all`,
    every entrant runs once before the clock starts. With `maps_files`, the peak memory is that of
    the whole process, less the files that it maps.
    """

    entrants: dict[str, Callable[[], Any]]
    quality: Callable[[Any], float]
    quality_name: str
    warm_up: Callable[[], Any] | None = None
    warms_all: bool = False
    maps_files: bool = False


@dataclass
class Case:
    """`prepare` makes the data and returns the `Race`. It runs only if the case is chosen.

    `targets` holds the least ratio wanted against a named peer, or against "fastest".
    """

    name: str
    prepare: Callable[[], Race]
    targets: dict[str, float] = field(default_factory=dict)
    repeats: int = 3


@dataclass
class Result:
    seconds: float = float("inf")
    quality: float = float("nan")
    megabytes: float = float("nan")


def run(race, repeats, patience):
    """Return each entrant's best time. One that takes over `patience` seconds runs once."""
    for warm_up in (
        race.entrants.values() if race.warms_all else [race.warm_up or race.entrants[OURS]]
    ):
        warm_up()
    results = {name: Result() for name in race.entrants}
    for repeat in range(repeats):
        for name, entrant in race.entrants.items():
            result = results[name]
            if repeat and result.seconds > patience:
                continue
            time.sleep(0.1)  # Lets the previous entrant's spinning threads go to sleep.
            before = _reset_peak_memory() if repeat == 0 else None
            with _unmapped_memory(race.maps_files and before is not None) as samples:
                start = time.perf_counter()
                outcome = entrant()
                result.seconds = min(result.seconds, time.perf_counter() - start)
            if before is not None:
                result.megabytes = max(samples, default=max(0.0, _megabytes("VmHWM") - before))
            if repeat == 0:
                result.quality = race.quality(outcome)
            del outcome
    return results


def _reset_peak_memory():
    """Return the resident memory, and make it the peak. Only Linux can."""
    if sys.platform != "linux":
        return None
    gc.collect()
    ctypes.CDLL(None).malloc_trim(0)
    Path("/proc/self/clear_refs").write_text("5")
    return _megabytes("VmRSS")


@contextmanager
def _unmapped_memory(is_wanted):
    """Yield a list that fills with samples: Linux keeps no peak that leaves mapped files out."""
    samples, is_done = [], threading.Event()

    def watch():
        while is_wanted and not is_done.wait(0.02):
            samples.append(_megabytes("RssAnon") + _megabytes("RssShmem"))

    threading.Thread(target=watch).start()
    try:
        yield samples
    finally:
        is_done.set()


def _megabytes(key):
    return int(re.search(rf"{key}:\s+(\d+)", Path("/proc/self/status").read_text())[1]) / 1024


def table_rows(case, race, results):
    """Yield a Markdown row per entrant. A ratio is the peer's time over ours."""
    fastest = min(results.keys() - {OURS}, key=lambda name: results[name].seconds, default=None)
    for name, result in results.items():
        ratio = result.seconds / results[OURS].seconds
        target = case.targets.get(name, case.targets.get("fastest") if name == fastest else None)
        cells = [
            f"{case.name} ({race.quality_name})" if name == OURS else "",
            name,
            f"{result.seconds:.3g}",
            "" if name == OURS else f"{ratio:.2f}x",
            "" if target is None else f"{target:g}x {'met' if ratio >= target else 'MISSED'}",
            f"{result.quality:.4g}",
            f"{result.megabytes:.0f}",
        ]
        yield "| " + " | ".join(cells) + " |"
