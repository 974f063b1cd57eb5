"""The parameters of a Python function as one type, and a call of it with a value of that type."""

import inspect
import json
import sys
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import lru_cache, partial
from inspect import Parameter
from types import MethodType, SimpleNamespace
from typing import Annotated, Any, NamedTuple, NotRequired, Required, get_args, get_origin, get_type_hints

from pydantic import Field
from pydantic.fields import FieldInfo
from pydantic_core import to_json
from typing_extensions import Format, TypedDict, is_typeddict

from structout.errors import GrammarError
from structout.python_types.schema import adapter_for

# Since Python 3.14 a signature evaluates all annotations, and the return's may name what only a type checker imports.
_UNEVALUATED: dict[str, Any] = {"annotation_format": Format.FORWARDREF} if sys.version_info >= (3, 14) else {}
_POSITIONAL = (Parameter.POSITIONAL_ONLY, Parameter.POSITIONAL_OR_KEYWORD)
_adapter = lru_cache(1024)(adapter_for)  # To build one takes a hundred times as long as to validate a call.


class Signature(NamedTuple):
    """What a callable leaves to its caller. `target` is the function inside any wrappers."""

    target: Any
    parameters: tuple[Parameter, ...]
    bound: frozenset[str] = frozenset()
    """The names to which a `partial` or a method has given a value."""

    @staticmethod
    def of(function: Any) -> "Signature":
        """`inspect.signature` keeps a partial's keywords, and overlooks a partial that `update_wrapper` has named."""
        function = inspect.unwrap(function, stop=lambda one: _binds(one) or hasattr(one, "__signature__"))
        if isinstance(function, partial):
            return Signature.of(function.func)._given(len(function.args), function.keywords)
        if isinstance(function, MethodType):
            return Signature.of(function.__func__)._given(1, {})
        is_object = not isinstance(function, type) and isinstance(function.__call__, MethodType)
        if is_object and not hasattr(function, "__signature__"):
            return Signature.of(function.__call__)
        try:
            parameters = inspect.signature(function, **_UNEVALUATED).parameters
        except ValueError as error:
            raise GrammarError(f"{error}; wrap it in a function of your own") from None
        return Signature(inspect.unwrap(function), tuple(parameters.values()))

    def _given(self, positional: int, keywords: Mapping[str, object]) -> "Signature":
        names = {*keywords, *[one.name for one in self.parameters if one.kind in _POSITIONAL][:positional]}
        left = tuple(one for one in self.parameters if one.name not in names)
        return Signature(self.target, left, self.bound | names)

    def arguments_type(self) -> Any:
        """A `TypedDict` with a key for each parameter."""
        try:
            hash(self)
        except TypeError:  # as with a list for a default
            return _arguments_type.__wrapped__(self)
        return _arguments_type(self)

    def bind(self, function: Callable[..., Any], arguments: str) -> Callable[[], Any]:
        """The call, ready to be made, with a JSON object validated into the parameters' types."""
        values = _adapter(self.arguments_type()).validate_json(arguments)
        if taken := self.bound.intersection(values):
            raise ValueError(f'"{min(taken)}" is bound to the function, so a call cannot set it')
        first = [values.pop(one.name, one.default) for one in self.parameters if one.kind is one.POSITIONAL_ONLY]
        return partial(function, *first, **values)


def _binds(function: object) -> bool:
    return isinstance(function, partial | MethodType)


@lru_cache(1024)
def _arguments_type(signature: Signature) -> Any:
    fields: dict[str, Any] = {}
    extras: dict[str, Any] = {}
    for parameter in signature.parameters:
        if parameter.kind is Parameter.VAR_POSITIONAL:
            raise GrammarError(f"a call names each argument, so it cannot fill *{parameter.name}; take a list")
        hint = _evaluated(parameter, signature.target)
        if parameter.kind is not Parameter.VAR_KEYWORD:
            fields[parameter.name] = _with_default(hint, parameter.default)
        elif getattr(get_origin(hint), "__name__", "") == "Unpack":  # typing and typing_extensions each have one
            fields |= {key: one for key, one in _keys(get_args(hint)[0]).items() if key not in signature.bound}
        else:
            extras["extra_items"] = hint
    make: Any = TypedDict
    return make(getattr(signature.target, "__name__", "arguments"), fields, **extras)


def _evaluated(parameter: Parameter, target: Any) -> Any:
    """One by one, since the annotations of the return and of bound parameters need not be resolvable."""
    if parameter.annotation is Parameter.empty:
        return Any
    names = getattr(target, "__globals__", None) or getattr(inspect.getmodule(target), "__dict__", {})
    variables = {variable.__name__: variable for variable in getattr(target, "__type_params__", ())}
    holder = SimpleNamespace(__annotations__={"hint": parameter.annotation})
    try:
        return get_type_hints(holder, names, variables, include_extras=True)["hint"]
    except (NameError, AttributeError, SyntaxError, TypeError) as error:
        raise GrammarError(f'the type of "{parameter.name}" cannot be resolved: {error}') from None


def _with_default(hint: Any, default: object) -> Any:
    """A plain default is only shown. Pydantic would pass a copy, where the function expects its own object."""
    if default is Parameter.empty:
        return hint
    if isinstance(default, FieldInfo):
        return Annotated[hint, default]
    with suppress(ValueError):  # It has no JSON.
        shown = json.loads(to_json(default, inf_nan_mode="strings"))
        hint = Annotated[hint, Field(json_schema_extra={"default": shown})]
    return NotRequired[hint]


def _keys(options: Any) -> dict[str, Any]:
    if not is_typeddict(options):
        raise GrammarError(f"Unpack takes a TypedDict without type arguments, not {options!r}")
    return {
        key: hint if key in options.__required_keys__ or get_origin(hint) is Required else NotRequired[hint]
        for key, hint in get_type_hints(options, include_extras=True).items()
    }
