"""A board as Markdown and LaTeX."""

from contextlib import suppress
from pathlib import Path
from typing import Any

import pandas as pd

from bench.leaderboard import tables, wording
from bench.leaderboard.board import Board, BoardInfo, Sweep
from bench.leaderboard.citations import bibliography, display_name, latex_table
from bench.leaderboard.summary import encoder_gaps
from bench.leaderboard.sweep_tables import sweep_table, sweep_title, sweep_verdict
from bench.leaderboard.verdict import verdict
from bench.output.markup import latex_comment, markdown, markdown_code
from bench.protocol.entrants import SHUFFLE, Entrant
from milzoo.errors import InputError
from milzoo.options import parse_value

GAPS = (
    "Gaps are paired, on the same splits. The intervals and p values are two-sided, and are "
    "corrected together for the number of gaps (Dunnett), so an interval leaves out zero exactly "
    "when p < 0.05."
)
COSTS = (
    "Training is the time of one trial, and tiles/s is measured at inference. On a CPU both count "
    "the time of one core."
)
PROBE = "Each pooler's score minus that of the linear probe on the same features."
ENCODERS = "Each pooler's score on one encoder minus its score on another, on the same slides."
SWEEP = (
    "Bold is the best on validation. Unless the test set is fixed, patients who validate in one "
    "split are tested in another, so its test score can be slightly optimistic. The scores of "
    "bench run --tune are not."
)


def sweep_file(board: Board, name: str) -> Path:
    return board.folder / "sweeps" / f"{name}.csv"


def read_sweep(board: Board, name: str) -> pd.DataFrame:
    """A sweep's table, with the swept values as text. An outdated one has no best line."""
    path, sweep = sweep_file(board, name), board.info.sweeps[name]
    as_text = dict.fromkeys(sweep.parameters, str)
    try:
        table = pd.read_csv(path, dtype=as_text, keep_default_na=False, na_values=[""])
    except (OSError, ValueError) as error:
        raise InputError(f"Cannot read {path} ({error}). Run that sweep again.") from None
    if "default" not in table:
        defaults = _defaults(board.info, sweep)
        lines = table[sweep.parameters].fillna("").map(parse_value).to_dict("records")
        table["default"] = [line.items() <= defaults.items() for line in lines]
    return table.assign(best=False) if sweep.outdated else table


def _defaults(info: BoardInfo, sweep: Sweep) -> dict[str, Any]:
    """For the tables of the first release, which do not mark the default."""
    values = info.settings | {"tiles": info.settings["train.tiles"], SHUFFLE: False}
    with suppress(InputError):  # A plugin that is not loaded.
        entrant = Entrant.parse(sweep.pooler)
        values |= entrant.options | entrant.written
    return values


def as_markdown(board: Board, summary: pd.DataFrame) -> str:
    info = board.info
    parts = [f"# {markdown(info.name)}\n", markdown(f"{wording.subject(info)}. {info.description}")]
    parts[-1] += "\n"
    if info.rows:
        parts += [
            markdown(" ".join(verdict(board, summary))) + "\n",
            tables.scores_table(board, summary).markdown(),
            "".join(f"- {markdown(line)}\n" for line in wording.findings(board, summary)),
        ]
    if (comparison := tables.comparison_table(board, summary)).rows:
        parts += ["## Gaps and costs\n", comparison.markdown(), markdown(f"{GAPS} {COSTS}") + "\n"]
    if probe := tables.probe_table(board, summary):
        parts += ["## Against the linear probe\n", PROBE + "\n", probe.markdown()]
    if encoders := tables.encoder_table(board):
        parts += ["## Between encoders\n", ENCODERS + "\n", encoders.markdown()]
    if chosen := tables.chosen_table(board):
        parts += ["## Tuning\n", chosen.markdown()]
    if info.sweeps:
        parts += ["## Sweeps\n", SWEEP + "\n"]
    for name, sweep in info.sweeps.items():
        table = read_sweep(board, name)
        parts += [
            f"### {markdown(sweep_title(board, name))}\n",
            markdown(" ".join(sweep_verdict(board, name, table))) + "\n",
            sweep_table(board, name, table).markdown(),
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
    """Tables with short captions. The verdict and the notes stand above them as comments."""
    info, name = board.info, board.info.name
    parts = _latex_scores(board, summary) if info.rows else []
    if encoders := tables.encoder_table(board):
        caption = f"{name}: gaps between encoders, with simultaneous 95% intervals."
        poolers = list(encoder_gaps(board).pooler)
        parts.append(latex_table(encoders, poolers, caption, f"{name}-encoders"))
    for key, sweep in info.sweeps.items():
        table = read_sweep(board, key)
        caption = f"{name}: {display_name(sweep.pooler)}"
        caption += sweep_title(board, key).removeprefix(sweep.pooler) + "."
        caption += " Bold is the best on validation." * bool(table.best.any())
        parts.append(latex_comment(sweep_verdict(board, key, table)))
        parts.append(sweep_table(board, key, table).latex(caption, f"{name}-{key}"))
    return "\n".join(parts)


def as_bibtex(board: Board) -> str:
    """The papers of the methods that ran."""
    ran = [name for name, row in board.info.rows.items() if not row.skipped]
    return bibliography([*ran, *(sweep.pooler for sweep in board.info.sweeps.values())])


def _latex_scores(board: Board, summary: pd.DataFrame) -> list[str]:
    info, name = board.info, board.info.name
    scores = tables.scores_table(board, summary, info.latex_columns or tables.main_columns(board))
    target = f" ({info.task.target})" if info.task.target else ""
    splits = info.design.text.partition(",")[0].replace(" x ", " \N{MULTIPLICATION SIGN} ")
    caption = f"{name}{target}: test scores, as mean ± standard deviation. {splits}."
    caption += " Bold is the best mean." * bool(scores.bold)
    if "Could be best" in scores.header:
        caption += " Could be best: not shown to be worse than another method, at 5%."
    notes = [*verdict(board, summary), *wording.findings(board, summary)]
    ran = list(summary.pooler[summary.kind != "not applicable"])
    parts = [latex_comment(notes), latex_table(scores, ran, caption, name)]
    if ranked := list(summary.pooler[summary.kind == "pooler"]):
        gaps = tables.comparison_table(board, summary)
        caption = f"{name}: gaps to the reference, with simultaneous 95% intervals, and costs."
        parts.append(latex_table(gaps, ranked, caption, f"{name}-gaps"))
    return parts
