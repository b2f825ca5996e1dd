"""Saving a long trial between epochs, so that a killed run loses at most a minute's work."""

import logging
import time
from collections.abc import Callable, Mapping
from pathlib import Path

import safetensors.torch
import torch
from pydantic import TypeAdapter
from torch import Tensor

from bench.protocol.hashing import checksum
from bench.protocol.settings import flatten
from bench.training.history import Epoch
from milzoo.files import write_file

SECONDS_BETWEEN = 60.0

_HISTORY = TypeAdapter(list[Epoch])

log = logging.getLogger(__name__)


class Checkpoint:
    """The tensors that `live` gives, and the history. Without a file, nothing is kept."""

    def __init__(self, file: Path | None, live: Callable[[], Mapping[str, Mapping[str, Tensor]]]):
        self._file = file
        self._live = live
        self._saved_at = time.monotonic()

    def restore(self) -> list[Epoch]:
        """Load the checkpoint in place. One that is missing or damaged means starting over."""
        if self._file is None or not self._file.exists():
            return []
        expected, _, content = self._file.read_bytes().partition(b"\n")
        if expected != checksum(content).encode():
            log.warning("The checkpoint %s is damaged. Its trial starts over.", self._file)
            return []
        history, _, tensors = content.partition(b"\n")
        saved = safetensors.torch.load(tensors)
        with torch.no_grad():
            for name, tensor in flatten(self._live()).items():
                tensor.copy_(saved[name])
        return _HISTORY.validate_json(history)

    def save_if_due(self, history: list[Epoch]) -> None:
        if self._file is None or time.monotonic() - self._saved_at < SECONDS_BETWEEN:
            return
        content = _HISTORY.dump_json(history) + b"\n" + serialise(flatten(self._live()))
        try:
            write_file(self._file, checksum(content).encode() + b"\n" + content)
        except OSError as error:  # The disk may have room again by the time the trial ends.
            log.warning("Training on without the checkpoint %s: %s.", self._file, error.strerror)
        self._saved_at = time.monotonic()


def serialise(tensors: Mapping[str, Tensor], metadata: dict[str, str] | None = None) -> bytes:
    # Copies, because safetensors refuses tied weights and strided views.
    copies = {name: tensor.detach().cpu().contiguous().clone() for name, tensor in tensors.items()}
    return safetensors.torch.save(copies, metadata)
