"""A board as Markdown and LaTeX."""

from pathlib import Path

import pandas as pd

from bench.leaderboard import wording
from bench.leaderboard.board import Board
from bench.output.markup import markdown, markdown_code
from milzoo.errors import InputError

COSTS = (
    "Training is the time of one trial, and tiles/s is measured at inference. On a CPU both count "
    "the time of one core."
)
SWEEP = (
    "Bold is the best on validation. Unless the test set is fixed, patients who validate in one "
    "split are tested in another, so its test score can be slightly optimistic. The scores of "
    "bench run --tune are not."
)


def sweep_file(board: Board, name: str) -> Path:
    return board.folder / "sweeps" / f"{name}.csv"


def read_sweep(board: Board, name: str) -> pd.DataFrame:
    """A sweep's table, with the swept values as text."""
    path, as_text = sweep_file(board, name), dict.fromkeys(board.info.sweeps[name].parameters, str)
    try:
        return pd.read_csv(path, dtype=as_text, keep_default_na=False, na_values=[""])
    except (OSError, ValueError) as error:
        raise InputError(f"Cannot read {path} ({error}). Run that sweep again.") from None


def as_markdown(board: Board, summary: pd.DataFrame) -> str:
    info = board.info
    parts = [f"# {markdown(info.name)}\n", markdown(info.description) + "\n"]
    if info.rows:
        parts += [
            wording.scores_table(board, summary).markdown(),
            "".join(f"- {markdown(line)}\n" for line in wording.findings(board, summary)),
            "## Gaps and costs\n",
            wording.comparison_table(board, summary).markdown(),
            COSTS + "\n",
        ]
    if chosen := wording.chosen_table(board):
        parts += ["## Tuning\n", chosen.markdown()]
    if info.sweeps:
        parts += ["## Sweeps\n", SWEEP + "\n"]
    for name, sweep in info.sweeps.items():
        parts += [
            f"### {markdown(sweep.pooler)}: {markdown(', '.join(sweep.parameters))}\n",
            wording.sweep_table(board, name, read_sweep(board, name)).markdown(),
            markdown_code(sweep.command) if sweep.command else "",
        ]
    facts = wording.facts(info).items()
    parts += [
        "## What was run\n",
        "".join(f"- **{name}:** {markdown(text)}\n" for name, text in facts),
        markdown_code(info.run_command) if info.run_command else "",
    ]
    return "\n".join(part for part in parts if part.strip())


def as_latex(board: Board, summary: pd.DataFrame) -> str:
    info, facts = board.info, wording.facts(board.info)
    setting = f"{info.name}: {facts['Data']}, {info.task.headline}. {facts['Splits']}."
    caption = " ".join([setting, *wording.findings(board, summary)])
    tables = []
    if info.rows:
        shown = [*info.task.main_metrics, *wording.tile_metrics(board)]
        tables += [
            wording.scores_table(board, summary, shown).latex(caption),
            wording.comparison_table(board, summary).latex(f"{info.name}: gaps and costs. {COSTS}"),
        ]
    for name, sweep in info.sweeps.items():
        table = wording.sweep_table(board, name, read_sweep(board, name))
        tables.append(table.latex(f"{info.name}: {sweep.pooler}. Bold is the best on validation."))
    return "\n".join(tables)
