"""What one tree costs on a local cluster, beside what docs/cost-model.md says of it."""

import logging
import sys
import time
from logging.handlers import BufferingHandler
from pathlib import Path

sys.path[0] = str(Path(__file__).parents[1])

from benchmarks.cases.scaling import N_COLUMNS, spread_table  # noqa: E402
from ensemble_core import BoostingClassifier, on_cluster  # noqa: E402
from support.clusters import local_cluster  # noqa: E402

N_TREES = 30
# Rows, depth and bins. The first three fix the model's constants, and the rest check it.
SETTINGS = [
    (40_000, 6, 3),
    (40_000, 6, 255),
    (2_000_000, 6, 255),
    (1_000_000, 4, 63),
    (500_000, 6, 255),
    (4_000_000, 6, 255),
]


def fit(X, y, depth, bins, n_trees, log):
    """Return the seconds, exchanges and bytes of a fit."""
    tree = {"use": "tree", "max_depth": depth, "max_bins": bins}
    start = time.perf_counter()
    BoostingClassifier(tree, n_estimators=n_trees).fit(X, y)
    sent = log.buffer[-1].args
    return time.perf_counter() - start, sent["exchanges"], sent["bytes"]


def main():
    logger = logging.getLogger("ensemble_core.cluster")
    logger.setLevel(logging.INFO)
    logger.addHandler(log := BufferingHandler(1_000))
    print("| rows | depth | bins | exchanges | model | kB | model | ms |")
    print("|--:|--:|--:|--:|--:|--:|--:|--:|")
    with local_cluster(2) as client, on_cluster(client):
        for n_rows, depth, bins in SETTINGS:
            X, y = spread_table(client, n_rows)
            _, one, many = (fit(X, y, depth, bins, n, log) for n in (1, 1, 1 + N_TREES))
            seconds, exchanges, size = ((b - a) / N_TREES for a, b in zip(one, many, strict=True))
            modelled = 2 ** (depth - 1) * 16 * N_COLUMNS * (bins + 1)
            print(
                f"| {n_rows:,} | {depth} | {bins} | {exchanges:.1f} | {depth + 1} "
                f"| {size / 1e3:,.0f} | {modelled / 1e3:,.0f} | {seconds * 1e3:.1f} |"
            )


if __name__ == "__main__":
    main()
