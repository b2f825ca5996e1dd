"""What a download still has to fetch, and whether the disk can hold it."""

import os
import shutil
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from bench.download.remote import Remote
from bench.download.transfer import checksum_matches, resumable_bytes
from milzoo.progress import track
from milzoo.slides.prepare import find_slides


@dataclass
class DownloadPlan:
    """
    Attributes:
        wanted: Where each missing file is to go.
        present: Where each file that is here already lies.
        embedded: The slides that are not needed, because their features are here.
        blocked: The files whose place is taken by something else, with the reason.
        traffic: The bytes to fetch.
        disk: The most bytes that they will take up at once.
    """

    wanted: dict[Remote, Path] = field(default_factory=dict)
    present: dict[Remote, Path] = field(default_factory=dict)
    embedded: list[Remote] = field(default_factory=list)
    blocked: dict[str, str] = field(default_factory=dict)
    traffic: int = 0
    disk: int = 0


def make_plan(files: Sequence[Remote], folder: Path, verify: bool = False) -> DownloadPlan:
    """Compare `files` with `folder`, by size or, with `verify`, also by checksum."""
    plan = DownloadPlan()
    # A slide that is kept in another layout counts too: a second copy would make its id ambiguous.
    slides = {path.name: path for path in find_slides(folder)}
    for remote in track(files, "Verifying", len(files), unit="files") if verify else files:
        path = folder / remote.path
        path = path if os.path.lexists(path) else slides.get(remote.name, path)
        if not os.path.lexists(path):
            plan.wanted[remote] = path
        elif fault := _difference(remote, path, verify):
            plan.blocked[remote.name] = f"{path} {fault}. Move it away to fetch it again"
        else:
            plan.present[remote] = path
    plan.disk = plan.traffic = sum(
        r.size - resumable_bytes(r, path) for r, path in plan.wanted.items()
    )
    return plan


def _difference(remote: Remote, path: Path, verify: bool) -> str | None:
    if not path.is_file():
        return "exists, but is not a file"
    if (size := path.stat().st_size) != remote.size:
        return f"has {size:,} bytes and not {remote.size:,}"
    return "has another checksum" if verify and not checksum_matches(remote, path) else None


def free_space(target: Path) -> int:
    """The free bytes on the disk that `target` would be on. Linked folders are followed."""
    return shutil.disk_usage(next(p for p in target.absolute().parents if p.exists())).free
