"""What a board says around its tables, in plain text for any format to escape."""

import pandas as pd

from bench.leaderboard.board import Board, BoardInfo
from bench.leaderboard.tables import metric_name
from bench.leaderboard.verdict import listed
from bench.trials.controls import BAG_SIZE, CHANCE, LINEAR_PROBE
from milzoo.embedders import embedder_class
from milzoo.errors import counted, some
from milzoo.options import format_value

_CONTROLS = {
    LINEAR_PROBE: "is a linear model on each bag's mean tile",
    BAG_SIZE: "sees only the number of tiles",
    CHANCE: "sees nothing",
}


def subject(info: BoardInfo) -> str:
    """What is predicted."""
    task = info.task
    return f"Target: {task.target} ({task.headline})" if task.target else f"Task: {task.headline}"


def name_of_test(info: BoardInfo) -> str:
    if info.design.fixed_test:
        return "a paired bootstrap over test patients, with the variance between seeds"
    return "the corrected resampled t test"


def findings(board: Board, summary: pd.DataFrame) -> list[str]:
    """How to read the table of scores, and all that it leaves out."""
    info = board.info
    lines = [*_legend(info, summary), *not_ranked(board, summary), *info.cohort.problems]
    for row in summary[summary.kind == "pooler"].to_dict("records"):
        own = {
            str(k): v for k, v in row.items() if str(k).startswith("diagnostic_") and pd.notna(v)
        }
        if own:
            figures = (
                f"{k.removeprefix('diagnostic_').replace('_', ' ')} {v:.3g}" for k, v in own.items()
            )
            lines.append(f"{row['pooler']} reports: {', '.join(figures)} (see docs/poolers.md).")
    return lines


def _legend(info: BoardInfo, summary: pd.DataFrame) -> list[str]:
    lines = ["Scores are the mean ± sample standard deviation over the trials' test sets."]
    if summary.score_low.notna().any():
        seeds = " and of seeds" if summary.trials.max() > 1 else ", but not of the one seed"
        lines[0] += f" The interval covers the choice of patients{seeds}."
    if summary.tied_with_best.notna().any():
        lines.append(
            f"Could be best: 'no' means that another pooler is shown to have a better "
            f"{metric_name(info.metric)} (multiple comparisons with the best, one-sided at 5%, by "
            f"{name_of_test(info)}). 'Yes' is no proof of being equal."
        )
        if not summary.tied_with_best.dropna().is_monotonic_decreasing:
            lines[-1] += " A pooler whose gaps vary more can keep its 'yes' at a worse mean."
    present = (c for c in _CONTROLS if summary.pooler.str.startswith(c).any())
    controls = "; ".join(f"{control} {_CONTROLS[control]}" for control in present)
    return [*lines, f"Rows in brackets are controls: {controls}."] if controls else lines


def outdated_rows(info: BoardInfo) -> list[str]:
    if not (rows := [name for name, row in info.rows.items() if row.outdated]):
        return []
    command, them = info.command_for(rows), "them" if len(rows) > 1 else "it"
    return [
        f"Not ranked or tested, because earlier code made {them}: {listed(rows, 25)}. "
        + (f"To rerun {them}: {command}" if command else f"Run {them} again.")
    ]


def outdated_sweeps(info: BoardInfo) -> list[str]:
    return [
        f"Earlier code made the sweep {name}. "
        + (f"To rerun it: {sweep.command}" if sweep.command else "Run it again.")
        for name, sweep in info.sweeps.items()
        if sweep.outdated
    ]


def not_ranked(board: Board, summary: pd.DataFrame) -> list[str]:
    """Which poolers have no rank, and why."""
    info, trials = board.info, board.trials
    lines, splits = outdated_rows(info), sum(map(len, info.design.test_sets))
    for row in summary[summary.kind == "incomplete"].to_dict("records"):
        lines.append(
            f"{row['pooler']} is not ranked or tested: its {metric_name(info.metric)} comes from "
            f"{row[f'{info.metric}_n']} of {counted(splits, 'split')}."
        )
    for (pooler, error), failed in trials[trials.status != "ok"].groupby(["pooler", "error"]):
        lines.append(f"{pooler} failed in {counted(len(failed), 'trial')}: {error}")
    for name, reason in ((name, row.skipped) for name, row in info.rows.items() if row.skipped):
        label = info.label(name)
        same = all(row.skipped == reason for n, row in info.rows.items() if info.label(n) == label)
        lines.append(f"{label if same else name} is not applicable: it {reason}.")
    return list(dict.fromkeys(lines))


def facts(info: BoardInfo) -> dict[str, str]:
    """What was really run."""
    cohort = info.cohort
    size = [counted(cohort.bags, "bag")]
    size += [counted(cohort.slides, "slide")] if cohort.patients is not None else []
    size += [counted(cohort.patients, "patient")] if cohort.patients else ["no patient ids"]
    size += [counted(cohort.sites, "site")] if cohort.sites else []
    protocol = {k: v for k, v in info.settings.items() if not k.startswith("split.")}
    ran_on = dict.fromkeys(
        f"milzoo {e['milzoo']}, torch {e['torch']}, {e['hardware']} ({e['device']})"
        for row in info.rows.values()
        for e in row.environments
    )
    on_pixels = embedder_class(str(info.settings["model.embedder"])).takes_pixels
    features = (
        f"{'Raw pixels' if on_pixels else name or each.encoder or 'Encoder not stated'}; "
        f"{each.width:,} wide; a median of {each.median_tiles:,.0f} tiles a bag"
        for name, each in (cohort.encoders or {"": cohort}).items()
    )
    found = {
        "Data": ", ".join(size),
        "Target": info.task.target,
        "Labels": cohort.labels,
        "Columns": ", ".join(f"'{name}' for the {role}" for role, name in cohort.columns.items()),
        "Features": ". ".join(features),
        "Notes": " ".join(cohort.notes),
        "Splits": info.design.text,
        "Settings": ", ".join(f"{key}={format_value(value)}" for key, value in protocol.items()),
        "Tuning": f"{info.tune} candidates for each pooler on each split" if info.tune else "",
        "Ran on": some(ran_on),
        "Fingerprint": info.fingerprint,
    }
    return {name: text for name, text in found.items() if text}
