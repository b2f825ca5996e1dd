"""A board's summary as tables of plain text, for any format to escape."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from bench.leaderboard import cells
from bench.leaderboard.board import Board
from bench.leaderboard.cells import MISSING
from bench.leaderboard.summary import COMPARISON, PROBE, encoder_gaps, metrics_in
from bench.output.markup import Cell, End, TableColumn, TextTable
from milzoo.tasks import LOWER_IS_BETTER, TITLES, as_loss

OTHER_COLUMNS = ("interval", "best", "trials")
"""What the table of scores can show beside the metrics."""

_COSTS = {
    "parameters": ("Pooling parameters", ",.0f"),
    "train_seconds": ("Training (s)", ",.1f"),
    "tiles_per_second": ("Tiles/s", ",.0f"),
}
_NOT_RANKED = {"incomplete": " (incomplete)", "outdated": " (earlier code)"}


def metric_name(metric: str) -> str:
    """The metric's title, as it stands inside a sentence."""
    title = TITLES[metric]
    proper = not title[1].islower() or title.startswith(("Uno", "Spearman"))
    return title if proper else title[0].lower() + title[1:]


def best_end(metric: str) -> End:
    return "low" if metric in LOWER_IS_BETTER else "high"


def decimals_of(board: Board, metric: str = "") -> int:
    """One number of decimals for all of a metric's scores and gaps. By default the ranking one."""
    return cells.decimals_for([board.trials[metric or board.info.metric].abs().median()])


def main_columns(board: Board) -> list[str]:
    """Those for a table of scores with little room."""
    tiles = [m for m in metrics_in(board.trials) if m not in board.info.task.catalogue]
    return [*OTHER_COLUMNS, *board.info.task.main_metrics, *tiles]


def scores_table(
    board: Board, summary: pd.DataFrame, shown: Sequence[str] | None = None
) -> TextTable:
    """The ranking metric, then `shown`: metrics and `OTHER_COLUMNS`, by default all of them."""
    metric, decimals = board.info.metric, decimals_of(board)
    rows = summary[summary.kind != "not applicable"].to_dict("records")
    columns = {m: _metric_column(rows, m, decimals_of(board, m)) for m in metrics_in(board.trials)}
    columns["trials"] = TableColumn(
        "Trials", [Cell(cells.trial_count(r), r["trials"]) for r in rows]
    )
    if summary.score_low.notna().any():
        ends = [cells.interval(row["score_low"], row["score_high"], decimals) for row in rows]
        worst = summary.score_high if metric in LOWER_IS_BETTER else summary.score_low
        columns["interval"] = TableColumn(
            "95% interval", list(map(Cell, ends, worst)), best_end(metric)
        )
    if summary.tied_with_best.notna().any():
        answers = {True: Cell("yes", 1), False: Cell("no", 0)}
        marks = [answers.get(row["tied_with_best"], Cell(MISSING)) for row in rows]
        columns["best"] = TableColumn("Could be best", marks, "high")
    wanted = dict.fromkeys([metric, *(shown or [*OTHER_COLUMNS, *metrics_in(board.trials)])])
    return _table(rows, [columns[key] for key in wanted if key in columns])


def comparison_table(board: Board, summary: pd.DataFrame) -> TextTable:
    """Each ranked pooler's gap to the reference, and its cost."""
    ranked = summary[summary.kind == "pooler"]
    columns = _gap_columns(board, ranked[COMPARISON[:4]])
    for at in np.flatnonzero(ranked.pooler == ranked.reference):
        columns[0].cells[at], columns[1].cells[at] = Cell("reference", 0), Cell(MISSING, 0)
    for key, (title, form) in _COSTS.items():
        values = ranked[key].astype(float)
        costs = [Cell(MISSING if np.isnan(v) else format(v, form), v) for v in values]
        columns.append(TableColumn(title, costs, "high" if key == "tiles_per_second" else "low"))
    return _table(ranked.to_dict("records"), columns)


def probe_table(board: Board, summary: pd.DataFrame) -> TextTable | None:
    """Each ranked pooler's gap to the linear probe."""
    tested = summary[summary.probe_p.notna()]
    columns = _gap_columns(board, tested[PROBE])
    return _table(tested.to_dict("records"), columns) if len(tested) else None


def encoder_table(board: Board) -> TextTable | None:
    """Each pooler's gaps between encoders."""
    gaps = encoder_gaps(board)
    if gaps.empty:
        return None
    names = {"Pooler": gaps.pooler, "Encoder": gaps.features, "Against": gaps.versus}
    columns = [TableColumn(title, list(map(Cell, texts))) for title, texts in names.items()]
    return TextTable.of(columns + _gap_columns(board, gaps[COMPARISON[:4]]), text_columns=3)


def chosen_table(board: Board) -> TextTable | None:
    """What tuning chose on each split, beside the test score that it led to."""
    if "chosen" not in board.trials:
        return None
    metric, tuned = board.info.metric, board.trials[board.trials.chosen.notna()]
    decimals = decimals_of(board)
    scores = [Cell(cells.number(score, decimals), score) for score in tuned[metric]]
    columns = [
        TableColumn("Pooler", list(map(Cell, tuned.pooler))),
        TableColumn("Chosen on validation", list(map(Cell, tuned.chosen))),
        TableColumn("Repeat", [Cell(str(repeat), repeat) for repeat in tuned["repeat"]], "low"),
        TableColumn("Fold", [Cell(str(fold), fold) for fold in tuned.fold], "low"),
        TableColumn(f"Test {metric_name(metric)}", scores, best_end(metric)),
    ]
    return TextTable.of(columns, text_columns=2)


def _table(rows: list[dict[Any, Any]], columns: list[TableColumn]) -> TextTable:
    names = [Cell(row["pooler"] + _NOT_RANKED.get(row["kind"], "")) for row in rows]
    apart = {
        at: "control" if row["kind"] == "control" else "not ranked"
        for at, row in enumerate(rows)
        if row["kind"] != "pooler"
    }
    return TextTable.of([TableColumn("Pooler", names), *columns], apart=apart)


def _metric_column(rows: list[dict[Any, Any]], metric: str, decimals: int) -> TableColumn:
    """Mean ± std. The best of the ranked poolers is bold, among those defined most often."""
    ranked = [row for row in rows if pd.notna(row["rank"])]
    count = max((row[f"{metric}_n"] for row in ranked), default=0)
    losses = {
        row["pooler"]: round(as_loss(metric, row[f"{metric}_mean"]), 12)
        for row in ranked
        if row[f"{metric}_n"] == count > 0
    }
    best = [name for name in losses if len(losses) > 1 and losses[name] == min(losses.values())]
    texts = [
        Cell(cells.plus_minus(row, metric, decimals), row[f"{metric}_mean"], row["pooler"] in best)
        for row in rows
    ]
    return TableColumn(TITLES[metric], texts, best_end(metric))


def _gap_columns(board: Board, gaps: pd.DataFrame) -> list[TableColumn]:
    """`gaps` has four columns: the mean, its interval's two ends, and p."""
    metric, decimals = board.info.metric, decimals_of(board)
    end = best_end(metric)
    columns = [TableColumn(f"{TITLES[metric]} gap", [], end), TableColumn("95% interval", [], end)]
    columns.append(TableColumn("p", [], "low"))
    for mean, low, high, p in gaps.to_numpy(float).tolist():
        texts = cells.gap_cells(mean, low, high, p, decimals)
        values = [mean, high if end == "low" else low, p]
        for column, cell in zip(columns, map(Cell, texts, values), strict=True):
            column.cells.append(cell)
    return columns
