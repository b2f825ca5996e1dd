"""The tables in `runs/<name>/`. They name slides and patients, so they are no part of the board."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from bench.experiment import Experiment
from bench.leaderboard.board import Board
from bench.output import markup
from bench.protocol.splits import thinned
from bench.trials.records import Records
from milzoo.data.cohort import Cohort
from milzoo.files import replacing, write_file

FILES = ("splits.csv", "slides.csv", "predictions.csv")


def write_left_out(cohort: Cohort, folder: Path) -> Path | None:
    """Each slide that was left out, with the reason. `None` if there are none."""
    path = folder / "left-out.csv"
    if not cohort.dropped:
        path.unlink(missing_ok=True)
        return None
    write_file(path, markup.csv(pd.DataFrame(list(cohort.dropped), columns=["slide", "reason"])))
    return path


def write_splits(experiment: Experiment, folder: Path) -> None:
    """`splits.csv`, and `slides.csv`, which gives each slide's bag."""
    cohort, fraction = experiment.cohort, experiment.settings.train.fraction
    bags, patients = np.array(cohort.bags), np.array(cohort.patients or cohort.bags)
    splits = pd.concat(
        pd.DataFrame(
            {"repeat": s.repeat, "fold": s.fold, "bag": bags[i], "patient": patients[i]}
        ).assign(part=part)
        for s in experiment.splits
        for part, i in thinned(s, cohort, fraction).parts.items()
    )
    write_file(folder / "splits.csv", markup.csv(splits))
    slides = [(slide, bag) for bag, own in zip(bags, cohort.slides, strict=True) for slide in own]
    write_file(folder / "slides.csv", markup.csv(pd.DataFrame(slides, columns=["slide", "bag"])))


def write_predictions(board: Board) -> None:
    """Trial by trial, for every current row whose records are on this machine."""
    info, records, header = board.info, Records(board.run_folder), True
    current = [name for name, row in info.rows.items() if not row.outdated]
    trials = board.trials[board.trials.pooler.isin(current)]
    with replacing(board.run_folder / "predictions.csv") as scratch, scratch.open("wb") as file:
        for row, key in zip(trials.pooler, trials.key, strict=True):
            record = records.finished(key, warn=False)
            if record is None or record.predictions is None:
                continue
            columns: dict[str, Any] = {"pooler": info.label(row)}
            columns |= {"features": info.rows[row].features} if info.cohort.encoders else {}
            columns |= {"repeat": record.repeat, "fold": record.fold, "bag": record.bags}
            columns |= info.task.label_columns(np.array(record.labels))
            columns |= info.task.prediction_columns(record.predictions)
            file.write(markup.csv(pd.DataFrame(columns), header).encode())
            header = False
        if header:
            file.write(b"pooler,repeat,fold,bag\n")
