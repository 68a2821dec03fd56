"""Objects of other libraries: which are trusted, and how they are taken apart."""

import inspect
import re
import sys
from importlib import import_module
from typing import Any

import numpy as np

from ensemble_core.runtime.errors import InputError

LIBRARIES = {
    "sklearn": "scikit-learn",
    "xgboost": "xgboost",
    "lightgbm": "lightgbm",
    "catboost": "catboost",
}
# Whatever reads files, fetches data or runs tests is left out.
_SKLEARN_MODULE = r"sklearn(?!.*\.(?:tests?|conftest|datasets|externals|utils|_+(?:build|check)))"
_CLASSES = re.compile(
    rf"{_SKLEARN_MODULE}(\.\w+)+:\w+"
    r"|xgboost:XGB(RF)?(Classifier|Regressor)"
    r"|lightgbm:LGBM(Classifier|Regressor)"
    r"|catboost:CatBoost(Classifier|Regressor)"
)
# Besides these, NumPy's element-wise functions and scalar types.
_FUNCTIONS = re.compile(
    r"builtins:(bool|int|float|str|object|list|tuple|dict)"
    r"|collections:OrderedDict"
    r"|numpy:(mean|median|min|max|sum)"
    r"|scipy\.special:(expit|logit)"
    r"|sklearn\.(metrics|feature_selection):[a-z]\w+"
    r"|sklearn\.utils:check_array"
)


def foreign_name(item: Any) -> str:
    """Return "module:name" for a class or function, with the shortest module that has it."""
    name = getattr(item, "__name__", "")
    home = getattr(item, "__module__", None) or ""
    if isinstance(item, np.ufunc):
        home = "numpy" if hasattr(np, name) else "scipy.special"
    if home == "_loss":  # Some builds of scikit-learn leave the package out of this name.
        home = "sklearn._loss._loss"
    packages = home.split(".")
    # Private modules come and go between releases; public ones stay.
    for module in (".".join(packages[:n]) for n in range(1, len(packages) + 1)):
        if getattr(sys.modules.get(module), "__dict__", {}).get(name) is item:
            return f"{module}:{name}"
    return ""


def find_class(name: str) -> type | None:
    """Return the trusted class with this name, if there is one."""
    found = _find(name) if _CLASSES.fullmatch(name) else None
    # A trusted module also has the names that it imported from elsewhere.
    is_own = inspect.isclass(found) and _CLASSES.fullmatch(foreign_name(found))
    return found if is_own else None


def find_function(name: str) -> Any:
    """Return the trusted function or scalar type with this name, if there is one."""
    if _FUNCTIONS.fullmatch(name):
        found = _find(name)
        return found if callable(found) else None
    found = vars(np).get(name.removeprefix("numpy:"))
    is_scalar_type = inspect.isclass(found) and issubclass(found, np.number | np.bool_)
    return found if is_scalar_type or isinstance(found, np.ufunc) else None


def _find(name: str) -> Any:
    module, _, attribute = name.partition(":")
    try:
        return vars(import_module(module)).get(attribute)
    except ModuleNotFoundError as error:
        if error.name in LIBRARIES:
            library = LIBRARIES[error.name]
            raise InputError(f"It needs {library}: `pip install {library}`.") from None
        return None


def take_apart(instance: Any) -> dict[str, Any]:
    """Return what `put_together` needs, which is what `copy` would use to rebuild an object."""
    rebuild, arguments, *rest = instance.__reduce_ex__(2)
    state = rest[0] if rest else None
    if rebuild is type(instance):
        return {"arguments": arguments, "state": state}
    if rebuild.__name__.startswith("__pyx_unpickle") and state is None:
        state = arguments[-1]  # Cython passes a simple state along with the class.
    return {"arguments": None, "state": state}


def put_together(cls: Any, arguments: tuple[Any, ...] | None, state: Any) -> Any:
    """Return an instance of a trusted class."""
    if arguments is not None and inspect.isfunction(cls.__init__):
        raise ValueError(f"{cls.__name__} is not rebuilt from arguments")
    instance = cls.__new__(cls) if arguments is None else cls(*arguments)
    if state is not None and hasattr(cls, "__setstate__"):
        instance.__setstate__(state)
    elif state is not None:
        vars(instance).update(state)
    return instance
