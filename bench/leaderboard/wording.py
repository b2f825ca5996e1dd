"""A board's summary as tables and sentences, in plain text for any format to escape."""

from collections.abc import Sequence
from typing import Any

import pandas as pd

from bench.leaderboard import statistics
from bench.leaderboard.board import Board, BoardInfo
from bench.leaderboard.summary import metrics_in
from bench.output.markup import TextTable
from milzoo.embedders import embedder_class
from milzoo.errors import counted, some
from milzoo.options import format_value
from milzoo.tasks import TITLES, as_loss

MISSING = "\N{EN DASH}"
TIED = "†"


def plus_minus(row: Any, column: str) -> str:
    """`0.912 ± 0.020`, with the count if some trials left the value undefined."""
    mean, std, count = (row[f"{column}_{part}"] for part in ("mean", "std", "n"))
    if not count:
        return MISSING
    text = f"{mean:.3f}" if pd.isna(std) else f"{mean:.3f} ± {std:.3f}"
    return text if count == row["trials"] else f"{text} (n={count})"


def trial_count(row: Any) -> str:
    return f"{row['trials']} ({row['failed']} failed)" if row["failed"] else str(row["trials"])


def tile_metrics(board: Board) -> list[str]:
    return [
        metric for metric in metrics_in(board.trials) if metric not in board.info.task.catalogue
    ]


def scores_table(
    board: Board, summary: pd.DataFrame, shown: Sequence[str] | None = None
) -> TextTable:
    """Mean ± std, the ranking metric first. The best of each column is bold."""
    shown = list(dict.fromkeys([board.info.metric, *(shown or metrics_in(board.trials))]))
    ran = summary[summary.kind != "not applicable"].to_dict("records")
    contest = sum(row["kind"] == "pooler" and row["trials"] > 0 for row in ran) > 1
    rows = [
        [
            f"{row['pooler']} {TIED}"
            if contest and row["tied_with_best"] is True
            else row["pooler"],
            trial_count(row),
            *(plus_minus(row, metric) for metric in shown),
        ]
        for row in ran
    ]
    bold = set()
    for column, metric in enumerate(shown, 2):
        losses = [as_loss(metric, r[f"{metric}_mean"]) for r in ran if r["kind"] == "pooler"]
        if contest and min(losses) < float("inf"):
            bold |= {(row, column) for row, loss in enumerate(losses) if loss == min(losses)}
    return TextTable(["Pooler", "Trials", *(TITLES[m] for m in shown)], rows, bold)


def comparison_table(board: Board, summary: pd.DataFrame) -> TextTable:
    """Each pooler's gap to the reference, and its cost."""
    rows = []
    for row in summary[summary.kind == "pooler"].to_dict("records"):
        gap = ["reference" if row["pooler"] == row["reference"] else MISSING, MISSING, MISSING]
        if pd.notna(row["difference"]):
            interval = f"{_signed(row['interval_low'])} to {_signed(row['interval_high'])}"
            gap = [_signed(row["difference"]), interval, _p(row["p"])]
        costs = [
            MISSING if pd.isna(row[key]) else format(row[key], form)
            for key, form in [
                ("parameters", ","),
                ("train_seconds", ",.1f"),
                ("tiles_per_second", ",.0f"),
            ]
        ]
        rows.append([row["pooler"], *gap, *costs])
    gap = [f"{TITLES[board.info.metric]} gap", "95% interval", "p (Holm)"]
    return TextTable(["Pooler", *gap, "Pooling parameters", "Training (s)", "Tiles/s"], rows)


def findings(board: Board, summary: pd.DataFrame) -> list[str]:
    """How to read the tables, and all that they leave out."""
    info, trials = board.info, board.trials
    lines = ["Mean ± sample standard deviation over the trials' test parts."]
    if summary.difference.notna().any():
        test = (
            "a paired bootstrap over test patients and seeds"
            if info.design.fixed_test
            else "the corrected resampled t test"
        )
        reference, gap = summary.reference.dropna().iloc[0], summary.detectable.median()
        lines += [
            f"{TIED} cannot be told from the best in {_name(info.metric)}: {test} at "
            f"{statistics.ALPHA:.0%}, Holm-corrected over all pairs. The p values against "
            f"{reference} are corrected over its pairs alone, so they are less strict.",
            f"Against {reference}, this run could detect a gap of about {gap:.3f} "
            f"({statistics.POWER:.0%} power, the median over poolers). A smaller one may be real "
            "and still go unseen."
            if gap < 1
            else "This run has too few trials to detect a gap of any size.",
        ]
    elif trials[info.metric].isna().all():
        lines.append(
            f"No test part allows {_name(info.metric)}, so nothing is ranked. Use fewer folds."
        )
    elif (summary.kind == "pooler").sum() > 1:
        lines.append(f"{TIED} cannot be told from the best: a test needs two trials or more.")
    skipped = ((label, row.skipped) for label, row in info.rows.items() if row.skipped)
    lines += [f"{label} is not applicable: it {reason}." for label, reason in skipped]
    for (pooler, error), failed in trials[trials.status != "ok"].groupby(["pooler", "error"]):
        lines.append(f"{pooler} failed in {counted(len(failed), 'trial')}: {error}")
    lines += info.cohort.problems
    for row in summary.to_dict("records"):
        own = {
            str(k): v for k, v in row.items() if str(k).startswith("diagnostic_") and pd.notna(v)
        }
        if own:
            figures = (
                f"{k.removeprefix('diagnostic_').replace('_', ' ')} {v:.3g}" for k, v in own.items()
            )
            lines.append(f"{row['pooler']} reports: {', '.join(figures)} (see docs/poolers.md).")
    return lines


def chosen_table(board: Board) -> TextTable | None:
    """What tuning chose on each split, beside the test score that it led to."""
    if "chosen" not in board.trials:
        return None
    metric, tuned = board.info.metric, board.trials[board.trials.chosen.notna()]
    rows = [
        [row["pooler"], row["chosen"], str(row["repeat"]), str(row["fold"]), f"{row[metric]:.3f}"]
        for row in tuned.to_dict("records")
    ]
    header = ["Pooler", "Chosen on validation", "Repeat", "Fold", f"Test {_name(metric)}"]
    return TextTable(header, rows, text_columns=2)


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


def sweep_table(board: Board, name: str, table: pd.DataFrame) -> TextTable:
    """The validation score that picks the best row, which is bold, then the test scores."""
    parameters, select = board.info.sweeps[name].parameters, board.info.settings["train.select"]
    tested = [board.info.metric, "accuracy", *board.info.task.main_metrics, "instance_auc"]
    shown = [m for m in dict.fromkeys(tested) if f"{m}_mean" in table]
    lines = table.to_dict("records")
    rows = [
        [
            *(
                "all" if p.endswith("tiles") and line[p] == "0" else str(line[p])
                for p in parameters
            ),
            trial_count(line) + " (pruned)" * line["pruned"],
            *(plus_minus(line, column) for column in [f"val_{select}", *shown]),
        ]
        for line in lines
    ]
    header = [*parameters, "Trials", f"Validation {_name(select)}"]
    header += [f"Test {_name(metric)}" for metric in shown]
    bold = {(r, c) for r, line in enumerate(lines) if line["best"] for c in range(len(header))}
    return TextTable(header, rows, bold, len(parameters))


def _name(metric: str) -> str:
    title = TITLES[metric]
    return title if title in ("AUC", "F1") else title[0].lower() + title[1:]


def _signed(value: float) -> str:
    return f"{value:+.3f}".replace("-", "\N{MINUS SIGN}")


def _p(p: float) -> str:
    return "<0.001" if p < 0.001 else f"{p:.3f}"
