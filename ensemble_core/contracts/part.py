"""What all parts share: checked parameters, slots for other parts, and saving."""

import functools
import inspect
import math
import re
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from decimal import Decimal
from typing import Annotated, Any, Literal, Self, TypeVar, cast, get_type_hints

import numpy as np
from pydantic import ConfigDict, Field, TypeAdapter, ValidationError
from sklearn.base import BaseEstimator, clone

from ensemble_core.data.targets import TASKS, Task
from ensemble_core.registry.hooks import Kind
from ensemble_core.registry.hooks import Slot as Slot
from ensemble_core.registry.lookup import as_table, factory_for, parameters_of, per_factory
from ensemble_core.runtime.errors import InputError, listed, suggestion

Method = TypeVar("Method", bound=Callable[..., Any])

InputKind = Literal["missing values", "categories", "sparse input", "absent classes", "weights"]

LearnerSpec = Annotated[Any, Slot("learner")]
MembersSpec = Annotated[Any, Slot("learner", many=True)]
SchemeSpec = Annotated[Any, Slot("scheme")]
SamplerSpec = Annotated[Any, Slot("sampler")]
LossSpec = Annotated[Any, Slot("loss")]
CombinerSpec = Annotated[Any, Slot("combiner")]

# For any parameter. Kernels count in 64 bits, and the square of a number must stay finite.
LARGEST_INTEGER, LARGEST_FLOAT = 2**63 - 1, 1e100

Count = Annotated[int, Field(ge=1)]
Positive = Annotated[float, Field(gt=0, allow_inf_nan=False)]
NonNegative = Annotated[float, Field(ge=0, allow_inf_nan=False)]
Fraction = Annotated[float, Field(gt=0, le=1)]
Share = Annotated[float, Field(gt=0, lt=1)]
Seed = Annotated[int, Field(ge=0)] | np.random.RandomState | np.random.Generator | None


class Part(BaseEstimator):  # type: ignore[misc]
    """Base of every kind of part.

    As in scikit-learn, `__init__` only stores its parameters, and what is learned goes into
    attributes that end in an underscore. The parameters' annotations are checked before training.

    Attributes
    ----------
    tasks
        The tasks that the part supports.
    cannot_take
        The kinds of input that it does not support. The conformance checks try all the others.
    example
        Parameters for the conformance checks, if some have no default.
    foreign_names
        Other libraries' names for its parameters, each with the name here. Errors point to these.
    foreign_aliases
        Other libraries' names for the part itself, in lower case. Errors point from these to it.
    """

    tasks: tuple[Task, ...] = TASKS
    cannot_take: tuple[InputKind, ...] = ()
    example: Mapping[str, Any] = {}
    foreign_names: Mapping[str, str] = {}
    foreign_aliases: tuple[str, ...] = ()

    @classmethod
    def _advice_on(cls, name: str, given: Mapping[str, Any]) -> str | None:
        """Say how to write a parameter of another library, given all that the user passed."""
        ours = cls.foreign_names.get(name)
        return ours and f"Write {ours}={given[name]!r:.80}."

    def check_parts(self, task: Task) -> None:
        """Resolve the parts that this one holds, and refuse an impossible assembly.

        `resolve` calls this, so an error at any depth is found before any training.
        """

    def learner_task(self, task: Task) -> Task | None:
        """Return the task of the learners that this part holds, given its own task.

        `to_config` needs it to fill in their defaults. With None, it writes them as given.
        """
        return None

    def get_state(self) -> dict[str, Any]:
        """Return what was learned, for the model file.

        Values may be numbers, text, arrays, parts, trees, scikit-learn estimators, instances of
        `storable` classes, and lists, tuples and dicts of those.
        """
        return {k: v for k, v in vars(self).items() if k.endswith("_") and not k.startswith("_")}

    def set_state(self, state: dict[str, Any]) -> None:
        """Restore what `get_state` returned, on a new instance with the same parameters.

        The state comes from a file. If a kernel will index with it, check it here or there.
        """
        self.__dict__.update(state)

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """Return the parameters; with `deep`, also those in tables, as `learner__max_depth`."""
        # scikit-learn would read the signature each time, which takes as long as a small tree.
        parameters = {name: getattr(self, name) for name in sorted(parameters_of(type(self))[0])}
        for name, value in list(parameters.items()) if deep else ():
            if slot := slots(type(self)).get(name):
                parameters |= _flatten(name, named_specs(value) if slot.many else value)
            elif hasattr(value, "get_params"):
                parameters |= _flatten(name, value)
        return parameters

    def set_params(self, **parameters: Any) -> Self:
        """Set parameters. `learner__max_depth` reaches into a name, a table or an instance.

        As in scikit-learn, `forest__max_depth` is short for `members__forest__max_depth`.
        """
        parameters = {self._in_full(key): value for key, value in parameters.items()}
        for key in sorted(parameters, key=lambda key: key.count("__")):
            name, *rest = key.split("__")
            if name not in (accepted := parameters_of(type(self))[0]):
                given = {name: parameters[key]} | parameters
                raise InputError(
                    unknown_parameter(type(self).__name__, name, accepted, self, given)
                )
            if not rest:
                setattr(self, name, parameters[key])
                continue
            if not (slot := slots(type(self)).get(name)):
                super().set_params(**{key: parameters[key]})
                continue
            try:
                spec = with_parameter(
                    slot, getattr(self, name), rest, parameters[key], self.tasks[0]
                )
            except InputError as error:
                raise InputError(f"Cannot set {key!r}. {error}") from None
            setattr(self, name, spec)
        return self

    def _in_full(self, key: str) -> str:
        first = key.split("__")[0]
        if first not in parameters_of(type(self))[0]:
            for name, slot in slots(type(self)).items():
                if slot.many and first in named_specs(getattr(self, name)):
                    return f"{name}__{key}"
        return key


def unknown_parameter(
    owner: str, name: Any, accepted: Collection[str], part: Any = None, given: Any = None
) -> str:
    """Return the message for a parameter that a part, or its class, does not have."""
    return f"{owner} has no parameter {name!r}. {_hint(name, accepted, part, given)}"


def foreign_advice(part: Any, name: Any, given: Mapping[str, Any]) -> str | None:
    """Return what a part, or its class, says of another library's parameter."""
    return part._advice_on(name, given) if hasattr(part, "_advice_on") else None


def _hint(name: Any, accepted: Collection[str], part: Any, given: Any) -> str:
    nearest = suggestion(name, accepted) if accepted else "It takes none."
    return foreign_advice(part, name, given) or nearest


class UnknownKeyword(InputError, TypeError):
    """A call has a keyword that its function lacks. Python would raise a TypeError."""


def explains_keywords(method: Method) -> Method:
    """Make a part's method list its unknown keywords, each with what to write instead."""
    signature = inspect.signature(method)
    accepted = list(signature.parameters)[1:]

    @functools.wraps(method)
    def checked(part: Part, /, *arguments: Any, **keywords: Any) -> Any:
        if unknown := [name for name in keywords if name not in accepted]:
            names_by_hint: dict[str, list[str]] = {}
            for name in unknown:
                names_by_hint.setdefault(_hint(name, accepted, part, keywords), []).append(name)
            owner = f"{type(part).__name__}.{method.__name__}".removesuffix(".__init__")
            lines = [f"{owner} has no parameter {listed(n)}. {h}" for h, n in names_by_hint.items()]
            raise UnknownKeyword("\n".join(lines))
        return method(part, *arguments, **keywords)

    # The annotations hold the checks on each value, which would make `help()` unreadable.
    plain = [p.replace(annotation=p.empty) for p in signature.parameters.values()]
    vars(checked)["__signature__"] = inspect.Signature(plain)
    return cast(Method, checked)


@per_factory
def annotations(factory: Callable[..., Any]) -> dict[str, Any]:
    """Return the annotated parameters of a class or preset."""
    function = factory.__init__ if inspect.isclass(factory) else factory
    hints = get_type_hints(function, include_extras=True)
    return {name: hint for name, hint in hints.items() if name != "return"}


@per_factory
def slots(factory: Callable[..., Any]) -> dict[str, Slot]:
    """Return the parameters of a class or preset that hold parts."""
    return {
        name: marker
        for name, hint in annotations(factory).items()
        for marker in getattr(hint, "__metadata__", ())
        if isinstance(marker, Slot)
    }


@per_factory
def _validator(factory: Callable[..., Any], name: str) -> TypeAdapter[Any]:
    config = ConfigDict(arbitrary_types_allowed=True)
    return TypeAdapter(annotations(factory).get(name, Any), config=config)


def invalid_names(
    owner: str, factory: Callable[..., Any], given: Mapping[str, Any]
) -> Iterator[tuple[str, str]]:
    """Yield each parameter that is unknown or missing, with the reason."""
    accepted, takes_any = parameters_of(factory)
    for key in given:
        if key not in accepted and not (takes_any and isinstance(key, str)):
            yield key, unknown_parameter(owner, key, accepted, factory, given)
    for key, parameter in accepted.items():
        if parameter.default is parameter.empty and key not in given:
            yield key, f"{owner} needs the parameter {key!r}."


def invalid_values(
    factory: Callable[..., Any], parameters: Mapping[str, Any], owner: str
) -> Iterator[tuple[str, str]]:
    """Yield each parameter whose value does not fit its annotation, with the reason."""
    for name, value in parameters.items():
        try:
            plain = value.item() if isinstance(value, np.generic) else value
            _validator(factory, name).validate_python(plain, strict=True)
        except ValidationError as error:
            yield name, _reason(error, f"Parameter {name!r} of {owner}", value)
            continue
        if name == "random_state" or name in slots(factory) or not (problem := _overflow(plain)):
            continue
        declared = parameters_of(factory)[0].get(name)
        if declared is None or repr(declared.default) != repr(plain):
            yield name, f"Parameter {name!r} of {owner} {problem}."


def _overflow(value: Any) -> str | None:
    """Return why a number, or one in a collection, is too large for the kernels, if it is."""
    if isinstance(value, list | tuple | dict):
        items = value.values() if isinstance(value, dict) else value
        return next(filter(None, map(_overflow, items)), None)
    if isinstance(value, int) and abs(value) > LARGEST_INTEGER:
        return f"is too large: {Decimal(value):.3g}, where a whole number may be up to 2**63 - 1"
    if isinstance(value, float) and LARGEST_FLOAT < abs(value) < math.inf:
        return f"is too large: {value:.3g}, where a number may be up to {LARGEST_FLOAT:g}"
    return None


def _reason(error: ValidationError, parameter: str, value: Any) -> str:
    if cause := error.errors()[0].get("ctx", {}).get("error"):  # From a validator function.
        return str(cause)
    wanted = " or ".join(
        dict.fromkeys(e["msg"].removeprefix("Input should ") for e in error.errors())
    )
    words = [*re.findall(r"'(\w+)'", wanted), *["None"] * error.title.startswith("nullable")]
    hint = suggestion(value, words) if isinstance(value, str) else ""
    reason = f"{parameter} should {wanted}, not {value!r:.80}."
    if hint.endswith("?"):
        return f"{reason} {hint}"
    return f"{reason} It may also be None." if "None" in words else reason


def check_values(factory: Callable[..., Any], parameters: Mapping[str, Any], owner: str) -> None:
    """Refuse values that do not fit the annotations of a class or preset."""
    for _, reason in invalid_values(factory, parameters, owner):
        raise InputError(reason)


def named_specs(members: Any) -> dict[str, Any]:
    """Return members given as a mapping, a list or a list of pairs, by unique name."""
    if isinstance(members, Mapping):
        return dict(members)
    named: dict[str, Any] = {}
    copies: Counter[str] = Counter()
    for member in members if isinstance(members, list | tuple) else ():
        if isinstance(member, tuple | list) and len(member) == 2 and isinstance(member[0], str):
            name, member = member
            if name in named:
                raise InputError(f"Two members are named {name!r}; rename one.")
        else:
            use = member.get("use") if isinstance(member, Mapping) else member
            name = stem = use if isinstance(use, str) else type(use).__name__.lower()
            while name in named:
                copies[stem] += 1
                name = f"{stem}_{copies[stem] + 1}"
        named[name] = member
    return named


def unfitted(spec: Any) -> Any:
    """Like scikit-learn's `clone`, but also for estimators whose `get_params` returns copies.

    `clone` refuses those, and CatBoost is one as soon as it has a list such as `cat_features`.
    """
    if type(spec) is dict:
        return {key: unfitted(value) for key, value in spec.items()}
    if type(spec) in (list, tuple):
        return type(spec)(map(unfitted, spec))
    try:
        return clone(spec, safe=False)
    except RuntimeError:
        if isinstance(spec, Part):
            raise
        return type(spec)(**unfitted(spec.get_params(deep=False)))


def _flatten(prefix: str, spec: Any) -> dict[str, Any]:
    if hasattr(spec, "get_params") and not inspect.isclass(spec):
        return {f"{prefix}__{key}": value for key, value in spec.get_params().items()}
    flat: dict[str, Any] = {}
    for key, value in spec.items() if isinstance(spec, Mapping) else ():
        flat |= {f"{prefix}__{key}": value, **_flatten(f"{prefix}__{key}", value)}
    return flat


def with_parameter(
    slot: Slot | None, spec: Any, keys: Sequence[str], value: Any, task: Task
) -> Any:
    """Return a copy of what a slot (None: a plain table) holds, with the value at a key path."""
    if not keys:
        return value
    if hasattr(spec, "set_params"):
        return unfitted(spec).set_params(**{"__".join(keys): value})
    key, *rest = keys
    if spec is None and rest == [] and (slot is None or key == "use"):
        return {key: value}
    if spec is None:
        raise InputError(f"No {slot.kind if slot else 'table'} is given there: name one first.")
    if slot is None or slot.many:
        if slot is None and not isinstance(spec, Mapping):
            raise InputError(f"{spec!r:.80} has no parameter {key!r}.")
        table = named_specs(spec)
        if key not in table and rest not in ([], ["use"]):
            raise InputError(f"There is no {key!r}. {suggestion(key, table)}")
        inner = slot and Slot(slot.kind)
        return table | {key: with_parameter(inner, table.get(key), rest, value, task)}
    table = {"use": spec} if isinstance(spec, str) else spec
    if not rest and isinstance(table, Mapping):
        return {**table, key: value}
    inner, held = _held_at(slot.kind, table, key, task)
    return {**table, key: with_parameter(inner, held, rest, value, task)}


def _held_at(kind: Kind, spec: Any, key: str, task: Task) -> tuple[Slot | None, Any]:
    """Return a parameter's slot and its value: the one given, a preset's or the default."""
    name, given = as_table(kind, spec)
    factory = factory_for(kind, name, task)
    accepted = parameters_of(factory)[0]
    if key in accepted:
        default = None if accepted[key].default is accepted[key].empty else accepted[key].default
        return slots(factory).get(key), given.get(key, default)
    if not inspect.isclass(factory) and isinstance(table := factory(task, **given), str | Mapping):
        return _held_at(kind, table, key, task)
    raise InputError(f"{name!r} has no parameter {key!r}. {suggestion(key, accepted)}")
