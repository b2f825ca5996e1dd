"""A pooler with its options, settings and features: one row of a leaderboard."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from bench.protocol.settings import Settings, is_setting, must_be_shared
from bench.protocol.sources import is_importable, plugin_digest
from milzoo.errors import InputError
from milzoo.options import format_spec, option_parameters, parse_spec, resolve_options
from milzoo.pooler import Pooler
from milzoo.registry import pooler_class

SHUFFLE = "shuffle_coords"
"""An option of every pooler, served by the harness: the control that destroys spatial context."""


@dataclass(frozen=True, eq=False)
class Entrant:
    """
    Attributes:
        written: The options and settings as the user gave them. They appear in the label.
        options: Every option of the pooler, defaults included.
        source: The hash of a plugin's code. It is empty for a built-in pooler.
        features: The name of the row's encoder, on a board that has several.
    """

    name: str
    cls: type[Pooler]
    written: dict[str, Any]
    options: dict[str, Any]
    source: str
    features: str = ""

    @classmethod
    def parse(cls, spec: str, more: Mapping[str, Any] | None = None) -> Entrant:
        name, written = parse_spec(spec)
        written |= more or {}
        pooler = pooler_class(name)
        if written.get(SHUFFLE, False) not in (True, False):
            raise InputError(f"In '{spec}', {SHUFFLE} must be true or false.")
        settings = own_settings(written)
        own = {key: v for key, v in written.items() if key != SHUFFLE and key not in settings}
        for key in own.keys() - option_parameters(pooler).keys() if not pooler.library else ():
            if meant := [setting for setting in Settings().flat() if setting.endswith(f".{key}")]:
                raise InputError(f"'{name}' has no option '{key}'. Did you mean '{meant[0]}'?")
        options = resolve_options(name, pooler, own)
        in_order = {key: written[key] for key in [*options, SHUFFLE] if key in written} | settings
        return cls(name, pooler, in_order, options, plugin_digest(pooler, options))

    @property
    def label(self) -> str:
        return format_spec(self.name, self.written)

    @property
    def row(self) -> str:
        return row_name(self.label, self.features)

    @property
    def spec(self) -> str:
        """The label with the pooler's own options only, as `milzoo.create_pooler` takes it."""
        return format_spec(self.name, {k: v for k, v in self.written.items() if k in self.options})

    @property
    def file_source(self) -> str:
        """`source` for a plugin in a file. That of a notebook's may differ from run to run."""
        return self.source if is_importable(self.cls) else ""

    @property
    def shuffle_coords(self) -> bool:
        return bool(self.written.get(SHUFFLE))

    def varied(self, changes: Mapping[str, Any]) -> Entrant:
        """The same row with some options or settings replaced."""
        return replace(Entrant.parse(self.label, changes), features=self.features)


def own_settings(written: Mapping[str, Any]) -> dict[str, Any]:
    """The settings among what follows a pooler's name, checked, in the order of their keys."""
    settings = {key: written[key] for key in sorted(written) if is_setting(key)}
    if shared := next(filter(must_be_shared, settings), None):
        raise InputError(f"A row cannot have its own {shared}: all rows are judged alike.")
    if settings:
        Settings().updated(settings)
    return settings


def row_name(label: str, features: str) -> str:
    return f"{label} on {features}" if features else label
