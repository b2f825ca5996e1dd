"""Putting ready-made features in place: only when all are there, and never over another file."""

import json
import os
import shutil
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from bench.download import STATE, folder_lock
from bench.download.ready.source import ReadySource
from milzoo.errors import InputError, counted, some
from milzoo.files import content_hash, write_file

_ELSEWHERE = "Move it away, or name another folder with --to."


@dataclass(frozen=True)
class Installation:
    """`folder` is the data folder. `home` holds the files, and is another if they are shared."""

    source: ReadySource
    folder: Path
    home: Path

    @property
    def scratch(self) -> Path:
        return self.home / STATE / "ready"

    @property
    def _record(self) -> Path:
        return self.home / STATE / "ready.json"

    def is_fetched(self) -> bool:
        """Whether all files are in `home`. One that is changed or in the way is an error."""
        for name, target in self.source.links.items():
            link = self.folder / name
            if os.path.lexists(link) and link.resolve() != (self.home / target).resolve():
                raise InputError(f"{link} is not from this download. {_ELSEWHERE}")
        if not self._record.exists():
            for path in filter(os.path.lexists, (self.home / n for n in self.source.entries)):
                raise InputError(f"{path} is not from this download. {_ELSEWHERE}")
            return False
        record = json.loads(self._record.read_bytes())
        if record["title"] != self.source.title:
            raise InputError(f"{self.home} holds {record['title']}. {_ELSEWHERE}")
        return self._holds(record["files"])

    def fetch(self) -> None:
        with folder_lock(self.home):
            staged = self.scratch / "staged"
            shutil.rmtree(staged, ignore_errors=True)
            staged.mkdir(parents=True)
            self.source.build(self.scratch.absolute(), staged.absolute())
            files = sorted(filter(Path.is_file, staged.rglob("*")))
            hashes = {path.relative_to(staged).as_posix(): content_hash(path) for path in files}
            self._holds(hashes)
            write_file(self._record, json.dumps({"title": self.source.title, "files": hashes}))
            _move_missing(staged, self.home)
            shutil.rmtree(self.scratch)

    def link(self) -> None:
        """The links are relative, so the folder that holds all data sets can be moved."""
        self.folder.mkdir(parents=True, exist_ok=True)
        for name, target in self.source.links.items():
            if not (link := self.folder / name).is_symlink():
                link.symlink_to(
                    os.path.relpath(self.home.resolve() / target, link.resolve().parent)
                )

    def _holds(self, hashes: Mapping[str, str]) -> bool:
        here = [name for name in hashes if (self.home / name).exists()]
        if changed := [name for name in here if content_hash(self.home / name) != hashes[name]]:
            raise InputError(
                f"{self.home} has {counted(len(changed), 'changed file')}: {some(changed)}. "
                "Nothing was replaced. Move a file away to fetch it again."
            )
        return len(here) == len(hashes)


def _move_missing(source: Path, target: Path) -> None:
    """A new folder appears in one step, so a run never sees half of the slides."""
    if not target.exists():
        source.rename(target)
    elif source.is_dir():
        for path in sorted(source.iterdir()):
            _move_missing(path, target / path.name)
