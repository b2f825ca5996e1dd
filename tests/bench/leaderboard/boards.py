"""Boards of made-up scores, with no training."""

import numpy as np
import pandas as pd

from bench.leaderboard.board import Board, BoardInfo, CohortInfo, Design, FeatureInfo, Row, tidy
from bench.protocol.settings import Settings
from milzoo.tasks import Classification

NOISE = np.random.default_rng(0).normal(0, 0.02, (30, 15))
BINARY = Classification(classes=("no", "yes"), target="TP53")


def board_of(folder, scores, metric="auc", task=BINARY, **info):
    """5 folds x 3 repeats. `scores` has 15 for each row, or one for them all. `None` failed."""
    lines, rows = [], {}
    for name, values in scores.items():
        features = name.partition(" on ")[2]
        rows |= {} if name.startswith("(") else {name: Row(features=features)}
        for split, value in enumerate(np.broadcast_to(values, 15)):
            line = dict.fromkeys(task.metrics, 0.5) | {metric: value}
            line |= {"pooler": name, "repeat": split // 5, "fold": split % 5}
            line |= {"features": features} if features else {}
            failure = {"status": "failed", "error": "out of memory"} if value is None else {}
            lines.append(line | {"key": f"{name}{split}", "status": "ok", "error": ""} | failure)
    features = {"encoder": None, "width": 4, "median_tiles": 9}
    encoders = {row.features: FeatureInfo(**features) for row in rows.values() if row.features}
    counts = dict.fromkeys(["slides", "bags", "patients"], 200)
    cohort = CohortInfo(
        **features, **counts, sites=None, classes={}, labels="Made up", notes=[], encoders=encoders
    )
    design = Design(
        text="5 stratified folds x 3 repeats, split by patient",
        test_sets=np.arange(15).reshape(3, 5).tolist(),
        test_ratio=0.25,
    )
    fields = {
        **dict.fromkeys(["name", "fingerprint"], folder.name),
        **{"task": task, "description": "", "dataset": None, "cohort": cohort, "design": design},
        **{"settings": Settings().flat(), "tune": 0, "metric": metric, "rows": rows},
        **{"reference": next(iter(rows)), "arguments": ["--suite", "my.toml"]},
    }
    trials = tidy(pd.DataFrame(lines).astype({metric: float}))
    return Board(folder, BoardInfo(**fields | info), trials)
