"""What `bench report` can change about a board without training."""

from collections.abc import Sequence

from bench.leaderboard.board import Board
from bench.leaderboard.summary import kinds_of, metrics_in
from bench.leaderboard.tables import OTHER_COLUMNS
from bench.protocol.entrants import row_name
from milzoo.errors import unknown


def choose(
    board: Board, metric: str | None, reference: str | None, columns: Sequence[str] | None
) -> None:
    """Check the choices that are given, and note them in the board's info."""
    info, where = board.info, f"on {board.folder.name}:"
    if metric:
        if metric not in info.task.metrics:
            raise unknown(f"metric {where}", metric, info.task.metrics)
        info.choose({"metric": metric})
    if reference:
        ranked = [row for row, kind in kinds_of(board).items() if kind == "pooler"]
        on_first = row_name(reference, next(iter(info.cohort.encoders), ""))
        if reference not in ranked and on_first not in ranked:
            raise unknown(f"ranked pooler {where}", reference, ranked)
        info.choose({"reference": reference if reference in ranked else on_first})
    if columns:
        known = [*metrics_in(board.trials), *OTHER_COLUMNS]
        if wrong := [column for column in columns if column not in known]:
            raise unknown(f"column {where}", wrong[0], known)
        info.latex_columns = list(columns)
