"""A pooler's options: read from text, and checked against its constructor's annotations."""

import inspect
import json
import re
import sys
from collections.abc import Mapping
from types import SimpleNamespace
from typing import Any, get_type_hints

from pydantic import ConfigDict, TypeAdapter, ValidationError

from milzoo.errors import InputError, unknown
from milzoo.pooler import Pooler


def parse_value(text: str) -> Any:
    """A number, `true`, `false`, `none` or a `[list]`. Anything else stays text."""
    text = text.strip()
    words = {"true": True, "false": False, "none": None}
    if text.lower() in words:
        return words[text.lower()]
    if re.fullmatch(r"[+-]?(\d+\.\d*|\.\d+)([eE][+-]?\d+)?", text):
        return float(text)
    try:
        return json.loads(text)
    except ValueError:
        listed = text.startswith("[") and text.endswith("]")
        return [parse_value(item) for item in split_list(text[1:-1])] if listed else text


def format_value(value: object) -> str:
    """The text that `parse_value` reads back as `value`."""
    if value is None:
        return "none"
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    return (
        value if isinstance(value, str) else json.dumps(value, separators=(",", ":"), default=repr)
    )


def split_list(text: str) -> list[str]:
    """Split at the commas that are not inside square brackets."""
    return [item for item in re.split(r",(?![^\[]*\])", text) if item.strip()]


def parse_spec(spec: str) -> tuple[str, dict[str, Any]]:
    """Split `name:option=value,option=value` into the name and the options."""
    name, _, rest = spec.partition(":")
    options = {}
    for item in split_list(rest):
        key, equals, value = item.partition("=")
        if not equals:
            raise InputError(f"In '{spec}', write '{item}' as option=value.")
        options[key.strip()] = parse_value(value)
    return name.strip(), options


def format_spec(name: str, options: Mapping[str, object]) -> str:
    written = ",".join(f"{key}={format_value(value)}" for key, value in options.items())
    return f"{name}:{written}" if written else name


def option_parameters(cls: type[Any], given_first: int = 2) -> dict[str, inspect.Parameter]:
    """The constructor's named parameters after those that the harness gives first."""
    if cls.__init__ is Pooler.__init__:
        return {}
    parameters = list(inspect.signature(cls.__init__).parameters.values())
    parameters = parameters[1 + given_first :]
    return {p.name: p for p in parameters if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)}


def resolve_options(
    name: str, cls: type[Any], given: Mapping[str, Any], given_first: int = 2
) -> dict[str, Any]:
    """Every option of a pooler: those in `given`, checked, and the defaults of the rest."""
    parameters = option_parameters(cls, given_first)
    further = {key: given[key] for key in sorted(given) if key not in parameters}
    if further and not getattr(cls, "library", ""):  # An adapter checks those by itself.
        raise unknown(f"{name} option", next(iter(further)), parameters)
    resolved = {}
    for key, parameter in parameters.items():
        if key in given:
            resolved[key] = _checked(name, key, _annotation(cls, parameter), given[key])
        elif parameter.default is parameter.empty and key == "coords":
            raise InputError(f"'{name}' takes coords, so register it with needs_coords=True.")
        elif parameter.default is parameter.empty:
            raise InputError(f"'{name}' needs a value for '{key}': write {name}:{key}=VALUE.")
        else:
            resolved[key] = parameter.default
    return resolved | further


def _annotation(cls: type[Any], parameter: inspect.Parameter) -> Any:
    """`Any` where there is none, or it names what was imported for type checkers only."""
    if parameter.annotation is parameter.empty:
        return Any
    holder = SimpleNamespace(__annotations__={"it": parameter.annotation})
    namespace = getattr(sys.modules.get(cls.__module__), "__dict__", {})
    try:
        return get_type_hints(holder, namespace, include_extras=True)["it"]
    except NameError:
        return Any


def _checked(name: str, key: str, annotation: Any, value: Any) -> Any:
    config = ConfigDict(arbitrary_types_allowed=True, allow_inf_nan=False)
    try:
        return TypeAdapter(annotation, config=config).validate_python(value)
    except ValidationError as error:
        raise InputError(f"{name} option {key}={value!r}: {error.errors()[0]['msg']}.") from None
