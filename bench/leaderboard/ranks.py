"""The summary of several boards: poolers x tasks, with mean ranks."""

from collections.abc import Mapping
from pathlib import Path

import pandas as pd

from bench.leaderboard.board import Board
from bench.output import markup
from milzoo.files import write_file
from milzoo.tasks import as_loss


def write_summary(folder: Path, boards: Mapping[str, Board]) -> pd.DataFrame:
    """Write `summary.csv` for the boards, each under its task's name, and return its content."""
    means = {task: b.trials.groupby("pooler")[b.info.metric].mean() for task, b in boards.items()}
    losses = pd.DataFrame(
        {task: [as_loss(boards[task].info.metric, 1) * means[task]][0] for task in boards}
    )
    table = pd.DataFrame(means).assign(mean_rank=losses.dropna().rank().mean(axis=1))
    table = table.sort_values("mean_rank").rename_axis("pooler").reset_index()
    write_file(folder / "summary.csv", markup.csv(table))
    return table
