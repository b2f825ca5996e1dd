"""Writing a board and all that is made from it."""

import logging
import time
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

import numpy as np
import pandas as pd
from filelock import FileLock

from bench.experiment import Experiment, store_cache
from bench.leaderboard import documents
from bench.leaderboard.board import Board
from bench.leaderboard.entries import Entries, enter
from bench.leaderboard.index import write_index
from bench.leaderboard.summary import summarise
from bench.output import markup
from bench.protocol.hashing import checksum
from bench.trials.records import Records
from milzoo import __version__
from milzoo.files import replacing, write_file

_MADE = ("leaderboard.csv", "leaderboard.md", "leaderboard.tex", "report.html")
_ABANDONED_SECONDS = 600

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Result:
    """A leaderboard as DataFrames, with the columns of the CSV files of the same names.

    Attributes:
        failed: How many of the trials that were asked for failed.
        swept: The names of the sweeps that were asked for.
    """

    board: Board = field(repr=False)
    failed: int = 0
    swept: tuple[str, ...] = ()

    @property
    def folder(self) -> Path:
        return self.board.folder

    @cached_property
    def leaderboard(self) -> pd.DataFrame:
        return summarise(self.board)

    @property
    def trials(self) -> pd.DataFrame:
        return self.board.trials

    @property
    def splits(self) -> pd.DataFrame:
        return self._read("splits.csv", "bag", "patient")

    @property
    def predictions(self) -> pd.DataFrame:
        return self._read("predictions.csv", "bag", "label")

    @property
    def sweeps(self) -> dict[str, pd.DataFrame]:
        return {
            name: pd.read_csv(documents.sweep_file(self.board, name))
            for name in self.board.info.sweeps
        }

    def _read(self, name: str, *text: str) -> pd.DataFrame:
        as_text = dict.fromkeys(text, markup.from_csv)
        return pd.read_csv(self.board.run_folder / name, converters=as_text)


def publish(experiment: Experiment, entries: Entries) -> Result:
    """Add `entries` to the experiment's board, and bring its files up to date."""
    with _lock(experiment.out):
        # Another command may have taken the name while the trials ran.
        name = experiment.free_name()
        if name != (experiment.asked_name or experiment.suite.name):
            log.info(
                "'%s' holds other data or another protocol, so this run goes to '%s'.",
                *(experiment.suite.name, name),
            )
        board = enter(experiment, entries, experiment.out / "leaderboards" / name)
        sweeps = {
            documents.sweep_file(board, sweep): markup.csv(table).encode()
            for sweep, (_, table) in entries.sweeps.items()
        }
        stored = sweeps | board.files()
        for path, content in stored.items():
            if not path.exists() or path.read_bytes() != content:
                write_file(path, content)
        result = Result(board, entries.failed, tuple(entries.sweeps))
        # The stamp is written last, so a command that is killed on the way leaves work to redo.
        stamp, state = (
            board.run_folder / ".published",
            checksum(b"".join(stored.values())) + __version__,
        )
        made = [board.folder / file for file in _MADE]
        made += [board.run_folder / "splits.csv", board.run_folder / "predictions.csv", stamp]
        if not all(path.exists() for path in made) or stamp.read_text() != state:
            write_file(board.run_folder / "splits.csv", markup.csv(_splits(experiment)))
            _write_predictions(board)
            _render(result)
            write_file(stamp, state)
        _remove_scratch(board.folder.parent, board.run_folder, store_cache(experiment.out))
    return result


def rewrite(folder: str | Path) -> Result:
    """Make a leaderboard's tables and report again from what it stores. No data is needed."""
    folder = Path(folder).resolve()
    result = Result(Board.read(folder))
    with _lock(folder.parent.parent):
        _render(result)
    return result


def _lock(out: Path) -> FileLock:
    return FileLock(out / "runs" / ".locks" / "leaderboards")


def _remove_scratch(*folders: Path) -> None:
    """What killed commands were writing. A recent file may be a living one's."""
    for scratch in (file for folder in folders for file in folder.rglob(f".{'?' * 32}.part")):
        with suppress(OSError):
            if time.time() - scratch.stat().st_mtime > _ABANDONED_SECONDS:
                scratch.unlink()


def _render(result: Result) -> None:
    from bench.report.page import write_report  # Seaborn takes over a second to import.

    board, summary = result.board, result.leaderboard
    write_file(board.folder / "leaderboard.csv", markup.csv(summary))
    write_file(board.folder / "leaderboard.md", documents.as_markdown(board, summary))
    write_file(board.folder / "leaderboard.tex", documents.as_latex(board, summary))
    write_index(board.folder.parent)
    write_report(board, summary)


def _splits(experiment: Experiment) -> pd.DataFrame:
    cohort = experiment.cohort
    bags, patients = np.array(cohort.bags), np.array(cohort.patients or cohort.bags)
    return pd.concat(
        pd.DataFrame(
            {
                "repeat": s.repeat,
                "fold": s.fold,
                "bag": bags[i],
                "patient": patients[i],
                "part": part,
            }
        )
        for s in experiment.splits
        for part, i in s.parts.items()
    )


def _write_predictions(board: Board) -> None:
    """Trial by trial, for every row whose records are on this machine."""
    classes, records = np.array(list(board.info.cohort.classes)), Records(board.run_folder)
    header = ["pooler", "repeat", "fold", "bag", "label", *(f"p_{name}" for name in classes)]
    with replacing(board.run_folder / "predictions.csv") as scratch, scratch.open("wb") as file:
        file.write(markup.csv(pd.DataFrame(columns=header)).encode())
        for trial in board.trials[board.trials.pooler.isin(list(board.info.rows))].itertuples():
            record = records.finished(str(trial.key), warn=False)
            if record is not None and record.probabilities is not None:
                columns: list[object] = [trial.pooler, record.repeat, record.fold, record.bags]
                columns += [classes[record.labels], *record.probabilities.T]
                table = pd.DataFrame(dict(zip(header, columns, strict=True)))
                file.write(markup.csv(table, header=False).encode())
