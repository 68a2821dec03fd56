"""A Dask cluster of worker processes that only this machine can reach."""

import logging
from contextlib import contextmanager

LOOPBACK = "127.0.0.1"


@contextmanager
def local_cluster(n_workers, threads_per_worker=1, **options):
    """Yield a client. It is not the default one, so that no other test uses it by chance."""
    from distributed import Client, LocalCluster

    with (
        LocalCluster(
            n_workers=n_workers,
            threads_per_worker=threads_per_worker,
            host=LOOPBACK,
            protocol="tcp://",
            dashboard_address=None,
            scheduler_kwargs={"dashboard": False, "dashboard_address": f"{LOOPBACK}:0"},
            memory_limit=0,
            silence_logs=logging.CRITICAL,
            **options,
        ) as cluster,
        Client(cluster, set_as_default=False) as client,
    ):
        yield client
