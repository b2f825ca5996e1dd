"""Ordinary torch modules as poolers."""

import inspect
import sys
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from types import FrameType, ModuleType
from typing import Any, ClassVar

import torch
from torch import Tensor, nn

from milzoo.errors import InputError, unknown
from milzoo.pooler import TASKS, Targets
from milzoo.ported.wrapper import PortedModel
from milzoo.registry import register_pooler

_NOT_USERS = ("__main__", "milzoo", "torch")
_SIZES = ("in_features", "num_classes")


class RegisteredModel(PortedModel):
    """The base of the classes that `register_model` makes."""

    factory: ClassVar[Callable[..., nn.Module]]
    """`factory(in_features, num_classes, **options)`."""

    home: ClassVar[ModuleType | None]
    """The module that registered it. A worker that unpickles the class imports it thereby."""

    @classmethod
    def layer_files(cls, options: Mapping[str, object]) -> dict[str, Path]:
        """The file of each module that defines a method of one of the model's layers."""
        layers: set[type] = set()
        # The width of the features is not known here, and does not decide on the classes.
        with suppress(Exception), torch.random.fork_rng(devices=[]):
            layers = {type(layer) for layer in cls.factory(1024, 2, **options).modules()}
        methods = (member for layer in layers for c in layer.__mro__ for member in vars(c).values())
        files = {
            method.__module__: Path(method.__globals__.get("__file__") or "")
            for method in methods
            if inspect.isfunction(method) and method.__module__.partition(".")[0] not in _NOT_USERS
        }
        return {name: file for name, file in files.items() if file.suffix == ".py"}


def register_model(
    name: str,
    factory: Callable[..., nn.Module],
    *,
    forward: Callable[..., Any] | None = None,
    loss: Callable[[Any, Any, Targets], Tensor] | None = None,
    raw_features: bool = True,
    needs_coords: bool = False,
    tasks: Sequence[str] = TASKS,
    search_space: Mapping[str, Sequence[float]] | None = None,
    paper: str = "",
    replayable: bool = False,
) -> None:
    """Register a module from one bag's tiles, (1, tiles, width) or (tiles, width), to its logits.

    Args:
        factory: `factory(in_features, num_classes)` builds the module. Its further arguments are
            the pooler's options.
        forward: `forward(model, tiles)`, if the module is not called as `model(tiles)`, or to pick
            from what it returns.
        loss: `loss(model, output, targets)`, a term to add to one bag's loss in training.
        raw_features: Give it the stored features as they are, with no embedder before it.
        needs_coords: Pass coordinates after the tiles, whatever that argument is called.
        tasks: The kinds of target that the method is defined for.
        search_space: The values of each option that sweeps and tuning try.
        paper: A short citation.
        replayable: As `Pooler.replayable`.
    """
    if isinstance(factory, nn.Module) or not callable(factory):
        raise InputError(
            f"Each trial builds '{name}' anew, so register a function that builds it: "
            "lambda in_features, num_classes: MyModel(in_features, num_classes)."
        )
    for task in set(tasks).difference(TASKS):
        raise unknown("task", task, TASKS)
    parameters = inspect.signature(factory).parameters
    by_name = all(size in parameters for size in _SIZES)
    sizes = _SIZES if by_name else list(parameters)[:2]
    if len(parameters) < 2 and not any(p.kind is p.VAR_POSITIONAL for p in parameters.values()):
        raise InputError(f"The factory of '{name}' must take in_features and num_classes.")

    def build(in_features: int, num_classes: int, **options: Any) -> nn.Module:
        if by_name:
            return factory(in_features=in_features, num_classes=num_classes, **options)
        return factory(in_features, num_classes, **options)

    def __init__(self: PortedModel, in_features: int, num_classes: int, **options: Any) -> None:
        def build_one() -> nn.Module:
            return build(in_features, num_classes, **options)

        PortedModel.__init__(self, in_features, num_classes, name, build_one, forward, loss)

    # Options are read from the constructor's signature, so it takes on the factory's.
    own = list(inspect.signature(__init__).parameters.values())[:3]
    options = [
        p.replace(kind=p.KEYWORD_ONLY)
        for p in parameters.values()
        if p.name not in sizes and p.kind in (p.POSITIONAL_OR_KEYWORD, p.KEYWORD_ONLY)
    ]
    __init__.__signature__ = inspect.Signature(own + options)  # type: ignore[attr-defined]
    module, at_top_level = _registering_module(sys._getframe(1))
    members = {
        "__init__": __init__,
        "__module__": module,
        "__qualname__": name if at_top_level else f"<locals>.{name}",
        "__doc__": factory.__doc__ if inspect.isfunction(factory) or type(factory) is type else "",
        "factory": staticmethod(build),
        "home": sys.modules.get(module) if at_top_level and module != "__main__" else None,
        "raw_features": raw_features,
        "tasks": tuple(tasks),
        "paper": paper,
        "search_space": staticmethod(lambda pitch: dict(search_space or {})),
    }
    register_pooler(name, needs_coords, replayable)(type(name, (RegisteredModel,), members))


def _registering_module(caller: FrameType) -> tuple[str, bool]:
    """The name of the module that registers a model, and whether running its file does so."""
    own = caller.f_globals.get("__name__", "__main__")
    frame: FrameType | None = caller
    while frame and frame.f_code.co_name != "<module>":
        frame = frame.f_back
    running = frame.f_globals.get("__name__", "__main__") if frame else "__main__"
    return (own, own == "__main__") if running == "__main__" else (running, True)
