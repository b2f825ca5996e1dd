"""`report.html`."""

import pandas as pd

from bench.leaderboard.board import Board


def write_report(board: Board, summary: pd.DataFrame) -> None:
    (board.folder / "report.html").write_text("")
