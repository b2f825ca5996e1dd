"""Which folder an experiment's board goes to, and which boards it supersedes."""

import glob
import re
from pathlib import Path

from bench.experiment import Experiment
from bench.leaderboard.board import Board, stored_info
from milzoo.errors import InputError
from milzoo.files import write_file

_RESERVED = ("readme.md", "index.html", "tables")
_NAME = re.compile(r"\w[\w .+=-]*")
_HASH = "[0-9a-f]" * 8


def check_name(name: str, asked: bool = True) -> None:
    if asked and not _NAME.fullmatch(name):
        raise InputError(f"The name '{name}' may hold letters, digits, spaces and '-_.+=' only.")
    if name.casefold() in _RESERVED:
        raise InputError(f"'{name}' is reserved. Choose another --name.")


def with_target(name: str, target: str) -> str:
    """A name that `--name` accepts, so that the board's own command can give it."""
    stem = name if _NAME.fullmatch(name) else _plain(name).lstrip("-.+") or "table"
    return f"{stem}-{_plain(target) or 'target'}"


def _plain(text: str) -> str:
    return re.sub(r"[^\w.+]+", "-", text).strip("-.")


def board_name(experiment: Experiment, out: Path, asked: str | None = None) -> str:
    """The name that was asked for, or else the suite's, unless another board has that.

    Then the board takes its target's name too if that is what differs, and else its fingerprint.
    """
    name, target = asked or experiment.suite.name, experiment.cohort.task.target
    there = stored_info(out / "leaderboards" / name)
    if there is None or there.fingerprint == experiment.fingerprint:
        return name
    if asked:
        raise InputError(
            f"{out / 'leaderboards' / name} holds a leaderboard of other data or another "
            "protocol. Choose another --name, or leave it out."
        )
    if target and there.task.target not in ("", target):
        name = with_target(name, target)
        there = stored_info(out / "leaderboards" / name)
        if there is None or there.fingerprint == experiment.fingerprint:
            return name
    return f"{name}-{experiment.fingerprint[:8]}"


def supersede(board: Board) -> None:
    """Mark the boards of the same name that hold other data: this one was run after them."""
    _marker(board.folder).unlink(missing_ok=True)
    name = board.folder.name.removesuffix(f"-{board.info.fingerprint[:8]}")
    for pattern in (glob.escape(name), f"{glob.escape(name)}-{_HASH}"):
        for folder in set(board.folder.parent.glob(pattern)) - {board.folder}:
            if not (other := stored_info(folder)):
                continue
            if other.data == board.info.data:
                _marker(folder).unlink(missing_ok=True)
            else:
                write_file(_marker(folder), board.folder.name)


def superseded_by(board: Board) -> str | None:
    """The board that was run later under the same name, on other data, if it is still there."""
    marker = _marker(board.folder)
    later = marker.read_text("utf-8") if marker.exists() else None
    return later if later and (board.folder.with_name(later) / "board.json").exists() else None


def _marker(board_folder: Path) -> Path:
    return board_folder.parent.parent / "runs" / board_folder.name / ".superseded"
