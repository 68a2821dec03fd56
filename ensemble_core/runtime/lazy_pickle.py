"""Sending objects to Dask workers so that errors in unpickling reach the user."""

import pickle
from threading import Lock
from typing import Any

from ensemble_core.runtime.errors import InputError

_opening = Lock()


class LazyPickle:
    """An object that is pickled at once, and unpickled only when a task calls `open`.

    Dask would unpickle the object outside any task, where a missing plugin ends the worker's
    connection instead of raising an error.
    """

    def __init__(self, content: Any) -> None:
        import cloudpickle  # Comes with Dask. It sends the classes of a notebook by value.

        try:
            self._pickled = cloudpickle.dumps(content)
        except (pickle.PicklingError, TypeError) as error:
            raise InputError(f"The model cannot be sent to the workers: {error}.") from None

    def open(self) -> Any:
        with _opening:
            if "_content" not in vars(self):
                try:
                    self._content = pickle.loads(self._pickled)
                except (ImportError, AttributeError) as error:
                    raise InputError(
                        f"A worker lacks part of the model: {error}. Install the same packages "
                        "and plugins on every worker as on this machine."
                    ) from None
        return self._content

    def __getstate__(self) -> dict[str, Any]:
        return {"_pickled": self._pickled}

    def __sizeof__(self) -> int:
        return len(self._pickled)
