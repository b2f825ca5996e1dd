"""Write leaderboards' tables and reports again, without training or data."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

import bench
from bench.cli import options


def declare(parser: ArgumentParser) -> None:
    parser.add_argument("names", nargs="*", metavar="NAME", help="names or folders (default: all)")
    options.declare_out(parser)


def execute(arguments: Namespace) -> int:
    from bench.leaderboard.board import find_board
    from milzoo.errors import InputError

    boards: Path = arguments.out / "leaderboards"
    folders = [find_board(name, arguments.out) for name in arguments.names]
    folders = folders or [info.parent for info in sorted(boards.glob("*/board.json"))]
    if not folders:
        raise InputError(f"There is no leaderboard in {boards}. Is --out right?")
    for folder in folders:
        bench.rewrite(folder)
        print(f"Written: {folder / 'report.html'}")
    return 0
