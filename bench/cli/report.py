"""Write leaderboards' tables and reports again, without training or data."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from bench.cli import options


def declare(parser: ArgumentParser) -> None:
    parser.add_argument(
        "names",
        nargs="*",
        metavar="NAME",
        help="leaderboards or studies, by name or folder (default: all)",
    )
    lasting = parser.add_argument_group("choices, which last through later runs")
    lasting.add_argument("--metric", metavar="NAME", help="rank and test by this metric")
    lasting.add_argument("--reference", metavar="POOLER", help="measure the gaps from this row")
    lasting.add_argument(
        "--columns",
        action="extend",
        nargs="+",
        metavar="NAME",
        help="what follows the ranking metric in the LaTeX table: metrics, interval, best, trials",
    )
    options.declare_out(parser)


def execute(arguments: Namespace) -> int:
    from bench.leaderboard.verdict import verdict
    from bench.publish import rewrite_all
    from milzoo.errors import InputError

    boards: Path = arguments.out / "leaderboards"
    folders = [folder for name in arguments.names for folder in _boards(name, arguments.out)]
    folders = folders or [info.parent for info in sorted(boards.glob("*/board.json"))]
    if not folders:
        raise InputError(f"There is no leaderboard in {boards}. Is --out right?")
    for result in rewrite_all(folders, arguments.metric, arguments.reference, arguments.columns):
        if arguments.metric or arguments.reference:
            print(" ".join(verdict(result.board, result.summary)))
        print(f"Written: {result.folder / 'report.html'}")
    return 0


def _boards(name: str, out: Path) -> list[Path]:
    """A leaderboard's folder, or those of a study's leaderboards."""
    from bench.leaderboard import ranks
    from bench.leaderboard.board import find_board

    for folder in (out / "leaderboards" / name, Path(name).resolve()):
        if (folder / ranks.FILE).is_file():
            members = [folder.with_name(n) for n in ranks.StudyInfo.read(folder).boards.values()]
            if found := [f for f in [*members, folder] if (f / "board.json").is_file()]:
                return found
    return [find_board(name, out)]
