"""A suite: a data set, a protocol, and the poolers to compare on them."""

from __future__ import annotations

import os
import pkgutil
import tomllib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any

from bench.protocol.cards import card_section
from bench.protocol.settings import Settings, flatten, overlay, validated
from milzoo import cohorts
from milzoo.data.cohort import Cohort
from milzoo.data.load import cohort_from_arrays
from milzoo.errors import InputError, MissingDataError, unknown
from milzoo.options import format_value

SUITES = Path(__file__).parents[1] / "suites"

_HOME = "\0home"
"""A key that no file can have: the folder of the file that names the features."""


class SuiteFile(Settings):
    """The keys of a suite's TOML file. docs/running.md says what each one does."""

    description: str = ""
    dataset: str | None = None
    adapter: str = "prepared"
    data: dict[str, Any] = {}
    poolers: list[str] = ["mean", "max", "attention", "gated-attention"]
    metric: str | None = None
    reference: str = "attention"
    notes: list[str] = []

    @property
    def settings(self) -> Settings:
        return Settings(**{key: getattr(self, key) for key in Settings.model_fields})


@dataclass(frozen=True)
class Suite:
    """Make one with `load`, `from_files` or `from_bags`.

    Attributes:
        folder: Where the data is.
        arguments: What `python -m bench run` takes to make the same suite, if anything can.
    """

    name: str
    file: SuiteFile
    folder: Path = Path()
    arguments: tuple[str, ...] = ()
    in_memory: Callable[[Path], Cohort] | None = field(default=None, repr=False)

    @classmethod
    def load(cls, suite: str | Path, data: str | Path | None = None) -> Suite:
        """A built-in suite by name, or a TOML file. `data` is the data set's folder."""
        path = _locate(suite)
        table = _read(path)
        home = table.pop(_HOME, path.parent)
        if "suites" in table:
            raise InputError(f"'{suite}' is a group. Take one of {', '.join(table['suites'])}.")
        try:
            file = validated(SuiteFile, table)
        except InputError as error:
            raise InputError(f"{path}: {error}") from None
        if data is not None:
            folder = Path(data).expanduser()
        elif file.dataset is not None:
            folder = Path(os.environ.get("MILZOO_DATA") or "data").expanduser() / file.dataset
        else:
            folder = home
        # A public data set's place differs from reader to reader, so the command leaves it out.
        place = ("--data", str(data)) if data is not None and file.dataset is None else ()
        return cls(path.stem, file, folder, ("--suite", str(suite), *place))

    @classmethod
    def from_files(cls, features: str | Path, labels: str | Path, **data: Any) -> Suite:
        """Your own cohort. The keywords are the keys of a suite's `[data]` table."""
        table = Path(labels)
        name = table.resolve().parent.name if table.stem in ("labels", "k=all") else table.stem
        file = SuiteFile(data={"features": features, "labels": labels})
        suite = cls(name, file, arguments=("--features", str(features), "--labels", str(labels)))
        return suite.updated({"data": data})

    @classmethod
    def from_bags(cls, bags: Sequence[Any], labels: Sequence[Any], **more: Any) -> Suite:
        """Bags in memory, each a (tiles, width) array or tensor.

        The keywords are those of `milzoo.data.load.cohort_from_arrays`.
        """
        return cls("bags", SuiteFile(), in_memory=partial(cohort_from_arrays, bags, labels, **more))

    def updated(self, changes: Mapping[str, Any]) -> Suite:
        """The suite with other settings, as in `{"train.epochs": 5}`."""
        file = validated(SuiteFile, overlay(self.file.model_dump(), changes))
        arguments = list(self.arguments)
        for key, value in flatten(changes).items() if arguments else ():
            text = format_value(str(value) if isinstance(value, Path) else value)
            arguments += ["--set", f"{key}={text}"]
        return replace(self, file=file, arguments=tuple(arguments))

    def cohort(self, workspace: cohorts.Workspace) -> Cohort:
        if self.in_memory is not None:
            return self.in_memory(workspace.cache)
        adapters = [module.name for module in pkgutil.iter_modules(cohorts.__path__)]
        if self.file.adapter not in adapters:
            raise unknown("adapter", self.file.adapter, adapters)
        adapter = import_module(f"{cohorts.__name__}.{self.file.adapter}")
        options = validated(adapter.Options, self.file.data, "data.")
        try:
            cohort: Cohort = adapter.load(options, self.folder, workspace)
        except MissingDataError as error:
            if not (steps := card_section(self.file.dataset or "", "Getting the data")):
                raise
            raise MissingDataError(
                f"{error}\n\n{steps}\n\nPut the data in {self.folder}, or name its folder with "
                f"--data, or set MILZOO_DATA to the folder that holds {self.file.dataset}/."
            ) from None
        return cohort


def list_suites() -> dict[str, str]:
    """The built-in suites and their descriptions."""
    return {path.stem: _read(path)["description"] for path in sorted(SUITES.glob("*.toml"))}


def members(suite: str) -> list[str]:
    """The suites of a group such as `demo`, or else just `suite`."""
    path = _locate(suite)
    names = _read(path).get("suites")
    return [str(path.parent / n) if n.endswith(".toml") else n for n in names] if names else [suite]


def _locate(suite: str | Path, folder: Path = Path()) -> Path:
    if Path(suite).suffix == ".toml":
        return folder / suite
    names = sorted(path.stem for path in SUITES.glob("*.toml"))
    if suite not in names:
        raise unknown("suite", str(suite), names)
    return SUITES / f"{suite}.toml"


def _read(path: Path, seen: tuple[Path, ...] = ()) -> dict[str, Any]:
    """A suite file, laid over the one that it `extends`."""
    if path.resolve() in seen:
        raise InputError(f"{path} extends itself.")
    try:
        table = tomllib.loads(path.read_text("utf-8-sig"))
    except (OSError, ValueError) as error:
        raise InputError(f"Cannot read the suite {path}: {error}") from None
    if isinstance(table.get("data"), dict) and "features" in table["data"]:
        table[_HOME] = path.parent
    if "extends" not in table:
        return table
    base = _locate(str(table.pop("extends")), path.parent)
    return overlay(_read(base, (*seen, path.resolve())), table)
