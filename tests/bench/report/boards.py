"""Boards of made-up records, with no training."""

import numpy as np
import pandas as pd

from bench.leaderboard import figure_data
from bench.leaderboard.board import (
    Board,
    BoardInfo,
    CohortInfo,
    Design,
    FeatureInfo,
    Row,
    Sweep,
    tidy,
)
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


def make_board(
    out,
    poolers=("mean",),
    classes=("no", "yes"),
    folds=3,
    tiles=0,
    failed=(),
    task=None,
    name="toy",
    seed=0,
):
    """Later poolers score higher. `failed` holds (pooler, fold) pairs.

    A name in brackets is a control, and one such as "mean on uni" has an encoder.
    """
    random, lines = np.random.default_rng(seed), []
    task = task or Classification(classes=tuple(classes))
    labels = [_LABELS[task.kind](random, task) for _ in range(folds)]
    task = task.scored_on(np.concatenate(labels)).fit(np.concatenate(labels))
    records = Records(out / "runs" / name)
    encoders = {pooler: pooler.partition(" on ")[2] for pooler in poolers}
    for rank, pooler in enumerate(poolers):
        for fold, own in enumerate(labels):
            record = Record(key=f"k{rank}-{fold}", pooler=pooler, repeat=0, fold=fold, seed=0)
            if (pooler, fold) in failed:
                results = {"status": "failed", "error": "MemoryError: <full>"}
            else:
                results = _results(random, task, own, 1 + 2 * rank / len(poolers), rank)
                results["bags"] = [f"secret-{fold}-{n}" for n in range(len(own))]
                results["maps"] = _maps(random, classes, tiles) if tiles and not fold else []
            record = record.model_copy(update=results)
            records.write(record)
            features = {"features": encoders[pooler]} if encoders[pooler] else {}
            lines.append(trial_line(pooler, record, task, {}) | features)
    features = FeatureInfo(encoder=None, width=4, median_tiles=9)
    cohort = CohortInfo(
        **dict(features),
        **dict.fromkeys(["slides", "bags", "patients"], sum(map(len, labels))),
        classes=task.class_counts(np.concatenate(labels)),
        labels=task.describe(np.concatenate(labels)),
        encoders={encoder: features for encoder in encoders.values() if encoder},
        sites=None,
        notes=[],
    )
    info = BoardInfo(
        name=name,
        fingerprint=name,
        task=task,
        description="Made up",
        dataset=None,
        cohort=cohort,
        design=Design(text="Folds", test_sets=[[*range(folds)]], test_ratio=0.25),
        settings=Settings().flat() | {"train.select": task.loss_name},
        tune=0,
        metric="auc" if cohort.classes else task.ranking_metric,
        reference="mean",
        arguments=["--suite", "toy"],
        rows={row: Row(features=encoders[row]) for row in poolers if not row.startswith("(")},
    )
    board = Board(out / "leaderboards" / name, info, tidy(pd.DataFrame(lines)))
    board.write()
    return board


_LABELS = {
    "classification": lambda _, task: np.arange(12 * task.outputs) % task.outputs,
    "regression": lambda random, _: random.normal(60, 10, 24),
    "survival": lambda random, _: np.column_stack(
        [random.integers(1, 60, 24), random.random(24) < 0.7]
    ).astype(float),
}
_PERFECT_LOGITS = {
    "classification": lambda task, labels: np.eye(task.outputs)[labels],
    "regression": lambda task, labels: task.encode(labels)[:, None],
    "survival": lambda task, labels: np.tile(1 - labels[:, :1] / 30, task.outputs),
}


def _results(random, task, labels, signal, rank):
    known = _PERFECT_LOGITS[task.kind](task, labels)
    predictions = task.predict(random.normal(size=known.shape) + signal * known)
    losses = np.exp(-signal * np.arange(12) / 12) + 0.05 * random.random((2, 12))
    return {
        "test": task.scores(labels, predictions),
        "labels": labels.tolist(),
        "predictions": predictions,
        "history": [
            Epoch(train_loss=train, val_loss=val, val_score=val, seconds=1.5**rank / 2000)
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
        TileMap(
            bag=f"bag {n}",
            label=classes[-1],
            coords=xy,
            scores=random.normal(size=len(xy)),
            tile_labels=(xy[:, 0] > xy[:, 0].mean()).astype(int).tolist(),
        )
        for n, xy in enumerate(places)
    ]


def add_sweep(board, values, best=0, pruned=(), importance=None, search=False, pooler="mean"):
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
    name = "-".join([pooler, *values])
    board.info.sweeps[name] = Sweep(
        pooler=pooler, parameters=list(values), search=search, importance=importance or {}
    )
    write_file(sweep_file(board, name), markup.csv(pd.DataFrame(lines)))
    board.write()
    return name


def report(board):
    figure_data.refresh(board)
    write_report(board, summarise(board))
    return (board.folder / "report.html").read_text(encoding="utf-8")
