"""A finished run on the terminal."""

from __future__ import annotations

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from bench.api import StudyResult
    from bench.publish import Result


def show_result(result: Result) -> None:
    from bench.leaderboard import documents, wording
    from bench.output.terminal import say, show_table

    board, facts = result.board, wording.facts(result.board.info)
    say(f"\n{board.folder.name}: {facts['Data']}, {board.info.task.headline}", "bold")
    say(" ".join([f"{facts['Splits']}.", *board.info.cohort.notes]))
    for name in result.swept:
        table = documents.read_sweep(board, name)
        show_table(wording.sweep_table(board, name, table))
        for line in ["Bold is the best on validation.", *table.error.dropna().unique()]:
            say(line)
    if not result.swept:
        shown = [*board.info.task.main_metrics, *wording.tile_metrics(board)]
        show_table(wording.scores_table(board, result.summary, shown))
        for line in wording.findings(board, result.summary):
            say(line)
    say(f"Written to {board.folder}. Open report.html there for the figures.")


def show_study(study: StudyResult) -> None:
    from bench.output.terminal import say

    for result in study.results.values():
        show_result(result)
    say(f"\n{study.summary.to_string(index=False)}\nThe summary is in {study.folder}.")
