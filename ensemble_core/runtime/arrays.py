"""The array type used in annotations."""

from typing import Any

from numpy.typing import NDArray

Array = NDArray[Any]


def read_only(array: Array) -> Array:
    """Return a read-only view, so that a kernel is compiled once for all inputs of a dtype."""
    view = array.view()
    view.flags.writeable = False
    return view
