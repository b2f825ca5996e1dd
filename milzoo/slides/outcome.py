"""Where a slide's features go, and how its preparation ended."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from milzoo.data.ids import slide_id


@dataclass(frozen=True)
class Outcome:
    """`tiles` counts the tiles that were embedded now. `cause` says why a slide failed."""

    slide: Path
    status: Literal["done", "already done", "failed"]
    tiles: int = 0
    cause: str = ""


def feature_file(slide: str | Path, to: Path) -> Path:
    """`slide` may be a path, a file's name or an id."""
    return to / f"{slide_id(str(slide))}.h5"
