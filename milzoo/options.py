"""A pooler's options: read from text, and checked against its constructor's annotations."""

import inspect
import json
import re
from collections.abc import Mapping
from typing import Any

from pydantic import ConfigDict, TypeAdapter, ValidationError

from milzoo.errors import InputError, unknown
from milzoo.pooler import Pooler


def parse_value(text: str) -> Any:
    """A number, `true`, `false`, `none` or a `[list]`. Anything else stays text."""
    text = text.strip()
    words = {"true": True, "false": False, "none": None}
    if text.lower() in words:
        return words[text.lower()]
    try:
        return json.loads(text)
    except ValueError:
        return text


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
    parameters = list(inspect.signature(cls.__init__, eval_str=True).parameters.values())
    parameters = parameters[1 + given_first :]
    return {p.name: p for p in parameters if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)}


def resolve_options(
    name: str, cls: type[Any], given: Mapping[str, Any], given_first: int = 2
) -> dict[str, Any]:
    """Every option of a pooler: those in `given`, checked, and the defaults of the rest."""
    parameters = option_parameters(cls, given_first)
    for key in given:
        if key not in parameters:
            raise unknown(f"{name} option", key, parameters)
    resolved = {}
    for key, parameter in parameters.items():
        if key in given:
            resolved[key] = _checked(name, parameter, given[key])
        elif parameter.default is parameter.empty:
            raise InputError(f"'{name}' needs a value for '{key}': write {name}:{key}=VALUE.")
        else:
            resolved[key] = parameter.default
    return resolved


def _checked(name: str, parameter: inspect.Parameter, value: Any) -> Any:
    if parameter.annotation is parameter.empty:
        return value
    config = ConfigDict(arbitrary_types_allowed=True, allow_inf_nan=False)
    try:
        return TypeAdapter(parameter.annotation, config=config).validate_python(value)
    except ValidationError as error:
        cause = error.errors()[0]["msg"]
        raise InputError(f"{name} option {parameter.name}={value!r}: {cause}.") from None
