"""Handing trials to workers, and trying again those that did not get a fair run."""

import logging
import signal
import sys
from collections import Counter, deque
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from multiprocessing.connection import wait

import cloudpickle

from bench.executors.attempts import AttemptResult, Setup, record_failure
from bench.executors.workers import Worker
from bench.trials.trial import Trial

_KILLED = -9

log = logging.getLogger(__name__)


class Slot:
    """A place for one worker, which is started when it is needed and replaced when it is unfit.

    Attributes:
        running: The trials that the worker has, by their keys.
        spoiled: Whether it must be replaced once they end. After some CUDA errors, all later calls
            in a process fail too.
    """

    def __init__(self, setup: Setup):
        self.usual = self.setup = setup
        self.worker: Worker | None = None
        self.running: dict[str, Trial] = {}
        self.spoiled = False

    def has_room(self, setup: Setup) -> bool:
        fits = setup == self.setup and not self.spoiled and len(self.running) < setup.lanes
        return fits or not self.running

    def send(self, trial: Trial, setup: Setup, may_wait: bool) -> None:
        if self.spoiled or setup != self.setup:
            self.stop()
        self.setup, self.worker = setup, self.worker or Worker(cloudpickle.dumps(setup))
        self.running[trial.key] = trial
        with suppress(OSError):  # A worker that has died is noticed when its answer is read.
            self.worker.connection.send((trial.key, sys.path, cloudpickle.dumps(trial), may_wait))

    def stop(self) -> int:
        worker, self.worker, self.running, self.spoiled = self.worker, None, {}, False
        return worker.stop() if worker else 0


class Scheduler:
    """One list of trials. A trial that went wrong beside others, or replayed, is repeated alone
    with its steps called, in a new process. Only a failure there is its own."""

    def __init__(self, slots: Sequence[Slot], trials: Sequence[Trial]):
        self._slots, self._queue = slots, deque(trials)
        self._again: deque[Trial] = deque()
        self._deaths: Counter[str] = Counter()
        self._not_replayable: set[str] = set()

    def run(self) -> Iterator[Trial]:
        """Yield each trial once its record is written."""
        while self._queue or self._again or any(slot.running for slot in self._slots):
            while sum(map(self._give, self._slots)):
                pass
            busy = {s.worker.connection: s for s in self._slots if s.worker and s.running}
            for connection in wait(list(busy)):
                slot = busy[connection]
                try:
                    key, outcome = slot.worker.connection.recv()  # type: ignore[union-attr]
                except (EOFError, OSError):
                    yield from self._died(slot)
                    continue
                if isinstance(outcome, Exception):
                    raise outcome
                yield from self._answered(slot, slot.running.pop(key), outcome)

    def _give(self, slot: Slot) -> bool:
        """Send one more trial, if there is one that the slot can take."""
        if self._queue and slot.has_room(slot.usual):
            trial = self._queue.popleft()
            if trial.code in self._not_replayable:
                trial = replace(trial, settings=trial.settings.updated({"train.replay": False}))
            slot.send(trial, slot.usual, may_wait=False)
        elif self._again and not slot.running:
            slot.send(self._again.popleft(), slot.usual.plain(), may_wait=True)
        else:
            return False
        return True

    def _answered(self, slot: Slot, trial: Trial, outcome: AttemptResult) -> Iterator[Trial]:
        status, row = outcome.status, trial.entrant.row
        slot.spoiled |= status in ("unsure", "not replayable", "unreadable") or (
            status == "failed" and slot.setup.device.type == "cuda"
        )
        if status in ("done", "failed"):
            yield trial
        elif status == "unreadable":
            yield from self._retry_or_fail(trial, f"its worker cannot load it: {outcome.cause}")
        elif status == "not replayable":
            if trial.code not in self._not_replayable:
                log.warning(
                    "The steps of %s are not replayed (%s). Its scores stay the same, but it "
                    "runs more slowly.",
                    *(row, outcome.cause),
                )
            self._not_replayable.add(trial.code)
            self._queue.appendleft(trial)
        else:
            if status == "unsure":
                log.warning("A trial of %s will be repeated alone, after %s", row, outcome.cause)
            self._again.append(trial)

    def _died(self, slot: Slot) -> Iterator[Trial]:
        trials, alone = list(slot.running.values()), slot.setup == slot.setup.plain()
        if (code := slot.stop()) == _KILLED:
            cause = "its worker was killed twice, most likely for lack of memory"
        else:
            ending = signal.strsignal(-code) if code < 0 else f"exit code {code}"
            cause = f"its worker died twice: {ending}"
        for trial in trials:
            if alone:
                yield from self._retry_or_fail(trial, cause)
            else:
                self._again.append(trial)

    def _retry_or_fail(self, trial: Trial, cause: str) -> Iterator[Trial]:
        """Another process may have used up the memory, so the trial gets a second try."""
        self._deaths[trial.key] += 1
        if self._deaths[trial.key] == 1:
            self._again.append(trial)
        else:
            record_failure(trial, cause)
            yield trial
