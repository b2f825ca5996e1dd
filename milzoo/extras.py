"""Optional libraries, which are imported only on use."""

import inspect
import warnings
from collections.abc import Mapping
from importlib import import_module
from types import ModuleType
from typing import Any

import torch

from milzoo.errors import InputError, unknown

_EXTRAS = {"torch_geometric": "pyg", "torchmil": "torchmil"}


def import_extra(module: str) -> ModuleType:
    """Import a module of an optional library, or say in one line why that is not possible."""
    library = module.partition(".")[0]
    try:
        with warnings.catch_warnings(action="ignore", category=FutureWarning):
            return import_module(module)
    except Exception as error:  # A build for another torch raises OSError, among others.
        if isinstance(error, ModuleNotFoundError) and (error.name or "").split(".")[0] == library:
            command = f'pip install ".[{_EXTRAS[library]}]"'
            raise InputError(f"{library} is not installed. Install it with `{command}`.") from None
        cause = f"{type(error).__name__}: {' '.join(str(error).split())}"
        raise InputError(
            f"{library} is installed, but fails to import with torch {torch.__version__}: {cause}"
        ) from error


def extra_class(module: str, name: str) -> Any:
    """A layer or model that a module of an optional library offers."""
    classes = {
        key: member
        for key, member in vars(import_extra(module)).items()
        if isinstance(member, type) and issubclass(member, torch.nn.Module)
    }
    if name not in classes:
        raise unknown(f"class of {module}", name, sorted(classes))
    return classes[name]


def build_extra(cls: type, supplied: Mapping[str, Any], options: Mapping[str, Any]) -> Any:
    """An instance with the user's `options`, and with those of `supplied` that it takes."""
    every = inspect.signature(cls).parameters.values()
    named = {p.name: p for p in every if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)}
    # PyTorch Geometric passes further keywords on to layers that may ignore them.
    for key in options.keys() - named.keys():
        raise unknown(f"{cls.__name__} option", key, named)
    arguments = {key: value for key, value in supplied.items() if key in named} | dict(options)
    if missing := [
        key for key, p in named.items() if p.default is p.empty and key not in arguments
    ]:
        raise InputError(
            f"{cls.__name__} needs {' and '.join(missing)}. Give a number, word or list as an "
            "option after its name. For anything else, build it in a pooler of your own."
        )
    return cls(**arguments)
