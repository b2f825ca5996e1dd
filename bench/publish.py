"""Writing a board and all that is made from it."""

import logging
import time
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

import pandas as pd
from filelock import FileLock

from bench.experiment import Experiment, store_cache
from bench.leaderboard import documents, run_tables
from bench.leaderboard.board import Board, BoardInfo, with_bare_poolers
from bench.leaderboard.entries import Entries, enter
from bench.leaderboard.index import write_index
from bench.leaderboard.naming import board_name, supersede
from bench.leaderboard.summary import summarise
from bench.output import markup
from bench.protocol.hashing import checksum
from milzoo import __version__
from milzoo.files import write_file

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
    def summary(self) -> pd.DataFrame:
        """`leaderboard`, with each row under its full name."""
        return summarise(self.board)

    @property
    def leaderboard(self) -> pd.DataFrame:
        return with_bare_poolers(self.summary)

    @property
    def trials(self) -> pd.DataFrame:
        return with_bare_poolers(self.board.trials)

    @property
    def splits(self) -> pd.DataFrame:
        return self._read("splits.csv", "bag", "patient")

    @property
    def predictions(self) -> pd.DataFrame:
        classes = ["label"] if self.board.info.cohort.classes else []
        return self._read("predictions.csv", "bag", "features", *classes)

    @property
    def sweeps(self) -> dict[str, pd.DataFrame]:
        return {
            name: pd.read_csv(documents.sweep_file(self.board, name))
            for name in self.board.info.sweeps
        }

    def _read(self, name: str, *text: str) -> pd.DataFrame:
        as_text = dict.fromkeys(text, markup.from_csv)
        return pd.read_csv(self.board.run_folder / name, converters=as_text)


def publish(
    experiment: Experiment, info: BoardInfo, entries: Entries, out: Path, asked: str | None
) -> Result:
    """Add `entries` to the experiment's board, and bring its files up to date.

    `asked` is the name that the user gave the board, if any.
    """
    with _lock(out):
        # Another command may have taken the name while the trials ran.
        name = info.name = board_name(experiment, out, asked)
        if name != (asked or experiment.suite.name):
            log.info(
                "'%s' holds other data or another protocol, so this run goes to '%s'.",
                *(experiment.suite.name, name),
            )
        board = enter(experiment, info, entries, out / "leaderboards" / name)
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
        made += [*(board.run_folder / file for file in run_tables.FILES), stamp]
        if not all(path.exists() for path in made) or stamp.read_text() != state:
            run_tables.write_splits(experiment, board.run_folder)
            run_tables.write_predictions(board)
            _render(result)
            write_file(stamp, state)
        supersede(board)
        _remove_scratch(board.folder.parent, board.run_folder, store_cache(out))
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

    board, summary = result.board, result.summary
    write_file(board.folder / "leaderboard.csv", markup.csv(result.leaderboard))
    write_file(board.folder / "leaderboard.md", documents.as_markdown(board, summary))
    write_file(board.folder / "leaderboard.tex", documents.as_latex(board, summary))
    write_index(board.folder.parent)
    write_report(board, summary)
