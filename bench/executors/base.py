"""What the harness needs of an executor."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Protocol, Self

from bench.trials.trial import Trial


class Executor(Protocol):
    is_local: bool
    """Whether `device` is this machine's."""

    @property
    def device(self) -> str:
        """`cpu` or `cuda`."""

    def __enter__(self) -> Self: ...

    def __exit__(self, kind: object, *error: object) -> None: ...

    def has_native_bf16(self, runs: Path, may_wait: bool) -> bool:
        """Of the hardware that runs the trials. An answer that took a wait is kept in `runs`."""

    def perform(self, trials: Sequence[Trial], folder: Path) -> Iterator[Trial]:
        """Yield each trial once its record is written. `folder` keeps any files of the jobs."""
