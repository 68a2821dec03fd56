"""Objects of other libraries: which ones are trusted, and how they are stored as plain fields."""

import datetime
import inspect
import re
import sys
from collections import OrderedDict, defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from importlib import import_module
from typing import Any, NamedTuple, NoReturn

import numpy as np
import pandas as pd
from numpy.lib.format import descr_to_dtype, dtype_to_descr
from scipy import sparse
from sklearn.utils import Bunch
from sklearn.utils.metadata_routing import MetadataRequest

from ensemble_core.runtime.errors import InputError
from ensemble_core.runtime.imports import if_imported
from ensemble_core.runtime.storable import storable
from ensemble_core.storage.archive import MAX_EMPTY_EXTENT, checked_shape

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
    defined_in = getattr(item, "__module__", None) or ""
    if isinstance(item, np.ufunc):
        defined_in = "numpy" if hasattr(np, name) else "scipy.special"
    if defined_in == "_loss":  # Some builds of scikit-learn leave the package out of this name.
        defined_in = "sklearn._loss._loss"
    packages = defined_in.split(".")
    # Private modules come and go between releases; public ones stay.
    for module in (".".join(packages[:n]) for n in range(1, len(packages) + 1)):
        if getattr(sys.modules.get(module), "__dict__", {}).get(name) is item:
            return f"{module}:{name}"
    return ""


def find_class(name: str) -> type | None:
    """Return the trusted class with this name, if there is one."""
    found = _find(name) if _CLASSES.fullmatch(name) else None
    # A trusted module also has the names that it imported from elsewhere.
    is_trusted = inspect.isclass(found) and _CLASSES.fullmatch(foreign_name(found))
    return found if is_trusted else None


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


_BIT_GENERATORS = ("MT19937", "PCG64", "PCG64DXSM", "Philox", "SFC64")
_SPARSE = ("csr_matrix", "csr_array", "csc_matrix", "csc_array")


@storable(name="not_saved")
@dataclass(frozen=True)
class NotSaved:
    """Stands where a function, or another parameter made of code, was. Using it is an error."""

    description: str

    def __call__(self, *arguments: Any, **options: Any) -> NoReturn:
        raise InputError(
            f"A model file cannot hold {self.description}, so it is missing from this loaded "
            "model. Pass it again with set_params."
        )

    def __iter__(self) -> NoReturn:
        self()


class Form(NamedTuple):
    """How to store instances of a class: `restore(*fields(value))` equals `value`."""

    module: str
    name: str
    fields: Callable[[Any], tuple[Any, ...]]
    restore: Callable[..., Any]


def _object_array(dtype: str, shape: tuple[int, ...], items: list[Any]) -> Any:
    array = np.fromiter(items, object, len(items)).reshape(checked_shape(shape))
    return array if dtype == "O" else array.astype("T")


def _range(start: int, stop: int, step: int) -> range:
    if len(numbers := range(start, stop, step)) > MAX_EMPTY_EXTENT:
        raise ValueError("a range is too long")
    return numbers


def _bit_generator(state: dict[str, Any]) -> Any:
    generator = getattr(np.random, _one_of(state["bit_generator"], _BIT_GENERATORS))(0)
    generator.state = state
    # NumPy reads its tables at these positions without checking them.
    if not (0 <= state["state"].get("pos", 0) <= 624 and 0 <= state.get("buffer_pos", 0) <= 4):
        raise ValueError("a random state is out of range")
    return generator


def _random_state(state: dict[str, Any]) -> Any:
    random_state = np.random.RandomState(_bit_generator(state))
    random_state.set_state(state)
    return random_state


def _sparse_fields(matrix: Any) -> tuple[Any, ...]:
    return matrix.data, matrix.indices, matrix.indptr, matrix.shape


def _sparse(name: str, data: Any, indices: Any, starts: Any, shape: tuple[int, ...]) -> Any:
    matrix = getattr(sparse, name)((data, indices, starts), shape)
    matrix.check_format(full_check=True)
    return matrix


def _one_of(name: str, known: tuple[str, ...]) -> str:
    if name not in known:
        raise ValueError(f"{name!r} is unknown")
    return name


def _frame(index: Any, columns: Any, series: list[Any]) -> Any:
    return pd.DataFrame(dict(enumerate(series)), index).set_axis(columns, axis=1)


def _xgboost_booster(model: bytes) -> Any:
    return import_module("xgboost").Booster(model_file=bytearray(model))


def _lightgbm_booster(model: bytes) -> Any:
    return import_module("lightgbm").Booster(model_str=model.decode())


def _requests(request: Any) -> tuple[Any, ...]:
    asked = {name: x.requests for name, x in vars(request).items() if hasattr(x, "requests")}
    return ({method: dict(aliases) for method, aliases in asked.items() if aliases},)


def _metadata_request(requests: dict[str, dict[str, Any]]) -> Any:
    request = MetadataRequest(owner="a loaded estimator")
    for method, aliases in requests.items():
        getattr(request, method).requests.update(aliases)
    return request


def _spline(*fields: Any) -> Any:
    return import_module("scipy.interpolate").BSpline(*fields)


FORMS = {
    f"{form.module}.{form.name}": form
    for form in [
        Form("builtins", "bytes", lambda v: (np.frombuffer(v, "u1"),), lambda a: a.tobytes()),
        Form("builtins", "bytearray", lambda v: (bytes(v),), lambda b: bytearray(memoryview(b))),
        Form("builtins", "slice", lambda v: (v.start, v.stop, v.step), slice),
        Form("builtins", "range", lambda v: (v.start, v.stop, v.step), _range),
        Form("builtins", "set", lambda v: (dict.fromkeys(v),), set),
        Form("builtins", "frozenset", lambda v: (dict.fromkeys(v),), frozenset),
        Form("collections", "OrderedDict", lambda v: (dict(v),), OrderedDict),
        Form("collections", "defaultdict", lambda v: (v.default_factory, dict(v)), defaultdict),
        Form("datetime", "datetime", lambda v: (v.isoformat(),), pd.Timestamp),
        Form("datetime", "date", lambda v: (v.isoformat(),), datetime.date.fromisoformat),
        Form(
            "functools",
            "partial",
            lambda v: (v.func, v.args, v.keywords),
            lambda function, arguments, options: partial(function, *arguments, **options),
        ),
        Form("numpy", "dtype", lambda v: (dtype_to_descr(v),), descr_to_dtype),
        Form("numpy.ma", "MaskedArray", lambda v: (v.data, v.mask), np.ma.MaskedArray),
        Form("numpy", "ndarray", lambda v: (v.dtype.char, v.shape, list(v.flat)), _object_array),
        Form("numpy.random", "RandomState", lambda v: (v.get_state(legacy=False),), _random_state),
        Form(
            "numpy.random",
            "Generator",
            lambda v: (v.bit_generator.state,),
            lambda state: np.random.Generator(_bit_generator(state)),
        ),
        Form("pandas.api.typing", "NAType", lambda _: (), lambda: pd.NA),
        Form(
            "pandas", "CategoricalDtype", lambda v: (v.categories, v.ordered), pd.CategoricalDtype
        ),
        Form(
            "pandas.api.extensions",
            "ExtensionDtype",
            lambda v: (v.name,),
            lambda name: pd.api.types.pandas_dtype(str(name)),
        ),
        Form(
            "pandas",
            "Index",
            lambda v: (v.to_numpy(), v.dtype, v.name),
            lambda values, dtype, name: pd.Index(values, dtype=dtype, name=name),
        ),
        Form("pandas", "Series", lambda v: (v.to_numpy(), v.index, v.dtype, v.name), pd.Series),
        Form(
            "pandas",
            "DataFrame",
            lambda v: (v.index, v.columns, [column for _, column in v.items()]),
            _frame,
        ),
        *(Form("scipy.sparse", name, _sparse_fields, partial(_sparse, name)) for name in _SPARSE),
        Form("scipy.interpolate", "BSpline", lambda v: (v.t, v.c, v.k, v.extrapolate), _spline),
        Form("sklearn.utils", "Bunch", lambda v: (dict(v),), lambda items: Bunch(**items)),
        Form("sklearn.utils.metadata_routing", "MetadataRequest", _requests, _metadata_request),
        Form("xgboost", "Booster", lambda v: (bytes(v.save_raw("ubj")),), _xgboost_booster),
        Form("lightgbm", "Booster", lambda v: (v.model_to_string().encode(),), _lightgbm_booster),
    ]
}


def form_name(value_class: type) -> str | None:
    """Return the key in `FORMS` of the first form that fits a class."""
    for name, form in FORMS.items():
        if issubclass(value_class, if_imported(form.module, form.name)):
            return name
    return None
