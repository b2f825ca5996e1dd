"""Poolers x tasks: several boards in one table, with mean ranks and their tests."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations

import numpy as np
import pandas as pd

from bench.leaderboard import cells
from bench.leaderboard.board import Board
from bench.leaderboard.statistics import ALPHA
from bench.leaderboard.summary import comparable_means, kinds_of
from bench.leaderboard.tables import best_end, decimals_of
from bench.leaderboard.verdict import listed
from bench.output.markup import Cell, TableColumn, TextTable
from bench.protocol.entrants import row_name
from bench.trials.controls import LINEAR_PROBE, is_control
from milzoo.errors import counted
from milzoo.tasks import TITLES, as_loss

FEWEST_TASKS = 6
"""With fewer, even a pooler that beats another on every task cannot reach p < 0.05."""

_NO_SCORE = {"not applicable": "n/a", "incomplete": "incomplete", "outdated": "earlier code"}


@dataclass(frozen=True)
class Overview:
    """
    Attributes:
        boards: Each under its task's name.
        overlaps: The pairs of tasks that are known to share patients.
        ignore_options: Whether a pooler is one row, whatever options it had on each board.
        lost: The tasks whose boards are gone.
    """

    title: str
    boards: dict[str, Board]
    overlaps: Sequence[tuple[str, str]] = ()
    ignore_options: bool = False
    lost: Sequence[str] = ()

    @cached_property
    def scores(self) -> pd.DataFrame:
        """(rows, tasks): the mean ranking metric, or NaN where a row is not ranked."""
        columns = {}
        for task, board in self.boards.items():
            means = comparable_means(board)
            columns[task] = {name: means.get(row) for name, row in self._rows[task].items()}
        return pd.DataFrame(columns, dtype=float)

    @cached_property
    def mean_ranks(self) -> "pd.Series[float]":
        """Of the rows that are ranked on every task. The best comes first."""
        return self._ranks.mean(axis=1).sort_index().sort_values(kind="stable")

    @property
    def order(self) -> list[str]:
        """The rows with a mean rank, and then the others."""
        return list(dict.fromkeys([*self.mean_ranks.index, *sorted(self.scores.index)]))

    @cached_property
    def p(self) -> float | None:
        """Of Friedman's test that all rows rank alike, or with two rows of the sign test."""
        rows, tasks = self._ranks.shape
        if rows < 2 or tasks < FEWEST_TASKS:
            return None
        from scipy import stats  # It is slow to import.

        ranks = self._ranks.to_numpy()
        if not np.ptp(ranks):
            return 1.0
        if rows > 2:
            return float(stats.friedmanchisquare(*ranks).pvalue)
        wins, losses = (int((a < b).sum()) for a, b in (ranks, ranks[::-1]))
        return float(stats.binomtest(wins, wins + losses).pvalue)

    @cached_property
    def critical_difference(self) -> float | None:
        """The least gap in mean rank that Nemenyi's test finds (Demšar, 2006)."""
        if self.p is None:
            return None
        from scipy import stats

        rows, tasks = self._ranks.shape
        quantile = stats.studentized_range.ppf(1 - ALPHA, rows, np.inf)
        return float(quantile * np.sqrt(rows * (rows + 1) / (12 * tasks)))

    @property
    def groups(self) -> list[list[str]]:
        """The longest runs of rows, in order of rank, that cannot be told apart."""
        rows = list(self.mean_ranks.index)
        runs = [[b for b in rows[at:] if not self._beats(a, b)] for at, a in enumerate(rows)]
        ends = [run[-1] for run in runs]
        return [run for at, run in enumerate(runs) if len(run) > 1 and run[-1] not in ends[:at]]

    def table(self) -> TextTable:
        """The best score of each task is bold."""
        order, ranks = self.order, self.mean_ranks
        mean_ranks = [Cell(cells.number(rank, 2), rank) for rank in ranks.reindex(order)]
        columns = [TableColumn("Pooler", list(map(Cell, order)))]
        columns.append(TableColumn("Mean rank", mean_ranks, "low"))
        for task, board in self.boards.items():
            metric, scores = board.info.metric, self.scores[task].reindex(order)
            kinds, decimals = kinds_of(board), decimals_of(board)
            best = self._losses[task].min() if scores.count() > 1 else None
            texts = [
                Cell(cells.number(score, decimals), score, bool(self._losses[task][name] == best))
                if pd.notna(score)
                else Cell(
                    _NO_SCORE.get(kinds.get(self._rows[task].get(name, ""), ""), cells.MISSING)
                )
                for name, score in zip(order, scores, strict=True)
            ]
            columns.append(TableColumn(f"{task} ({TITLES[metric]})", texts, best_end(metric)))
        apart = dict.fromkeys(range(len(ranks), len(order)), "not ranked")
        return TextTable.of(columns, apart=apart)

    def tasks_table(self) -> TextTable:
        """What each task predicts, and from how many."""
        infos = [board.info for board in self.boards.values()]
        texts = {
            "Task": list(self.boards),
            "Metric": [TITLES[info.metric] for info in infos],
            "Labels": [_labels(board) for board in self.boards.values()],
        }
        columns = [TableColumn(title, list(map(Cell, each))) for title, each in texts.items()]
        counts = {"Bags": [i.cohort.bags for i in infos]}
        counts["Patients"] = [i.cohort.patients or 0 for i in infos]
        for title, each in counts.items():
            numbers = [Cell(f"{n:,}", n) if n else Cell(cells.MISSING) for n in each]
            columns.append(TableColumn(title, numbers, "high"))
        return TextTable.of(columns, text_columns=3)

    def verdict(self) -> list[str]:
        ranks, tasks = self.mean_ranks, counted(self._ranks.shape[1], "task")
        if len(ranks) < 2:
            return ["Fewer than two rows have a score on every task, so there is no ranking."]
        level = list(ranks.index[ranks == ranks.iloc[0]])
        lines = [
            f"{listed(level)} {'share' if len(level) > 1 else 'has'} the best mean rank over "
            f"{tasks}, {ranks.iloc[0]:.2f} among {len(ranks)} rows."
        ]
        if self.p is None:
            return [
                *lines,
                f"That is too few to show that any pooler is better in general: a rank test needs "
                f"{FEWEST_TASKS} tasks.",
            ]
        test = "Friedman's test" if len(ranks) > 2 else "The sign test"
        p = cells.p_value(self.p)
        p = f"p < {p[1:]}" if p.startswith("<") else f"p = {p}"
        if self.p >= ALPHA:
            return [*lines, f"{test} finds no difference in rank ({p})."]
        beaten = {a: [b for b in ranks.index if self._beats(a, b)] for a in ranks.index}
        found = [f"{a} beats {listed(others)}" for a, others in beaten.items() if others]
        more = "; and others beat lower rows too" * (len(found) > 3)
        pairs = "; ".join(found[:3]) or "no one pair differs"
        lines.append(
            f"{test} finds that the ranks differ ({p}). By Nemenyi's critical difference of "
            f"{self.critical_difference:.2f}, {pairs}{more}."
        )
        shared = {task for pair in self._overlaps for task in pair}
        if shared:
            lines.append(
                f"These tests are optimistic: {len(shared)} of the tasks share patients, and the "
                "tests take them as independent."
            )
        return lines

    def notes(self) -> list[str]:
        """How to read the table."""
        lines = ["A cell is the mean test score, and bold is the task's best. Rank 1 is the best."]
        if self.ignore_options:
            lines.append(
                "A pooler stands for its row without options, or else the first that was entered."
            )
        if self._edited:
            lines.append(
                f"Edited between tasks, and so without a mean rank: {listed(self._edited, 8)}. "
                "Run all tasks again."
            )
        if unranked := [r for r in self.order[len(self.mean_ranks) :] if r not in self._edited]:
            lines.append(
                f"Without a score on every task, and so without a mean rank: {listed(unranked, 8)}."
            )
        if empty := [task for task in self.boards if task not in self._ranks]:
            lines.append(f"No pooler has a score on {listed(empty)}, which the ranks leave out.")
        if self.lost:
            lines.append(f"Left out, as their leaderboards are gone: {listed(self.lost)}.")
        if self._overlaps:
            shared = dict.fromkeys(task for pair in self._overlaps for task in pair)
            lines.append(f"Not independent, as they share patients: {listed(shared, 8)}.")
        return lines

    @cached_property
    def _rows(self) -> dict[str, dict[str, str]]:
        """For each task, the board's row behind each row of the table."""
        found: dict[str, dict[str, str]] = {}
        for task, board in self.boards.items():
            info, kinds = board.info, kinds_of(board)
            found[task] = {row: row for row in kinds if row.startswith(LINEAR_PROBE)}
            # Never the row with the best score, which would favour a pooler that has many.
            for row in sorted(info.rows, key=lambda row: (kinds[row] != "pooler", ":" in row)):
                name = row_name(info.label(row).partition(":")[0], info.rows[row].features)
                found[task].setdefault(name if self.ignore_options else row, row)
        return found

    @cached_property
    def _losses(self) -> pd.DataFrame:
        signs = [as_loss(board.info.metric, 1) for board in self.boards.values()]
        return (self.scores * signs).round(12)

    @cached_property
    def _ranks(self) -> pd.DataFrame:
        """(rows, tasks). Tied rows share their ranks."""
        poolers = self._losses.loc[[not is_control(row) for row in self._losses.index]]
        losses = self._losses.loc[:, poolers.notna().any()].drop(self._edited)
        return losses.dropna().rank().dropna(how="all")

    @cached_property
    def _edited(self) -> list[str]:
        """The plugins' rows whose scores on different tasks come from different code."""
        sources: dict[tuple[str, str], set[str]] = defaultdict(set)
        for task, board in self.boards.items():
            for name, row in self._rows[task].items():
                if row in board.info.rows and pd.notna(self.scores[task][name]):
                    sources[name, row].add(board.info.rows[row].source)
        return sorted({name for (name, _), found in sources.items() if len(found - {""}) > 1})

    @property
    def _overlaps(self) -> list[tuple[str, str]]:
        pairs = combinations(map(str, self._ranks), 2)
        return [pair for pair in pairs if pair in self.overlaps or pair[::-1] in self.overlaps]

    def _beats(self, one: str, other: str) -> bool:
        if self.p is None or self.p >= ALPHA or self.critical_difference is None:
            return False
        return bool(self.mean_ranks[other] - self.mean_ranks[one] > self.critical_difference)


def _labels(board: Board) -> str:
    """The labels' counts, unless there are too many classes to list."""
    cohort = board.info.cohort
    if len(cohort.classes) > 4:
        return board.info.task.headline
    return cohort.labels.partition(". The positive class")[0]
