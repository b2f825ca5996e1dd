"""Poolers by name."""

import inspect
import pkgutil
import re
import sys
from collections.abc import Callable
from importlib import import_module
from importlib.machinery import ModuleSpec
from importlib.metadata import entry_points
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import torch
from torch import Tensor

from milzoo.errors import InputError, unknown
from milzoo.files import stamp
from milzoo.options import parse_spec, resolve_options
from milzoo.pooler import Pooled, Pooler

ENTRY_POINT_GROUP = "milzoo.poolers"

_Definition = TypeVar("_Definition", bound=Callable[..., Any])


class Origin(NamedTuple):
    """A pooler's module as it was when the pooler was defined. Reloading it makes a new `spec`."""

    spec: ModuleSpec | None
    file: Path | None
    stamp: tuple[int, int] | None

    @classmethod
    def of(cls, pooler: type[Pooler]) -> "Origin":
        module = vars(sys.modules[pooler.__module__]) if pooler.__module__ in sys.modules else {}
        file = Path(module.get("__file__") or "")
        if file.suffix == ".py" and file.is_file():
            return cls(module.get("__spec__"), file, stamp(file))
        return cls(module.get("__spec__"), None, None)


origins: dict[type[Pooler], Origin] = {}
_poolers: dict[str, type[Pooler]] = {}
_discovered = False


def register_pooler(
    name: str, needs_coords: bool = False, replayable: bool = False
) -> Callable[[_Definition], _Definition]:
    """Register a `Pooler` subclass, or a function from one bag's tiles to its vector.

    A function takes `tiles` (tiles, width), then `coords` (tiles, 2) if `needs_coords` is set,
    then its options.
    """
    if not isinstance(name, str) or not re.fullmatch(r"\w[\w.+-]*", name):
        raise InputError(
            'A pooler needs a name of letters, digits and "-_.+", as in '
            f'@register_pooler("my-pooler"). This one is {name!r}.'
        )

    def register(definition: _Definition) -> _Definition:
        if inspect.isfunction(definition):
            cls = _from_function(definition, needs_coords)
        elif isinstance(definition, type) and issubclass(definition, Pooler):
            cls = definition
            cls.needs_coords |= needs_coords
        else:
            raise InputError(f"'{name}' must be a function or a subclass of milzoo.Pooler.")
        if replayable:
            cls.replayable = True
        if not is_built_in(cls):
            _discover()
        if name in _poolers and not _is_redefinition(_poolers[name], cls):
            taken = _poolers[name]
            raise InputError(
                f"The pooler name '{name}' is taken by {taken.__module__}.{taken.__qualname__}. "
                "Choose another."
            )
        _poolers[name], origins[cls] = cls, Origin.of(cls)
        return definition

    return register


def list_poolers() -> list[str]:
    """The name of every registered pooler."""
    _discover()
    return sorted(_poolers)


def is_built_in(cls: type[Pooler]) -> bool:
    return cls.__module__.startswith("milzoo.poolers.")


def runs_outside_code(cls: type[Pooler]) -> bool:
    """Whether it is a plugin or a library's adapter, for which milzoo's tests cannot vouch."""
    return not is_built_in(cls) or bool(cls.library)


def pooler_class(name: str) -> type[Pooler]:
    if name not in list_poolers():
        raise unknown("pooler", name, list_poolers())
    return _poolers[name]


def create_pooler(spec: str, /, in_features: int, num_classes: int, **options: Any) -> Pooler:
    """Build a pooler from its name, or from a name with options such as `flow-mil:h=0.2,k=5`."""
    name, written = parse_spec(spec)
    cls = pooler_class(name)
    return cls(in_features, num_classes, **resolve_options(name, cls, written | options))


def _discover() -> None:
    """Import the built-in poolers and those that installed packages announce."""
    global _discovered
    if _discovered:
        return
    _discovered = True
    for module in pkgutil.iter_modules(import_module("milzoo.poolers").__path__):
        import_module(f"milzoo.poolers.{module.name}")
    for entry in entry_points(group=ENTRY_POINT_GROUP):
        try:
            import_module(entry.module)
        except Exception as error:
            raise InputError(
                f"The installed plugin '{entry.name}' ({entry.module}) failed to load: {error}"
            ) from error


def _is_redefinition(old: type[Pooler], new: type[Pooler]) -> bool:
    """Whether a notebook's cell is being run again, or a module reloaded."""
    if (old.__module__, old.__qualname__) != (new.__module__, new.__qualname__):
        return False
    now = Origin.of(new)
    return now.spec is not origins[old].spec or (new.__module__ == "__main__" and not now.file)


def _from_function(function: Callable[..., Tensor | Pooled], needs_coords: bool) -> type[Pooler]:
    inputs = 2 if needs_coords else 1

    class FunctionPooler(Pooler):
        def __init__(self, in_features: int, num_classes: int, **options: Any):
            super().__init__(in_features, num_classes)
            self.options = options
            # The width of the result is read off a made-up bag.
            with torch.random.fork_rng(devices=[]):
                probe = self.pool(torch.rand(64, in_features), 256 * torch.rand(64, 2))
            if (embedding := probe.embedding if isinstance(probe, Pooled) else probe) is not None:
                self.out_features = embedding.numel()

        def pool(self, *bag: Tensor) -> Tensor | Pooled:
            return function(*bag[:inputs], **self.options)

    # Options are read from the constructor's signature, so it takes on the function's.
    own = list(inspect.signature(FunctionPooler.__init__).parameters.values())[:3]
    options = list(inspect.signature(function).parameters.values())[inputs:]
    FunctionPooler.__init__.__signature__ = inspect.Signature(own + options)  # type: ignore[attr-defined]
    FunctionPooler.needs_coords = needs_coords
    for attribute in ("__module__", "__name__", "__qualname__", "__doc__"):
        setattr(FunctionPooler, attribute, getattr(function, attribute))
    return FunctionPooler
