"""What a service says about its files."""

import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Generic, TypeVar

# No name starts with a dot, so none is `..` or one of the downloader's own hidden files.
_NAME = r"\w[\w .,+=()-]*"
_PATH = re.compile(rf"{_NAME}(/{_NAME})*")


@dataclass(frozen=True)
class Remote:
    """
    Attributes:
        path: Relative to the data folder. A path that could leave it is a `ValueError`.
        url: Its address, from the server's root.
    """

    path: str
    url: str
    size: int
    md5: str | None

    def __post_init__(self) -> None:
        if not is_safe(self.path):
            raise ValueError("its name is not safe to write")

    @property
    def name(self) -> str:
        return self.path.rpartition("/")[2]


File = TypeVar("File", bound=Remote)


@dataclass
class RemoteFiles(Generic[File]):
    """The files to fetch, and the reason for each entry that cannot be fetched."""

    files: list[File] = field(default_factory=list)
    refused: dict[str, str] = field(default_factory=dict)


def is_safe(path: str) -> bool:
    """Whether a path from a server stays within the folder that it is written to."""
    return bool(_PATH.fullmatch(path))


def partial(target: Path) -> Path:
    """The temporary file that holds `target` until its checksum has been checked."""
    return target.with_name(f".{target.name}.part")
