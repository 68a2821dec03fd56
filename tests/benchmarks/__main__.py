"""The benchmark command. It prints a Markdown table."""

import argparse
import importlib
import os
import pkgutil
import re
import sys
from pathlib import Path

sys.path[0] = str(Path(__file__).parents[1])

from benchmarks import cases, harness  # noqa: E402


def main():
    parser = argparse.ArgumentParser(description="Time this library beside its peers.")
    parser.add_argument("pattern", nargs="?", default="", help="run the cases that match")
    parser.add_argument("--data", type=Path, help="folder of Parquet tables, label in 'target'")
    parser.add_argument("--threads", type=int, default=harness.N_THREADS)
    parser.add_argument("--peers", default="", help="run the peers that match")
    parser.add_argument("--patience", type=float, default=5, help="slower entrants run once")
    parser.add_argument("--scratch", type=Path, help="folder that keeps large generated tables")
    parser.add_argument("--list", action="store_true", help="name the cases and stop")
    options = parser.parse_args()
    # Before any library starts its threads.
    harness.N_THREADS, harness.SCRATCH = options.threads, options.scratch
    os.environ["OMP_NUM_THREADS"] = os.environ["OPENBLAS_NUM_THREADS"] = str(options.threads)

    chosen = [
        case
        for module in pkgutil.iter_modules(cases.__path__, "benchmarks.cases.")
        for case in importlib.import_module(module.name).cases(options.data)
        if re.search(options.pattern, case.name)
    ]
    if not chosen:
        parser.error("no case matches")
    if options.list:
        print(*(case.name for case in chosen), sep="\n")
        return
    print("| work (quality) | entrant | seconds | ratio | target | quality | peak MB |")
    print("|---|---|--:|--:|---|--:|--:|")
    for case in chosen:
        race = case.prepare()
        race.entrants = {
            name: entrant
            for name, entrant in race.entrants.items()
            if name == harness.OURS or re.search(options.peers, name)
        }
        results = harness.run(race, case.repeats, options.patience)
        print(*harness.table_rows(case, race, results), sep="\n", flush=True)


if __name__ == "__main__":
    main()
