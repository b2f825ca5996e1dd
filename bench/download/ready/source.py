"""What there is to know about a set of ready-made features before it is fetched."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path


@dataclass(frozen=True)
class ReadySource:
    """
    Attributes:
        title: What is fetched. A folder remembers it, and takes no other source afterwards.
        size: The bytes to fetch. `disk` is the most that they take up at once.
        entries: The files and folders that `build` makes.
        build: Takes a scratch folder, which outlasts a failed try, and an empty folder to fill.
        shared: The name of the folder that holds the files, if several data sets share them.
        links: The data folder's links into the shared folder, by name.
    """

    title: str
    terms: str
    size: int
    disk: int
    entries: tuple[str, ...]
    build: Callable[[Path, Path], None]
    shared: str | None = None
    links: Mapping[str, str] = field(default_factory=dict)
