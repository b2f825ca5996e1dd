"""Boards of made-up records, with no training."""

import numpy as np
import pandas as pd

from bench.leaderboard.board import Board, BoardInfo, CohortInfo, Design, Row, Sweep, tidy
from bench.leaderboard.documents import sweep_file
from bench.leaderboard.entries import trial_line
from bench.leaderboard.summary import mean_and_std, summarise
from bench.output import markup
from bench.protocol.settings import Settings
from bench.report.page import write_report
from bench.trials.records import Epoch, Record, Records, TileMap
from milzoo.files import write_file
from milzoo.tasks import Classification

HOSTILE_CLASS = "<img src=x onerror=f()>"
HOSTILE_POOLER = "_a:$\\x$,</svg><i>&amp;"


def make_board(out, poolers=("mean",), classes=("no", "yes"), folds=3, tiles=0, failed=()):
    """Later poolers score higher. `failed` holds (pooler, fold) pairs."""
    random, lines = np.random.default_rng(0), []
    labels = np.arange(12 * len(classes)) % len(classes)
    task = Classification(classes=tuple(classes))
    records = Records(out / "runs" / "toy")
    for rank, pooler in enumerate(poolers):
        for fold in range(folds):
            record = Record(key=f"k{rank}-{fold}", pooler=pooler, repeat=0, fold=fold, seed=0)
            if (pooler, fold) in failed:
                results = {"status": "failed", "error": "MemoryError: <full>"}
            else:
                results = _results(random, task, labels, 1 + 2 * rank / len(poolers), rank)
                results["maps"] = _maps(random, classes, tiles) if tiles and not fold else []
            record = record.model_copy(update=results)
            records.write(record)
            lines.append(trial_line(pooler, record, task, {}))
    cohort = CohortInfo(
        **dict.fromkeys(["slides", "bags", "patients"], len(labels) * folds),
        classes=dict.fromkeys(classes, 12 * folds),
        labels=task.describe(np.tile(labels, folds)),
        sites=None,
        encoder=None,
        width=4,
        median_tiles=9,
        notes=[],
    )
    info = BoardInfo(
        name="toy",
        fingerprint="0",
        task=task,
        description="Made up",
        dataset=None,
        cohort=cohort,
        design=Design(text="Folds", test_sets=[[*range(folds)]], test_ratio=0.25),
        settings=Settings().flat() | {"train.select": "cross_entropy"},
        tune=0,
        metric="auc",
        reference="mean",
        arguments=["--suite", "toy"],
        rows={pooler: Row() for pooler in poolers},
    )
    board = Board(out / "leaderboards" / "toy", info, tidy(pd.DataFrame(lines)))
    board.write()
    return board


def _results(random, task, labels, signal, rank):
    known = np.eye(labels.max() + 1)[labels]
    odds = np.exp(random.normal(size=known.shape) + signal * known)
    probabilities = odds / odds.sum(1, keepdims=True)
    losses = np.exp(-signal * np.arange(12) / 12) + 0.05 * random.random((2, 12))
    return {
        "test": task.scores(labels, probabilities),
        "labels": labels.tolist(),
        "predictions": probabilities,
        "history": [
            Epoch(train_loss=train, val_loss=val, val_score=val, seconds=1.5**rank / 20)
            for train, val in losses.T
        ],
        "best_epoch": int(losses[1].argmin()) + 1,
        "parameters": 950 * rank**3,
        "tiles_per_second": 1e6 / (1 + rank),
    }


def _maps(random, classes, tiles):
    """Two grids, and two bags of scattered points."""
    grid = 256.0 * np.stack(np.divmod(np.arange(tiles), round(tiles**0.5)), axis=1)
    places = [grid, grid, *(500 * np.random.default_rng(1).random((2, min(tiles, 300), 2)))]
    return [
        TileMap(bag=f"bag {n}", label=classes[-1], coords=xy, scores=random.normal(size=len(xy)))
        for n, xy in enumerate(places)
    ]


def add_sweep(board, values, best=0, pruned=(), importance=None, search=False):
    """`values` has a list for each parameter. Candidate n scores 0.5 + n/100 ± 0.1 on test."""
    lines = []
    for n, point in enumerate(zip(*values.values(), strict=True)):
        scores = 0.5 + n / 100 + np.array([-0.1, 0, 0.1])
        columns = {"auc": scores, "instance_auc": scores / 2, "val_cross_entropy": 1 - scores}
        lines.append(
            dict(zip(values, point, strict=True))
            | mean_and_std(pd.DataFrame(columns).assign(status="ok"), list(columns))
            | {"pruned": n in pruned, "best": n == best, "error": ""}
        )
    name = "-".join(["mean", *values])
    board.info.sweeps[name] = Sweep(
        pooler="mean", parameters=list(values), search=search, importance=importance or {}
    )
    write_file(sweep_file(board, name), markup.csv(pd.DataFrame(lines)))
    board.write()
    return name


def report(board):
    write_report(board, summarise(board))
    return (board.folder / "report.html").read_text(encoding="utf-8")
