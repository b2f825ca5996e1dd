"""A pooler with its options: one row of a leaderboard."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from bench.protocol.sources import source_digest
from milzoo import testing
from milzoo.data.cohort import Cohort
from milzoo.errors import InputError
from milzoo.options import format_spec, parse_spec, resolve_options
from milzoo.pooler import Pooler
from milzoo.registry import pooler_class

SHUFFLE = "shuffle_coords"
"""An option of every pooler, served by the harness: the control that destroys spatial context."""


@dataclass(frozen=True, eq=False)
class Entrant:
    """
    Attributes:
        written: The options as the user gave them. They appear in the label.
        options: Every option of the pooler, defaults included.
        source: The hash of the pooler's code.
    """

    name: str
    cls: type[Pooler]
    written: dict[str, Any]
    options: dict[str, Any]
    shuffle_coords: bool
    source: str

    @classmethod
    def parse(cls, spec: str, more: Mapping[str, Any] | None = None) -> Entrant:
        name, written = parse_spec(spec)
        written |= more or {}
        pooler = pooler_class(name)
        shuffle = written.get(SHUFFLE, False)
        if shuffle not in (True, False):
            raise InputError(f"In '{spec}', {SHUFFLE} must be true or false.")
        own = {key: value for key, value in written.items() if key != SHUFFLE}
        options = resolve_options(name, pooler, own)
        in_order = {key: written[key] for key in [*options, SHUFFLE] if key in written}
        return cls(name, pooler, in_order, options, bool(shuffle), source_digest(pooler, options))

    @property
    def label(self) -> str:
        return format_spec(self.name, self.written)

    @property
    def spec(self) -> str:
        """The label without the harness's own option, as `milzoo.create_pooler` takes it."""
        return format_spec(self.name, {k: v for k, v in self.written.items() if k != SHUFFLE})

    def with_options(self, options: Mapping[str, Any]) -> Entrant:
        return Entrant.parse(self.label, options)

    def build(self, width: int, cohort: Cohort) -> Pooler:
        """The pooler, made outside any trial, so that options which do not fit are bad input."""
        try:
            return self.cls(width, len(cohort.classes), **self.options)
        except InputError:
            raise
        except Exception as error:
            cause = f"{type(error).__name__}: {error}"
            raise InputError(f"'{self.label}' cannot be built. {cause}") from error

    def check(self, width: int, cohort: Cohort) -> None:
        """Refuse options that cannot be built, and a plugin that breaks the contract."""
        self.build(width, cohort)
        if self.cls.__module__.startswith("milzoo.poolers."):
            return
        case = testing.Case(self.spec, width, len(cohort.classes), cohort.store.coords is not None)
        if failures := testing.failures(case):
            found = "".join(f"\n- {message}" for message in dict.fromkeys(failures.values()))
            raise InputError(f"'{self.label}' breaks the pooler contract:{found}")
