"""Finding in a second what would otherwise fail in every trial of a row."""

import math

import torch

from bench.protocol import limits
from bench.protocol.entrants import Entrant
from bench.protocol.settings import Settings
from bench.trials.identity import pooler_identity, shared_identity
from bench.trials.running import current_code
from milzoo import testing
from milzoo.data.cohort import Cohort
from milzoo.errors import InputError
from milzoo.pooler import CohortShape, NeedsClassesError, Pooler
from milzoo.registry import runs_outside_code


class Admission:
    """The checks of rows on one cohort. Each model is built and observed once."""

    def __init__(self, cohort: Cohort):
        self._cohort = cohort
        self._shared: dict[str, str] = {}
        self._own: dict[str, str] = {}
        self._widths: dict[str, int] = {}

    def obstacle(self, entrant: Entrant, settings: Settings) -> str | None:
        """Why a pooler cannot run on the cohort, in words that follow "it". `None` if it can.

        Options that cannot be built, and a plugin that breaks the contract, are bad input.
        """
        store, task = self._cohort.store, self._cohort.task
        if task.kind not in entrant.cls.tasks:
            return f"is defined for {' and '.join(entrant.cls.tasks)}, and not for {task.kind}"
        pooler = self._build(entrant, settings)
        samples = (settings.train.tiles, settings.eval.tiles)
        most = max(min(store.sizes.max(), sample or math.inf) for sample in samples)
        if store.coords is None and (entrant.shuffle_coords or pooler.needs_coords):
            verb = "shuffles" if entrant.shuffle_coords else "needs"
            return f"{verb} tile coordinates, and {self._cohort.why_no_coords}"
        if reason := pooler.obstacle(CohortShape(int(most), store.coords is not None, store.pitch)):
            return reason
        try:
            self.code(entrant, settings)
        except NeedsClassesError:
            return f"needs class labels for its own losses, and {task.kind} has none"
        self._check_contract(entrant, settings)
        return None

    def code(self, entrant: Entrant, settings: Settings) -> str:
        """The identity of the code that would train this row now."""
        key = repr([entrant.spec, settings.model])
        if key not in self._own:
            self._own[key] = pooler_identity(entrant, self._width(entrant, settings), self._cohort)
        current_code.add(code := f"{self.shared_code(settings)}-{self._own[key]}")
        return code

    def shared_code(self, settings: Settings) -> str:
        """The first half of `code`, which needs no pooler."""
        key = repr([settings.model, settings.train.optimiser])
        if key not in self._shared:
            self._shared[key] = shared_identity(settings, self._cohort)
        return self._shared[key]

    def _check_contract(self, entrant: Entrant, settings: Settings) -> None:
        if not runs_outside_code(entrant.cls):
            return
        task, coords = self._cohort.task, self._cohort.store.coords is not None
        width = self._width(entrant, settings)
        case = testing.Case(entrant.spec, width, task.outputs, coords, task.kind)
        if failures := testing.failures(case):
            found = "".join(f"\n- {message}" for message in dict.fromkeys(failures.values()))
            raise InputError(f"'{entrant.label}' breaks the pooler contract:{found}")

    def _width(self, entrant: Entrant, settings: Settings) -> int:
        """The width of the tiles that the pooler gets."""
        key = repr([entrant.spec, settings.model])
        if key not in self._widths:
            self._build(entrant, settings)
        return self._widths[key]

    def _build(self, entrant: Entrant, settings: Settings) -> Pooler:
        limits.check_settings(settings)
        with torch.random.fork_rng(devices=[]):
            model = limits.checked_model(entrant, settings, self._cohort)
        self._widths[repr([entrant.spec, settings.model])] = model.embedder.out_features
        return model.pooler
