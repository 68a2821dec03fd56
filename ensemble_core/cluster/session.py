"""Which cluster, if any, the running code uses."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from importlib.util import find_spec
from typing import Any

from ensemble_core.runtime.errors import InputError

CONNECT_SECONDS = 10
_client: ContextVar[Any] = ContextVar("cluster_client", default=None)


class ClusterError(OSError):
    """The cluster could not do the work. The message names the worker and the cause."""


def current_client() -> Any:
    """Return the client of the enclosing `on_cluster`, or None."""
    return _client.get()


@contextmanager
def on_cluster(scheduler: Any = None) -> Iterator[Any]:
    """Fit the models in a `with` block on a Dask cluster.

    Boosting spreads the rows over the workers. Bagging and committees spread their members.

    Parameters
    ----------
    scheduler : str, cluster or distributed.Client, optional
        The cluster, or an address such as "tcp://10.0.0.1:8786". The default is the client that
        was created last.

    Yields
    ------
    distributed.Client
        The client of the cluster.
    """
    if not find_spec("distributed"):
        raise InputError('A cluster needs Dask: install this package with its extra "dask".')
    from distributed import Client

    with ExitStack() as stack:
        client = scheduler or current_client() or default_client()
        if client is None:
            raise InputError("There is no cluster. Give an address, or make a Client first.")
        if not isinstance(client, Client):
            try:
                client = stack.enter_context(Client(scheduler, timeout=CONNECT_SECONDS))
            except (OSError, ValueError) as error:
                raise ClusterError(
                    f"No Dask scheduler answers at {scheduler}: {error}. Start one with "
                    "`dask scheduler`, and give the address that it prints."
                ) from None
        stack.enter_context(client.as_current())
        stack.callback(_client.reset, _client.set(client))
        yield client


def default_client() -> Any:
    """Return the Dask client that was made last, or None."""
    if not find_spec("distributed"):
        return None
    from distributed import Client

    try:
        return Client.current()
    except ValueError:
        return None
