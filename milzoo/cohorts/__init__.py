"""One adapter per layout of data.

Each module has `Options`, the keys of a suite's `[data]` table, and
`load(options, folder, workspace) -> Cohort`, which raises `MissingDataError` if the data is absent.
"""

from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Workspace:
    """
    Attributes:
        cache: Where feature stores are kept.
        device: `cpu` or `cuda`: where slides are embedded, if they have to be.
        may_embed: Whether to embed slides that have no features yet, which can take days.
    """

    cache: Path
    device: str = "cpu"
    may_embed: bool = True
