"""Several trials on one GPU, in one process.

Each lane is a thread with a stream of its own. Only one thread runs Python at a time: it queues a
few steps and hands over, and the GPU works on all lanes' steps at once. The random generators are
switched with the lanes, so a trial cannot tell that it has company.
"""

import gc
import threading
from collections import deque
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from typing import Any

import torch

from bench.training.graphs import Recorder
from bench.training.residency import ResidentBags

MOST_LANES = 32
"""On one GPU. Torch has so many streams, and further lanes would share them."""

_STEPS_IN_A_TURN = 8


class Turns:
    """A lock that goes round in the order of asking."""

    def __init__(self) -> None:
        self._changed = threading.Condition()
        self._queue: deque[object] = deque()

    def take(self, who: object) -> None:
        with self._changed:
            self._queue.append(who)
            self._changed.wait_for(lambda: self._queue[0] is who)

    def give(self) -> None:
        with self._changed:
            self._queue.popleft()
            self._changed.notify_all()

    @property
    def wanted(self) -> bool:
        return len(self._queue) > 1


class Lane:
    """Where one trial at a time runs. With only a device, it has that device to itself.

    Attributes:
        bags: The features on the device, which all lanes share. A CPU needs none.
        recorder: Makes what captures steps. Without it, they are called.
        bag_by_bag: Whether a replayable pooler gets one bag at a time, replayed or not. So it is
            on a GPU, where a graph holds one size of bag.
    """

    def __init__(
        self,
        device: torch.device,
        turns: Turns | None = None,
        bags: ResidentBags | None = None,
        recorder: Callable[[], Recorder] | None = None,
        bag_by_bag: bool = False,
    ):
        on_gpu = device.type == "cuda"
        self.device, self.recorder, self.bag_by_bag = device, recorder, bag_by_bag or on_gpu
        self.bags = bags or (ResidentBags(device, 0) if on_gpu else None)
        self._turns = turns
        self._stream = torch.cuda.Stream(device) if on_gpu and turns else None
        self._gpu_random = torch.Generator(device) if self._stream else None
        self._cpu_random = torch.get_rng_state()
        self._steps = 0
        self._queued: deque[torch.cuda.Event] = deque()
        self._kept: dict[Hashable, Any] = {}

    @property
    def default_generator(self) -> torch.Generator:
        if self.device.type == "cuda":
            return torch.cuda.default_generators[self.device.index or 0]
        return torch.default_generator

    def kept(self, key: Hashable, make: Callable[[], Any]) -> Any:
        """What the last trial made under this key, such as its graphs, or else a new one."""
        if key not in self._kept:
            self._kept.clear()
            # Freeing a graph frees its stream's cuBLAS workspace, which later graphs would go on
            # writing to. So none may be left for the garbage collector to find after they are made.
            gc.collect()
            self._kept[key] = make()
        return self._kept[key]

    @contextmanager
    def turn(self) -> Iterator[None]:
        """All of a lane's work is done within this."""
        self._enter()
        try:
            yield
        finally:
            self._leave()

    def stepped(self) -> None:
        """After some steps, hand over. A lane keeps no more than two turns' work queued."""
        self._steps += 1
        if self._turns is None or self._steps % _STEPS_IN_A_TURN:
            return
        self._hand_over()
        if self._stream is not None:
            self._queued.append(self._stream.record_event())
            while len(self._queued) > 2 and not self._queued[0].query():
                self._hand_over()
            if len(self._queued) > 2:
                self._queued.popleft()

    def wait(self) -> None:
        """Let the others work until this lane's results can be read."""
        while self._stream is not None and not self._stream.query() and self._hand_over():
            pass

    def _hand_over(self) -> bool:
        if wanted := self._turns is not None and self._turns.wanted:
            self._leave()
            self._enter()
        return wanted

    def _enter(self) -> None:
        if self._turns:
            self._turns.take(self)
            torch.set_rng_state(self._cpu_random)
        if self._stream is not None and self._gpu_random is not None:
            torch.cuda.set_stream(self._stream)
            self.default_generator.graphsafe_set_state(self._gpu_random)

    def _leave(self) -> None:
        if self._turns:
            self._cpu_random = torch.get_rng_state()
            self._turns.give()
