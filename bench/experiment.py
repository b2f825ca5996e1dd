"""A suite made ready to run: its cohort loaded, its splits drawn, its name settled."""

from __future__ import annotations

import math
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from pathlib import Path

from bench.executors.base import Executor
from bench.leaderboard.board import stored_fingerprint
from bench.output.progress import track
from bench.protocol import limits
from bench.protocol.entrants import Entrant
from bench.protocol.hashing import digest, named_files
from bench.protocol.models import build_embedder
from bench.protocol.settings import Settings
from bench.protocol.splits import Split, make_splits
from bench.protocol.suite import Suite
from bench.training import hardware, loop
from bench.trials.records import Record, Records
from bench.trials.trial import Trial
from milzoo.cohorts import Workspace
from milzoo.data.cohort import Cohort
from milzoo.errors import InputError, unknown
from milzoo.options import parse_spec
from milzoo.pooler import CohortShape
from milzoo.tasks.classification import metrics


@dataclass(frozen=True, eq=False)
class Experiment:
    """
    Attributes:
        settings: The suite's, with the precision resolved.
        asked_name: The name that the user gave, if any.
        tune: How many candidates each pooler may try on each split. 0 is no tuning.
    """

    suite: Suite
    cohort: Cohort
    settings: Settings
    splits: list[Split]
    executor: Executor
    out: Path
    asked_name: str | None = None
    tune: int = 0
    _widths: dict[str, int] = field(default_factory=dict, init=False)

    @classmethod
    def prepare(
        cls,
        suite: Suite,
        executor: Executor,
        out: Path,
        name: str | None = None,
        tune: int = 0,
        may_embed: bool = True,
    ) -> Experiment:
        if name is not None and not re.fullmatch(r"\w[\w .+=-]*", name):
            raise InputError(
                f"The name '{name}' may hold letters, digits, spaces and '-_.+=' only."
            )
        if (name or suite.name).casefold() in ("readme.md", "tables"):
            raise InputError(f"'{name or suite.name}' is reserved. Choose another --name.")
        limits.check_settings(suite.file.settings)
        workspace = Workspace(store_cache(out), executor.device, may_embed and executor.is_local)
        cohort = suite.cohort(workspace)
        limits.check_cohort(cohort)
        native_bf16 = partial(executor.has_native_bf16, out / "runs", may_wait=may_embed)
        settings = hardware.resolve_precision(suite.file.settings, cohort.store, native_bf16)
        splits = make_splits(cohort, settings)
        experiment = cls(suite, cohort, settings, splits, executor, out, name, tune)
        known = metrics.applicable(cohort.ordered)
        if experiment.metric not in known:
            raise unknown("metric", experiment.metric, known)
        experiment.free_name()
        return experiment

    @cached_property
    def data(self) -> str:
        """A hash of all that a trial can see of the cohort."""
        c = self.cohort
        labels = [c.labels, c.classes, c.negative_class, c.ordered]
        return digest(c.store.digest, c.bags, labels, c.tile_metrics and c.tile_metrics.digest)

    @cached_property
    def fingerprint(self) -> str:
        """A hash of the data and the protocol. One leaderboard holds one."""
        splits = [split.digest for split in self.splits]
        protocol = [self.settings.model_dump(), splits, self.tune, loop.VERSION]
        protocol += named_files(parse_spec(self.settings.model.embedder)[1])
        return digest(self.data, self.cohort.patients, protocol)

    @property
    def metric(self) -> str:
        """The metric that ranks and compares the poolers."""
        usual = "auc" if len(self.cohort.classes) == 2 else "balanced_accuracy"
        return self.suite.file.metric or ("kappa" if self.cohort.ordered else usual)

    @cached_property
    def name(self) -> str:
        return self.free_name()

    def free_name(self) -> str:
        """The wanted name, unless a leaderboard of other data or another protocol has it."""
        name = self.asked_name or self.suite.name
        folder = self.out / "leaderboards" / name
        if stored_fingerprint(folder) in (None, self.fingerprint):
            return name
        if self.asked_name is not None:
            raise InputError(
                f"{folder} holds a leaderboard of other data or another protocol. "
                "Choose another --name, or leave it out."
            )
        return f"{name}-{self.fingerprint[:8]}"

    @property
    def run_folder(self) -> Path:
        return self.out / "runs" / self.name

    @property
    def records(self) -> Records:
        return Records(self.run_folder)

    def trial(self, entrant: Entrant, split: Split, settings: Settings | None = None) -> Trial:
        settings = settings or self.settings
        return Trial(self.cohort, self.data, split, entrant, settings, self.executor.device)

    def missing(self, trials: Iterable[Trial]) -> list[Trial]:
        """Those that have no finished record, each once."""
        return [t for t in {t.key: t for t in trials}.values() if not self.records.finished(t.key)]

    def perform(self, trials: Sequence[Trial]) -> list[Record]:
        """Each trial's record, running those that have none."""
        records = self.records
        done = {key: records.finished(key) for key in {trial.key for trial in trials}}
        if missing := list({t.key: t for t in trials if done[t.key] is None}.values()):
            self.check(missing)
            finishing = self.executor.perform(missing, records)
            for trial in track(finishing, self.name, len(missing), len(done) - len(missing)):
                done[trial.key] = records.read(trial.key)
        return [done[trial.key] or trial.failure("its record was lost") for trial in trials]

    def obstacle(self, entrant: Entrant) -> str | None:
        """Why a pooler cannot run on this cohort, if it cannot."""
        store, samples = self.cohort.store, (self.settings.train.tiles, self.settings.eval.tiles)
        if entrant.shuffle_coords and store.coords is None:
            return "shuffles tile coordinates, and these features have none"
        most = max(min(store.sizes.max(), sample or math.inf) for sample in samples)
        limits.check_model(entrant, self.settings, self.cohort)
        shape = CohortShape(int(most), store.coords is not None, store.pitch)
        return entrant.build(self._width(self.settings), self.cohort).obstacle(shape)

    def check(self, trials: Sequence[Trial]) -> None:
        """Find in a second what would otherwise fail in every trial."""
        for settings in {id(t.settings): t.settings for t in trials}.values():
            limits.check_settings(settings)
        for trial in {(t.entrant.label, repr(t.settings.model)): t for t in trials}.values():
            limits.check_model(trial.entrant, trial.settings, self.cohort)
            trial.entrant.check(self._width(trial.settings), self.cohort)

    def _width(self, settings: Settings) -> int:
        """The width of the tiles that a pooler gets."""
        key = repr(settings.model)
        if key not in self._widths:
            self._widths[key] = build_embedder(settings.model, self.cohort.store.width).out_features
        return self._widths[key]


def store_cache(out: Path) -> Path:
    return out / "runs" / ".stores"
