"""What the harness needs of an executor."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Protocol, Self

from bench.protocol.settings import Settings
from bench.trials.trial import Trial
from milzoo.data.store import FeatureStore


class Executor(Protocol):
    is_local: bool
    """Whether `device` is this machine's."""

    @property
    def device(self) -> str:
        """Where slides are embedded: `cpu`, `cuda` or `cuda:N`."""

    def device_for(self, store: FeatureStore, settings: Settings) -> str:
        """Where a cohort's trials run: `cpu` or `cuda`."""

    def __enter__(self) -> Self: ...

    def __exit__(self, kind: object, *error: object) -> None: ...

    def has_native_bf16(self, device: str, runs: Path, may_wait: bool) -> bool:
        """Of the hardware that runs the trials. An answer that took a wait is kept in `runs`."""

    def perform(self, trials: Sequence[Trial], folder: Path) -> Iterator[Trial]:
        """Yield each trial once its record is written. `folder` keeps any files of the jobs."""
