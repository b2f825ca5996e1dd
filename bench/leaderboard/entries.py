"""Entering an experiment's results on its board."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pandas as pd

from bench.experiment import Experiment
from bench.leaderboard.board import Board, BoardInfo, CohortInfo, Design, Row, Sweep, tidy
from bench.trials.controls import CONTROLS, control_record
from bench.trials.records import Record
from milzoo.errors import counted


@dataclass
class Entries:
    """What one command adds to a board.

    Attributes:
        records: For each row, a record for each split.
        skipped: For each row that cannot run, the reason.
        chosen: For each tuned trial's key, the values that tuning chose.
        sweeps: Each sweep's facts and table.
    """

    records: dict[str, list[Record]] = field(default_factory=dict)
    skipped: dict[str, str] = field(default_factory=dict)
    chosen: dict[str, str] = field(default_factory=dict)
    sweeps: dict[str, tuple[Sweep, pd.DataFrame]] = field(default_factory=dict)
    plugins: list[str] = field(default_factory=list)

    @property
    def failed(self) -> int:
        in_sweeps = sum(int(table.failed.sum()) for _, table in self.sweeps.values())
        return len(_failed(self.records)) + in_sweeps


def enter(experiment: Experiment, entries: Entries, folder: Path) -> Board:
    """The board in `folder` with the entries added. Its other rows stay as they are."""
    info, cohort = describe(experiment, entries.plugins), experiment.cohort
    balance = experiment.settings.train.balance
    records = entries.records | {
        control: [control_record(control, cohort, split, balance) for split in experiment.splits]
        for control in CONTROLS
    }
    lines = [_line(label, r, entries.chosen) for label, row in records.items() for r in row]
    board = Board(folder, info, pd.DataFrame(lines))
    if (folder / "board.json").exists():
        old = Board.read(folder)
        info.rows, info.sweeps = old.info.rows, old.info.sweeps
        info.plugins = list(dict.fromkeys(old.info.plugins + info.plugins))
        # The features are the same, so what was said of them before still holds.
        info.cohort.encoder = info.cohort.encoder or old.info.cohort.encoder
        board.test_set = old.test_set
        # A failure on this machine does not erase a result that the same trial gave before.
        kept = old.trials[(old.trials.status == "ok") & old.trials.key.isin(_failed(records))]
        both = pd.concat([old.trials, board.trials, kept])
        board.trials = both.drop_duplicates(["pooler", "repeat", "fold"], keep="last")
    board.trials = tidy(board.trials)
    for label, row in entries.records.items():
        environments = {str(r.environment): r.environment for r in row if r.ok}
        if environments or label not in info.rows:
            info.rows[label] = Row(environments=list(environments.values()))
    info.rows |= {label: Row(skipped=reason) for label, reason in entries.skipped.items()}
    info.sweeps |= {name: sweep for name, (sweep, _) in entries.sweeps.items()}
    if info.design.fixed_test:
        _keep_test_set(board, experiment, entries)
    return board


def describe(experiment: Experiment, plugins: list[str]) -> BoardInfo:
    cohort, suite = experiment.cohort, experiment.suite
    counts = np.bincount(cohort.labels, minlength=len(cohort.classes)).tolist()
    named = ["--name", experiment.asked_name] if experiment.asked_name and suite.arguments else []
    return BoardInfo(
        name=experiment.name,
        fingerprint=experiment.fingerprint,
        description=suite.file.description,
        dataset=suite.file.dataset,
        cohort=CohortInfo(
            slides=cohort.slides,
            bags=len(cohort.bags),
            patients=None if cohort.patients is None else len(set(cohort.patients)),
            sites=None if cohort.sites is None else len(set(cohort.sites)),
            classes=dict(zip(cohort.classes, counts, strict=True)),
            encoder=cohort.encoder,
            width=cohort.store.width,
            median_tiles=float(np.median(cohort.store.sizes)),
            notes=[*cohort.notes, *suite.file.notes],
            own_pitch=suite.file.data.get("pitch"),
            dropped=dict(cohort.dropped),
        ),
        design=_design(experiment),
        settings=experiment.settings.flat(),
        tune=experiment.tune,
        metric=experiment.metric,
        reference=suite.file.reference,
        arguments=[*suite.arguments, *named],
        plugins=plugins,
    )


def _design(experiment: Experiment) -> Design:
    cohort, splits, settings = experiment.cohort, experiment.splits, experiment.settings.split
    numbers: dict[bytes, int] = {}
    test_sets: list[list[int]] = [[] for _ in range(settings.repeats)]
    for split in splits:
        test_sets[split.repeat].append(numbers.setdefault(split.test.tobytes(), len(numbers)))
    unit = "slide" if cohort.patients is None and settings.group == "patient" else settings.group
    if len(cohort.splits) == 1:
        text = f"A fixed test set x {counted(settings.repeats, 'seed')}"
    elif cohort.splits:
        text = f"{len(cohort.splits)} given splits x {counted(settings.repeats, 'seed')}"
    elif settings.folds == 1:
        text = f"{counted(settings.repeats, 'stratified hold-out split')}"
    else:
        text = f"{settings.folds} stratified folds x {counted(settings.repeats, 'repeat')}"
    train, val, test = np.mean([[*map(len, split.parts.values())] for split in splits], axis=0)
    sizes = f"{train:,.0f} training, {val:,.0f} validation and {test:,.0f} test bags"
    text += f", split by {unit}: {'on average ' * (len(numbers) > 1)}{sizes}"
    if blind := sum(len(set(cohort.labels[s.train])) < len(cohort.classes) for s in splits):
        text += f". A class is missing from {counted(blind, 'training part')}"
    return Design(text=text, test_sets=test_sets, test_ratio=float(test / (train + val)))


def _line(label: str, record: Record, chosen: Mapping[str, str]) -> dict[str, object]:
    line: dict[str, object] = {"pooler": label}
    line |= record.model_dump(include={"repeat", "fold", "seed", "status"}) | record.test
    line |= {f"val_{metric}": value for metric, value in record.val.items()}
    line |= {f"diagnostic_{name}": value for name, value in record.diagnostics.items()}
    seconds = sum(epoch.seconds for epoch in record.history)
    return line | {
        "classes_present": len(set(record.labels)) or None,
        "epochs": len(record.history) or None,
        "best_epoch": record.best_epoch,
        "parameters": record.parameters,
        "train_seconds": round(seconds, 3) if record.history else np.nan,
        "tiles_per_second": round(record.tiles_per_second or np.nan, 0),
        "key": record.key,
        "error": " ".join(record.error.split()),
        **({"chosen": chosen[record.key]} if record.key in chosen else {}),
    }


def _failed(records: Mapping[str, list[Record]]) -> list[str]:
    return [record.key for row in records.values() for record in row if not record.ok]


def _keep_test_set(board: Board, experiment: Experiment, entries: Entries) -> None:
    cohort, test = experiment.cohort, experiment.splits[0].test
    patients = np.array(cohort.patients or cohort.bags)[test]
    wanted = set(board.trials.key)
    arrays = {key: array for key, array in board.test_set.items() if key in wanted}
    for record in (record for row in entries.records.values() for record in row):
        if record.probabilities is not None:
            # As logs, float32 keeps apart the probabilities that are close to 1.
            arrays[record.key] = np.log(record.probabilities.clip(1e-300)).astype(np.float32)
    numbers = np.unique(patients, return_inverse=True)[1]
    board.test_set = arrays | {"labels": cohort.labels[test], "patients": numbers}
