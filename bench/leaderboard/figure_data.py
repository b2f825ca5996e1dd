"""`figure-data.json`: what the figures need from each row's records.

Records stay in `runs/`, which is not shared. With this file, a copy of a board draws every figure.
"""

import json
import math
import string
from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd
from pydantic import BaseModel

from bench.leaderboard.board import Board
from bench.leaderboard.prediction_summaries import (
    PredictionSummary,
    significant,
    summarise_predictions,
)
from bench.output.markup import from_csv
from bench.protocol.hashing import digest
from bench.training.history import Score
from bench.trials.records import Record, Records, TileMap, refuse_newer
from milzoo.errors import InputError
from milzoo.files import write_file
from milzoo.tasks.base import Floats

FILE = "figure-data.json"
FORMAT = 1

LEVELS = string.ascii_lowercase[:24]
"""A map's cells, from the lowest score to the highest. A cell without a tile is a space."""

_MAP_SIDE = 80


class MapImage(BaseModel):
    """One slide's tile scores, and its tile labels if they are known, as lines of `LEVELS`."""

    slide: str
    label: str
    scores: list[str]
    tile_labels: list[str] = []


class RowFigures(BaseModel):
    """
    Attributes:
        keys: A hash of the keys of the row's finished trials. With other trials, all this is void.
        trials: How many of them had a record.
        train_loss, val_loss, best_epoch, maps: Of the first trial.
    """

    keys: str
    trials: int
    predictions: PredictionSummary
    train_loss: list[Score] = []
    val_loss: list[Score] = []
    best_epoch: int | None = None
    maps: list[MapImage] = []


def finished_keys(board: Board) -> dict[str, list[str]]:
    """The keys of each row's finished trials, in the order of the splits. Controls have none."""
    trials = board.trials[(board.trials.status == "ok") & board.trials.pooler.isin(board.info.rows)]
    return {str(row): keys.tolist() for row, keys in trials.groupby("pooler").key}


def read(board: Board) -> dict[str, RowFigures]:
    """The stored summaries of the rows that still have the same trials."""
    path = board.folder / FILE
    if not path.exists():
        return {}
    try:
        stored = json.loads(path.read_bytes())
        refuse_newer(path, stored["format"], FORMAT)
        rows = {row: RowFigures.model_validate(each) for row, each in stored["rows"].items()}
    except InputError:
        raise
    except (OSError, ValueError, KeyError, TypeError, AttributeError) as error:
        raise InputError(
            f"Cannot read {path} ({error}). Restore it, or delete it: it is made again from the "
            "records in runs/."
        ) from None
    current = {row: digest(keys) for row, keys in finished_keys(board).items()}
    return {row: each for row, each in rows.items() if each.keys == current.get(row)}


def write(board: Board, rows: Mapping[str, RowFigures]) -> None:
    """A line for each row, so that adding a row changes no other."""
    lines = [
        f"{json.dumps(row)}: {rows[row].model_dump_json(exclude_defaults=True)}"
        for row in sorted(rows)
    ]
    text = f'{{"format": {FORMAT}, "rows": {{\n' + ",\n".join(lines) + "\n}}\n"
    write_file(board.folder / FILE, text)


def collect(board: Board) -> dict[str, RowFigures]:
    """Each row's summary from its records, unless the stored one covers more of its trials."""
    rows, folder = read(board), Records(board.run_folder)
    patients = _of_each_bag(board, "splits.csv", "patient")
    # The first release wrote no slides.csv. There, a bag that is not a patient is a slide.
    known = board.info.cohort.patients
    slides = {bag: bag for bag, patient in patients.items() if bag != patient or not known}
    slides |= _of_each_bag(board, "slides.csv", "slide")
    for row, keys in finished_keys(board).items():
        found = (folder.read(key, warn=False) for key in keys)
        records = [record for record in found if record and record.ok]
        stored = rows[row].trials if row in rows else 0
        # Without the list of patients, a new summary could count one of them twice.
        if len(records) > stored or (records and patients and len(records) == stored):
            rows[row] = _summarise(board, digest(keys), records, patients, slides)
    return rows


def refresh(board: Board) -> None:
    if (rows := collect(board)) or (board.folder / FILE).exists():
        write(board, rows)


def _of_each_bag(board: Board, file: str, column: str) -> dict[str, str]:
    """The first value for each bag in one of the run's tables. Empty if the table is gone."""
    path = board.run_folder / file
    if not path.exists():
        return {}
    table = pd.read_csv(path, converters=dict.fromkeys(["bag", column], from_csv), na_filter=False)[
        ::-1
    ]
    return dict(zip(table.bag, table[column], strict=True))


def _summarise(
    board: Board,
    keys: str,
    records: Sequence[Record],
    patients: Mapping[str, str],
    slides: Mapping[str, str],
) -> RowFigures:
    first = records[0]
    return RowFigures(
        keys=keys,
        trials=len(records),
        predictions=summarise_predictions(board.info.task, records, patients),
        train_loss=significant([epoch.train_loss for epoch in first.history], 5),
        val_loss=significant([epoch.val_loss for epoch in first.history], 5),
        best_epoch=first.best_epoch,
        maps=_map_images([each for each in first.maps if len(each.scores)], slides),
    )


def _map_images(maps: Sequence[TileMap], slides: Mapping[str, str]) -> list[MapImage]:
    """The bags share one scale, which a few extreme tiles do not set.

    A map is named by its slide, as a bag's own id may be a patient's.
    """
    if not maps:
        return []
    low, high = np.nanpercentile(np.concatenate([each.scores for each in maps]), [1, 99.5])
    images = []
    for each in maps:
        scores = raster(each.coords, (each.scores - low) / (high - low or 1), _MAP_SIDE)
        images.append(
            MapImage(slide=slides.get(each.bag, ""), label=each.label, scores=as_lines(scores))
        )
        if each.tile_labels is not None:
            labels = np.array(each.tile_labels)
            truth = np.where(labels < 0, np.nan, labels > 0)
            images[-1].tile_labels = as_lines(raster(each.coords, truth, _MAP_SIDE))
    return images


def raster(coords: Floats, values: Floats, most: int) -> Floats:
    """`values` on at most `most` cells a side, NaN where there is no tile.

    A grid comes out exactly. For scattered points, a cell is as wide as neighbours typically are
    apart. Tiles that share a cell show their highest value, so that a small lesion stays visible.
    """
    from scipy.spatial import KDTree

    places = coords - coords.min(0)
    sample = np.unique(places[:2000], axis=0)  # Enough to measure the spacing.
    if len(sample) == 1:
        apart = np.ones(1)
    else:
        apart = np.asarray(KDTree(sample).query(sample, k=2, p=np.inf)[0])[:, 1]
    on_grid = not (places % apart.min()).any()
    cell = max(apart.min() if on_grid else np.median(apart), places.max() / (most - 1))
    columns, rows = np.floor(places / cell + 0.5).astype(int).T
    image = np.full((rows.max() + 1, columns.max() + 1), np.nan)
    np.fmax.at(image, (rows, columns), values)
    return image


def as_lines(image: Floats) -> list[str]:
    """An image of values from 0 to 1, or NaN, as text."""
    levels = (image * len(LEVELS)).clip(0, len(LEVELS) - 1)
    cells = np.array([*LEVELS, " "])[np.nan_to_num(levels, nan=len(LEVELS)).astype(int)]
    return ["".join(line) for line in cells]


def from_lines(lines: Sequence[str]) -> Floats:
    values = {letter: level / (len(LEVELS) - 1) for level, letter in enumerate(LEVELS)}
    return np.array([[values.get(cell, math.nan) for cell in line] for line in lines])
