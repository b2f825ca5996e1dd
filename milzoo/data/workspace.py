"""What the harness tells an adapter that loads a cohort."""

from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Workspace:
    """
    Attributes:
        cache: Where feature stores are kept.
        device: `cpu` or `cuda`: where slides are embedded, if they have to be.
        may_embed: Whether to embed slides that have no features yet, which can take days.
        only: The slides to keep, where several encoders must share theirs. By default, all.
    """

    cache: Path
    device: str = "cpu"
    may_embed: bool = True
    only: frozenset[str] | None = None
